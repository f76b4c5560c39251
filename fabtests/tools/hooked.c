/*
 * Programs with known traffic, for the hooks to record: hooked PROVIDER SCENE [COUNT]
 *
 *   pair     two processes, ranks 0 and 1, with one of each kind of operation; see run_pair()
 *   flood    COUNT messages to itself, or no end of them; then it exits with its endpoint open
 *   crowd    THREADS threads with an endpoint each, and a forked child; COUNT messages each
 *   early    COUNT messages to itself, before it posts their receives
 *   peers    one message to each of COUNT other endpoints
 *   compute  works for COUNT ms between two empty reads, and then polls for as long
 *
 * The variable NAME, if it is set, is the node of its own address.
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "../../util/common/tool.h"
#include "../../util/common/tool_ep.h"

#define ROUNDS 20
#define LARGE (5 << 20)
#define THREADS 3

static char *providers;
static uint64_t count;
static _Alignas(8) char memory[LARGE];

/* PROVIDER may be a list, from which the index picks in turn. */
static void open_ep(struct tool_ep *ep, size_t index)
{
	const char *second = strchr(providers, ',');
	char *name = second && index % 2 ? duplicate(second + 1)
					 : strndup(providers, strcspn(providers, ","));
	struct fi_info *hints = tool_ep_hints(name, NULL, FI_EP_RDM,
					      FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC |
						      FI_MULTI_RECV | FI_DIRECTED_RECV);

	tool_ep_open(ep, tool_ep_find(hints, getenv("NAME"), NULL), true);
	fi_freeinfo(hints);
	free(name);
}

static fi_addr_t insert(struct tool_ep *ep, const struct tool_ep *other)
{
	_Alignas(max_align_t) char name[TOOL_EP_NAME_MAX];

	tool_ep_name(other, name);
	return tool_ep_insert(ep, name);
}

static void complete(struct tool_ep *ep, size_t wanted, bool sleep)
{
	while (wanted)
		wanted -= tool_ep_poll(ep, wanted, sleep);
}

static void send_one(struct tool_ep *ep, size_t size, uint64_t tag)
{
	must(fi_tsend(ep->endpoint, memory, size, NULL, ep->peer, tag, ep), "fi_tsend");
	complete(ep, 1, true);
}

static void receive_one(struct tool_ep *ep, size_t size, uint64_t tag)
{
	must(fi_trecv(ep->endpoint, memory, size, NULL, ep->peer, tag, 0, ep), "fi_trecv");
	complete(ep, 1, true);
}

static void make_progress(struct tool_ep *ep)
{
	fi_cq_read(ep->completions, NULL, 0);
}

static int idle(void *ep)
{
	make_progress(ep);
	return 1;
}

static void lead(struct tool_ep *ep, struct control *control, uint64_t address, uint64_t key)
{
	struct fi_cq_err_entry error = { 0 };
	ssize_t result;

	send_one(ep, LARGE, 1);
	/* Tag 3 is awaited first, so tag 2 is unexpected. */
	while ((result = fi_tinject(ep->endpoint, memory, 100, ep->peer, 2)) == -FI_EAGAIN)
		make_progress(ep);
	must(result, "fi_tinject");
	send_one(ep, 1000, 3);
	control_swap(control, 0);
	for (int i = 0; i < 2; i++)
		must(fi_send(ep->endpoint, memory, 64, NULL, ep->peer, ep), "fi_send");
	must(fi_write(ep->endpoint, memory, 300, NULL, ep->peer, address, key, ep), "fi_write");
	must(fi_read(ep->endpoint, memory + 4096, 400, NULL, ep->peer, address, key, ep),
	     "fi_read");
	must(fi_atomic(ep->endpoint, memory, 1, NULL, ep->peer, address, key, FI_UINT64, FI_SUM,
		       ep),
	     "fi_atomic");
	complete(ep, 5, true);
	must(fi_trecv(ep->endpoint, memory, 8, NULL, FI_ADDR_UNSPEC, 4, 0, ep), "fi_trecv");
	must(fi_cancel(&ep->endpoint->fid, ep), "fi_cancel");
	must(fi_cq_readerr(ep->completions, &error, 0), "fi_cq_readerr");
}

static void follow(struct tool_ep *ep, struct control *control)
{
	struct fi_msg two = { &(struct iovec){ memory + 8192, 128 }, NULL, 1, FI_ADDR_UNSPEC,
			      .context = ep };

	receive_one(ep, LARGE, 1);
	receive_one(ep, 1000, 3);
	receive_one(ep, 100, 2);
	must(fi_recvmsg(ep->endpoint, &two, FI_MULTI_RECV), "fi_recvmsg");
	control_swap(control, 0);
	complete(ep, 2, true);
}

static void reap(pid_t child)
{
	int status;

	if (waitpid(child, &status, 0) != child || status)
		fail(1, "the child failed");
}

