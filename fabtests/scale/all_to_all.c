/*
 * Every process sends a checked message to every other, as an ordinary user with 1,024 descriptors,
 * and sleeps whenever it waits. All begin at once, so most connections cross. SCALE_RANKS sets the
 * number of processes:
 *
 *   SCALE_RANKS=256 scripts/netns build/release/fabtests/scale/scale -v -p shm all_to_all
 */
#include <poll.h>
#include <sys/socket.h>

#include "../faults/user.h"

#define DEFAULT_RANKS 12
#define MOST_RANKS 1000
#define DESCRIPTOR_LIMIT 1024
#define PARTING_WAIT_MS 200

static size_t ranks;

/* Each rank sends two that need a rendezvous on every provider, and one in 8 of middling size. */
static size_t length_of(size_t from, size_t to)
{
	size_t distance = (to + ranks - from) % ranks;

	if (distance == 1 || distance == ranks / 2)
		return MIB + from;
	return distance % 8 == 3 ? 20 * KIB + from : 8 + (from + to) % 200;
}

static uint64_t seed_of(size_t from, size_t to)
{
	return from * ranks + to + 1;
}

/* hear() polls, and hundreds of processes that did so would leave no time for the others. */
static void hear_asleep(struct process *process, void *data, size_t len)
{
	EQUAL(recv(process->stream, data, len, MSG_WAITALL), len);
}

static struct fi_cq_tagged_entry sleep_for_completion(struct fid_cq *cq)
{
	struct fi_cq_err_entry failure = { 0 };
	struct fi_cq_tagged_entry entry;
	ssize_t got;

	do
		got = fi_cq_sread(cq, &entry, 1, NULL, -1);
	while (got == -FI_EAGAIN);
	if (got == -FI_EAVAIL && fi_cq_readerr(cq, &failure, 0) == 1)
		FAIL("%s", fi_cq_strerror(cq, failure.prov_errno, failure.err_data, NULL, 0));
	EQUAL(got, 1);
	return entry;
}

static void exchange_with_all(struct node *node, size_t self)
{
	for (size_t step = 1; step < ranks; step++) {
		size_t peer = (self + step) % ranks, len = length_of(self, peer);
		void *in = allocate(length_of(peer, self)), *out = allocate(len);

		fill(out, len, seed_of(self, peer));
		OK(fi_trecv(node->ep, in, length_of(peer, self), NULL, peer, peer, 0, in));
		OK(fi_tsend(node->ep, out, len, NULL, peer, self, out));
	}
	for (size_t step = 1; step < ranks; step++) {
		struct fi_cq_tagged_entry entry = sleep_for_completion(node->rx_cq);

		trying("from %zu to %zu", (size_t)entry.tag, self);
		EQUAL(entry.len, length_of(entry.tag, self));
		CHECK(holds(entry.op_context, entry.len, seed_of(entry.tag, self)));
	}
	for (size_t step = 1; step < ranks; step++)
		sleep_for_completion(node->tx_cq);
}

static void be_a_rank(struct process *parent, size_t self)
{
	struct node *node = NODE(.caps = FI_TAGGED | FI_DIRECTED_RECV, .wait = FI_WAIT_UNSPEC);
	struct name *names = allocate(ranks * sizeof(*names));
	struct pollfd release = { .fd = parent->stream, .events = POLLIN };
	struct fi_cq_tagged_entry entry;

	tell(parent, &node->name, sizeof(node->name));
	hear_asleep(parent, names, ranks * sizeof(*names));
	for (size_t i = 0; i < ranks; i++)
		EQUAL(insert(node, &names[i]), i);
	exchange_with_all(node, self);
	tell(parent, "", 1);
	/* Others may still need our acknowledgements. */
	while (!poll(&release, 1, 0))
		EQUAL(fi_cq_sread(node->rx_cq, &entry, 1, NULL, PARTING_WAIT_MS), -FI_EAGAIN);
	leave();
}

TEST(all_to_all, RDM)
{
	const char *setting = getenv("SCALE_RANKS");
	struct process *members;
	struct name *names;

	ranks = setting ? strtoul(setting, NULL, 10) : DEFAULT_RANKS;
	if (ranks < 2 || ranks > MOST_RANKS)
		FAIL("SCALE_RANKS must be from 2 to %d", MOST_RANKS);
	members = allocate(ranks * sizeof(*members));
	names = allocate(ranks * sizeof(*names));
	allow_seconds(30 + (unsigned)ranks);
	become_new_user();
	limit_descriptors(DESCRIPTOR_LIMIT);
	for (size_t i = 0; i < ranks; i++) {
		if (in_child(&members[i])) {
			for (size_t earlier = 0; earlier < i; earlier++)
				close(members[earlier].stream);
			be_a_rank(&members[i], i);
		}
		hear(&members[i], &names[i], sizeof(*names));
	}
	for (size_t i = 0; i < ranks; i++)
		tell(&members[i], names, ranks * sizeof(*names));
	for (size_t i = 0; i < ranks; i++)
		hear_asleep(&members[i], &(char){ 0 }, 1);
	for (size_t i = 0; i < ranks; i++)
		tell(&members[i], "", 1);
	for (size_t i = 0; i < ranks; i++)
		reap(&members[i]);
	leave();
}
