/* Threads under each threading model. Every name starts with "thread", for ThreadSanitizer runs. */
#include "fixture.h"

#include <pthread.h>

#define THREADS 4
#define ROUNDS 60

struct task {
	pthread_t thread;
	struct pair pair;
	struct region *region;
	struct fid_ep *receives;
	struct fid_cntr *counter;
	uint64_t index;
	void (*run)(struct task *task);
	_Atomic bool finished;
};

static void *run_task(void *argument)
{
	struct task *task = argument;

	task->run(task);
	task->finished = true;
	return NULL;
}

static void start(struct task *task)
{
	OK(pthread_create(&task->thread, NULL, run_task, task));
}

static void finish(struct task *task)
{
	OK(pthread_join(task->thread, NULL));
}

static void run_threads(struct task model)
{
	struct task tasks[THREADS];

	for (size_t i = 0; i < THREADS; i++) {
		memcpy(&tasks[i], &model, sizeof(model));
		tasks[i].index = i;
		start(&tasks[i]);
	}
	for (size_t i = 0; i < THREADS; i++)
		finish(&tasks[i]);
}

static size_t length_in_round(int round)
{
	return round % 20 == 0 ? 200000 : round % 4 == 0 ? 5000 : 16;
}

static void exchange_both_ways(struct task *task)
{
	struct pair p = task->pair;

	adopt(p.a);
	adopt(p.b);
	for (int round = 0; round < ROUNDS; round++) {
		EXCHANGE(p.a, p.b, .len = length_in_round(round), .tag = task->index + 1);
		EXCHANGE(p.b, p.a, .len = 8, .tag = task->index + 1, .form = round % FORMS);
	}
}

TEST(thread_safe_shared_endpoint, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_TAGGED, .threading = FI_THREAD_SAFE, .counters = true);

	run_threads((struct task){ .pair = p, .run = exchange_both_ways });
	AWAIT(fi_cntr_read(p.a->counters[SENDS]) == (uint64_t)THREADS * ROUNDS);
	AWAIT(fi_cntr_read(p.a->counters[RECEIVES]) == (uint64_t)THREADS * ROUNDS);
}

TEST(thread_safe_with_auto_progress, RELIABLE)
{
	struct pair p =
		PAIR(.caps = FI_TAGGED, .threading = FI_THREAD_SAFE, .progress = FI_PROGRESS_AUTO);

	run_threads((struct task){ .pair = p, .run = exchange_both_ways });
}

TEST(thread_domain_with_auto_progress, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_RMA, .progress = FI_PROGRESS_AUTO);

	for (int round = 0; round < ROUNDS; round++) {
		size_t len = length_in_round(round);
		struct region *region = expose(p.b, len, FI_REMOTE_WRITE);

		EXCHANGE(p.a, p.b, .len = len);
		DONE(WRITE(p.a, .len = len, .region = region, .flags = FI_DELIVERY_COMPLETE));
		close_owned(p.b, &region->mr->fid);
		if (round % 10 == 0)
			sleep_ms(2);
	}
}

static void use_own_domains(struct task *task)
{
	struct pair p = PAIR(0);

	for (int round = 0; round < ROUNDS; round++)
		EXCHANGE(p.a, p.b, .len = config.type == FI_EP_DGRAM ? 16 : length_in_round(round));
	close_nodes();
}

/* The first calls into the library race too. */
TEST(thread_own_domains, ALL)
{
	set_number("FI_WEFT_LINGER_MS", scaled(20));
	run_threads((struct task){ .run = use_own_domains });
}

/* Queues of its own, on the domain and address vector of another node. */
static struct node *open_beside(const struct node *parent)
{
	struct node *node = allocate(sizeof(*node));

	node->options = parent->options;
	node->info = fi_dupinfo(parent->info);
	node->domain = parent->domain;
	node->av = parent->av;
	node->loose_end = &node->loose;
	node->tx_cq = open_cq(node);
	node->rx_cq = open_cq(node);
	return node;
}

static struct node *open_sibling(const struct node *parent)
{
	struct node *node = open_beside(parent);

	create_endpoint(node, node->info);
	enable(node);
	adopt(node);
	return node;
}

