/*
 * Many peers, and what each costs. The fixture keeps every operation until the case ends, so the
 * transfers here are plain calls on fixed buffers, and the memory that grows is the library's.
 */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>

#include "../faults/system.h"

#define MESSAGE_SIZE 256
#define CLIQUE 256
#define POLLS_BEFORE_SLEEP 20000

struct cost {
	size_t private; /* heap and page tables */
	size_t shared;	/* all that is mapped, touched or not, divided among those that map it */
	size_t descriptors;
	double seconds;
};

struct mapping {
	uint64_t inode;
	size_t reach; /* into its file */
};

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void need_descriptors(size_t count)
{
	struct rlimit limit;

	OK(getrlimit(RLIMIT_NOFILE, &limit));
	if (limit.rlim_max < count)
		skip("it takes %zu descriptors, and the hard limit is lower", count);
	limit.rlim_cur = limit.rlim_max;
	OK(setrlimit(RLIMIT_NOFILE, &limit));
}

static size_t private_memory(void)
{
	return heap_in_use() + status_bytes("VmPTE:");
}

/* Appends a process's shared mappings to a list, and returns its new length. */
static size_t list_mappings(pid_t pid, struct mapping *list, size_t count, size_t limit)
{
	char line[512], *rest;
	FILE *maps;

	snprintf(line, sizeof(line), "/proc/%d/maps", (int)pid);
	maps = fopen(line, "re");
	CHECK(maps);
	while (fgets(line, sizeof(line), maps)) {
		size_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);

		if (rest[4] != 's')
			continue;
		end += strtoull(rest + 5, &rest, 16);
		rest = strchr(rest + 1, ' ');
		CHECK(count < limit);
		list[count++] = (struct mapping){ strtoull(rest, NULL, 10), end - start };
	}
	fclose(maps);
	return count;
}

/* Within a file, the mapping that reaches furthest comes first. */
static int by_inode(const void *a, const void *b)
{
	const struct mapping *x = a, *y = b;

	if (x->inode != y->inode)
		return x->inode < y->inode ? -1 : 1;
	return (x->reach < y->reach) - (x->reach > y->reach);
}

/* The size of the shared files that these processes map, each counted once. */
static size_t shared_memory(const struct process *processes, size_t process_count)
{
	const size_t limit = (size_t)4 * CLIQUE * CLIQUE;
	struct mapping *list = malloc(limit * sizeof(*list));
	size_t count = 0, total = 0;

	CHECK(list);
	for (size_t i = 0; i < process_count; i++)
		count = list_mappings(processes[i].pid, list, count, limit);
	qsort(list, count, sizeof(*list), by_inode);
	for (size_t i = 0; i < count; i++)
		total += i && list[i].inode == list[i - 1].inode ? 0 : list[i].reach;
	free(list);
	return total;
}

static void await(struct fid_cq *cq, bool spin)
{
	struct fi_cq_tagged_entry entry;
	ssize_t got = -FI_EAGAIN;

	for (int i = 0; spin && i < POLLS_BEFORE_SLEEP && got == -FI_EAGAIN; i++)
		got = fi_cq_read(cq, &entry, 1);
	while (got == -FI_EAGAIN)
		got = fi_cq_sread(cq, &entry, 1, NULL, -1);
	EQUAL(got, 1);
}

/* The tag is also the seed of the message. The buffer is free on return. */
static void start_send(struct node *node, fi_addr_t to, uint64_t tag)
{
	char bytes[MESSAGE_SIZE];
	struct iovec iov = { bytes, sizeof(bytes) };
	struct fi_msg_tagged message = { .msg_iov = &iov, .iov_count = 1, .addr = to, .tag = tag };

	fill(bytes, sizeof(bytes), tag);
	OK(fi_tsendmsg(node->ep, &message, FI_INJECT | FI_COMPLETION));
}

static void receive(struct node *node, fi_addr_t from, uint64_t tag, bool spin)
{
	char bytes[MESSAGE_SIZE];

	OK(fi_trecv(node->ep, bytes, sizeof(bytes), NULL, from, tag, 0, NULL));
	await(node->rx_cq, spin);
	CHECK(holds(bytes, sizeof(bytes), tag));
}

static struct node *open_member(void)
{
	struct node *node = NODE(.caps = FI_TAGGED | FI_DIRECTED_RECV, .wait = FI_WAIT_UNSPEC,
				 .progress = FI_PROGRESS_MANUAL);

	forget_nodes();
	return node;
}

static void close_member(struct node *node)
{
	adopt(node);
	close_node(node);
}

/* One process has all the peers, and serves only the one whose turn it is. */
static void be_the_crowd(struct process *hub, size_t count, bool spin)
{
	struct node **nodes = allocate(count * sizeof(struct node *));
	struct name name;

	hear(hub, &name, sizeof(name));
	for (size_t i = 0; i < count; i++) {
		nodes[i] = open_member();
		EQUAL(insert(nodes[i], &name), 0);
		tell(hub, &nodes[i]->name, sizeof(name));
	}
	for (size_t turn = 0; turn < 2 * count; turn++) {
		receive(nodes[turn % count], 0, 2 * turn + 1, spin);
		start_send(nodes[turn % count], 0, 2 * turn + 2);
		await(nodes[turn % count]->tx_cq, spin);
	}
	synchronize(hub);
	for (size_t i = 0; i < count; i++)
		close_member(nodes[i]);
	leave();
}

