/*
 * Random traffic among three hosts in random weather, held against a model. Every operation must
 * complete exactly once. Between two hosts that no fault has touched, every one must also succeed,
 * every message must arrive once and in order, and RMA must act as if it ran one call at a time.
 * Where the link can resume, a cut or a parked connection between live hosts touches neither.
 *
 * usage: storm [FIRST_SEED [SEEDS]]
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "object/offer.h"
#include "simulated_host.h"

/* Each initiator has its own window in every region, so its model needs no other's order. */
#define WINDOW ((size_t)160 * 1024)
#define ACTIONS 250
#define JOB_LIMIT 2048
#define TAGS 3

enum fault {
	FAULT_CUT = 1,
	FAULT_KILL = 2,
	FAULT_CLOSE = 4,
	FAULT_CANCEL = 8, /* of a send or an access, whatever its stage */
	MUST_RESUME = 16,
};

struct record {
	struct job *job;
	uint64_t tag;
	bool refused; /* it has a wrong key */
	bool cancelled;
	const struct job *receiver;
	const void *place;
	char *expected;
};

static struct model {
	struct record records[JOB_LIMIT];
	bool touched[HOSTS][HOSTS];   /* by a fault */
	bool disturbed[HOSTS][HOSTS]; /* by a cancelled access, from one to the other */
	size_t remote_events[HOSTS];
	char windows[HOSTS][HOSTS][WINDOW];
} model;

static uint64_t first_seed = 1, seeds = 100;

static struct record *note(struct job *job)
{
	require(job->number < JOB_LIMIT);
	model.records[job->number].job = job;
	return &model.records[job->number];
}

static bool touched(const struct job *job)
{
	for (fi_addr_t peer = 0; peer < HOSTS; peer++) {
		if ((job->peer == peer || job->peer == FI_ADDR_UNSPEC) &&
		    model.touched[job->host][peer])
			return true;
	}
	return false;
}

static void check_arrival(struct job *job)
{
	const struct fi_cq_err_entry *result = &job->result;
	struct record *sent = &model.records[result->data % JOB_LIMIT];

	require(sent->job && (sent->job->flags & FI_SEND) && sent->job->peer == (size_t)job->host);
	require(result->tag == sent->tag && result->src_addr == (size_t)sent->job->host);
	require(job->peer == FI_ADDR_UNSPEC || job->peer == result->src_addr);
	require(result->len + result->olen == sent->job->size);
	if ((job->flags & (FI_PEEK | FI_DISCARD)) == FI_PEEK)
		return;
	require(!sent->receiver);
	sent->receiver = job;
	sent->place = result->buf;
	if (job->flags & FI_DISCARD)
		return;
	require((job->flags & FI_MULTI_RECV) ||
		result->len == min_size(job->size, sent->job->size));
	require(!memcmp(result->buf, pattern(result->data), result->len));
}

static void observe(struct job *job)
{
	const struct record *record = &model.records[job->number];
	int error = job->result.err;

	if (!(job->flags & FI_RECV)) {
		require(error == (record->refused ? FI_EACCES : 0) || (error && touched(job)) ||
			(error == FI_ECANCELED && record->cancelled));
		if (record->expected && !touched(job) && !model.disturbed[job->host][job->peer])
			require(!memcmp(job->buffer, record->expected, job->size));
	} else if (!error || error == FI_ETRUNC) {
		check_arrival(job);
	} else if (error == FI_EREMOTEIO) {
		require(model.records[job->result.data % JOB_LIMIT].cancelled);
	} else {
		require(error == (job->flags & FI_PEEK ? FI_ENOMSG : FI_ECANCELED) || touched(job));
	}
}

static size_t random_size(size_t limit)
{
	static const size_t edges[] = { 0, READ_COPY_LIMIT, CHANNEL_SEND_MIN - 32,
					CHANNEL_FRAME_MIN };
	size_t size = sim_chance(20) ? edges[sim_random(ARRAY_SIZE(edges))] + sim_random(48) - 8
				     : sim_random((size_t)2 << sim_random(18));

	return size > limit ? sim_random(2) * limit : size;
}

