/* What only shm can get wrong: a sender that stops in a long message, an empty pool, and idle
 * rings. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "system.h"

#define LARGE (1 * MIB)
#define MANY_ROUNDS (32 * MIB)

/* These stand in for the C library's, so that a case can see the calls. */
void (*before_cross_write)(void);
static size_t reads;

__attribute__((visibility("default"))) ssize_t
process_vm_readv(pid_t pid, const struct iovec *local, unsigned long local_count,
		 const struct iovec *remote, unsigned long remote_count, unsigned long flags)
{
	reads++;
	return syscall(SYS_process_vm_readv, pid, local, local_count, remote, remote_count, flags);
}

__attribute__((visibility("default"))) ssize_t
process_vm_writev(pid_t pid, const struct iovec *local, unsigned long local_count,
		  const struct iovec *remote, unsigned long remote_count, unsigned long flags)
{
	if (before_cross_write)
		before_cross_write();
	return syscall(SYS_process_vm_writev, pid, local, local_count, remote, remote_count, flags);
}

static bool can_read_parent(void)
{
	static char token;
	struct iovec iov = { &token, 1 };

	return process_vm_readv(getppid(), &iov, 1, &iov, 1, 0) == 1;
}

/* Returns a receive that has begun, from a child that polls and so takes part in the copy. */
static struct operation *receive_a_part(struct process *child)
{
	struct operation *receive;
	struct node *node;
	bool allowed;

	if (!provider_is("shm"))
		skip("needs the shm provider");
	if (config.memory != HOST_MEMORY)
		skip("the kernel's cross-memory calls take only host memory");
	set_number("FI_SHM_CMA", 1);
	if (in_child(child)) {
		node = TOWARD(child, .caps = FI_TAGGED);
		allowed = can_read_parent();
		tell(child, &allowed, sizeof(allowed));
		DONE(SEND(node, .len = 8, .flags = FI_DELIVERY_COMPLETE));
		SEND(node, .len = MANY_ROUNDS, .seed = 7);
		for (;;)
			progress();
	}
	node = TOWARD(child, .caps = FI_TAGGED);
	hear(child, &allowed, sizeof(allowed));
	if (!allowed)
		skip("the kernel does not let a child read its parent");
	DONE(RECV(node, .len = 8));
	receive = RECV(node, .len = MANY_ROUNDS);
	AWAIT(!untouched(receive->buf, 64));
	CHECK(!receive->done);
	return receive;
}

MANUAL_TEST(sender_stopped_in_a_long_message_does_not_hold_it_up, RDM)
{
	struct process child;
	struct operation *receive = receive_a_part(&child);

	stop_child(&child);
	BROUGHT(receive, MANY_ROUNDS, 7);
	kill_child(&child);
}

MANUAL_TEST(sender_killed_in_a_long_message_fails_the_receive, RDM)
{
	struct process child;
	struct operation *receive = receive_a_part(&child);

	kill_child(&child);
	PEER_ERROR(outcome(receive));
}

/* With no thread, the sender cannot relay while the receiver polls. */
MANUAL_TEST(single_copies_can_be_turned_off_by_either_name, RDM)
{
	static const struct {
		const char *name;
		int value;
		bool copies_once;
	} settings[] = { { "FI_SHM_CMA", 1, true },
			 { "FI_SHM_CMA", 0, false },
			 { "FI_SHM_DISABLE_CMA", 0, true },
			 { "FI_SHM_DISABLE_CMA", 1, false } };

	if (!provider_is("shm"))
		skip("needs the shm provider");
	if (config.memory != HOST_MEMORY)
		skip("the kernel's cross-memory calls take only host memory");
	for (size_t i = 0; i < COUNT(settings); i++) {
		struct pair p;

		trying("%s=%d", settings[i].name, settings[i].value);
		unsetenv("FI_SHM_CMA");
		set_number(settings[i].name, settings[i].value);
		p = PAIR(0);
		reads = 0;
		EXCHANGE(p.a, p.b, .len = LARGE);
		EQUAL(reads > 0, settings[i].copies_once);
	}
}