static void use_own_endpoints(struct task *task)
{
	struct node *x = open_sibling(task->pair.a), *y = open_sibling(task->pair.a);
	fi_addr_t to_y = insert(x, &y->name);

	for (int round = 0; round < ROUNDS; round++) {
		size_t len = length_in_round(round);
		struct region *region = expose(y, len, FI_REMOTE_READ);

		EXCHANGE(x, y, .len = len, .peer = to_y);
		fill(region->buf, len, task->index);
		BROUGHT(READ(x, .len = len, .region = region, .peer = to_y), len, task->index);
		close_owned(y, &region->mr->fid);
	}
	close_nodes();
}

/* Control calls are safe in any thread, so each thread also opens, registers and closes. */
TEST(thread_own_endpoints_in_one_domain, RDM)
{
	static const enum fi_threading models[] = { FI_THREAD_COMPLETION, FI_THREAD_ENDPOINT,
						    FI_THREAD_FID, FI_THREAD_SAFE };

	/* Closing a region may have to wait for another thread that is driving its endpoint. */
	set_number("FI_WEFT_LINGER_MS", scaled(PATIENCE_MS));
	for (size_t i = 0; i < COUNT(models); i++) {
		struct node *a = DOMAIN(.caps = FI_RMA, .threading = models[i]);

		EQUAL(a->info->domain_attr->threading, models[i]);
		run_threads((struct task){ .pair = { a, NULL }, .run = use_own_endpoints });
	}
}

/* The next two break the rule of FI_THREAD_DOMAIN, as Chapel's runtime does. */
TEST(thread_domain_with_an_endpoint_for_each_thread, RDM)
{
	struct node *a;

	set_number("FI_WEFT_LINGER_MS", scaled(PATIENCE_MS));
	a = DOMAIN(.caps = FI_RMA, .threading = FI_THREAD_DOMAIN);
	run_threads((struct task){ .pair = { a, NULL }, .run = use_own_endpoints });
}

TEST(thread_domain_with_a_shared_endpoint, RELIABLE)
{
	struct pair p = PAIR(.caps = FI_TAGGED, .threading = FI_THREAD_DOMAIN, .counters = true);

	run_threads((struct task){ .pair = p, .run = exchange_both_ways });
	AWAIT(fi_cntr_read(p.a->counters[SENDS]) == (uint64_t)THREADS * ROUNDS);
	AWAIT(fi_cntr_read(p.a->counters[RECEIVES]) == (uint64_t)THREADS * ROUNDS);
}

static void inject_and_stay(struct task *task)
{
	struct node *node = task->pair.a;

	adopt(node);
	SEND(node, .len = 8, .seed = 1, .form = INJECT);
	idle(50);
	SEND(node, .len = 8, .seed = 2, .form = INJECT);
	task->finished = true;
	pause();
}

/* The first inject uses up the receiver's budget, so the second waits at its sender until exit. */
TEST(thread_exits_while_another_has_sent, RDM)
{
	struct process other;
	struct node *node;
	char token = 0;

	set_number("FI_WEFT_UNEXPECTED_SIZE", 0);
	if (in_child(&other)) {
		static struct task task = { .run = inject_and_stay };

		task.pair.a = TOWARD(&other, .threading = FI_THREAD_DOMAIN);
		forget_nodes();
		start(&task);
		while (!task.finished)
			sleep_ms(1);
		tell(&other, &token, 1);
		exit(EXIT_SUCCESS);
	}
	node = TOWARD(&other, 0);
	hear(&other, &token, 1);
	BROUGHT(RECV(node, .len = 8), 8, 1);
	BROUGHT(RECV(node, .len = 8), 8, 2);
	reap(&other);
}

static void close_with_a_send_unmatched(struct task *task)
{
	struct node *x = open_sibling(task->pair.a);

	SEND(x, .len = 8 * MIB, .seed = 1, .peer = insert(x, &task->pair.b->name));
	close_nodes();
}

