/* First messages on shm, when the kernel refuses to pass descriptors or has none to give. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/socket.h>

#include "user.h"

#define DESCRIPTOR_LIMIT 128
/* The least that a listener waits for a handshake. */
#define HANDSHAKE_MS 1000

static void need_shared_memory(void)
{
	if (!provider_is("shm") && !provider_is("lnx"))
		skip("needs a provider that uses shared memory");
}

/* The kernel's limit on descriptors in flight is for all processes of a user together. */
static void need_own_user(void)
{
	need_shared_memory();
	if (!become_new_user())
		skip("cannot become another user");
}

/* Returns 0 or an errno. */
static int pass_descriptor(int socket)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(int))];
	} rights = { .header = { .cmsg_len = CMSG_LEN(sizeof(int)),
				 .cmsg_level = SOL_SOCKET,
				 .cmsg_type = SCM_RIGHTS } };
	struct msghdr message = { .msg_iov = &(struct iovec){ "", 1 },
				  .msg_iovlen = 1,
				  .msg_control = &rights,
				  .msg_controllen = sizeof(rights) };

	memcpy(CMSG_DATA(&rights.header), &(int){ STDOUT_FILENO }, sizeof(int));
	return sendmsg(socket, &message, MSG_DONTWAIT) < 0 ? errno : 0;
}

/* Puts descriptors in flight until the kernel refuses. They stay so until the result is closed. */
static int use_up_flight_limit(void)
{
	int ends[2], error = 0;

	limit_descriptors(DESCRIPTOR_LIMIT);
	OK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
	for (int i = 0; i < 2 * DESCRIPTOR_LIMIT && !error; i++)
		error = pass_descriptor(ends[0]);
	if (error != ETOOMANYREFS)
		skip("the kernel does not limit descriptors in flight");
	close(ends[0]);
	return ends[1];
}

MANUAL_TEST(setup_needs_no_descriptor_in_flight, RDM)
{
	struct operation *sends[40];
	size_t mappings;
	struct pair p;
	int flight;

	need_own_user();
	flight = use_up_flight_limit();
	p = PAIR(0);
	mappings = count_mappings();
	for (size_t len = 0; len <= 2 * MIB; len = next_size(len)) {
		trying("%zu bytes", len);
		EXCHANGE(p.a, p.b, .len = len);
		EXCHANGE(p.b, p.a, .len = len);
	}
	EQUAL(count_mappings(), mappings);

	/* The socket fills up in the middle of a frame, which then goes on in the ring. */
	trying("the change to shared memory");
	p.b->paused = true;
	for (size_t i = 0; i < COUNT(sends); i++)
		sends[i] = SEND(p.a, .len = 32 * KIB - i);
	idle(20);
	CHECK(!sends[COUNT(sends) - 1]->done);
	close(flight);
	p.b->paused = false;
	for (size_t i = 0; i < COUNT(sends); i++)
		DELIVERED(sends[i], RECV(p.b, .len = 32 * KIB));
	AWAIT(count_mappings() >= mappings + 4);
	EXCHANGE(p.b, p.a, .len = MIB);
	leave();
}

MANUAL_TEST(setup_leaves_few_descriptors_in_flight_to_computing_peers, RDM)
{
	struct node *sender, *peers[40];
	int ends[2];

	need_own_user();
	OK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
	sender = NODE(0);
	for (size_t i = 0; i < COUNT(peers); i++) {
		peers[i] = NODE(0);
		peers[i]->paused = true;
		OK(TRY(sender, FI_SEND, .len = 8, .seed = i + 1, .form = INJECT,
		       .peer = insert(sender, &peers[i]->name)));
	}
	idle(20);
	limit_descriptors(COUNT(peers) / 2);
	OK(pass_descriptor(ends[0]));
	limit_descriptors(1024);
	close_node(sender);
	for (size_t i = 0; i < COUNT(peers); i++) {
		peers[i]->paused = false;
		BROUGHT(RECV(peers[i], .len = 8), 8, i + 1);
	}
	leave();
}