static struct cost usage(const struct process *crowd)
{
	const struct process both[] = { { .pid = getpid() }, *crowd };

	return (struct cost){ private_memory(), shared_memory(both, 2) / 2, count_descriptors(),
			      now() };
}

/* Makes two round trips to each peer. Returns what they cost the hub, and the time of the first. */
static struct cost serve_a_crowd(size_t count, bool spin)
{
	struct cost before, after;
	struct process crowd;
	struct node *hub;
	double seconds = 0;

	need_descriptors(10 * count + 100);
	allow_seconds(120);
	if (in_child(&crowd))
		be_the_crowd(&crowd, count, spin);
	hub = open_member();
	tell(&crowd, &hub->name, sizeof(hub->name));
	for (size_t i = 0; i < count; i++) {
		struct name name;

		hear(&crowd, &name, sizeof(name));
		EQUAL(insert(hub, &name), i);
	}
	before = usage(&crowd);
	for (size_t turn = 0; turn < 2 * count; turn++) {
		start_send(hub, turn % count, 2 * turn + 1);
		await(hub->tx_cq, spin);
		receive(hub, turn % count, 2 * turn + 2, spin);
		if (turn + 1 == count)
			seconds = now() - before.seconds;
	}
	after = usage(&crowd);
	synchronize(&crowd);
	reap(&crowd);
	close_member(hub);
	return (struct cost){ after.private - before.private, after.shared - before.shared,
			      after.descriptors - before.descriptors, seconds };
}

TEST(one_endpoint_and_1024_peers, RDM)
{
	struct cost cost = serve_a_crowd(1024, false);

	trying("%zu private bytes, %zu shared", cost.private, cost.shared);
	EQUAL(cost.descriptors, 1024);
	CHECK(sanitized() || cost.private + cost.shared <= 1024 * (16 * KIB));
}

/* A benchmark, for an idle machine: it checks its messages, and only prints their cost. */
TEST(figures, RDM)
{
	for (size_t count = 10; count <= 1000; count *= 10) {
		struct cost cost = serve_a_crowd(count, true);

		printf("%4zu peers, each: %5zu bytes private, %5zu shared, %.0f us to connect\n",
		       count, cost.private / count, cost.shared / count,
		       cost.seconds * 1e6 / (double)count);
	}
}

/* hear() polls, and 256 processes that did so would leave no time for the others. */
static void hear_asleep(struct process *process, void *data, size_t len)
{
	EQUAL(recv(process->stream, data, len, MSG_WAITALL), len);
}

/* It connects to those after it, and answers those before it. */
static void be_in_the_clique(struct process *parent, size_t self)
{
	struct name *names = allocate(CLIQUE * sizeof(*names));
	size_t memory = private_memory();
	struct node *node = open_member();

	tell(parent, &node->name, sizeof(node->name));
	hear_asleep(parent, names, CLIQUE * sizeof(*names));
	for (size_t i = 0; i < CLIQUE; i++)
		EQUAL(insert(node, &names[i]), i);
	for (size_t i = self + 1; i < CLIQUE; i++)
		start_send(node, i, self * CLIQUE + i);
	for (size_t i = 0; i < CLIQUE; i++) {
		if (i != self)
			receive(node, i, i * CLIQUE + self, false);
		if (i < self)
			start_send(node, i, self * CLIQUE + i);
	}
	for (size_t i = 1; i < CLIQUE; i++)
		await(node->tx_cq, false);
	memory = private_memory() - memory;
	tell(parent, &memory, sizeof(memory));
	hear_asleep(parent, &memory, sizeof(memory));
	close_member(node);
	leave();
}

TEST(all_of_256_connected, RDM)
{
	struct process *members = allocate(CLIQUE * sizeof(*members));
	struct name *names = allocate(CLIQUE * sizeof(*names));
	size_t private = 0, shared;

	if (!provider_is("shm") || sanitized())
		skip("it measures shm's memory, which takes a build without sanitizers");
	need_descriptors((size_t)4 * CLIQUE);
	allow_seconds(240);
	set_number("FI_WEFT_CONNECT_TIMEOUT_MS", 240000);
	set_number("FI_WEFT_PEER_TIMEOUT_MS", 240000);
	for (size_t i = 0; i < CLIQUE; i++) {
		if (in_child(&members[i]))
			be_in_the_clique(&members[i], i);
		hear(&members[i], &names[i], sizeof(*names));
	}
	for (size_t i = 0; i < CLIQUE; i++)
		tell(&members[i], names, CLIQUE * sizeof(*names));
	for (size_t i = 0; i < CLIQUE; i++) {
		size_t memory;

		hear(&members[i], &memory, sizeof(memory));
		private = memory > private ? memory : private;
	}
	shared = shared_memory(members, CLIQUE) / CLIQUE;
	for (size_t i = 0; i < CLIQUE; i++)
		tell(&members[i], &shared, sizeof(shared));
	for (size_t i = 0; i < CLIQUE; i++)
		reap(&members[i]);
	if (config.verbose)
		printf("each endpoint: at most %zu KiB private, and %zu KiB shared\n",
		       private / KIB, shared / KIB);
	trying("%zu private bytes, %zu shared", private, shared);
	CHECK(private + shared <= 4 * MIB);
}
