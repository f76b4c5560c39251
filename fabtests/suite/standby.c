/*
 * The standby thread: a peer that makes no call still takes part in every operation, and the thread
 * costs nothing while its program polls or has no traffic. The names start with "thread", for
 * ThreadSanitizer runs.
 */
#include "fixture.h"

#include <dirent.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <time.h>

#define AUTO .progress = FI_PROGRESS_AUTO
#define LONGEST (3 * MIB)

static const size_t sizes[] = { 8, 5000, 200000, LONGEST };

/* Makes no call into the library until the other process has called release(). */
static void stay_away(struct process *other)
{
	char token = 0;

	tell(other, &token, 1);
	EQUAL(recv(other->stream, &token, 1, 0), 1);
}

static void await_absence(struct process *other)
{
	char token;

	hear(other, &token, 1);
}

static void release(struct process *other)
{
	tell(other, &(char){ 0 }, 1);
}

static void finish(struct process *other)
{
	synchronize(other);
	other->pid ? reap(other) : leave();
}

/* Returns in the parent, with a peer that has exposed a region and then makes no call. */
static struct node *open_absent_target(struct process *child, struct options options,
				       struct region *theirs)
{
	bool is_target = in_child(child);
	struct node *node = MARKED(open_toward(child, options));

	if (is_target) {
		tell(child, expose(node, LONGEST, REMOTE_ACCESS), sizeof(*theirs));
		stay_away(child);
		finish(child);
	}
	hear(child, theirs, sizeof(*theirs));
	await_absence(child);
	return node;
}

static void write_and_read(struct node *node, const struct region *region, size_t len)
{
	struct operation *write =
		DONE(WRITE(node, .len = len, .region = region, .flags = FI_DELIVERY_COMPLETE));

	BROUGHT(READ(node, .len = len, .region = region), len, write->transfer.seed);
}

static void access_absent_target(enum fi_progress progress)
{
	struct process child;
	struct region region;
	struct node *node = open_absent_target(
		&child, (struct options){ .caps = FI_RMA, .progress = progress }, &region);

	for (size_t i = 0; i < COUNT(sizes); i++)
		write_and_read(node, &region, sizes[i]);
	release(&child);
	finish(&child);
}

TEST(thread_standby_serves_reads_and_writes, RELIABLE)
{
	access_absent_target(FI_PROGRESS_AUTO);
}

TEST(thread_standby_serves_without_cross_memory_calls, RDM)
{
	set_number("FI_SHM_CMA", 0);
	access_absent_target(FI_PROGRESS_AUTO);
}

TEST(thread_standby_serves_manual_progress_on_request, RELIABLE)
{
	set_number("FI_WEFT_PROGRESS_THREAD", 1);
	access_absent_target(FI_PROGRESS_MANUAL);
}

TEST(thread_standby_serves_atomics, FRAMED)
{
	uint64_t five = 5, seven = 7, twelve = 12, before = 0;
	struct operation *operation;
	struct process child;
	struct region region;
	struct node *node =
		open_absent_target(&child, (struct options){ .caps = FI_ATOMIC, AUTO }, &region);

	operation = new_operation(node);
	POST(fi_atomic(node->ep, &five, 1, NULL, 0, region.addr, region.key, FI_UINT64,
		       FI_ATOMIC_WRITE, operation));
	DONE(operation);
	operation = new_operation(node);
	POST(fi_fetch_atomic(node->ep, &seven, 1, NULL, &before, NULL, 0, region.addr, region.key,
			     FI_UINT64, FI_SUM, operation));
	DONE(operation);
	EQUAL(before, 5);
	operation = new_operation(node);
	POST(fi_compare_atomic(node->ep, &five, 1, NULL, &twelve, NULL, &before, NULL, 0,
			       region.addr, region.key, FI_UINT64, FI_CSWAP, operation));
	DONE(operation);
	EQUAL(before, 12);
	release(&child);
	finish(&child);
}