/* The progress thread visits every endpoint, and must not be stuck at one that lingers. */
TEST(thread_that_lingers_does_not_hold_up_the_domain, RDM)
{
	struct task task = { .run = close_with_a_send_unmatched };

	set_number("FI_WEFT_LINGER_MS", scaled(PATIENCE_MS));
	set_number("FI_WEFT_EAGER_SIZE", 0);
	task.pair.a = DOMAIN(.threading = FI_THREAD_SAFE, .progress = FI_PROGRESS_AUTO);
	task.pair.b = open_sibling(task.pair.a);
	start(&task);
	idle(50);
	sleep_ms(50);
	open_sibling(task.pair.a);
	BROUGHT(RECV(task.pair.b, .len = 8 * MIB), 8 * MIB, 1);
	finish(&task);
}

static void add_through_own_endpoints(struct task *task)
{
	struct node *x = open_sibling(task->pair.a), *y = open_sibling(task->pair.a);
	fi_addr_t to_y = insert(x, &y->name);
	uint64_t ones[16], before[COUNT(ones)];

	for (size_t i = 0; i < COUNT(ones); i++)
		ones[i] = 1;
	for (int round = 0; round < 10 * ROUNDS; round++) {
		struct operation *add = new_operation(x);

		POST(fi_fetch_atomic(x->ep, ones, COUNT(ones), NULL, before, NULL, to_y,
				     task->region->addr, task->region->key, FI_UINT64, FI_SUM,
				     add));
		DONE(add);
	}
	close_nodes();
}

TEST(thread_atomics_lose_no_update, RDM)
{
	struct node *a = NODE(.caps = FI_ATOMIC, .threading = FI_THREAD_COMPLETION,
			      .mr_mode = FI_MR_ALLOCATED);
	struct region *region = expose(a, 16 * sizeof(uint64_t), REMOTE_ACCESS);

	memset(region->buf, 0, region->len);
	run_threads((struct task){
		.pair = { a, NULL }, .region = region, .run = add_through_own_endpoints });
	for (size_t i = 0; i < 16; i++)
		EQUAL(((uint64_t *)region->buf)[i], THREADS * 10 * ROUNDS);
}

static void write_until_refused(struct task *task)
{
	struct node *x = open_sibling(task->pair.a), *y = open_sibling(task->pair.a);
	fi_addr_t to_y = insert(x, &y->name);
	int error = 0;

	for (int round = 0; !error; round++)
		error = outcome(WRITE(x, .len = round % 50 ? 16 : 50000, .region = task->region,
				      .offset = task->index * 50000, .peer = to_y));
	EQUAL(error, FI_EACCES);
	close_nodes();
}

/* Reading the counter and closing the region both drive the endpoints of the other threads. */
TEST(thread_closes_a_region_that_others_write, RDM)
{
	struct node *a;
	struct region *region;
	struct fid_cntr *counter;
	struct task tasks[THREADS];

	set_number("FI_WEFT_LINGER_MS", scaled(PATIENCE_MS));
	a = NODE(.caps = FI_RMA | FI_RMA_EVENT, .threading = FI_THREAD_COMPLETION,
		 .mr_mode = FI_MR_ALLOCATED);
	counter = open_counter(a);
	region = expose(a, THREADS * 50000, REMOTE_ACCESS);
	OK(fi_mr_bind(region->mr, &counter->fid, FI_REMOTE_WRITE));
	for (size_t i = 0; i < THREADS; i++) {
		memcpy(&tasks[i],
		       &(struct task){ .pair = { a, NULL },
				       .region = region,
				       .index = i,
				       .run = write_until_refused },
		       sizeof(tasks[i]));
		start(&tasks[i]);
	}
	/* Enough writes for the region to be pinned without a count. */
	AWAIT(fi_cntr_read(counter) >= 400);
	close_owned(a, &region->mr->fid);
	memset(region->buf, UNTOUCHED, region->len);
	for (size_t i = 0; i < THREADS; i++)
		finish(&tasks[i]);
	CHECK(untouched(region->buf, region->len));
}

/* A transmit and a receive context, with queues of their own, talk to the same two of the peer. */
static struct node *open_contexts(const struct node *parent, int index, struct fid_ep **receives)
{
	struct node *node = open_beside(parent);

	OK(fi_tx_context(parent->ep, index, NULL, &node->ep, NULL));
	OK(fi_rx_context(parent->ep, index, NULL, receives, NULL));
	own(node, &node->ep->fid);
	own(node, &(*receives)->fid);
	OK(fi_ep_bind(node->ep, &node->tx_cq->fid, FI_TRANSMIT));
	OK(fi_ep_bind(*receives, &node->rx_cq->fid, FI_RECV));
	OK(fi_enable(node->ep));
	OK(fi_enable(*receives));
	return node;
}