static void run_pair(void)
{
	struct tool_ep ep;
	struct control control = { .idle_argument = &ep };
	uint64_t address, key;
	int sockets[2];
	pid_t child;

	control_pair(sockets, false);
	child = fork();
	close(sockets[!!child]);
	control.socket = sockets[!child];
	setenv("PMI_RANK", child ? "0" : "1", 1);
	open_ep(&ep, 0);
	tool_ep_register(&ep, memory, 4096, FI_REMOTE_READ | FI_REMOTE_WRITE);
	ep.peer = tool_ep_swap_names(&ep, &ep, &control);
	key = control_swap(&control, fi_mr_key(ep.region));
	address = ep.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)memory : 0;
	control.idle = idle;
	for (int i = 0; i < 2 * ROUNDS; i++)
		(i % 2 == !child ? send_one : receive_one)(&ep, 8, 0);
	if (child)
		lead(&ep, &control, address, key);
	else
		follow(&ep, &control);
	control_swap(&control, 0);
	tool_ep_close(&ep);
	if (child)
		reap(child);
}

static void talk_to_self(struct tool_ep *ep, uint64_t messages)
{
	uint64_t out = 0, in;

	ep->peer = insert(ep, ep);
	for (uint64_t i = 0; i < messages; i++) {
		must(fi_trecv(ep->endpoint, &in, sizeof(in), NULL, ep->peer, i, 0, ep), "fi_trecv");
		must(fi_tsend(ep->endpoint, &out, sizeof(out), NULL, ep->peer, i, ep), "fi_tsend");
		complete(ep, 2, false);
		if (i == 100)
			puts("100 are done");
	}
}

static void *crowd_member(void *ep)
{
	talk_to_self(ep, count);
	return NULL;
}

static void run_crowd(void)
{
	static struct tool_ep eps[THREADS + 1];
	pthread_t threads[THREADS];
	pid_t child;

	for (size_t i = 0; i < THREADS; i++)
		open_ep(&eps[i], i);
	for (size_t i = 0; i < THREADS; i++)
		must(-pthread_create(&threads[i], NULL, crowd_member, &eps[i]), "pthread_create");
	child = fork();
	if (!child) {
		open_ep(&eps[THREADS], 0);
		crowd_member(&eps[THREADS]);
		tool_ep_close(&eps[THREADS]);
		/* A leak check would blame the child for the memory of its parent's threads. */
		_exit(0);
	}
	for (size_t i = 0; i < THREADS; i++) {
		pthread_join(threads[i], NULL);
		tool_ep_close(&eps[i]);
	}
	reap(child);
}

static void run_peers(struct tool_ep *ep)
{
	for (uint64_t i = 1; i <= count; i++) {
		struct tool_ep other;

		open_ep(&other, 0);
		must(fi_tsend(ep->endpoint, memory, i, NULL, insert(ep, &other), 0, ep),
		     "fi_tsend");
		while (!tool_ep_poll(ep, 1, false))
			make_progress(&other);
		tool_ep_close(&other);
	}
}

static void run_early(struct tool_ep *ep)
{
	ep->peer = insert(ep, ep);
	send_one(ep, 8, 0);
	for (uint64_t i = 1; i < count; i++) {
		must(fi_tsend(ep->endpoint, memory, 8, NULL, ep->peer, 0, ep), "fi_tsend");
		for (int pass = 0; pass < 100; pass++)
			make_progress(ep);
	}
	for (uint64_t i = 0; i < count; i++)
		must(fi_trecv(ep->endpoint, memory + 8, 8, NULL, ep->peer, 0, 0, ep), "fi_trecv");
	complete(ep, 2 * count - 1, true);
}

static void run_compute(struct tool_ep *ep)
{
	talk_to_self(ep, 1);
	for (int polls = 0; polls < 2; polls++) {
		double end = seconds_now() + (double)count / 1000;

		make_progress(ep);
		while (seconds_now() < end) {
			if (polls)
				make_progress(ep);
		}
	}
}

int main(int argc, char **argv)
{
	static struct tool_ep ep;

	setvbuf(stdout, NULL, _IOLBF, 0);
	time_limit(60, "nobody ended it");
	providers = argv[1];
	count = argc > 3 ? parse_count("COUNT", argv[3], 0, UINT64_MAX) : UINT64_MAX;
	if (!strcmp(argv[2], "pair")) {
		run_pair();
	} else if (!strcmp(argv[2], "crowd")) {
		run_crowd();
	} else {
		open_ep(&ep, 0);
		if (!strcmp(argv[2], "flood"))
			talk_to_self(&ep, count);
		else if (!strcmp(argv[2], "early"))
			run_early(&ep);
		else if (!strcmp(argv[2], "peers"))
			run_peers(&ep);
		else
			run_compute(&ep);
	}
	return 0;
}