static void send_message(int host, fi_addr_t to)
{
	static const uint64_t choices[] = { 0,
					    0,
					    0,
					    FI_INJECT,
					    FI_FENCE,
					    FI_TRANSMIT_COMPLETE,
					    FI_DELIVERY_COMPLETE,
					    FI_MATCH_COMPLETE };
	uint64_t flags = choices[sim_random(ARRAY_SIZE(choices))], tag = sim_random(TAGS);
	size_t size = random_size(flags & FI_INJECT ? OFFER_INJECT_SIZE : WINDOW);
	struct job *job = (flags & FI_INJECT) && sim_chance(70)
				  ? job_inject(host, to, tag, size)
				  : job_send(host, to, tag, size, flags);

	if (job) {
		require(!job->result.err || touched(job));
		note(job)->tag = tag;
	}
}

static void post_receive(int host, fi_addr_t from)
{
	static const uint64_t choices[] = { FI_MULTI_RECV, FI_PEEK, FI_PEEK | FI_CLAIM,
					    FI_PEEK | FI_DISCARD };
	uint64_t flags = sim_chance(75) ? 0 : choices[sim_random(ARRAY_SIZE(choices))];
	uint64_t tag = sim_random(TAGS), ignore = sim_random(4);
	size_t size = sim_chance(50) ? WINDOW : random_size(WINDOW);

	note(job_receive(host, sim_chance(50) ? from : FI_ADDR_UNSPEC, tag, ignore, size, flags));
}

static void access_window(int host, fi_addr_t to)
{
	bool atomic = sim_chance(30), reads = sim_chance(50), refused = sim_chance(5);
	size_t size = random_size(atomic ? ATOMIC_LIMIT : WINDOW);
	size_t offset = sim_random(min_size(WINDOW - size, 256) + 1), at = host * WINDOW + offset;
	uint64_t flags = sim_chance(20) ? FI_REMOTE_CQ_DATA : 0, key = REGION_KEY + refused;
	char *bytes = model.windows[host][to] + offset;
	struct record *record;

	flags |= size <= OFFER_INJECT_SIZE && sim_chance(30) ? FI_INJECT : 0;
	record = note(atomic  ? job_xor(host, to, key, at, size, reads ? FI_READ : 0)
		      : reads ? job_read(host, to, key, at, size)
			      : job_write(host, to, key, at, size, flags));
	record->refused = refused;
	if (refused)
		return;
	if (reads) {
		record->expected = malloc(size + 1);
		require(record->expected);
		memcpy(record->expected, bytes, size);
	}
	if (atomic) {
		const char *operand = pattern(record->job->number);

		for (size_t i = 0; i < size; i++)
			bytes[i] = (char)(bytes[i] ^ operand[i]);
	} else if (!reads) {
		memcpy(bytes, pattern(record->job->number), size);
		model.remote_events[to] += (flags & FI_REMOTE_CQ_DATA) != 0;
	}
}

/* Takes up what a peek has claimed, or cancels a receive. */
static void follow_up(struct job *job, bool cancel)
{
	if (!job || !(job->flags & FI_RECV) || !cluster.hosts[job->host].ep)
		return;
	if (job->flags == (FI_RECV | FI_PEEK | FI_CLAIM) && job->done && !job->result.err)
		job_take_claimed(job, sim_chance(25) ? FI_DISCARD : 0);
	else if (cancel && !job->done)
		require(!fi_cancel(&cluster.hosts[job->host].ep->fid, job));
}

static void open_host(int host)
{
	host_open(host);
	if (sim_chance(50))
		cluster.hosts[host].settings->unexpected_size = (size_t)1 << sim_random(19);
}

static void touch(int one, int other)
{
	model.touched[one][other] = model.touched[other][one] = true;
}

static void cancel_request(int host)
{
	list_for_each(&cluster.jobs, struct job, job, entry) {
		if (job->host != host || job->done || (job->flags & FI_RECV) || sim_chance(60))
			continue;
		model.records[job->number].cancelled = true;
		if (!(job->flags & FI_SEND))
			model.disturbed[host][job->peer] = true;
		/* Memory that a peer may write to comes back only with the channel's end. */
		if (((job->flags & FI_READ) && job->size >= sim.weather.zcopy_size) ||
		    (!(job->flags & FI_SEND) && sim.weather.direct &&
		     sim.weather.direct != SIM_DIRECT_OFFERS))
			touch(host, (int)job->peer);
		require(!fi_cancel(&cluster.hosts[host].ep->fid, job));
		host_poll(host);
		require(job->done);
		return;
	}
}