/* The absent side posts a receive and a send of each size, which both end while it is away. */
TEST(thread_standby_moves_posted_messages, RELIABLE)
{
	struct process other;
	bool absent = in_child(&other);
	struct node *node = TOWARD(&other, AUTO);
	uint64_t flags = on_bare_queue_pair() ? 0 : FI_MATCH_COMPLETE;

	for (size_t i = 0; i < COUNT(sizes); i++) {
		size_t len = sizes[i];
		uint64_t tag = i % 2 * last_tag(node);
		struct operation *receive = RECV(node, .len = len, .tag = tag), *send;

		synchronize(&other);
		if (!absent)
			await_absence(&other);
		send = SEND(node, .len = len, .tag = tag, .seed = len + absent, .flags = flags);
		if (absent)
			stay_away(&other);
		DONE(send);
		BROUGHT(receive, len, len + !absent);
		if (!absent)
			release(&other);
	}
	finish(&other);
}

/* A link may hold all but the first send of a burst for the next poll, which here never comes. */
TEST(thread_standby_sends_what_a_link_holds_back, RELIABLE)
{
	static const size_t bursts[] = { 1, 2, 40 };
	struct process other;
	bool absent = in_child(&other);
	struct node *node = TOWARD(&other, AUTO);
	struct operation *operations[40];

	for (size_t i = 0; i < COUNT(bursts); i++) {
		synchronize(&other);
		for (size_t j = 0; j < bursts[i]; j++)
			operations[j] =
				absent ? SEND(node, .len = 8, .seed = j + 1) : RECV(node, .len = 8);
		absent ? stay_away(&other) : await_absence(&other);
		for (size_t j = 0; j < bursts[i]; j++)
			absent ? DONE(operations[j]) : BROUGHT(operations[j], 8, j + 1);
		if (!absent)
			release(&other);
	}
	finish(&other);
}

TEST(thread_standby_starts_triggered_operations, FRAMED)
{
	struct process other;
	bool absent = in_child(&other);
	struct node *node = TOWARD(&other, .caps = FI_TRIGGER, .counters = true, AUTO);
	struct operation *receive = RECV(node, .len = 5000), *echo;

	if (absent) {
		echo = SEND(node, .len = 5000, .buf = receive->buf,
			    .trigger = node->counters[RECEIVES], .threshold = 1);
		stay_away(&other);
		DONE(receive);
		DONE(echo);
	} else {
		await_absence(&other);
		DONE(SEND(node, .len = 5000, .seed = 1));
		BROUGHT(receive, 5000, 1);
		release(&other);
	}
	finish(&other);
}

/* The thread rests during a blocking wait, and must not take fi_trywait for one. */
TEST(thread_standby_takes_over_after_any_wait, RELIABLE)
{
	struct process other;
	bool absent = in_child(&other);
	struct node *node = TOWARD(&other, .wait = FI_WAIT_FD, AUTO);
	struct fi_cq_tagged_entry entry;
	struct fid *cq = &node->rx_cq->fid;

	for (int round = 0; round < 4; round++) {
		struct operation *operation;

		if (absent) {
			operation = RECV(node, .len = MIB);
			if (round % 2)
				EQUAL(fi_cq_sread(node->rx_cq, &entry, 1, NULL, 5), -FI_EAGAIN);
			else
				AWAIT(!fi_trywait(node->fabric, &cq, 1));
			stay_away(&other);
			BROUGHT(operation, MIB, 1);
		} else {
			await_absence(&other);
			DONE(SEND(node, .len = MIB, .seed = 1, .flags = FI_DELIVERY_COMPLETE));
			release(&other);
		}
	}
	finish(&other);
}

#define CQ_LIMIT MIB

/* Reads the entries of the writes from `next` to `end`, whose data is their number. */
static void read_numbered(struct node *node, uint64_t next, uint64_t end)
{
	struct fi_cq_tagged_entry entry;

	for (; next < end; next++) {
		int64_t until = deadline_in(PATIENCE_MS);

		while (fi_cq_read(node->rx_cq, &entry, 1) != 1)
			CHECK(now_ms() < until);
		EQUAL(entry.data, next);
	}
}

/* Writes until `most` are sent, or `least` are and the target takes no more. Returns the total. */
static uint64_t write_numbered(struct node *node, const struct region *region, uint64_t sent,
			       uint64_t least, uint64_t most)
{
	for (int64_t until = 0; sent < most;) {
		ssize_t result =
			fi_inject_writedata(node->ep, &sent, 8, sent, 0, region->addr, region->key);

		if (!result) {
			sent++;
			until = 0;
			continue;
		}
		EQUAL(result, -FI_EAGAIN);
		progress();
		sched_yield();
		if (!until)
			until = deadline_in(sent < least ? PATIENCE_MS : 100);
		if (now_ms() > until)
			break;
	}
	CHECK(sent >= least);
	return sent;
}

