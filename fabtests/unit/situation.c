/* What the cases on the simulated link have in common. */
#include "situation.h"

int situation_start(void **state)
{
	cluster_start(1, LONG);
	for (int host = 0; host < HOSTS; host++)
		host_open(host);
	return 0;
}

int situation_stop(void **state)
{
	cluster_stop();
	return 0;
}

void restart_in_weather(uint64_t seed)
{
	cluster_stop();
	cluster_start(seed, LONG);
	sim_choose_weather();
	sim.weather.piece = max_size(sim.weather.piece, 32 * KIB);
	sim.weather.stalls /= 2;
	host_open(0);
	host_open(1);
}

void restart_with_sessions(uint64_t seed, const char *key_0, const char *key_1)
{
	cluster_stop();
	cluster_start(seed, LONG);
	sim.weather.resumes = true;
	cluster.keys[0] = key_0;
	cluster.keys[1] = key_1;
	host_open(0);
	host_open(1);
}

uint64_t raw_expect(enum opcode opcode, void *payload, size_t room)
{
	uint64_t words[3];

	cluster_settle();
	require(sim.raw && sim_raw_read(words, payload, room));
	assert_int_equal(frame_opcode(words[0]), opcode);
	return words[2];
}

void raw_expect_goodbye(enum goodbye reason)
{
	assert_int_equal(raw_expect(OP_GOODBYE, NULL, 0), reason);
	assert_true(sim_raw_dropped());
	sim_raw_close();
}

void assert_ended(const struct job *job, int error)
{
	require(job->done);
	assert_int_equal(job->result.err, error);
}

void assert_received(const struct job *receive, const struct job *send)
{
	assert_ended(receive, 0);
	assert_int_equal(receive->result.data, send->number);
	assert_int_equal(receive->result.len, send->size);
	require(!memcmp(receive->buffer, pattern(send->number), send->size));
}

void assert_nothing_waits(int host)
{
	struct job *peek = job_receive(host, FI_ADDR_UNSPEC, ANY_TAG, 0, FI_PEEK);

	host_poll(host);
	assert_ended(peek, FI_ENOMSG);
}

void exchange(int from, int to, size_t size)
{
	struct job *receive = job_receive(to, from, 1000, 0, size, 0);
	struct job *send = job_send(from, to, 1000, size, 0);

	cluster_settle();
	assert_ended(send, 0);
	assert_received(receive, send);
}

size_t unfinished(void)
{
	size_t count = 0;

	list_for_each(&cluster.jobs, struct job, job, entry)
		count += !job->done;
	return count;
}

void post_every_kind(int from, int to, size_t long_size)
{
	const size_t sizes[] = { 0, 100, long_size };

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		job_receive(to, from, ANY_TAG, sizes[i], 0);
		job_receive(to, from, ANY_TAG, sizes[i], 0);
		job_send(from, to, 0, sizes[i], FI_DELIVERY_COMPLETE);
		job_send(from, to, 0, sizes[i], FI_MATCH_COMPLETE);
		job_write(from, to, REGION_KEY, 0, sizes[i], 0);
		job_read(from, to, REGION_KEY, 0, sizes[i]);
		job_xor(from, to, REGION_KEY, 0, min_size(sizes[i], ATOMIC_LIMIT), FI_READ);
	}
}