static void strike(int host, int other, unsigned int faults)
{
	unsigned int fault = faults & (faults & MUST_RESUME ? FAULT_CUT : 1U << sim_random(3));

	if (fault == FAULT_CUT && sim.weather.resumes && sim_chance(25)) {
		sim_run_short_of_descriptors(host + 1);
		cluster_wait(300 * MILLISECOND);
	} else if (fault == FAULT_CUT) {
		if (!sim.weather.resumes)
			touch(host, other);
		sim_cut(host + 1, other + 1);
	} else if (fault) {
		for (int peer = 0; peer < HOSTS; peer++)
			touch(host, peer);
		(fault == FAULT_KILL ? host_kill : host_close)(host);
		list_for_each(&cluster.jobs, struct job, job, entry) {
			if (job->host == host)
				job->flags &= ~FI_CLAIM;
		}
	}
}

static void act(unsigned int faults)
{
	int host = (int)sim_random(HOSTS), other = (int)sim_random(HOSTS);
	uint64_t choice = sim_random(100);

	sim.now += sim_random(MILLISECOND);
	if (!cluster.hosts[host].ep) {
		if (choice < 20)
			open_host(host);
	} else if (choice < 25) {
		send_message(host, other);
	} else if (choice < 45) {
		post_receive(host, other);
	} else if (choice < 60) {
		access_window(host, other);
	} else if (choice < 65) {
		follow_up(model.records[sim_random(cluster.job_count + 1)].job, true);
	} else if (choice < (faults & MUST_RESUME ? 73 : 67)) {
		strike(host, other, faults);
	} else if (choice < 78 && (faults & FAULT_CANCEL)) {
		cancel_request(host);
	} else {
		for (uint64_t passes = 1 + sim_random(8); passes--;)
			host_poll(host);
	}
}

/* Receives until a receive stays posted on every host. */
static void receive_the_rest(void)
{
	struct job *last[HOSTS] = { 0 };

	for (bool more = true; more;) {
		more = false;
		list_for_each(&cluster.jobs, struct job, job, entry)
			follow_up(job, false);
		cluster_wait(sim.weather.resumes ? 50 * MILLISECOND : 0);
		for (int host = 0; host < HOSTS; host++) {
			if (!cluster.hosts[host].ep || (last[host] && !last[host]->done))
				continue;
			last[host] = job_receive(host, FI_ADDR_UNSPEC, 0, UINT64_MAX, 5000, 0);
			more = true;
		}
	}
}

/* Two messages that the same receives match are taken in the order of their sending. */
static void check_messages(unsigned int faults)
{
	const struct record *previous[HOSTS][HOSTS][TAGS] = { 0 };

	for (size_t i = 0; i < cluster.job_count; i++) {
		const struct record *sent = &model.records[i], **before;
		const struct job *job = sent->job;

		if (!job || !(job->flags & FI_SEND))
			continue;
		require(sent->receiver || touched(job) || (sent->cancelled && job->result.err));
		/* A peer that lives on has all that it acknowledged. */
		if (faults == FAULT_CUT && (job->flags & FI_DELIVERY_COMPLETE))
			require(sent->receiver || job->result.err);
		before = &previous[job->host][job->peer][sent->tag];
		if (!sent->receiver || touched(job))
			continue;
		require(!*before || (*before)->receiver->number < sent->receiver->number ||
			((*before)->receiver == sent->receiver && (*before)->place <= sent->place));
		*before = sent;
	}
}

static void check_regions(void)
{
	for (int target = 0; target < HOSTS; target++) {
		const struct host *host = &cluster.hosts[target];
		bool whole = true;

		for (int from = 0; from < HOSTS; from++) {
			bool touched = model.touched[from][target] || model.disturbed[from][target];

			whole = whole && !touched;
			require(touched || !memcmp(host->region + from * WINDOW,
						   model.windows[from][target], WINDOW));
		}
		require(!whole || (host->remote_events == model.remote_events[target] &&
				   !host->inject_errors));
	}
}

