/*
 * Runs the fast paths of shm for `check` to count: each count_* function is one call of the API,
 * made as MPI makes it, on 8 bytes. One thread plays both sides and the clock stands still, so
 * every run executes the same instructions.
 *
 * usage: paths domain|safe|standby
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

/* Whole laps of the ring, and whole periods of all that the engine does once in so many calls. */
#define ROUNDS 4096
#define TAG 5
#define IGNORE (UINT64_C(3) << 62)

#define require(condition) ((condition) ? (void)0 : fail(#condition))

struct side {
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
};

static struct side sender, receiver;
static struct fi_cq_tagged_entry entries[8];
static struct fi_context2 context;
static uint64_t sent, received;

/* Takes the place of libc's, in the library too. No timer reaches a time this far ahead. */
__attribute__((visibility("default"))) int clock_gettime(clockid_t clock, struct timespec *now)
{
	*now = (struct timespec){ .tv_sec = 1 << 30 };
	return 0;
}

static _Noreturn void fail(const char *condition)
{
	fprintf(stderr, "paths: this is false: %s\n", condition);
	exit(1);
}

static void count_inject(void)
{
	require(fi_tinjectdata(sender.ep, &sent, sizeof(sent), 1, 0, TAG) == 0);
}

static void count_send(void)
{
	require(fi_tsenddata(sender.ep, &sent, sizeof(sent), NULL, 1, 0, TAG, &context) == 0);
}

static void count_poll_sent(void)
{
	require(fi_cq_read(sender.cq, entries, 8) == 1);
}

static void count_post_receive(void)
{
	require(fi_trecv(receiver.ep, &received, sizeof(received), NULL, 0, TAG, IGNORE,
			 &context) == 0);
}

static void count_poll_received(void)
{
	require(fi_cq_read(receiver.cq, entries, 8) == 1);
}

static void count_poll_empty(void)
{
	require(fi_cq_read(receiver.cq, entries, 8) == -FI_EAGAIN);
}

/* Through a volatile pointer, so that the function keeps its name and its bounds. */
static void run(void (*volatile function)(void))
{
	function();
}

static void open_side(struct side *side, struct fid_fabric *fabric, struct fi_info *info)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };

	require(!fi_domain(fabric, info, &side->domain, NULL));
	require(!fi_av_open(side->domain, &av_attr, &side->av, NULL));
	require(!fi_cq_open(side->domain, &cq_attr, &side->cq, NULL));
	require(!fi_endpoint(side->domain, info, &side->ep, NULL));
	require(!fi_ep_bind(side->ep, &side->av->fid, 0));
	require(!fi_ep_bind(side->ep, &side->cq->fid, FI_TRANSMIT | FI_RECV));
	require(!fi_enable(side->ep));
}

static void introduce(struct side *side, struct side *other)
{
	char name[256];
	size_t size = sizeof(name);

	require(!fi_getname(&other->ep->fid, name, &size));
	require(fi_av_insert(side->av, name, 1, NULL, 0, NULL) == 1);
}

static void exchange(struct side *from, struct side *to)
{
	int completions = 0;

	require(!fi_trecv(to->ep, &received, sizeof(received), NULL, 0, TAG, 0, &context));
	require(!fi_tsend(from->ep, &sent, sizeof(sent), NULL, 0, TAG, &context));
	for (int polls = 0; completions < 2; polls++) {
		require(polls < 100000);
		completions += fi_cq_read(from->cq, entries, 1) == 1;
		completions += fi_cq_read(to->cq, entries, 1) == 1;
	}
}

static void connect_sides(enum fi_threading threading, enum fi_progress progress)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fid_fabric *fabric;

	require(hints && (hints->fabric_attr->prov_name = strdup("shm")));
	hints->caps = FI_TAGGED | FI_DIRECTED_RECV;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = threading;
	hints->domain_attr->data_progress = progress;
	require(!fi_getinfo(FI_VERSION(2, 0), NULL, NULL, 0, hints, &info));
	require(!fi_fabric(info->fabric_attr, &fabric, NULL));
	open_side(&sender, fabric, info);
	open_side(&receiver, fabric, info);
	introduce(&sender, &receiver);
	introduce(&receiver, &sender);
	for (int i = 0; i < 16; i++) {
		exchange(&sender, &receiver);
		exchange(&receiver, &sender);
	}
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

int main(int argc, char **argv)
{
	require(argc == 2);
	connect_sides(strcmp(argv[1], "safe") ? FI_THREAD_DOMAIN : FI_THREAD_SAFE,
		      strcmp(argv[1], "standby") ? FI_PROGRESS_MANUAL : FI_PROGRESS_AUTO);
	for (sent = 0; sent < 2 * (uint64_t)ROUNDS; sent++) {
		run(count_post_receive);
		run(count_poll_empty);
		run(sent < ROUNDS ? count_inject : count_send);
		if (sent >= ROUNDS)
			run(count_poll_sent);
		run(count_poll_received);
		require(received == sent);
	}
	return 0;
}