/* A child injects as much as is taken, and exits on the spot. Returns how many messages. */
static size_t inject_and_exit(struct node *receiver, size_t len, size_t most)
{
	struct process child;
	size_t count = 0;

	if (in_child(&child)) {
		struct node *node = NODE(0);

		insert(node, &receiver->name);
		while (count < most &&
		       !TRY(node, FI_SEND, .len = len, .seed = count + 1, .form = INJECT))
			count++;
		tell(&child, &count, sizeof(count));
		_exit(EXIT_SUCCESS);
	}
	receiver->paused = true;
	hear(&child, &count, sizeof(count));
	reap(&child);
	receiver->paused = false;
	CHECK(count > 0);
	return count;
}

static void expect_injects_to_outlive_their_sender(void)
{
	struct node *receiver = NODE(0);

	for (size_t len = 8; len <= 4096; len *= 8) {
		size_t count = inject_and_exit(receiver, len, 10000);

		trying("%zu injects of %zu bytes", count, len);
		for (size_t i = 0; i < count; i++)
			BROUGHT(RECV(receiver, .len = len), len, i + 1);
	}
}

MANUAL_TEST(setup_is_not_needed_for_injects_to_outlive_their_sender, RDM)
{
	need_shared_memory();
	expect_injects_to_outlive_their_sender();
	need_own_user();
	use_up_flight_limit();
	expect_injects_to_outlive_their_sender();
	leave();
}

static int lowest_free_descriptor(void)
{
	int fd = open("/dev/null", O_RDONLY | O_CLOEXEC);

	CHECK(fd >= 0);
	close(fd);
	return fd;
}

MANUAL_TEST(setup_takes_only_one_free_descriptor, RDM)
{
	struct node *receiver;

	need_shared_memory();
	become_new_user();
	receiver = NODE(0);
	inject_and_exit(receiver, 4096, 1);
	limit_descriptors((rlim_t)lowest_free_descriptor() + 1);
	BROUGHT(RECV(receiver, .len = 4096), 4096, 1);
	leave();
}

/* The limit leaves room for the connection, but falls below all that the endpoint could give up. */
MANUAL_TEST(setup_waits_for_descriptors_past_the_handshake_limit, RDM)
{
	struct operation *receive;
	struct node *receiver;
	int hole;

	need_shared_memory();
	become_new_user();
	set_number("FI_WEFT_CONNECT_TIMEOUT_MS", HANDSHAKE_MS);
	set_number("FI_WEFT_PEER_TIMEOUT_MS", HANDSHAKE_MS);
	hole = open("/dev/null", O_RDONLY | O_CLOEXEC);
	receiver = NODE(0);
	inject_and_exit(receiver, 4096, 1);
	OK(close(hole));
	limit_descriptors((rlim_t)hole + 1);
	receive = RECV(receiver, .len = 4096);
	for (int64_t end = now_ms() + HANDSHAKE_MS + 200; now_ms() < end;)
		progress();
	CHECK(!receive->done);
	limit_descriptors(DESCRIPTOR_LIMIT);
	BROUGHT(receive, 4096, 1);
	leave();
}

/* The wait outlasts the grace period. On lnx the network would take the connections at once. */
MANUAL_TEST(setup_waits_for_a_full_backlog, RDM)
{
	struct operation *sends[6];
	struct node *receiver, *senders[COUNT(sends)];
	size_t mappings;
	FILE *backlog;

	need_shared_memory();
	enter_namespaces(CLONE_NEWNET);
	ip("link set lo up");
	backlog = fopen("/proc/sys/net/core/somaxconn", "we");
	if (!backlog || fputs("1", backlog) < 0 || fclose(backlog))
		skip("cannot set somaxconn: %s", strerror(errno));
	set_number("FI_WEFT_CONNECT_TIMEOUT_MS", 20);
	receiver = NODE(.caps = FI_TAGGED);
	receiver->paused = true;
	for (size_t i = 0; i < COUNT(sends); i++)
		insert(senders[i] = NODE(.caps = FI_TAGGED), &receiver->name);
	mappings = count_mappings();
	for (size_t i = 0; i < COUNT(sends); i++)
		sends[i] = SEND(senders[i], .len = 8, .tag = i + 1);
	idle(100);
	receiver->paused = false;
	for (size_t i = 0; i < COUNT(sends); i++)
		DELIVERED(sends[i], RECV(receiver, .len = 8, .tag = i + 1));
	/* Each side of a channel maps the rings, and the other's doorbell and pool. */
	AWAIT(count_mappings() == mappings + 6 * COUNT(sends));
}
