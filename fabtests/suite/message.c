/* Sends and receives, untagged and tagged: call forms, sizes, order, truncation and completion. */
#include "fixture.h"

#define DATA 0x8899aabbccddeeffULL

static uint64_t widest_data(const struct node *node)
{
	size_t size = node->info->domain_attr->cq_data_size;

	if (!size)
		skip("remote CQ data is not offered");
	return size < 8 ? DATA >> (64 - 8 * size) : DATA;
}

static void try_every_form(struct pair p, uint64_t data)
{
	size_t most = largest_message(p.a) < 70000 ? largest_message(p.a) : 70000;

	for (uint64_t tag = 0; tag <= last_tag(p.a); tag++) {
		for (enum form form = PLAIN; form < FORMS; form++) {
			size_t limit = form == INJECT ? p.a->info->tx_attr->inject_size : most;

			for (size_t len = 0; len <= limit; len = next_size(len)) {
				struct operation *receive;

				trying("tag %d, form %d, %zu bytes", (int)tag, form, len);
				receive = RECV(p.b, .len = len + len % 2 * 9, .tag = tag,
					       .form = (form + len) % INJECT);
				DELIVERED(SEND(p.a, .len = len, .tag = tag, .form = form,
					       .data = data),
					  receive);
			}
		}
	}
}

TEST(message_forms, ALL)
{
	try_every_form(PAIR(0), 0);
}

TEST(message_forms_with_data, RELIABLE)
{
	struct pair p = PAIR(0);

	try_every_form(p, widest_data(p.a));
}

TEST(message_every_small_size, ALL)
{
	struct pair p = PAIR(0);

	for (size_t len = 0; len <= 300; len++) {
		trying("%zu bytes", len);
		EXCHANGE(p.a, p.b, .len = len, .tag = len % 2 * last_tag(p.a));
	}
}

TEST(message_large, RELIABLE)
{
	struct pair p = PAIR(0);

	for (enum form form = PLAIN; form <= VECTOR; form++) {
		size_t len = (form == PLAIN ? 9 : 2) * MIB + 3;
		struct operation *receive = RECV(p.b, .len = len, .form = form);

		DELIVERED(SEND(p.a, .len = len, .form = form), receive);
	}
}

TEST(message_empty_needs_no_buffer, ALL)
{
	struct pair p = PAIR(0);
	struct operation *receive = new_operation(p.b), *send = new_operation(p.a);

	POST(fi_recvv(p.b->ep, NULL, NULL, 0, FI_ADDR_UNSPEC, receive));
	POST(fi_send(p.a->ep, NULL, 0, NULL, 0, send));
	DONE(send);
	EQUAL(DONE(receive)->entry.len, 0);
}

TEST(message_unexpected, RELIABLE)
{
	struct pair p = PAIR(0);

	for (uint64_t tag = 0; tag <= last_tag(p.a); tag++) {
		for (size_t len = 0; len < 2 * MIB; len = next_size(len)) {
			struct operation *send = SEND(p.a, .len = len, .tag = tag);

			trying("tag %d, %zu bytes", (int)tag, len);
			let_arrive(p.a, p.b);
			DELIVERED(send, RECV(p.b, .len = len, .tag = tag, .form = len % 3));
		}
	}
}

/* The receive is posted after more and more rounds of progress, so in mid-arrival too. */
TEST(message_received_while_arriving, RELIABLE)
{
	struct pair p = PAIR(0);

	EXCHANGE(p.a, p.b, .len = 8);
	for (int rounds = 0; rounds < 6; rounds++) {
		struct operation *send = SEND(p.a, .len = 900 * KIB);

		trying("%d rounds", rounds);
		for (int i = 0; i < rounds; i++)
			progress();
		DELIVERED(send, RECV(p.b, .len = 900 * KIB));
	}
}

TEST(message_order_across_sizes, RELIABLE)
{
	static const size_t sizes[] = { 300000, 1, 5000, 0, 70000, 40, 4096, 20000 };
	struct pair p = PAIR(.order = FI_ORDER_SAS);
	struct operation *sends[24], *receives[COUNT(sends)];
	size_t early = last_tag(p.a) ? COUNT(sends) / 2 : COUNT(sends);

	for (uint64_t tag = 0; tag <= last_tag(p.a); tag++) {
		for (size_t i = 0; i < early; i++)
			receives[i] = RECV(p.b, .len = 300000, .tag = tag);
		for (size_t i = 0; i < COUNT(sends); i++)
			sends[i] = SEND(p.a, .len = sizes[i % COUNT(sizes)], .tag = tag);
		for (size_t i = early; i < COUNT(sends); i++)
			receives[i] = RECV(p.b, .len = 300000, .tag = tag);
		for (size_t i = 0; i < COUNT(sends); i++)
			DELIVERED(sends[i], receives[i]);
	}
}

