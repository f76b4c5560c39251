/*
 * fi_bench: two processes run the same loops, a leader that times and reports, and a follower.
 * Between batches they agree on a number of rounds over the control socket, so a timed loop reads
 * no clock and carries nothing but its own traffic.
 */
#pragma once

#include "../common/tool.h"
#include "../common/tool_ep.h"

enum test {
	TEST_LATENCY,
	TEST_STREAM,
	TEST_DUPLEX,
	TEST_SEND,
	TEST_RECEIVE,
	TEST_READ,
	TEST_WRITE,
	TEST_FETCH_ADD, /* from here on the sizes do not apply */
	TEST_IDLE,
	TEST_STARTUP,
	TESTS
};
enum floor {
	FLOOR_NONE,
	FLOOR_MEMORY,
	FLOOR_SOCKET,
	FLOOR_CUDA
};
enum memory_kind {
	MEMORY_HOST,
	MEMORY_PINNED,
	MEMORY_CUDA
};
enum format {
	FORMAT_TABLE,
	FORMAT_CSV,
	FORMAT_JSON
};

enum {
	SIZES_MAX = 128,
	SIZE_LIMIT = 1 << 30,
	WINDOW_MAX = 1024,
	PAGE = 4096,
	/* A window of large messages shrinks to this, so that one round stays short. */
	WINDOW_BYTES = 64 << 20,
};

/* As MPI libraries do, receives with --mask ignore a few high bits that carry protocol flags. */
#define IGNORED_BITS ((uint64_t)0x7 << 44)

/* Waiting receives and messages take the tags from TAG_POSTED and TAG_UNEXPECTED upwards. */
enum tag {
	TAG_DATA = 1,
	TAG_ACK,
	TAG_GREETING,
	TAG_POSTED = 1 << 24,
	TAG_UNEXPECTED = 2 << 24
};

/* Where one side's payloads are. */
struct memory {
	enum memory_kind kind;
	int device;
};

struct options {
	const char *provider, *domain, *source, *server;
	bool listen;
	unsigned port;
	bool tests[TESTS];
	size_t sizes[SIZES_MAX], size_count;
	double seconds;
	unsigned limit;
	size_t window, posted, unexpected, peers, offset;
	bool completions, delivery, thread_safe, touch, mask, distant, blocking, one_core;
	int cpus[2];		 /* the leader's and the follower's; negative until chosen */
	struct memory memory[2]; /* likewise */
	bool uses_gpu;
	bool computing;
	enum fi_progress progress;
	enum floor floor;
	enum format format;
};

/* Memory that the library may touch, in one registered mapping with the payload buffers. */
struct scratch {
	uint64_t counter, addend, fetched, sink;
	struct fi_context2 ack_context, done_context;
	struct fi_context2 send_contexts[WINDOW_MAX], receive_contexts[WINDOW_MAX];
};

/* A receive or a message that waits in a queue for as long as the tests run. */
struct standing {
	struct fi_context2 context;
	uint64_t value;
};

struct bench {
	struct tool_ep ep;
	size_t pending; /* operations whose completion has not been read */
	size_t size, window;
	bool leader, inject;
	uint64_t ignore;
	char *outgoing, *incoming;
	char *exposed; /* the start of the region that has those two */
	void *payload_descriptor;
	struct scratch *scratch;
	struct standing *standing;
	size_t scratch_size, mapped;
	uint64_t remote_base, remote_key, additions;
	struct tool_ep *idle_eps;
	struct tool_ep
		*joining; /* the idle endpoint that is being connected, and so needs progress */
	struct control control;
	struct options options;
	struct floor_memory *shared;
	double startup;
};

struct result {
	size_t size;
	uint64_t operations; /* 0 if the test did not run at this size */
	double seconds;
	double worst; /* of one operation, or 0 if they were timed together */
};

static inline bool is_one_sided(enum test test)
{
	return test >= TEST_READ && test <= TEST_FETCH_ADD;
}

typedef void loop_function(struct bench *bench, uint64_t rounds);

/* options.c */
extern const char *const test_names[];
void options_parse(struct options *options, int argc, char **argv);
/* The settings that both sides must share, as a command line. */
const char *options_describe(const struct options *options);
const char *options_describe_memory(const struct options *options);

/* process.c: starts or meets the other side, and pins this one. */
void process_start(struct bench *bench);
int process_finish(struct bench *bench);

/* setup.c */
void setup_memory(struct bench *bench);
void setup_fabric(struct bench *bench);
void setup_close(struct bench *bench);
size_t window_for(const struct options *options, size_t size);

/* load.c: the idle peers and deep queues that the tests run behind. */
void load_start(struct bench *bench);
void load_finish(struct bench *bench);

/* loops.c */
extern loop_function *const fabric_loops[TESTS];
/* Starts one read, write or fetch-and-add, and waits for it. */
void one_sided_operation(struct bench *bench, enum test test);

/* computing.c */
struct result time_singly(struct bench *bench, enum test test, double seconds);
/* The processor time of the library's threads, for each second that both sides compute. */
struct result time_idle(struct bench *bench);

/* floor.c */
extern loop_function *const floor_loops[TESTS];
struct floor_memory *floor_map(void);

/* device.c, with options.uses_gpu */
void device_start(struct bench *bench);
void device_register(struct bench *bench, uint64_t remote_access);
/* Lends a payload buffer of any kind to the CPU, and takes it back with any changes. */
char *device_borrow(char *buffer, size_t size);
void device_return(char *buffer, char *host, size_t size);
extern loop_function *const device_floor_loops[TESTS];

/* measure.c */
struct result measure(struct bench *bench, enum test test, size_t size);

/* report.c */
void report_begin(const struct bench *bench);
void report_size(const struct bench *bench, size_t size, const struct result results[TESTS]);
void report_end(const struct bench *bench);
