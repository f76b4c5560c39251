/*
 * Runs the fast paths of shm for `check` to count: each count_* function is one call, on 8 bytes.
 *
 * usage: paths domain|safe|standby
 */
#include <string.h>

#include <rdma/fi_tagged.h>

#include "side.h"

static struct side sides[2], *const sender = &sides[0], *const receiver = &sides[1];
static struct fi_cq_tagged_entry entries[8];
static struct fi_context2 context;
static uint64_t sent, received;

static void count_inject(void)
{
	require(fi_tinjectdata(sender->ep, &sent, sizeof(sent), 1, 1, TAG) == 0);
}

static void count_send(void)
{
	require(fi_tsenddata(sender->ep, &sent, sizeof(sent), NULL, 1, 1, TAG, &context) == 0);
}

static void count_poll_sent(void)
{
	require(fi_cq_read(sender->cq, entries, 8) == 1);
}

static void count_post_receive(void)
{
	require(fi_trecv(receiver->ep, &received, sizeof(received), NULL, 0, TAG, IGNORE,
			 &context) == 0);
}

static void count_poll_received(void)
{
	require(fi_cq_read(receiver->cq, entries, 8) == 1);
}

static void count_poll_empty(void)
{
	require(fi_cq_read(receiver->cq, entries, 8) == -FI_EAGAIN);
}

int main(int argc, char **argv)
{
	require(argc == 2);
	open_sides(sides, 2,
		   &(struct settings){ .provider = "shm",
				       .caps = FI_TAGGED | FI_DIRECTED_RECV,
				       .threading = strcmp(argv[1], "safe") ? FI_THREAD_DOMAIN
									    : FI_THREAD_SAFE,
				       .progress = strcmp(argv[1], "standby") ? FI_PROGRESS_MANUAL
									      : FI_PROGRESS_AUTO,
				       .format = FI_CQ_FORMAT_TAGGED });
	warm_up(sides);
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
