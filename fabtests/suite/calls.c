/* A data call is accepted or refused in the same way on every type of endpoint. */
#include <rdma/fi_collective.h>

#include "fixture.h"

TEST(calls_refuse_a_null_msg, ALL)
{
	struct pair p = PAIR(0);

	EQUAL(fi_sendmsg(p.a->ep, NULL, 0), -FI_EINVAL);
	EQUAL(fi_recvmsg(p.a->ep, NULL, 0), -FI_EINVAL);
	EXCHANGE(p.a, p.b, .len = 8);
}

TEST(calls_refuse_null_connection_data, MSG)
{
	struct node *server = DOMAIN(0), *client = DOMAIN(0);
	struct event request;

	start_listening(server);
	create_endpoint(client, client->info);
	EQUAL(fi_connect(client->ep, server->name.bytes, NULL, 4), -FI_EINVAL);
	OK(fi_connect(client->ep, server->name.bytes, NULL, 0));
	request = next_event(server);
	EQUAL(fi_reject(server->listener, request.info->handle, NULL, 4), -FI_EINVAL);
	create_for_request(server, &request);
	EQUAL(fi_accept(server->ep, NULL, 4), -FI_EINVAL);
	OK(fi_accept(server->ep, NULL, 0));
	EQUAL(next_event(client).type, FI_CONNECTED);
}

TEST(calls_take_the_flags_of_the_manual, ALL)
{
	const uint64_t of_another_provider = UINT64_C(1) << 60;
	struct pair p = PAIR(0);
	struct operation *receive = RECV(p.b, .len = 8, .flags = FI_TRANSMIT_COMPLETE);

	DELIVERED(SEND(p.a, .len = 8, .flags = FI_TRANSMIT_COMPLETE), receive);
	receive = RECV(p.b, .len = 8, .flags = of_another_provider);
	DELIVERED(SEND(p.a, .len = 8, .flags = of_another_provider), receive);
	EQUAL(TRY(p.a, FI_SEND, .len = 8, .flags = FI_MULTI_RECV), -FI_EBADFLAGS);
	EQUAL(TRY(p.b, FI_RECV, .len = 8, .flags = FI_FENCE), -FI_EBADFLAGS);
}

TEST(calls_keep_to_the_direction_of_the_caps, ALL)
{
	struct pair p = MARKED(open_pair((struct options){ .caps = FI_SEND },
					 (struct options){ .caps = FI_RECV }));

	/* The second round finds the shortcuts open, since the peers know each other. */
	for (int round = 0; round < 2; round++) {
		EQUAL(TRY(p.a, FI_RECV, .len = 8), -FI_EOPNOTSUPP);
		EQUAL(TRY(p.b, FI_SEND, .len = 8), -FI_EOPNOTSUPP);
		EQUAL(fi_inject(p.b->ep, "x", 1, 0), -FI_EOPNOTSUPP);
		EXCHANGE(p.a, p.b, .len = 8);
	}
}

TEST(calls_hold_an_inject_to_the_largest_message, ALL)
{
	struct node *node = DOMAIN(0);
	size_t largest = 4;

	node->ep = create_endpoint(node, node->info);
	OK(fi_setopt(&node->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MAX_MSG_SIZE, &largest,
		     sizeof(largest)));
	enable(node);
	EQUAL(fi_inject(node->ep, "12345", 5, 0), -FI_EMSGSIZE);
}

TEST(calls_stay_inside_the_remote_range, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_RMA);
	struct region *region = expose(p.b, 16, REMOTE_ACCESS);
	struct operation *read = new_operation(p.a);
	struct iovec local = { guarded(16), 16 };
	void *desc = descriptor(p.a, local.iov_base, 16);
	struct fi_rma_iov range = { region->addr, 8, region->key };
	struct fi_msg_rma msg = { &local, &desc, 1, 0, &range, 1, read, 0 };

	fill(region->buf, 16, 1);
	EQUAL(fi_writemsg(p.a->ep, &msg, 0), -FI_EINVAL);
	POST(fi_readmsg(p.a->ep, &msg, 0));
	EQUAL(outcome(read), 0);
	CHECK(holds(local.iov_base, 8, 1));
	CHECK(untouched((char *)local.iov_base + 8, 8));
	msg.rma_iov = NULL;
	EQUAL(fi_writemsg(p.a->ep, &msg, 0), -FI_EINVAL);
}

TEST(calls_that_datagrams_lack, DGRAM)
{
	struct pair p = PAIR(0);
	size_t count;

	EQUAL(fi_tinject(p.a->ep, "x", 1, 0, 1), -FI_ENOSYS);
	EQUAL(fi_trecv(p.a->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 1, 0, NULL), -FI_ENOSYS);
	EQUAL(fi_injectdata(p.a->ep, "x", 1, 7, 0), -FI_ENOSYS);
	EQUAL(fi_inject_write(p.a->ep, "x", 1, 0, 0, 0), -FI_ENOSYS);
	EQUAL(fi_inject_atomic(p.a->ep, "x", 1, 0, 0, 0, FI_UINT8, FI_SUM), -FI_ENOSYS);
	EQUAL(fi_atomicvalid(p.a->ep, FI_UINT8, FI_SUM, &count), -FI_ENOSYS);
	EQUAL(fi_barrier(p.a->ep, 0, NULL), -FI_ENOSYS);
	EQUAL(TRY(p.a, FI_SEND, .len = 8, .flags = FI_DELIVERY_COMPLETE), -FI_EBADFLAGS);
	EQUAL(TRY(p.a, FI_RECV, .len = 8, .flags = FI_MULTI_RECV), -FI_EBADFLAGS);
}