TEST(standby_pauses_while_a_cq_is_full, RDM)
{
	struct process other;
	struct region region;
	struct node *node;
	uint64_t sent = 0, taken = 0;
	bool absent;

	if (!provider_is("shm"))
		skip("the limit is the engine's, and shm reaches it soonest");
	if (config.scale > 1)
		skip("a million writes take too long in a slow build");
	allow_seconds(120);
	absent = in_child(&other);
	node = TOWARD(&other, .caps = FI_RMA, AUTO);
	if (absent) {
		tell(&other, expose(node, 8, REMOTE_ACCESS), sizeof(region));
		EQUAL(recv(other.stream, &sent, sizeof(sent), MSG_WAITALL), sizeof(sent));
		read_numbered(node, 0, taken = CQ_LIMIT / 2);
		tell(&other, &(char){ 0 }, 1);
		EQUAL(recv(other.stream, &sent, sizeof(sent), MSG_WAITALL), sizeof(sent));
		read_numbered(node, taken, sent);
	} else {
		hear(&other, &region, sizeof(region));
		sent = write_numbered(node, &region, 0, CQ_LIMIT, CQ_LIMIT * 5 / 4);
		CHECK(sent < CQ_LIMIT * 5 / 4);
		tell(&other, &sent, sizeof(sent));
		await_absence(&other);
		/* The thread is back, and stops at the same limit though the ring has grown. */
		sent = write_numbered(node, &region, sent, CQ_LIMIT * 3 / 2, CQ_LIMIT * 7 / 4);
		CHECK(sent < CQ_LIMIT * 7 / 4);
		tell(&other, &sent, sizeof(sent));
	}
	finish(&other);
}

static struct {
	struct process other;
	struct operation *receives[2];
} exiting;

static void finalize_at_exit(void)
{
	stay_away(&exiting.other);
	CHECK(untouched(exiting.receives[0]->buf, 8));
	BROUGHT(exiting.receives[0], 8, 1);
	stay_away(&exiting.other);
	BROUGHT(exiting.receives[1], 8, 2);
	finish(&exiting.other);
}

/* The handler is registered before the library's, and so runs after it. */
TEST(thread_standby_pauses_at_exit_until_the_next_call, FRAMED)
{
	struct process *other = &exiting.other;
	bool exits = in_child(other);
	struct operation *send;
	struct node *node;

	if (exits)
		OK(atexit(finalize_at_exit));
	node = TOWARD(other, .host_only = true, AUTO);
	DONE(exits ? RECV(node, .len = 8) : SEND(node, .len = 8));
	synchronize(other);
	if (exits) {
		exiting.receives[0] = RECV(node, .len = 8);
		exiting.receives[1] = RECV(node, .len = 8);
		exit(EXIT_FAILURE);
	}
	await_absence(other);
	send = SEND(node, .len = 8, .seed = 1);
	idle(30);
	release(other);
	DONE(send);
	await_absence(other);
	DONE(SEND(node, .len = 8, .seed = 2, .flags = FI_DELIVERY_COMPLETE));
	release(other);
	finish(other);
}

/* The number of standby threads. Adds the times that they have gone to sleep to *sleeps. */
static int count_threads(int64_t *sleeps)
{
	DIR *tasks = opendir("/proc/self/task");
	int count = 0;

	CHECK(tasks);
	for (struct dirent *task; (task = readdir(tasks));) {
		static const char field[] = "\nvoluntary_ctxt_switches:";
		char path[300], status[8192] = "";
		FILE *file;

		snprintf(path, sizeof(path), "/proc/self/task/%s/status", task->d_name);
		file = fopen(path, "r");
		if (!file)
			continue;
		if (fread(status, 1, sizeof(status) - 1, file) && strstr(status, "weft-standby")) {
			CHECK(strstr(status, field));
			*sleeps += strtoll(strstr(status, field) + strlen(field), NULL, 10);
			count++;
		}
		fclose(file);
	}
	closedir(tasks);
	return count;
}

static int threads(void)
{
	return count_threads(&(int64_t){ 0 });
}

static int64_t wake_ups_of_a_pair(void)
{
	int64_t sleeps = 0;

	EQUAL(count_threads(&sleeps), 2);
	return sleeps;
}