/* The receiver does not poll, so only a message that is copied at once can complete. */
MANUAL_TEST(messages_of_up_to_128_kib_are_copied_at_once, RDM)
{
	struct pair p;

	if (!provider_is("shm"))
		skip("needs the shm provider");
	unsetenv("FI_WEFT_EAGER_SIZE");
	p = PAIR(0);
	EXCHANGE(p.a, p.b, .len = 8);
	for (size_t len = 128 * KIB; len <= 128 * KIB + 1; len++) {
		struct operation *sends[4];

		trying("%zu bytes", len);
		p.b->paused = true;
		for (size_t i = 0; i < COUNT(sends); i++)
			sends[i] = SEND(p.a, .len = len);
		idle(2);
		for (size_t i = 0; i < COUNT(sends); i++)
			EQUAL(sends[i]->done, len == 128 * KIB);
		p.b->paused = false;
		for (size_t i = 0; i < COUNT(sends); i++)
			DELIVERED(sends[i], RECV(p.b, .len = len));
	}
}

MANUAL_TEST(stalled_peers_with_the_whole_pool_hold_up_no_other, RDM)
{
	struct operation *sends[4], *receives[4];
	struct node *sender, *other;

	if (!provider_is("shm"))
		skip("needs the shm provider");
	set_number("FI_WEFT_EAGER_SIZE", 2 * LARGE);
	sender = NODE(.caps = FI_TAGGED);
	for (size_t i = 0; i < COUNT(sends); i++) {
		struct node *peer = NODE(.caps = FI_TAGGED);
		fi_addr_t address = insert(sender, &peer->name);

		EXCHANGE(sender, peer, .len = 8, .peer = address);
		receives[i] = RECV(peer, .len = LARGE);
		peer->paused = true;
		sends[i] = SEND(sender, .len = LARGE, .peer = address);
	}
	other = NODE(.caps = FI_TAGGED);
	EXCHANGE(sender, other, .len = LARGE, .peer = insert(sender, &other->name));
	for (size_t i = 0; i < COUNT(sends); i++) {
		receives[i]->node->paused = false;
		DELIVERED(sends[i], receives[i]);
	}
}

/* More peers than are polled or get large rings, with pauses in which their rings go cold. */
TEST(many_peers_take_turns_at_every_size, RDM)
{
	static const size_t sizes[] = { 0, 8, 40, 41, 1000, 4096, 4400, 9000, 20000, 70000 };
	struct node *hub, *peers[24];
	uint64_t state = config.seed;

	if (!provider_is("shm"))
		skip("needs the shm provider");
	hub = NODE(.caps = FI_TAGGED);
	for (size_t i = 0; i < COUNT(peers); i++) {
		peers[i] = NODE(.caps = FI_TAGGED);
		insert(peers[i], &hub->name);
		insert(hub, &peers[i]->name);
	}
	for (int round = 0; round < 2000; round++) {
		size_t peer = next_random(&state) % COUNT(peers);

		trying("round %d", round);
		EXCHANGE(hub, peers[peer], .len = sizes[next_random(&state) % COUNT(sizes)],
			 .peer = peer);
		EXCHANGE(peers[peer], hub, .len = sizes[next_random(&state) % COUNT(sizes)]);
		if (round % 400 == 0)
			idle(30);
	}
}

/*
 * A receiver writes into the line of its next answer ahead of time. Its ring of about 1,010 lines
 * ends where the peer's begins, which here is full of unread frames.
 */
MANUAL_TEST(claims_spare_the_ring_that_lies_behind, RDM)
{
	struct operation *sends[1020];
	struct pair p;

	if (!provider_is("shm"))
		skip("needs the shm provider");
	p = PAIR(0);
	for (int answers = 1; answers <= 1015; answers++) {
		EXCHANGE(p.a, p.b, .len = 8, .tag = 1);
		/* So that the peer's first line is in the middle of what it sends below. */
		if (answers < 500)
			EXCHANGE(p.b, p.a, .len = 8);
		if (answers < 1005)
			continue;
		trying("%d answers", answers);
		progress();
		p.a->paused = true;
		for (size_t i = 0; i < COUNT(sends); i++)
			sends[i] = SEND(p.b, .len = 8, .tag = i + 1);
		p.a->paused = false;
		for (size_t i = 0; i < COUNT(sends); i++)
			DELIVERED(sends[i], RECV(p.a, .len = 8, .tag = i + 1));
	}
}