/* No error sticks: whatever went before, every host can now reach every other. */
static void check_recovery(void)
{
	for (int host = 0; host < HOSTS; host++) {
		if (!cluster.hosts[host].ep)
			host_open(host);
	}
	cluster_wait(SECOND);
	memset(model.touched, 0, sizeof(model.touched));
	for (int from = 0; from < HOSTS; from++) {
		for (int to = 0; to < HOSTS; to++) {
			note(job_send(from, to, TAGS, 100, 0))->tag = TAGS;
			job_receive(to, from, TAGS, 0, 100, 0);
		}
	}
	/* The link may refuse the answers to several attempts to resume, whose pauses double. */
	cluster_wait(sim.weather.resumes ? SECOND : 0);
}

static void check_all_done(void)
{
	list_for_each(&cluster.jobs, struct job, job, entry) {
		if (!job->done)
			print_error("job %zu of host %d, with peer %d and flags %s, is stuck\n",
				    job->number, job->host, (int)job->peer,
				    fi_tostr(&job->flags, FI_TYPE_CQ_EVENT_FLAGS));
		require(job->done);
	}
	require(!sim.registrations);
}

static void run(unsigned int faults)
{
	size_t resumptions = 0, parkings = 0, aborts = 0, recalls = 0, accesses = 0;

	for (uint64_t seed = first_seed; seed < first_seed + seeds; seed++) {
		memset(&model, 0, sizeof(model));
		cluster_start(seed, HOSTS * WINDOW);
		cluster.observe = observe;
		sim_choose_weather();
		if (faults & MUST_RESUME) {
			sim.weather.resumes = true;
			sim.weather.zcopy_size = SIZE_MAX;
		}
		for (int host = 0; host < HOSTS; host++) {
			cluster.keys[host] = seed % 3 ? NULL : "every third seed has a key";
			open_host(host);
		}
		for (int i = 0; i < ACTIONS; i++)
			act(faults);
		cluster_wait(faults || sim.weather.direct ? 20 * SECOND : 0);
		receive_the_rest();
		list_for_each(&cluster.jobs, struct job, job, entry)
			follow_up(job, true);
		cluster_wait(faults ? 20 * SECOND : 0);
		check_all_done();
		check_messages(faults);
		check_regions();
		check_recovery();
		check_all_done();
		/* Crossed connections have been settled: two ends for each pair, self included. */
		require(sim.channels == HOSTS * (HOSTS + 1));
		for (size_t i = 0; i < cluster.job_count; i++)
			free(model.records[i].expected);
		resumptions += sim.resumptions;
		parkings += sim.parkings;
		aborts += sim.frames[OP_ABORT];
		recalls += sim.frames[OP_RECALL];
		accesses += sim.recalls ? sim.accesses : 0;
		cluster_stop();
	}
	require((faults & MUST_RESUME) || seeds < 100 || accesses);
	require(!(faults & MUST_RESUME) || seeds < 10 || (resumptions > seeds && parkings));
	require(!(faults & FAULT_CANCEL) || seeds < 100 || (aborts && recalls));
}

static void weather_alone_changes_nothing(void **state)
{
	run(0);
}

static void broken_connections_fail_only_their_own_operations(void **state)
{
	run(FAULT_CUT);
}

static void cuts_between_live_hosts_lose_nothing(void **state)
{
	run(FAULT_CUT | MUST_RESUME);
}

static void cancelled_operations_end_at_once_and_spoil_no_other(void **state)
{
	run(FAULT_CANCEL);
	run(FAULT_CANCEL | FAULT_CUT | MUST_RESUME);
}

static void hosts_die_close_and_come_back(void **state)
{
	run(FAULT_CUT | FAULT_KILL | FAULT_CLOSE);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(weather_alone_changes_nothing),
		cmocka_unit_test(broken_connections_fail_only_their_own_operations),
		cmocka_unit_test(cuts_between_live_hosts_lose_nothing),
		cmocka_unit_test(cancelled_operations_end_at_once_and_spoil_no_other),
		cmocka_unit_test(hosts_die_close_and_come_back),
	};

	if (argc > 1)
		first_seed = strtoull(argv[1], NULL, 0);
	if (argc > 2)
		seeds = strtoull(argv[2], NULL, 0);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