/* Neither end has spoken before, so both connect at once. */
TEST(message_crossing, RELIABLE)
{
	for (int round = 0; round < 4; round++) {
		struct pair p = PAIR(0);
		size_t len = round % 2 ? 2 * MIB : 8;
		struct operation *at_a = RECV(p.a, .len = len), *at_b = RECV(p.b, .len = len);
		struct operation *from_a = SEND(p.a, .len = len), *from_b = SEND(p.b, .len = len);

		DELIVERED(from_a, at_b);
		DELIVERED(from_b, at_a);
	}
}

TEST(message_to_self, ADDRESSED)
{
	struct node *a = NODE(0);

	EQUAL(insert(a, &a->name), 0);
	for (size_t len = 0; len <= largest_message(a); len = next_size(len))
		EXCHANGE(a, a, .len = len, .tag = len % 2 * last_tag(a));
}

TEST(message_many_peers, RDM)
{
	struct node *hub = NODE(.caps = FI_SOURCE), *spokes[24];

	for (size_t i = 0; i < COUNT(spokes); i++) {
		spokes[i] = NODE(0);
		insert(spokes[i], &hub->name);
		EQUAL(insert(hub, &spokes[i]->name), i);
	}
	for (size_t i = 0; i < 3 * COUNT(spokes); i++) {
		size_t peer = i * 7 % COUNT(spokes), len = i % 3 * 5000;
		struct operation *receive = RECV(hub, .len = len);

		EQUAL(DELIVERED(SEND(spokes[peer], .len = len), receive)->source, peer);
		EXCHANGE(hub, spokes[peer], .len = len, .peer = peer);
	}
}

TEST(message_burst_with_more, RELIABLE)
{
	struct pair p = PAIR(0);
	struct operation *sends[100], *receives[COUNT(sends)];

	for (size_t i = 0; i < COUNT(sends); i++) {
		uint64_t flags = i + 1 < COUNT(sends) ? FI_MORE : FI_COMPLETION;

		receives[i] = RECV(p.b, .len = i, .flags = flags);
	}
	for (size_t i = 0; i < COUNT(sends); i++)
		sends[i] = SEND(p.a, .len = i, .flags = i + 1 < COUNT(sends) ? FI_MORE : 0);
	for (size_t i = 0; i < COUNT(sends); i++)
		DELIVERED(sends[i], receives[i]);
}

TEST(message_inject_flag, ALL)
{
	struct pair p = PAIR(0);

	for (uint64_t tag = 0; tag <= last_tag(p.a); tag++)
		EXCHANGE(p.a, p.b, .len = p.a->info->tx_attr->inject_size, .tag = tag,
			 .form = MESSAGE, .flags = FI_INJECT);
}

/* An inject promises no later call, so it must leave without one. */
MANUAL_TEST(message_inject_needs_no_later_call, ALL)
{
	struct pair p = PAIR(0);

	EXCHANGE(p.a, p.b, .len = 8);
	p.a->paused = true;
	EXCHANGE(p.a, p.b, .len = 8, .form = INJECT);
}

TEST(message_truncation, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_TAGGED);

	for (size_t len = 1, round = 0; len < 2 * MIB; len = next_size(len)) {
		const size_t rooms[] = { 0, len / 3, len - 1 };

		for (size_t i = 0; i < COUNT(rooms); i++, round++) {
			struct operation *send = SEND(p.a, .len = len, .tag = round % 2), *receive;

			trying("%zu bytes into %zu", len, rooms[i]);
			if (round % 4 < 2)
				let_arrive(p.a, p.b);
			receive =
				RECV(p.b, .len = rooms[i], .tag = round % 2, .form = round % 5 % 3);
			FAILS(receive, FI_ETRUNC);
			EQUAL(receive->entry.len, rooms[i]);
			EQUAL(receive->entry.olen, len - rooms[i]);
			EQUAL(receive->entry.tag, round % 2);
			CHECK(holds(receive->buf, rooms[i], send->transfer.seed));
			DONE(send);
		}
	}
	EXCHANGE(p.a, p.b, .len = 8);
}

