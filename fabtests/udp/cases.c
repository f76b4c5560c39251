/* What only udp has, through the public API: its settings, its peers' hosts, and its groups. */
#include "../suite/fixture.h"

#include <arpa/inet.h>
#include <poll.h>

static void exchange_every_size(struct pair p)
{
	for (size_t len = 0; len <= 2 * MIB; len = next_size(len)) {
		trying("%zu bytes", len);
		EXCHANGE(p.a, p.b, .len = len);
		EXCHANGE(p.b, p.a, .len = len, .form = VECTOR);
	}
}

TEST(packets_of_ethernet_size, RDM)
{
	set_number("FI_UDP_MTU", 1500);
	exchange_every_size(PAIR(0));
}

TEST(packets_without_offload, RDM)
{
	set_number("FI_UDP_OFFLOAD", 0);
	exchange_every_size(PAIR(0));
}

TEST(packets_with_absurdly_small_settings, RDM)
{
	set_number("FI_UDP_MTU", 1);
	set_number("FI_UDP_BUFFER_SIZE", 1);
	exchange_every_size(PAIR(0));
}

/* A socket without offload gets a segmented send as separate datagrams. */
TEST(packets_between_unequal_settings, RDM)
{
	struct pair p = { .a = NODE(0) };

	set_number("FI_UDP_MTU", 4000);
	set_number("FI_UDP_OFFLOAD", 0);
	set_number("FI_UDP_BUFFER_SIZE", 200 * KIB);
	p.b = NODE(0);
	insert(p.a, &p.b->name);
	insert(p.b, &p.a->name);
	exchange_every_size(p);
}

MANUAL_TEST(peer_that_does_not_poll_outlasts_the_timeout, RDM)
{
	struct operation *send;
	struct pair p;

	set_number("FI_WEFT_PEER_TIMEOUT_MS", scaled(100));
	set_number("FI_UDP_PROGRESS_THREAD", 0);
	p = PAIR(0);
	EXCHANGE(p.a, p.b, .len = 8);
	p.b->paused = true;
	send = SEND(p.a, .len = 100 * KIB);
	idle(scaled(500));
	CHECK(!send->done);
	p.b->paused = false;
	DELIVERED(send, RECV(p.b, .len = 100 * KIB));
}

/* Even the first message takes several packets each way, which only the thread can send. */
MANUAL_TEST(message_leaves_a_sender_that_never_polls, RDM)
{
	struct pair p = PAIR(0);
	struct operation *send;

	p.a->paused = true;
	send = SEND(p.a, .len = 8, .seed = 3);
	BROUGHT(RECV(p.b, .len = 8), 8, 3);
	p.a->paused = false;
	DONE(send);
}

MANUAL_TEST(send_completes_once_the_peers_library_has_it, RDM)
{
	struct operation *send;
	struct pair p = PAIR(0);

	/* The thread answers for a program that does not poll. */
	p.b->paused = true;
	DONE(SEND(p.a, .len = 8));

	set_number("FI_UDP_PROGRESS_THREAD", 0);
	p = PAIR(0);
	EXCHANGE(p.a, p.b, .len = 8);
	p.b->paused = true;
	send = SEND(p.a, .len = 8);
	idle(50);
	CHECK(!send->done);
	p.b->paused = false;
	DELIVERED(send, RECV(p.b, .len = 8));
}

static struct sockaddr_in group_at(const struct node *node, const char *host)
{
	struct sockaddr_in group;

	memcpy(&group, node->name.bytes, sizeof(group));
	inet_pton(AF_INET, host, &group.sin_addr);
	return group;
}

static fi_addr_t join(struct node *node, const struct sockaddr_in *group, uint64_t flags)
{
	struct fid_mc *membership;

	OK(fi_join(node->ep, group, flags, &membership, NULL));
	own(node, &membership->fid);
	EQUAL(next_event(node).type, FI_JOIN_COMPLETE);
	return fi_mc_addr(membership);
}

TEST(group_reaches_its_members_and_no_others, DGRAM)
{
	struct node *sender = NODE(.caps = FI_MULTICAST), *other = NODE(.caps = FI_MULTICAST);
	struct sockaddr_in group = group_at(sender, "239.255.77.1");
	struct sockaddr_in other_group = group_at(sender, "239.255.77.2");
	struct operation *receives[2], *unwanted = RECV(other, .len = 64);
	fi_addr_t address = join(sender, &group, FI_SEND);

	join(other, &other_group, 0);
	for (size_t i = 0; i < COUNT(receives); i++) {
		struct node *member = NODE(.caps = FI_MULTICAST | FI_SOURCE);

		insert(member, &sender->name);
		join(member, &group, FI_RECV);
		receives[i] = RECV(member, .len = 64);
	}
	DONE(SEND(sender, .len = 64, .seed = 5, .peer = address, .flags = FI_MULTICAST));
	for (size_t i = 0; i < COUNT(receives); i++)
		EQUAL(BROUGHT(receives[i], 64, 5)->source, 0);
	DELIVERED(SEND(sender, .len = 8, .peer = insert(sender, &other->name)), unwanted);
}

TEST(group_on_the_endpoints_own_socket, DGRAM)
{
	struct node *sender = NODE(.caps = FI_MULTICAST);
	struct node *member = NODE(.caps = FI_MULTICAST, .node = "0.0.0.0");
	struct sockaddr_in group = group_at(member, "239.255.77.1");

	join(member, &group, 0);
	DELIVERED(SEND(sender, .len = 64, .peer = join(sender, &group, FI_SEND),
		       .flags = FI_MULTICAST),
		  RECV(member, .len = 64));
}

TEST(group_misuse_is_refused, DGRAM)
{
	struct node *a = NODE(.caps = FI_MULTICAST);
	struct sockaddr_in group = group_at(a, "239.255.77.1");
	struct fid_mc *membership;
	fi_addr_t address;

	EQUAL(fi_join(a->ep, a->name.bytes, 0, &membership, NULL), -FI_EINVAL);
	EQUAL(fi_join(a->ep, &group, FI_INJECT, &membership, NULL), -FI_EBADFLAGS);
	OK(fi_join(a->ep, &group, FI_RECV, &membership, NULL));
	address = fi_mc_addr(membership);
	EQUAL(fi_inject(a->ep, "x", 1, address), -FI_EOPNOTSUPP);
	EQUAL(fi_close(&a->ep->fid), -FI_EBUSY);
	OK(fi_close(&membership->fid));
	EQUAL(fi_inject(a->ep, "x", 1, address), -FI_EINVAL);
}

TEST(datagrams_wait_for_receives_without_waking_a_sleeper, DGRAM)
{
	struct pair p = PAIR(.wait = FI_WAIT_FD);
	struct operation *receives[100];
	struct fid *cq = &p.b->rx_cq->fid;
	struct pollfd watch = { .events = POLLIN };
	int wakeups = 0;

	for (size_t i = 0; i < COUNT(receives); i++)
		DONE(SEND(p.a, .len = i, .seed = i + 1));
	OK(fi_control(cq, FI_GETWAIT, &watch.fd));
	for (int sleeps = 0; sleeps < 20; sleeps++) {
		EQUAL(fi_cq_read(p.b->rx_cq, NULL, 0), -FI_EAGAIN);
		OK(fi_trywait(p.b->fabric, &cq, 1));
		wakeups += poll(&watch, 1, 0);
	}
	EQUAL(wakeups, 0);
	for (size_t i = 0; i < COUNT(receives); i++)
		receives[i] = RECV(p.b, .len = 100);
	for (size_t i = 0; i < COUNT(receives); i++)
		BROUGHT(receives[i], i, i + 1);
}