TEST(thread_standby_follows_hints_and_settings, ALL)
{
	static const struct {
		const char *setting;
		enum fi_progress asked, granted;
		bool thread;
	} rows[] = {
		{ "", FI_PROGRESS_UNSPEC, FI_PROGRESS_AUTO, true },
		{ "", FI_PROGRESS_AUTO, FI_PROGRESS_AUTO, true },
		{ "", FI_PROGRESS_MANUAL, FI_PROGRESS_MANUAL, false },
		{ "1", FI_PROGRESS_UNSPEC, FI_PROGRESS_AUTO, true },
		{ "1", FI_PROGRESS_MANUAL, FI_PROGRESS_MANUAL, true },
		{ "0", FI_PROGRESS_UNSPEC, FI_PROGRESS_MANUAL, false },
		{ "0", FI_PROGRESS_AUTO, FI_PROGRESS_AUTO, true },
		{ "0", FI_PROGRESS_MANUAL, FI_PROGRESS_MANUAL, false },
	};

	OK(unsetenv("FI_UDP_PROGRESS_THREAD"));
	for (size_t i = 0; i < COUNT(rows); i++) {
		struct node *node;
		bool repeats_packets;

		OK(setenv("FI_WEFT_PROGRESS_THREAD", rows[i].setting, 1));
		node = DOMAIN(.progress = rows[i].asked);
		repeats_packets =
			config.type == FI_EP_RDM &&
			(provider_is("udp") || provider_is("opx") ||
			 (provider_is("lnx") && (strstr(node->info->fabric_attr->name, "udp") ||
						 strstr(node->info->fabric_attr->name, "opx"))));
		trying("row %zu", i);
		EQUAL(node->info->domain_attr->data_progress, rows[i].granted);
		create_endpoint(node, node->info);
		EQUAL(threads(), 0);
		enable(node);
		EQUAL(threads(), rows[i].thread || (repeats_packets && !*rows[i].setting));
		close_node(node);
		AWAIT(threads() == 0);
	}
}

/* A thread that took the signal would end the process. */
TEST(thread_standby_takes_no_signal, ALL)
{
	sigset_t signals;

	NODE(AUTO);
	sigemptyset(&signals);
	sigaddset(&signals, SIGUSR1);
	OK(pthread_sigmask(SIG_BLOCK, &signals, NULL));
	OK(kill(getpid(), SIGUSR1));
	sleep_ms(5);
	EQUAL(sigtimedwait(&signals, NULL, &(struct timespec){ 0 }), SIGUSR1);
}

/* A few timers run out after the last message, and udp and opx check on their peers. */
TEST(thread_standby_sleeps_without_traffic, ALL)
{
	struct pair p = PAIR(AUTO);
	int64_t before;

	EXCHANGE(p.a, p.b, .len = 8);
	sleep_ms(scaled(30));
	before = wake_ups_of_a_pair();
	sleep_ms(200);
	before = wake_ups_of_a_pair() - before;
	if (before > 20)
		FAIL("two idle threads woke %d times", (int)before);
}

static int64_t now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/*
 * A busy machine takes the processor from us, and the threads rightly take over then. So they are
 * allowed some wake-ups for each such gap, and none for the time in between.
 */
TEST(thread_standby_sleeps_while_the_program_polls, ALL)
{
	const int64_t gap = 100, polling = 60000;
	struct pair p = PAIR(AUTO);
	int64_t allowed = 40, before;

	EXCHANGE(p.a, p.b, .len = 8);
	before = wake_ups_of_a_pair();
	for (int64_t polled = 0, last = now_us(); polled < polling;) {
		struct operation *receive = RECV(p.b, .len = 8), *send = SEND(p.a, .len = 8);
		int64_t now;

		do {
			drain_cq(p.a, p.a->tx_cq);
			drain_cq(p.b, p.b->rx_cq);
			now = now_us();
			polled += now - last < gap ? now - last : gap;
			if (now - last >= gap)
				allowed += 12 + (now - last) / gap;
			last = now;
		} while (!send->done || !receive->done);
	}
	before = wake_ups_of_a_pair() - before;
	if (config.verbose)
		printf("  %d wake-ups of %d allowed\n", (int)before, (int)allowed);
	if (before > allowed)
		FAIL("the threads woke %d times, of %d allowed", (int)before, (int)allowed);
}
