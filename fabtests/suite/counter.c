/* Counters, and the triggered operations and deferred work that hang on them. */
#include "fixture.h"

static uint64_t count(struct node *node, enum counter which)
{
	return fi_cntr_read(node->counters[which]);
}

TEST(counter_arithmetic, ALL)
{
	struct fid_cntr *counter = open_counter(DOMAIN(.wait = FI_WAIT_UNSPEC));

	OK(fi_cntr_read(counter) | fi_cntr_readerr(counter));
	OK(fi_cntr_set(counter, 1ULL << 40));
	OK(fi_cntr_add(counter, 2));
	OK(fi_cntr_wait(counter, (1ULL << 40) + 2, 0));
	EQUAL(fi_cntr_wait(counter, (1ULL << 40) + 3, 0), -FI_ETIMEDOUT);
	OK(fi_cntr_seterr(counter, 7));
	OK(fi_cntr_adderr(counter, 1));
	EQUAL(fi_cntr_read(counter), (1ULL << 40) + 2);
	EQUAL(fi_cntr_readerr(counter), 8);
}

TEST(counter_without_a_wait_object_can_be_awaited, RELIABLE)
{
	struct pair p = PAIR(.counters = true, .wait = FI_WAIT_NONE);

	EQUAL(fi_cntr_wait(p.a->counters[SENDS], 1, 5), -FI_ETIMEDOUT);
	EXCHANGE(p.a, p.b, .len = 8);
	OK(fi_cntr_wait(p.a->counters[SENDS], 1, -1));
}

/* No CQ is read: the counters alone drive progress. */
MANUAL_TEST(counter_counts_messages, RELIABLE)
{
	struct pair p = PAIR(.counters = true, .bind_flags = FI_SELECTIVE_COMPLETION);
	uint64_t total = 0;

	for (enum form form = PLAIN; form < FORMS; form++) {
		size_t len = form == INJECT ? 8 : form * 100000, tag = form % 2 * last_tag(p.a);
		struct operation *receive = RECV(p.b, .len = len, .tag = tag);
		struct operation *send = SEND(p.a, .len = len, .tag = tag, .form = form);

		p.a->paused = p.b->paused = true;
		total += 2;
		AWAIT(count(p.a, SENDS) + count(p.b, RECEIVES) == total);
		CHECK(form != PLAIN || holds(receive->buf, len, send->transfer.seed));
		p.a->paused = p.b->paused = false;
	}
	EQUAL(count(p.a, SENDS), FORMS);
	OK(count(p.a, RECEIVES) | count(p.b, SENDS));
}

TEST(counter_counts_rma_and_atomics, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT, .counters = true);
	struct region *r = expose(p.b, MIB, REMOTE_ACCESS);
	uint64_t operand = 1, result;

	WRITE(p.a, .len = MIB, .region = r);
	WRITE(p.a, .len = 8, .region = r, .form = INJECT);
	POST(fi_inject_atomic(p.a->ep, &operand, 1, 0, r->addr, r->key, FI_UINT64, FI_SUM));
	READ(p.a, .len = MIB, .region = r);
	POST(fi_fetch_atomic(p.a->ep, &operand, 1, NULL, &result, NULL, 0, r->addr, r->key,
			     FI_UINT64, FI_SUM, new_operation(p.a)));
	AWAIT(count(p.a, WRITES) >= 3 && count(p.a, READS) >= 2);
	AWAIT(count(p.b, REMOTE_WRITES) >= 3 && count(p.b, REMOTE_READS) >= 2);
	EXCHANGE(p.b, p.a, 0);
	EQUAL(count(p.a, WRITES) + count(p.a, READS) + count(p.a, SENDS), 5);
	EQUAL(count(p.b, REMOTE_WRITES) + count(p.b, REMOTE_READS) + count(p.b, RECEIVES), 5);
}