TEST(message_cancel, ALL)
{
	struct pair p = PAIR(0);

	for (uint64_t tag = 0; tag <= last_tag(p.a); tag++) {
		struct operation *first = RECV(p.b, .len = 8, .tag = tag);
		struct operation *second = RECV(p.b, .len = 8, .tag = tag);
		ssize_t status = fi_cancel(&p.b->ep->fid, first);

		if (status == -FI_ENOSYS && provider_is("verbs") && config.type != FI_EP_RDM)
			skip("a queue pair cannot take a receive back");
		OK(status);
		FAILS(first, FI_ECANCELED);
		CHECK(first->entry.flags & FI_RECV);
		DELIVERED(SEND(p.a, .len = 8, .tag = tag), second);
		CHECK(untouched(first->buf, 8));
		AMONG(fi_cancel(&p.b->ep->fid, second), 0, -FI_ENOENT);
	}
}

TEST(completion_levels, RELIABLE)
{
	static const uint64_t levels[] = { FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE,
					   FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE };
	struct pair p = PAIR(.caps = FI_TAGGED);

	for (size_t i = 0; i < COUNT(levels); i++) {
		for (size_t len = 0; len < MIB; len = next_size(len)) {
			trying("level %zu, %zu bytes", i, len);
			EXCHANGE(p.a, p.b, .len = len, .flags = levels[i],
				 .tag = levels[i] == FI_MATCH_COMPLETE || len % 2);
		}
	}
}

TEST(completion_delivery_means_placed, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_TAGGED, .progress = FI_PROGRESS_MANUAL);

	EXCHANGE(p.a, p.b, .len = 8);
	for (size_t len = 8; len < MIB; len *= 100) {
		struct operation *receive = RECV(p.b, .len = len, .tag = 1), *send;

		p.b->paused = true;
		send = SEND(p.a, .len = len, .tag = 1, .flags = FI_DELIVERY_COMPLETE);
		idle(3);
		CHECK(!send->done || holds(receive->buf, len, send->transfer.seed));
		p.b->paused = false;
		DONE(send);
		CHECK(holds(receive->buf, len, send->transfer.seed));
		DONE(receive);
	}
}

TEST(completion_match_waits_for_the_receive, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_TAGGED);

	for (size_t len = 8; len < MIB; len *= 100) {
		struct operation *taken =
			SEND(p.a, .len = len, .tag = 1, .flags = FI_MATCH_COMPLETE);
		struct operation *dropped =
			SEND(p.a, .len = len, .tag = 2, .flags = FI_MATCH_COMPLETE);

		let_arrive(p.a, p.b);
		idle(2);
		CHECK(!taken->done && !dropped->done);
		DELIVERED(taken, RECV(p.b, .len = len, .tag = 1));
		CHECK(!dropped->done);
		DONE(RECV(p.b, .tag = 2, .flags = FI_PEEK | FI_DISCARD));
		DONE(dropped);
	}
}

TEST(completion_selective, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_TAGGED, .bind_flags = FI_SELECTIVE_COMPLETION);

	for (size_t len = 8; len < MIB; len *= 100) {
		struct operation *quiet_receive = RECV(p.b, .len = len);
		struct operation *receive = RECV(p.b, .len = len, .flags = FI_COMPLETION);
		struct operation *quiet_send = SEND(p.a, .len = len);

		DELIVERED(SEND(p.a, .len = len, .flags = FI_COMPLETION), receive);
		AWAIT(holds(quiet_receive->buf, len, quiet_send->transfer.seed));
		idle(1);
		CHECK(!quiet_send->done && !quiet_receive->done);
	}
}

TEST(completion_selective_default_flags, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_TAGGED, .bind_flags = FI_SELECTIVE_COMPLETION,
			     .tx_flags = FI_COMPLETION, .rx_flags = FI_COMPLETION);
	struct operation *receive = RECV(p.b, .len = 8, .tag = 1);
	struct operation *quiet = SEND(p.a, .len = 8, .tag = 1, .form = MESSAGE);

	BROUGHT(receive, 8, quiet->transfer.seed);
	EXCHANGE(p.a, p.b, .len = 8);
	EXCHANGE(p.a, p.b, .len = 8, .form = INJECT);
	CHECK(!quiet->done);
}

TEST(completion_selective_reports_errors, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_TAGGED, .bind_flags = FI_SELECTIVE_COMPLETION);
	struct operation *receive = RECV(p.b, .len = 4);

	SEND(p.a, .len = 8);
	FAILS(receive, FI_ETRUNC);
}

