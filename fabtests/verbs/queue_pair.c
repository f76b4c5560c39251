/*
 * FI_EP_MSG as a bare queue pair. The suite's cases for these things use tags, which it lacks.
 * They run on the double and on a real stack alike.
 */
#include "../suite/fixture.h"

static void await_shutdown(struct node *node)
{
	EQUAL(next_event(node).type, FI_SHUTDOWN);
}

TEST(queue_pair_selective_completion, MSG)
{
	struct pair p = PAIR(.bind_flags = FI_SELECTIVE_COMPLETION, .rx_flags = FI_COMPLETION);
	struct operation *silent = NULL;

	for (size_t i = 0; i < 300; i++) {
		struct operation *receive = RECV(p.b, .len = 8);

		silent = SEND(p.a, .len = 8, .seed = i + 1, .flags = FI_INJECT);
		BROUGHT(receive, 8, i + 1);
	}
	RECV(p.b, .len = 8);
	DONE(SEND(p.a, .len = 8, .flags = FI_COMPLETION));
	CHECK(!silent->done);
}

MANUAL_TEST(queue_pair_delivery_means_placed, MSG)
{
	struct pair p = PAIR(.caps = FI_RMA);
	struct region *region = expose(p.b, 90000, REMOTE_ACCESS);

	p.b->paused = true;
	DONE(WRITE(p.a, .len = 90000, .seed = 1, .region = region, .flags = FI_DELIVERY_COMPLETE));
	CHECK(holds(region->buf, 90000, 1));
	BROUGHT(READ(p.a, .len = 90000, .region = region), 90000, 1);
}

TEST(queue_pair_close_right_after_injects, MSG)
{
	struct operation *receives[4];
	struct pair p;

	set_number("FI_WEFT_LINGER_MS", scaled(PATIENCE_MS));
	p = PAIR(0);
	for (size_t i = 0; i < COUNT(receives); i++)
		receives[i] = RECV(p.b, .len = 256);
	for (size_t i = 0; i < COUNT(receives); i++)
		SEND(p.a, .len = 256, .seed = i + 1, .form = INJECT);
	close_node(p.a);
	for (size_t i = 0; i < COUNT(receives); i++)
		BROUGHT(receives[i], 256, i + 1);
	await_shutdown(p.b);
}

TEST(queue_pair_refused_write_ends_the_connection, MSG)
{
	struct pair p = PAIR(.caps = FI_RMA);
	struct region *region = expose(p.b, 1000, FI_REMOTE_READ);
	struct operation *receive = RECV(p.a, .len = 8);

	FAILS(WRITE(p.a, .len = 1000, .region = region), FI_EACCES);
	FAILS(receive, FI_ECANCELED);
	CHECK(untouched(region->buf, 1000));
	await_shutdown(p.a);
	await_shutdown(p.b);
	EQUAL(TRY(p.a, FI_SEND, .len = 8), -FI_ENOTCONN);
}

TEST(queue_pair_short_receive_ends_the_connection, MSG)
{
	struct pair p = PAIR(0);
	struct operation *receive = RECV(p.b, .len = 100), *send = SEND(p.a, .len = 1000);

	/* Soft-RoCE gives a general error where hardware names the length. */
	CHECK(outcome(receive) != 0 && outcome(send) != 0);
	CHECK(untouched(receive->buf + 100, GUARD));
	await_shutdown(p.a);
	await_shutdown(p.b);
}

TEST(queue_pair_needs_descriptors, MSG)
{
	struct pair p = PAIR(0);
	uint8_t *buffer = guarded(1000);

	EQUAL(fi_send(p.a->ep, buffer, 1000, NULL, 0, NULL), -FI_EINVAL);
	EQUAL(fi_recv(p.b->ep, buffer, 1000, NULL, 0, NULL), -FI_EINVAL);
	EXCHANGE(p.a, p.b, .len = 1000);
}

TEST(queue_pair_takes_a_passive_endpoints_address, MSG)
{
	struct node *node = DOMAIN(0);
	struct name given, taken;
	struct fid_pep *passive;
	struct fid_ep *ep;

	OK(fi_passive_ep(node->fabric, node->info, &passive, NULL));
	given = name_of(&passive->fid);
	node->info->handle = &passive->fid;
	taken = name_of(&create_endpoint(node, node->info)->fid);
	OK(fi_close(&passive->fid));
	CHECK(given.len == taken.len && !memcmp(given.bytes, taken.bytes, given.len));
	node->info->handle = NULL;
	start_listening(node);
	node->info->handle = &node->listener->fid;
	EQUAL(fi_endpoint(node->domain, node->info, &ep, NULL), -FI_EOPBADSTATE);
	node->info->handle = NULL;
}

/* The peer posts no receive, so the send is still being repeated when it dies. */
TEST(queue_pair_death_ends_every_operation, MSG)
{
	struct operation *send, *receive;
	struct process child;
	bool doomed = in_child(&child);
	struct node *node = TOWARD(&child, 0);

	synchronize(&child);
	if (doomed)
		pause();
	receive = RECV(node, .len = 8);
	send = SEND(node, .len = 1000);
	kill_child(&child);
	await_shutdown(node);
	FAILS(receive, FI_ECANCELED);
	AMONG(-outcome(send), -FI_ECANCELED, -FI_ETIMEDOUT);
}