TEST(counter_counts_bytes, FRAMED)
{
	struct pair p = PAIR(.caps = FI_RMA, .counters = true, .events = FI_CNTR_EVENTS_BYTES);
	struct region *region = expose(p.b, 1000, REMOTE_ACCESS);

	EXCHANGE(p.a, p.b, .len = 100000);
	EXCHANGE(p.a, p.b, .len = 5, .form = INJECT);
	DONE(WRITE(p.a, .len = 300, .region = region));
	DONE(READ(p.a, .len = 700, .region = region));
	AWAIT(count(p.a, SENDS) == 100005 && count(p.b, RECEIVES) == 100005);
	AWAIT(count(p.a, WRITES) == 300 && count(p.a, READS) == 700);
}

TEST(counter_counts_errors, FRAMED)
{
	struct pair p = PAIR(.caps = FI_RMA, .counters = true);
	struct operation *receive = RECV(p.b, .len = 4);

	DONE(SEND(p.a, .len = 8));
	FAILS(receive, FI_ETRUNC);
	FAILS(READ(p.a, .len = 8, .region = expose(p.b, 8, FI_REMOTE_WRITE)), FI_EACCES);
	EQUAL(fi_cntr_readerr(p.b->counters[RECEIVES]), 1);
	EQUAL(fi_cntr_readerr(p.a->counters[READS]), 1);
	OK(count(p.b, RECEIVES) | count(p.a, READS));
}

TEST(trigger_fires_in_threshold_order, FRAMED)
{
	struct pair p = PAIR(.caps = FI_TRIGGER);
	struct fid_cntr *counter = open_counter(p.a);
	struct operation *third = SEND(p.a, .len = 3, .trigger = counter, .threshold = 9);
	struct operation *first = SEND(p.a, .len = 1, .trigger = counter, .threshold = 2);
	struct operation *second = SEND(p.a, .len = 90000, .trigger = counter, .threshold = 5);

	OK(fi_cntr_add(counter, 1));
	EXCHANGE(p.a, p.b, .len = 8);
	OK(fi_cntr_add(counter, 5));
	DELIVERED(first, RECV(p.b, .len = 1));
	DELIVERED(second, RECV(p.b, .len = 90000));
	EXCHANGE(p.a, p.b, .len = 8);
	OK(fi_cntr_set(counter, 9));
	DELIVERED(third, RECV(p.b, .len = 3));
	EXCHANGE(p.a, p.b, .len = 4, .tag = 1, .trigger = counter, .threshold = 9);
}

/* b forwards a message into a's memory, with no call between the receive and the write. */
TEST(trigger_on_a_completion, FRAMED)
{
	struct pair p = PAIR(.caps = FI_TRIGGER | FI_RMA, .counters = true);
	struct region *region = expose(p.a, 5000, REMOTE_ACCESS);
	struct operation *receive = RECV(p.b, .len = 5000), *read, *send;

	WRITE(p.b, .len = 5000, .buf = receive->buf, .region = region,
	      .trigger = p.b->counters[RECEIVES], .threshold = 1);
	read = READ(p.b, .len = 5000, .region = region, .trigger = p.b->counters[WRITES],
		    .threshold = 1);
	idle(2);
	send = SEND(p.a, .len = 5000);
	BROUGHT(read, 5000, send->transfer.seed);
	DELIVERED(send, receive);
}

static struct fid_ep *triggered_alias(struct node *node, uint64_t direction)
{
	struct fid_ep *alias = NULL;

	OK(fi_ep_alias(node->ep, &alias, direction | FI_TRIGGER));
	own(node, &alias->fid);
	return alias;
}