static void try_multi_receive(uint64_t caps, uint64_t tag, size_t len, bool unexpected)
{
	struct pair p = PAIR(.caps = caps);
	struct operation *sends[5], *buffer = NULL;
	size_t least = len, taken = COUNT(sends) - 1;
	const uint8_t *free_space;
	bool released = false;

	trying("%zu bytes, %s", len, unexpected ? "unexpected" : "expected");
	OK(fi_setopt(&p.b->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, sizeof(least)));
	if (!unexpected)
		buffer =
			RECV(p.b, .len = (taken + 1) * len - 1, .tag = tag, .flags = FI_MULTI_RECV);
	for (size_t i = 0; i < COUNT(sends); i++)
		sends[i] = SEND(p.a, .len = len, .tag = tag, .data = i + 1);
	let_arrive(p.a, p.b);
	if (unexpected)
		buffer =
			RECV(p.b, .len = (taken + 1) * len - 1, .tag = tag, .flags = FI_MULTI_RECV);
	free_space = buffer->buf;
	for (size_t seen = 0; !released;) {
		struct fi_cq_err_entry *entry = &next_loose(p.b)->entry;

		OK(-entry->err);
		CHECK(entry->op_context == buffer);
		if (entry->flags & FI_RECV) {
			CHECK(entry->data >= 1 && entry->data <= taken);
			EQUAL(entry->len, len);
			CHECK(entry->buf == free_space + (entry->data - 1) * len);
			CHECK(holds(entry->buf, len, DONE(sends[entry->data - 1])->transfer.seed));
			seen++;
		}
		released = entry->flags & FI_MULTI_RECV;
		CHECK(!released || seen == taken);
	}
	DELIVERED(sends[taken], RECV(p.b, .len = len, .tag = tag));
}

TEST(multi_receive, RELIABLE)
{
	for (size_t len = 64; len <= 256 * KIB; len *= 64) {
		try_multi_receive(FI_MULTI_RECV, 0, len, false);
		try_multi_receive(FI_MULTI_RECV, 0, len, true);
	}
}

TEST(multi_receive_tagged, FRAMED)
{
	try_multi_receive(FI_TAGGED | FI_TAGGED_MULTI_RECV, 7, 64, false);
	try_multi_receive(FI_TAGGED | FI_TAGGED_MULTI_RECV, 7, 64 * KIB, true);
}

TEST(multi_receive_cancel, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_MULTI_RECV);
	struct operation *buffer = RECV(p.b, .len = MIB, .flags = FI_MULTI_RECV);
	struct completion *completion;

	DONE(SEND(p.a, .len = 8));
	EQUAL(next_loose(p.b)->entry.flags & (FI_RECV | FI_MULTI_RECV), FI_RECV);
	OK(fi_cancel(&p.b->ep->fid, buffer));
	completion = next_loose(p.b);
	EQUAL(completion->entry.err, FI_ECANCELED);
	CHECK(completion->entry.op_context == buffer);
	EXCHANGE(p.a, p.b, .len = 8);
}

TEST(source_reported, ADDRESSED)
{
	struct pair p = PAIR(.caps = FI_SOURCE);
	struct node *c = NODE(0);
	struct operation *receive = RECV(p.b, .len = 8);

	insert(c, &p.b->name);
	EQUAL(DELIVERED(SEND(p.a, .len = 8), receive)->source, 0);
	receive = RECV(p.b, .len = 8);
	EQUAL(DELIVERED(SEND(c, .len = 8), receive)->source, FI_ADDR_NOTAVAIL);
	EQUAL(insert(p.b, &c->name), 1);
	receive = RECV(p.b, .len = 8);
	EQUAL(DELIVERED(SEND(c, .len = 8), receive)->source, 1);
}

TEST(source_error_gives_the_address, ADDRESSED)
{
	struct node *a = NODE(0), *b = NODE(.caps = FI_SOURCE | FI_SOURCE_ERR);
	struct operation *receive = RECV(b, .len = 8), *send;
	struct name name = { 0 };

	insert(a, &b->name);
	send = SEND(a, .len = 8);
	FAILS(receive, FI_EADDRNOTAVAIL);
	EQUAL(receive->entry.len, 8);
	CHECK(holds(receive->buf, 8, DONE(send)->transfer.seed));
	name.len = receive->entry.err_data_size;
	CHECK(name.len > 0 && name.len <= sizeof(name.bytes));
	memcpy(name.bytes, receive->entry.err_data, name.len);
	EQUAL(insert(b, &name), 0);
	EXCHANGE(b, a, .len = 8);
	EXCHANGE(a, b, .len = 8);
}
