/*
 * The test harness: cases, checks, time limits and child processes.
 *
 * Each case runs in a process of its own, and the runner never calls the library. So a case may
 * change FI_* settings before its first call, and a crash or a hang costs that case alone.
 * A failed check ends the case at once.
 */
#ifndef SUITE_HARNESS_H
#define SUITE_HARNESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>

#include <rdma/fabric.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define KIB ((size_t)1024)
#define MIB (KIB * KIB)

/* The endpoint types that a case applies to. */
enum {
	RDM = 1 << FI_EP_RDM,
	MSG = 1 << FI_EP_MSG,
	DGRAM = 1 << FI_EP_DGRAM,
	RELIABLE = RDM | MSG,
	ADDRESSED = RDM | DGRAM,
	ALL = RDM | MSG | DGRAM,
	/* RELIABLE, but for the MSG of verbs, which is a bare queue pair with a device's rules. */
	FRAMED = RELIABLE | 1 << 16,
};

struct test {
	const char *name;
	unsigned types;
	enum fi_progress progress;
	void (*run)(void);
	struct test *next;
};

void add_test(struct test *test);

#define DEFINE_TEST(name, types, progress)                                                         \
	static void test_##name(void);                                                             \
	__attribute__((constructor)) static void add_##name(void)                                  \
	{                                                                                          \
		static struct test test = { #name, types, progress, test_##name, NULL };           \
		add_test(&test);                                                                   \
	}                                                                                          \
	static void test_##name(void)

/* Its nodes leave progress open unless their options say otherwise, and so have a thread. */
#define TEST(name, types) DEFINE_TEST(name, types, FI_PROGRESS_UNSPEC)
/* For a case that depends on a node doing nothing while it makes no call. */
#define MANUAL_TEST(name, types) DEFINE_TEST(name, types, FI_PROGRESS_MANUAL)

/* Where the fixture's buffers are; see device_memory.h. */
enum memory {
	HOST_MEMORY,
	OVERRIDE_MEMORY,
	CUDA_MEMORY,
};

/* What the command line asked for. */
extern struct configuration {
	const char *provider;
	enum fi_ep_type type;
	enum fi_progress progress; /* the running case's */
	const char *node;
	const char *domain;
	enum memory memory;
	unsigned scale; /* multiplies every time limit */
	unsigned soak_seconds;
	uint64_t seed;
	bool verbose;
} config;

bool provider_is(const char *name);
/* FI_EP_MSG on verbs, which has none of the engine's features. */
bool on_bare_queue_pair(void);

__attribute__((noreturn, format(printf, 3, 4))) void fail_at(const char *file, int line,
							     const char *format, ...);
__attribute__((noreturn, format(printf, 1, 2))) void skip(const char *format, ...);
/* Names the row of a table that is being tried. A failure prints it. */
__attribute__((format(printf, 1, 2))) void trying(const char *format, ...);
/* Remembers the line of the case that called the fixture. A failure prints it. */
void mark(const char *file, int line);
void check_equal(const char *file, int line, const char *text, int64_t got, int64_t wanted);
void check_among(const char *file, int line, const char *text, int64_t got, const int64_t *wanted,
		 size_t count);

#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define MARKED(call) (mark(__FILE__, __LINE__), call)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))
#define EQUAL(got, wanted) check_equal(__FILE__, __LINE__, #got, (int64_t)(got), (int64_t)(wanted))
#define OK(call) check_equal(__FILE__, __LINE__, #call, (int64_t)(call), 0)
/* For results that the manual leaves open between a few values. */
#define AMONG(got, ...)                                                                            \
	check_among(__FILE__, __LINE__, #got, (int64_t)(got), (const int64_t[]){ __VA_ARGS__ },    \
		    sizeof((const int64_t[]){ __VA_ARGS__ }) / sizeof(int64_t))

int64_t now_ms(void);
/* Puts the library's clock forward, and not that one. For cases that only poll; see idle_cost.c. */
void skip_ahead(int ms);
/* A duration, or the time that far from now, stretched by the time scale. */
int scaled(int ms);
int64_t deadline_in(int ms);
void sleep_ms(int ms);
/* Replaces the time limit of the running case. */
void allow_seconds(unsigned seconds);
/* Sets an environment variable to a number. */
void set_number(const char *name, long long value);
uint64_t next_random(uint64_t *state);

/* Totals of all the process's threads. idle_cost.c must be among the program's sources. */
struct idle_cost {
	int64_t clock_reads;
	int64_t wake_ups;
};

struct idle_cost idle_cost_now(void);
/* Fails the case if either total has grown by more than its limit. */
void expect_idle_cost(struct idle_cost before, struct idle_cost limit);

/* Zeroed memory that lasts until the case ends. */
void *allocate(size_t size);

/* A child process, and a private stream to it. In the child, the stream leads to the parent. */
struct process {
	pid_t pid;
	int stream;
};

/* Forks. True in the child, which dies with its parent and must end with leave() or a signal. */
bool in_child(struct process *process);
__attribute__((noreturn)) void leave(void);
void tell(struct process *process, const void *data, size_t len);
/* These three keep the endpoints of the calling thread progressing while they wait. */
void hear(struct process *process, void *data, size_t len);
void synchronize(struct process *process);
void reap(struct process *process);
/* Sends SIGKILL and returns when the child is gone. */
void kill_child(struct process *process);

/* What the harness needs of the fixture. */
void progress(void);
void close_nodes(void);
void forget_nodes(void);

#endif