TEST(trigger_as_a_default_flag, FRAMED)
{
	struct pair p = PAIR(.caps = FI_TRIGGER);
	struct transfer held = { .len = 8, .threshold = 1 };
	struct fid_cntr *sends = held.trigger = open_counter(p.a);
	struct operation *send = prepare(p.a, FI_SEND, held);
	struct fid_cntr *receives = held.trigger = open_counter(p.b);
	struct operation *receive = prepare(p.b, FI_RECV, held);

	OK(fi_send(triggered_alias(p.a, FI_TRANSMIT), send->buf, 8, NULL, 0, send));
	OK(fi_recv(triggered_alias(p.b, FI_RECV), receive->buf, 8, NULL, FI_ADDR_UNSPEC, receive));
	EXCHANGE(p.a, p.b, .len = 8);
	CHECK(!send->done && !receive->done);
	OK(fi_cntr_add(sends, 1));
	OK(fi_cntr_add(receives, 1));
	DELIVERED(send, receive);
}

TEST(trigger_cancel, FRAMED)
{
	struct pair p = PAIR(.caps = FI_TRIGGER);
	struct fid_cntr *counter = open_counter(p.a);
	struct operation *send = SEND(p.a, .len = 1, .trigger = counter, .threshold = 1);

	SEND(p.a, .len = 2, .trigger = counter, .threshold = 100);
	OK(fi_cancel(&p.a->ep->fid, send));
	FAILS(send, FI_ECANCELED);
	OK(fi_cntr_add(counter, 1));
	EXCHANGE(p.a, p.b, .len = 8);
}

static struct fi_deferred_work *queue(struct node *node, struct fid_cntr *trigger,
				      uint64_t threshold, struct fid_cntr *completions,
				      enum fi_op_type type, void *op)
{
	struct fi_deferred_work *work = allocate(sizeof(*work));

	work->threshold = threshold;
	work->triggering_cntr = trigger;
	work->completion_cntr = completions;
	work->op_type = type;
	work->op.msg = op;
	OK(fi_control(&node->domain->fid, FI_QUEUE_WORK, work));
	return work;
}

TEST(deferred_counter_work, FRAMED)
{
	struct node *a = NODE(.caps = FI_TRIGGER);
	struct fid_cntr *trigger = open_counter(a), *target = open_counter(a);
	struct fi_op_cntr set = { target, 10 }, add = { target, 5 };

	queue(a, trigger, 1, NULL, FI_OP_CNTR_SET, &set);
	queue(a, trigger, 2, NULL, FI_OP_CNTR_ADD, &add);
	OK(fi_control(&a->domain->fid, FI_CANCEL_WORK,
		      queue(a, trigger, 2, NULL, FI_OP_CNTR_ADD, &add)));
	queue(a, trigger, 3, NULL, FI_OP_CNTR_ADD, &add);
	OK(fi_cntr_read(target));
	OK(fi_cntr_add(trigger, 1));
	AWAIT(fi_cntr_read(target) == 10);
	OK(fi_cntr_adderr(trigger, 1));
	AWAIT(fi_cntr_read(target) == 15);
	OK(fi_control(&a->domain->fid, FI_FLUSH_WORK, NULL));
	OK(fi_cntr_add(trigger, 1));
	idle(1);
	EQUAL(fi_cntr_read(target), 15);
}

/* The first piece of work tells the peer that the standby thread has begun on all the others. */
TEST(deferred_work_in_the_thread_does_not_fail_a_close, FRAMED)
{
	for (int receives = 0; receives < 2; receives++) {
		struct pair p =
			PAIR(.caps = FI_TRIGGER, .counters = true, .progress = FI_PROGRESS_AUTO);
		struct fid_cntr *arrivals = p.b->counters[RECEIVES], *sum = open_counter(p.b);
		struct fi_op_msg empty = { .ep = p.b->ep };
		struct fi_op_cntr add = { sum, 1 };

		trying("closing the %s", receives ? "endpoint" : "counter");
		EXCHANGE(p.a, p.b, .len = 8);
		RECV(p.b, 0);
		queue(p.b, arrivals, 2, NULL, FI_OP_SEND, &empty);
		for (int i = 0; i < 20000; i++)
			queue(p.b, arrivals, 2, NULL, receives ? FI_OP_RECV : FI_OP_CNTR_ADD,
			      receives ? (void *)&empty : &add);
		p.b->paused = true;
		SEND(p.a, 0);
		DONE(RECV(p.a, 0));
		close_owned(p.b, receives ? &p.b->ep->fid : &sum->fid);
	}
}