static void use_own_contexts(struct task *task)
{
	fi_addr_t peer = fi_rx_addr(0, (int)task->index, CONTEXT_BITS);

	adopt(task->pair.a);
	for (int round = 0; round < ROUNDS; round++) {
		size_t len = length_in_round(round);
		struct operation *receive = RECV(task->pair.a, .len = len, .ep = task->receives);

		DELIVERED(SEND(task->pair.a, .len = len, .peer = peer), receive);
	}
}

TEST(thread_own_contexts_of_a_scalable_endpoint, RDM)
{
	struct node *a = DOMAIN(.caps = FI_NAMED_RX_CTX, .threading = FI_THREAD_COMPLETION,
				.mr_mode = FI_MR_ALLOCATED);
	struct task tasks[THREADS] = { 0 };

	create_scalable(a, THREADS);
	for (int i = 0; i < THREADS; i++) {
		tasks[i].pair.a = open_contexts(a, i, &tasks[i].receives);
		tasks[i].index = (uint64_t)i;
		tasks[i].run = use_own_contexts;
	}
	enable(a);
	insert(a, &a->name);
	for (int i = 0; i < THREADS; i++)
		start(&tasks[i]);
	for (int i = 0; i < THREADS; i++)
		finish(&tasks[i]);
	for (int i = 0; i < THREADS; i++)
		close_node(tasks[i].pair.a);
}

/* Every thread's counting may fire any thread's send. */
static void trigger_own_sends(struct task *task)
{
	struct pair p = task->pair;

	adopt(p.a);
	adopt(p.b);
	for (int round = 0; round < ROUNDS; round++) {
		struct operation *receive = RECV(p.b, .len = 16, .tag = task->index + 1);
		struct operation *send =
			SEND(p.a, .len = 16, .tag = task->index + 1, .trigger = task->counter,
			     .threshold = fi_cntr_read(task->counter) + 1);

		OK(fi_cntr_add(task->counter, 1));
		DELIVERED(send, receive);
	}
}

TEST(thread_triggers_on_a_shared_counter, FRAMED)
{
	struct pair p = PAIR(.caps = FI_TAGGED | FI_TRIGGER, .threading = FI_THREAD_SAFE);

	run_threads(
		(struct task){ .pair = p, .counter = open_counter(p.a), .run = trigger_own_sends });
}

static void block_until_shutdown(struct task *task)
{
	struct fi_eq_cm_entry entry;
	uint32_t event;

	CHECK(fi_eq_sread(task->pair.b->eq, &event, &entry, sizeof(entry), -1, 0) > 0);
	EQUAL(event, FI_SHUTDOWN);
}

/* An EQ belongs to the fabric, so FI_THREAD_DOMAIN does not keep another thread from reading it. */
TEST(thread_reads_the_eq_beside_transfers, MSG)
{
	struct pair p = PAIR(.wait = FI_WAIT_UNSPEC);
	struct task task = { .pair = p, .run = block_until_shutdown };

	start(&task);
	for (int round = 0; round < ROUNDS; round++)
		EXCHANGE(p.a, p.b, .len = length_in_round(round));
	close_node(p.a);
	finish(&task);
}

/* That thread alone makes progress here, beside calls that take no turn of the endpoint's. */
MANUAL_TEST(thread_reading_the_eq_reports_errors, MSG)
{
	struct pair p =
		PAIR(.threading = FI_THREAD_DOMAIN, .wait = FI_WAIT_UNSPEC, .counters = true);
	struct task task = { .pair = p, .run = block_until_shutdown };
	uint64_t added = 0;

	if (provider_is("verbs"))
		skip("on a bare queue pair, truncation ends the connection");
	p.b->paused = true;
	start(&task);
	for (int round = 0; round < ROUNDS; round++) {
		struct fi_cq_err_entry entry = { 0 };

		RECV(p.b, .len = 8);
		SEND(p.a, .len = 16);
		AWAIT((OK(fi_cntr_adderr(p.b->counters[RECEIVES], 1)), added++,
		       fi_cq_readerr(p.b->rx_cq, &entry, 0) == 1));
		EQUAL(entry.err, FI_ETRUNC);
		file_completion(p.b, &entry, FI_ADDR_NOTAVAIL);
		EQUAL(outcome(entry.op_context), FI_ETRUNC);
	}
	close_node(p.a);
	finish(&task);
	EQUAL(fi_cntr_readerr(p.b->counters[RECEIVES]), added + ROUNDS);
}

