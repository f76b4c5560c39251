/* Datagram endpoints: limits, plain UDP on the wire, and multicast. */
#include "fixture.h"

#include <arpa/inet.h>

TEST(datagram_largest, DGRAM)
{
	struct pair p = PAIR(0);

	EXCHANGE(p.a, p.b, .len = p.a->info->ep_attr->max_msg_size);
}

TEST(datagram_truncation, DGRAM)
{
	struct pair p = PAIR(0);
	struct operation *receive = RECV(p.b, .len = 30), *send = DONE(SEND(p.a, .len = 100));

	FAILS(receive, FI_ETRUNC);
	CHECK(receive->entry.len == 30 && receive->entry.olen == 70);
	CHECK(holds(receive->buf, 30, send->transfer.seed));
	EXCHANGE(p.a, p.b, .len = 8);
}

TEST(datagram_into_a_null_buffer, DGRAM)
{
	struct pair p = PAIR(0);
	struct operation *receive = new_operation(p.b);

	OK(fi_recv(p.b->ep, NULL, 64, NULL, FI_ADDR_UNSPEC, receive));
	DONE(SEND(p.a, .len = 8));
	FAILS(receive, FI_ETRUNC);
	CHECK(receive->entry.len == 0 && receive->entry.olen == 8);
	EXCHANGE(p.a, p.b, .len = 8);
}

TEST(datagram_talks_to_a_plain_socket, DGRAM)
{
	struct node *a = NODE(.caps = FI_SOURCE);
	struct name name = a->name;
	struct sockaddr_in *address = (struct sockaddr_in *)name.bytes;
	struct operation *receive = RECV(a, .len = 200);
	int plain = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
	socklen_t len = sizeof(*address);
	char buf[200];
	ssize_t got;

	if (a->info->ep_attr->protocol != FI_PROTO_UDP || a->info->addr_format != FI_SOCKADDR_IN)
		skip("the protocol is not UDP over IPv4");
	address->sin_port = 0;
	OK(bind(plain, (struct sockaddr *)address, len));
	OK(getsockname(plain, (struct sockaddr *)address, &len));
	DONE(SEND(a, .len = 100, .seed = 1, .form = VECTOR, .peer = insert(a, &name)));
	AWAIT((got = recv(plain, buf, sizeof(buf), 0)) >= 0);
	CHECK(got == 100 && holds(buf, 100, 1));
	EQUAL(sendto(plain, buf, 100, 0, (struct sockaddr *)a->name.bytes, len), 100);
	EQUAL(BROUGHT(receive, 100, 1)->source, 0);
}

static struct fid_mc *join(struct node *node, const struct sockaddr_in *group, uint64_t flags)
{
	struct fi_eq_entry entry;
	struct fid_mc *membership;
	uint32_t event;

	OK(fi_join(node->ep, group, flags, &membership, node));
	own(node, &membership->fid);
	AWAIT(fi_eq_read(node->eq, &event, &entry, sizeof(entry), 0) == sizeof(entry));
	CHECK(event == FI_JOIN_COMPLETE && entry.fid == &membership->fid && entry.context == node);
	return membership;
}

/* The group lives on the endpoints' own interface, which is loopback unless the user chose one. */
TEST(datagram_multicast, DGRAM)
{
	struct node *a = NODE(.caps = FI_MULTICAST), *b = NODE(.caps = FI_MULTICAST);
	struct sockaddr_in group = *(struct sockaddr_in *)b->name.bytes;
	struct operation *receive = RECV(b, .len = 100);
	struct fid_mc *sending, *receiving;

	if (a->info->addr_format != FI_SOCKADDR_IN)
		skip("addresses are not IPv4");
	inet_pton(AF_INET, "239.255.77.1", &group.sin_addr);
	receiving = join(b, &group, 0);
	sending = join(a, &group, FI_SEND);
	DELIVERED(SEND(a, .len = 100, .peer = fi_mc_addr(sending), .flags = FI_MULTICAST), receive);
	close_owned(b, &receiving->fid);
	receive = RECV(b, .len = 100);
	DONE(SEND(a, .len = 100, .peer = fi_mc_addr(sending), .flags = FI_MULTICAST));
	idle(5);
	DELIVERED(SEND(a, .len = 8, .peer = insert(a, &b->name)), receive);
}

/* So many that a walk for each cancel would not end within the case's time limit. */
TEST(datagram_cancels_many_receives, DGRAM)
{
	const size_t count = 400000;
	struct node *node = NODE(0);
	char *contexts = allocate(count);

	if (!provider_is("udp"))
		skip("every provider cancels with the same code");
	for (size_t i = 0; i < count; i++)
		OK(fi_recv(node->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, &contexts[i]));
	for (size_t i = count; i--;) {
		struct fi_cq_err_entry result = { 0 };

		OK(fi_cancel(&node->ep->fid, &contexts[i]));
		EQUAL(fi_cq_readerr(node->rx_cq, &result, 0), 1);
		CHECK(result.op_context == &contexts[i] && result.err == FI_ECANCELED);
	}
}
