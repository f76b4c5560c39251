/*
 * Fixed patterns of tcp traffic, for count-calls to trace. Both endpoints are in one thread, and a
 * side is polled only when something is due, so the counts do not depend on the scheduler.
 */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#define IDLE_PEERS 32
#define WINDOW 64
#define WARM_ROUNDS 32
#define POLL_LIMIT 10000000

struct side {
	struct fid_ep *endpoint;
	struct fid_cq *cq;
	struct fid_av *av;
};

static struct fi_info *info;
static struct fid_fabric *fabric;
static char source[65536], target[65536];
static bool says_more;

static void check(ssize_t result, const char *call)
{
	if (result < 0) {
		fprintf(stderr, "%s: %s\n", call, fi_strerror((int)-result));
		exit(1);
	}
}

#define CHECK(call) check(call, #call)

static void open_fabric(void)
{
	struct fi_info *hints = fi_allocinfo();

	hints->caps = FI_TAGGED;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	setenv("FI_PROVIDER", "tcp", 1);
	/* The watchdog's calls come with time, not with messages. */
	setenv("FI_WEFT_PEER_TIMEOUT_MS", "3600000", 1);
	CHECK(fi_getinfo(FI_VERSION(2, 6), "127.0.0.1", NULL, FI_SOURCE, hints, &info));
	fi_freeinfo(hints);
	CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
}

/* Each has a domain of its own, as in separate processes, so that polling one leaves the others. */
static void open_side(struct side *side)
{
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_CONTEXT };
	struct fid_domain *domain;

	CHECK(fi_domain(fabric, info, &domain, NULL));
	CHECK(fi_av_open(domain, &av_attr, &side->av, NULL));
	CHECK(fi_cq_open(domain, &cq_attr, &side->cq, NULL));
	CHECK(fi_endpoint(domain, info, &side->endpoint, NULL));
	CHECK(fi_ep_bind(side->endpoint, &side->cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_ep_bind(side->endpoint, &side->av->fid, 0));
	CHECK(fi_enable(side->endpoint));
}

/* A side sends to one other, which is address 0 of its AV. */
static void aim(const struct side *from, const struct side *to)
{
	char name[FI_NAME_MAX];
	size_t size = sizeof(name);

	CHECK(fi_getname(&to->endpoint->fid, name, &size));
	CHECK(fi_av_insert(from->av, name, 1, NULL, 0, NULL));
}

static size_t reap(const struct side *side, size_t due)
{
	struct fi_cq_entry entries[WINDOW];
	ssize_t count = fi_cq_read(side->cq, entries, due);

	if (count == -FI_EAGAIN)
		return 0;
	check(count, "fi_cq_read");
	return (size_t)count;
}

/* A count of 0 is one inject. */
static void transfer(const struct side *from, const struct side *to, size_t size, size_t count)
{
	size_t sends = count, receives = count ? count : 1;

	for (size_t i = 0; i < receives; i++)
		CHECK(fi_trecv(to->endpoint, target, size, NULL, FI_ADDR_UNSPEC, 0, 0, NULL));
	if (!count)
		CHECK(fi_tinject(from->endpoint, source, size, 0, 0));
	for (size_t i = 0; i < count; i++) {
		struct fi_msg_tagged message = { &(struct iovec){ source, size }, .iov_count = 1 };

		CHECK(fi_tsendmsg(from->endpoint, &message,
				  says_more && i + 1 < count ? FI_MORE : 0));
	}
	for (int polls = 0; sends || receives; polls++) {
		/* Only a connection that is being made needs a sender with nothing due. */
		if (sends || polls)
			sends -= reap(from, sends);
		receives -= reap(to, receives);
		check(polls < POLL_LIMIT ? 0 : -FI_ETIMEDOUT, "waiting for completions");
	}
}

static long scheduler_ticks(void)
{
	struct timespec now, tick;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
	return (now.tv_sec * 1000000000L + now.tv_nsec) / tick.tv_nsec;
}

/* The lines that it writes show in the trace, where they delimit the pattern. */
static void run(const char *name, const struct side pair[2], size_t size, size_t count,
		size_t rounds)
{
	long start;

	for (size_t round = 0; round < WARM_ROUNDS; round++)
		transfer(&pair[round % 2], &pair[1 - round % 2], size, count);
	start = scheduler_ticks();
	dprintf(STDOUT_FILENO, "begin %s %zu\n", name, rounds * (count ? count : 1));
	for (size_t round = 0; round < rounds; round++)
		transfer(&pair[round % 2], &pair[1 - round % 2], size, count);
	dprintf(STDOUT_FILENO, "end %ld\n", scheduler_ticks() - start);
}

int main(void)
{
	struct side pair[2];

	open_fabric();
	open_side(&pair[0]);
	open_side(&pair[1]);
	aim(&pair[0], &pair[1]);
	aim(&pair[1], &pair[0]);
	/* An inject is turned away until there is a connection. */
	transfer(&pair[0], &pair[1], 8, 1);
	run("inject", pair, 8, 0, 500);
	run("send", pair, 8, 1, 500);
	run("burst", pair, 8, WINDOW, 100);
	says_more = true;
	run("batch", pair, 8, WINDOW, 100);
	says_more = false;
	run("large", pair, 48 * 1024UL, 1, 200);
	for (int i = 0; i < IDLE_PEERS; i++) {
		struct side idle;

		open_side(&idle);
		aim(&idle, &pair[i % 2]);
		transfer(&idle, &pair[i % 2], 8, 1);
	}
	run("crowd", pair, 8, 0, 500);
	return 0;
}