static void block_until_signalled(struct task *task)
{
	struct fi_cq_tagged_entry entry;

	AMONG(fi_cq_sread(task->pair.a->rx_cq, &entry, 1, NULL, -1), -FI_EAGAIN, -FI_ECANCELED);
}

static void block_on_counter(struct task *task)
{
	OK(fi_cntr_wait(task->pair.a->counters[SENDS], 1, -1));
}

static void block_until_counter_error(struct task *task)
{
	EQUAL(fi_cntr_wait(task->pair.a->counters[SENDS], 2, -1), -FI_EAVAIL);
}

static void block_on_eq(struct task *task)
{
	struct fi_eq_entry entry;
	uint32_t event;

	EQUAL(fi_eq_sread(task->pair.a->eq, &event, &entry, sizeof(entry), -1, 0), sizeof(entry));
	EQUAL(entry.data, 5);
}

TEST(thread_wakes_a_blocked_one, ALL)
{
	static const enum fi_wait_obj objects[] = { FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD };

	for (size_t i = 0; i < COUNT(objects); i++) {
		struct pair p =
			PAIR(.threading = FI_THREAD_SAFE, .wait = objects[i], .counters = true);
		struct task tasks[] = { { .pair = p, .run = block_until_signalled },
					{ .pair = p, .run = block_on_counter },
					{ .pair = p, .run = block_on_eq },
					{ .pair = p, .run = block_until_counter_error } };
		struct fi_eq_entry entry = { .data = 5 };

		trying("wait object %d", objects[i]);
		for (size_t t = 0; t < COUNT(tasks); t++)
			start(&tasks[t]);
		sleep_ms(10);
		CHECK(!tasks[0].finished && !tasks[1].finished && !tasks[2].finished);
		OK(fi_cq_signal(p.a->rx_cq));
		OK(fi_cntr_add(p.a->counters[SENDS], 1));
		EQUAL(fi_eq_write(p.a->eq, FI_NOTIFY, &entry, sizeof(entry), 0), sizeof(entry));
		for (size_t t = 0; t < 3; t++)
			finish(&tasks[t]);
		AWAIT((OK(fi_cntr_adderr(p.a->counters[SENDS], 1)), tasks[3].finished));
		finish(&tasks[3]);
	}
}

static void take_completions(struct task *task)
{
	struct node *node = task->index / 2 ? task->pair.b : task->pair.a;
	struct fi_cq_tagged_entry entry;

	for (int round = 0; round < ROUNDS; round++)
		EQUAL(fi_cq_sread(task->index % 2 ? node->rx_cq : node->tx_cq, &entry, 1, NULL, -1),
		      1);
}

/* One thread posts and never polls. Four others sleep, each on one of the CQs. */
MANUAL_TEST(thread_posts_while_others_sleep, RELIABLE)
{
	struct pair p = PAIR(.threading = FI_THREAD_SAFE, .wait = FI_WAIT_UNSPEC);
	struct task tasks[4];

	p.a->paused = p.b->paused = true;
	for (size_t i = 0; i < COUNT(tasks); i++) {
		memset(&tasks[i], 0, sizeof(tasks[i]));
		tasks[i].pair = p;
		tasks[i].index = i;
		tasks[i].run = take_completions;
		start(&tasks[i]);
	}
	for (int round = 0; round < 2 * ROUNDS; round++) {
		size_t len = length_in_round(round / 2);

		RECV(round % 2 ? p.a : p.b, .len = len);
		SEND(round % 2 ? p.b : p.a, .len = len);
		if (round % 16 == 0)
			sleep_ms(1);
	}
	for (size_t i = 0; i < COUNT(tasks); i++)
		finish(&tasks[i]);
}