/* Each step's completion triggers the next, and none of them shows at the endpoint. */
TEST(deferred_chain_of_transfers, FRAMED)
{
	struct pair p = PAIR(.caps = FI_TRIGGER | FI_TAGGED | FI_RMA | FI_ATOMIC, .counters = true);
	struct region *region = expose(p.b, 8, REMOTE_ACCESS);
	struct fid_cntr *steps = open_counter(p.a);
	struct fid_ep *ep = p.a->ep;
	uint64_t seven = 7, swapped = 21, fetched = 0, compared = 0, read = 0, got = 0,
		 got_tagged = 0;
	struct iovec in = { &seven, 8 }, out = { &read, 8 },
		     slots[] = { { &got, 8 }, { &got_tagged, 8 } };
	struct fi_ioc operand = { &seven, 1 }, compare = { &swapped, 1 };
	struct fi_ioc results[] = { { &fetched, 1 }, { &compared, 1 } };
	struct fi_rma_iov bytes = { region->addr, 8, region->key };
	struct fi_rma_ioc word = { region->addr, 1, region->key };
	struct fi_msg_atomic sum = { &operand, NULL, 1, 0, &word, 1, FI_UINT64, FI_SUM, NULL, 0 };
	struct fi_msg_atomic swap = {
		&operand, NULL, 1, 0, &word, 1, FI_UINT64, FI_CSWAP, NULL, 0
	};
	const struct {
		enum fi_op_type type;
		void *op;
	} chain[] = {
		{ FI_OP_WRITE,
		  &(struct fi_op_rma){ ep, { &in, NULL, 1, 0, &bytes, 1, NULL, 0 }, 0 } },
		{ FI_OP_ATOMIC, &(struct fi_op_atomic){ ep, sum, 0 } },
		{ FI_OP_FETCH_ATOMIC,
		  &(struct fi_op_fetch_atomic){ ep, sum, { results, NULL, 1 }, 0 } },
		{ FI_OP_COMPARE_ATOMIC,
		  &(struct fi_op_compare_atomic){
			  ep, swap, { results + 1, NULL, 1 }, { &compare, NULL, 1 }, 0 } },
		{ FI_OP_READ,
		  &(struct fi_op_rma){ ep, { &out, NULL, 1, 0, &bytes, 1, NULL, 0 }, 0 } },
		{ FI_OP_SEND, &(struct fi_op_msg){ ep, { &out, NULL, 1, 0, NULL, 0 }, 0 } },
		{ FI_OP_TSEND,
		  &(struct fi_op_tagged){ ep, { &out, NULL, 1, 0, 1, 0, NULL, 0 }, 0 } },
		{ FI_OP_RECV, &(struct fi_op_msg){ ep, { slots, NULL, 1, 0, NULL, 0 }, 0 } },
		{ FI_OP_TRECV,
		  &(struct fi_op_tagged){ ep, { slots + 1, NULL, 1, 0, 1, 0, NULL, 0 }, 0 } },
	};

	for (size_t i = 0; i < COUNT(chain); i++)
		queue(p.a, steps, i + 1, steps, chain[i].type, chain[i].op);
	OK(fi_cntr_add(steps, 1));
	for (uint64_t tag = 0; tag < 2; tag++)
		SEND(p.b, .len = 8, .tag = tag, .buf = DONE(RECV(p.b, .len = 8, .tag = tag))->buf);
	AWAIT(fi_cntr_read(steps) == COUNT(chain) + 1);
	CHECK(fetched == 14 && compared == 21 && read == 7 && got == 7 && got_tagged == 7);
	for (enum counter which = SENDS; which <= READS; which++)
		OK(count(p.a, which));
}
