/* Snapshots by a reader that gets stale values, as fi_top does from a process that is busy. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <fcntl.h>
#include <unistd.h>

#include "protocol/endpoint/context.h"
#include "protocol/inspect/snapshot.h"
#include "simulated_host.h"

#define LONG ((size_t)150 * 1024)
#define NONE SIZE_MAX

/* It counts the words that it reads, and one of them becomes `(word & keep) + add`. */
struct spoiler {
	struct snapshot_reader reader;
	int memory;
	size_t words;
	size_t target;
	uint64_t keep, add;
};

static bool read_and_spoil(struct snapshot_reader *reader, void *to, const void *from, size_t size)
{
	struct spoiler *spoiler = container_of(reader, struct spoiler, reader);

	if (pread(spoiler->memory, to, size, (off_t)(uintptr_t)from) != (ssize_t)size)
		return false;
	for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
		size_t length = min_size(size - at, sizeof(uint64_t));
		uint64_t word = 0;

		if (spoiler->words++ != spoiler->target)
			continue;
		memcpy(&word, (char *)to + at, length);
		word = (word & spoiler->keep) + spoiler->add;
		memcpy((char *)to + at, &word, length);
	}
	return true;
}

/* A transport with an operation in each of the lists that a snapshot walks. */
static const struct inventory_entry *busy_transport(void)
{
	cluster_start(1, LONG);
	for (int host = 0; host < HOSTS; host++)
		host_open(host);
	job_receive(0, 1, 1, 0, 10, 0);
	job_send(1, 0, 2, 20, 0);
	job_send(1, 0, 3, 30, 0);
	job_send(0, 1, 4, LONG, 0);
	cluster_settle();
	job_receive(0, 1, 3, 0, 30, FI_PEEK | FI_CLAIM);
	job_send(0, 2, 5, 50, 0);
	return &protocol_endpoint_of(handle_of(cluster.hosts[0].ep)->endpoint)->inventory_entry;
}

static void assert_bounded(const struct snapshot *snapshot)
{
	const struct snapshot_endpoint *endpoint = &snapshot->endpoint;

	assert_in_range(endpoint->address.size, 0, ADDRESS_MAX);
	for (size_t i = 0; i < endpoint->peer_count; i++)
		assert_in_range(snapshot->peers[i].address.size, 0, ADDRESS_MAX);
	for (size_t i = 0; i < endpoint->operation_count; i++) {
		assert_in_range(snapshot->operations[i].peer.size, 0, ADDRESS_MAX);
		assert_in_range(snapshot->operations[i].role, 0, SNAPSHOT_ROLES - 1);
	}
}

/* The sanitizers add to this test: no value may be used as if it were a sound pointer. */
static void any_word_may_be_anything(void **state)
{
	static const uint64_t changes[][2] = {
		{ 0, 0 },	   { 0, 0x107 },      { 0, UINT64_MAX }, { 0, UINT64_MAX - 7 },
		{ UINT64_MAX, 1 }, { UINT64_MAX, 8 },
	};
	struct spoiler spoiler = { .reader = { read_and_spoil },
				   .memory = open("/proc/self/mem", O_RDONLY | O_CLOEXEC),
				   .target = NONE };
	const struct inventory_entry *entry = busy_transport();
	size_t words, noticed = 0;
	struct snapshot snapshot;

	assert_true(snapshot_take(&spoiler.reader, entry, &snapshot));
	assert_false(snapshot.partial);
	assert_int_equal(snapshot.endpoint.peer_count, 2);
	assert_int_equal(snapshot.endpoint.operation_count, 5);
	snapshot_free(&snapshot);
	words = spoiler.words;
	for (spoiler.target = 0; spoiler.target < words; spoiler.target++) {
		for (size_t i = 0; i < ARRAY_SIZE(changes); i++) {
			spoiler.words = 0;
			spoiler.keep = changes[i][0];
			spoiler.add = changes[i][1];
			noticed += !snapshot_take(&spoiler.reader, entry, &snapshot) ||
				   snapshot.partial;
			assert_bounded(&snapshot);
			snapshot_free(&snapshot);
		}
	}
	assert_true(noticed > 0);
	close(spoiler.memory);
	cluster_stop();
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(any_word_may_be_anything) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
