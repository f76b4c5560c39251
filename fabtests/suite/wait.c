/* Waiting: blocking reads, wait objects, wait sets and poll sets, and automatic progress. */
#include "fixture.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>

#define DELAY_MS 10

static const enum fi_wait_obj wait_objects[] = { FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD };

/* Opens a node whose peer, a child, sends a message some time after it is told the length. */
static struct node *with_late_sender(struct process *child, struct options options)
{
	if (in_child(child)) {
		struct node *node = TOWARD(child, 0);
		size_t len;

		for (hear(child, &len, sizeof(len)); len; hear(child, &len, sizeof(len))) {
			sleep_ms(DELAY_MS);
			DONE(SEND(node, .len = len, .seed = len));
		}
		leave();
	}
	return open_toward(child, options);
}

static struct operation *order_message(struct node *node, struct process *child, size_t len)
{
	struct operation *receive = len ? RECV(node, .len = len) : NULL;

	tell(child, &len, sizeof(len));
	if (!len)
		reap(child);
	return receive;
}

/* The first message finds no connection, and the second takes several wake-ups. */
static size_t length_in_round(int round)
{
	return round == 1 && config.type != FI_EP_DGRAM ? 3 * MIB : 8;
}

static int wait_descriptor(struct fid *fid)
{
	int fd = -1;

	OK(fi_control(fid, FI_GETWAIT, &fd));
	return fd;
}

static void sleep_on(struct node *node, struct fid *fid)
{
	struct pollfd watch = { wait_descriptor(fid), POLLIN, 0 };
	int status = fi_trywait(node->fabric, &fid, 1);

	AMONG(status, 0, -FI_EAGAIN);
	if (!status)
		EQUAL(poll(&watch, 1, scaled(PATIENCE_MS)), 1);
}

MANUAL_TEST(wait_cq_wakes_on_a_message, ALL)
{
	for (size_t i = 0; i < COUNT(wait_objects); i++) {
		struct process child;
		struct node *a =
			with_late_sender(&child, (struct options){ .wait = wait_objects[i] });

		for (int round = 0; round < 3; round++) {
			size_t len = length_in_round(round);
			struct operation *receive = order_message(a, &child, len);
			struct fi_cq_tagged_entry entry;
			fi_addr_t source;

			trying("wait object %d, round %d", wait_objects[i], round);
			EQUAL(round ? fi_cq_sread(a->rx_cq, &entry, 1, NULL, -1)
				    : fi_cq_sreadfrom(a->rx_cq, &entry, 1, &source, NULL, -1),
			      1);
			CHECK(entry.op_context == receive && holds(receive->buf, len, len));
		}
		order_message(a, &child, 0);
	}
}

MANUAL_TEST(wait_counter_wakes_on_a_message, ALL)
{
	for (size_t i = 0; i < COUNT(wait_objects); i++) {
		struct process child;
		struct node *a = with_late_sender(
			&child, (struct options){ .wait = wait_objects[i], .counters = true });

		for (int round = 0; round < 2; round++) {
			size_t len = length_in_round(round);
			struct operation *receive = order_message(a, &child, len);

			trying("wait object %d, round %d", wait_objects[i], round);
			OK(fi_cntr_wait(a->counters[RECEIVES], round + 1, -1));
			CHECK(holds(receive->buf, len, len));
		}
		order_message(a, &child, 0);
	}
}

/* The sender sleeps on its own CQ while the link is full, and must wake to send the rest. */
MANUAL_TEST(wait_cq_wakes_to_go_on_sending, RELIABLE)
{
	struct fi_cq_tagged_entry entry;
	struct process child;
	struct node *a;

	if (in_child(&child)) {
		a = TOWARD(&child, 0);
		sleep_ms(DELAY_MS);
		BROUGHT(RECV(a, .len = 8 * MIB), 8 * MIB, 1);
		synchronize(&child);
		leave();
	}
	a = TOWARD(&child, .wait = FI_WAIT_UNSPEC);
	SEND(a, .len = 8 * MIB, .seed = 1, .flags = FI_TRANSMIT_COMPLETE);
	EQUAL(fi_cq_sread(a->tx_cq, &entry, 1, NULL, -1), 1);
	synchronize(&child);
	reap(&child);
}

MANUAL_TEST(wait_on_descriptors, ALL)
{
	struct process child;
	struct node *a =
		with_late_sender(&child, (struct options){ .wait = FI_WAIT_FD, .counters = true });

	for (int round = 0; round < 4; round++) {
		size_t len = length_in_round(round % 2);
		struct operation *receive = order_message(a, &child, len);

		trying("round %d", round);
		while (round < 2 && !drain_cq(a, a->rx_cq))
			sleep_on(a, &a->rx_cq->fid);
		while (fi_cntr_read(a->counters[RECEIVES]) <= (uint64_t)round)
			sleep_on(a, &a->counters[RECEIVES]->fid);
		BROUGHT(receive, len, len);
	}
	order_message(a, &child, 0);
}

TEST(wait_on_the_descriptor_of_an_eq, ALL)
{
	struct node *a = DOMAIN(.wait = FI_WAIT_FD);
	struct pollfd watch = { wait_descriptor(&a->eq->fid), POLLIN, 0 };
	struct fi_eq_entry entry = { 0 };
	struct fid *eq = &a->eq->fid;
	uint32_t type;

	for (int round = 0; round < 2; round++) {
		OK(fi_trywait(a->fabric, &eq, 1));
		EQUAL(poll(&watch, 1, 0), 0);
		EQUAL(fi_eq_write(a->eq, FI_NOTIFY, &entry, sizeof(entry), 0), sizeof(entry));
		EQUAL(poll(&watch, 1, 0), 1);
		EQUAL(fi_trywait(a->fabric, &eq, 1), -FI_EAGAIN);
		EQUAL(fi_eq_read(a->eq, &type, &entry, sizeof(entry), 0), sizeof(entry));
	}
}

MANUAL_TEST(wait_on_a_list_of_descriptors, ALL)
{
	struct process child;
	struct node *a = with_late_sender(&child, (struct options){ .wait = FI_WAIT_POLLFD });
	struct operation *receive = order_message(a, &child, 8);
	struct fid *cq = &a->rx_cq->fid;
	struct pollfd watches[8];
	struct fi_wait_pollfd list = { .fd = watches };

	EQUAL(fi_control(cq, FI_GETWAIT, &list), -FI_ETOOSMALL);
	CHECK(list.nfds > 0 && list.nfds <= COUNT(watches));
	OK(fi_control(cq, FI_GETWAIT, &list));
	while (!drain_cq(a, a->rx_cq))
		CHECK(fi_trywait(a->fabric, &cq, 1) ||
		      poll(watches, list.nfds, scaled(PATIENCE_MS)) > 0);
	BROUGHT(receive, 8, 8);
	order_message(a, &child, 0);
}

MANUAL_TEST(wait_trywait_refuses_while_entries_remain, ALL)
{
	struct pair p = PAIR(.wait = FI_WAIT_FD);
	struct fid *cq = &p.b->rx_cq->fid;
	struct pollfd watch = { wait_descriptor(cq), POLLIN, 0 };
	struct operation *receive = RECV(p.b, .len = 8), *send;
	enum fi_wait_obj object;

	OK(fi_control(cq, FI_GETWAITOBJ, &object));
	EQUAL(object, FI_WAIT_FD);
	p.b->paused = true;
	send = SEND(p.a, .len = 8, .flags = FI_TRANSMIT_COMPLETE);
	AWAIT((fi_cq_read(p.b->rx_cq, NULL, 0), holds(receive->buf, 8, send->transfer.seed)));
	EQUAL(fi_trywait(p.b->fabric, &cq, 1), -FI_EAGAIN);
	p.b->paused = false;
	DELIVERED(send, receive);
	AWAIT(fi_trywait(p.b->fabric, &cq, 1) == 0 && poll(&watch, 1, 0) == 0);
}

TEST(wait_times_out, ALL)
{
	for (size_t i = 0; i < COUNT(wait_objects); i++) {
		struct node *a = NODE(.wait = wait_objects[i]);
		struct fi_cq_tagged_entry entry;
		int64_t start = now_ms();
		uint32_t event;

		trying("wait object %d", wait_objects[i]);
		EQUAL(fi_cq_sread(a->rx_cq, &entry, 1, NULL, 0), -FI_EAGAIN);
		EQUAL(fi_cq_sread(a->rx_cq, &entry, 1, NULL, 6), -FI_EAGAIN);
		EQUAL(fi_eq_sread(a->eq, &event, &entry, sizeof(entry), 6, 0), -FI_EAGAIN);
		EQUAL(fi_cntr_wait(open_counter(a), 1, 6), -FI_ETIMEDOUT);
		CHECK(now_ms() - start >= 15);
	}
}

TEST(wait_reports_an_error_entry, RDM)
{
	struct node *a = NODE(.wait = FI_WAIT_UNSPEC);
	struct operation *receive = RECV(a, .len = 8);
	struct fi_cq_tagged_entry entry;

	OK(fi_cancel(&a->ep->fid, receive));
	EQUAL(fi_cq_sread(a->rx_cq, &entry, 1, NULL, -1), -FI_EAVAIL);
	FAILS(receive, FI_ECANCELED);
}

TEST(wait_needs_a_wait_object, ALL)
{
	struct node *a = NODE(0);
	struct fi_cq_tagged_entry entry;
	int fd;

	AMONG(fi_cq_sread(a->rx_cq, &entry, 1, NULL, -1), -FI_EINVAL, -FI_ENOSYS);
	EQUAL(fi_cq_signal(a->rx_cq), -FI_ENOSYS);
	CHECK(fi_control(&a->rx_cq->fid, FI_GETWAIT, &fd) < 0);
}

/* Both ends have progress threads in the second round, and those must sleep too. */
TEST(wait_neither_spins_nor_keeps_waking, ALL)
{
	set_number("FI_WEFT_SPIN_US", 0);
	for (int round = 0; round < 2; round++) {
		struct pair p = PAIR(.wait = round ? FI_WAIT_FD : FI_WAIT_UNSPEC, .counters = true,
				     .progress = round ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL);
		struct fi_cq_tagged_entry entry;
		struct idle_cost before;
		uint32_t event;

		trying("round %d", round);
		EXCHANGE(p.a, p.b, .len = 8);
		EXCHANGE(p.b, p.a, .len = 8);
		idle(5);
		EQUAL(fi_cq_sread(p.b->rx_cq, &entry, 1, NULL, scaled(20)), -FI_EAGAIN);
		before = idle_cost_now();
		EQUAL(fi_cq_sread(p.b->rx_cq, &entry, 1, NULL, scaled(150)), -FI_EAGAIN);
		EQUAL(fi_cntr_wait(p.b->counters[RECEIVES], 2, scaled(100)), -FI_ETIMEDOUT);
		EQUAL(fi_eq_sread(p.b->eq, &event, &entry, sizeof(entry), scaled(50), 0),
		      -FI_EAGAIN);
		/* The thread that models an opx adapter wakes up 75 times by itself. */
		expect_idle_cost(before, (struct idle_cost){ scaled(1000), scaled(200) });
	}
}

MANUAL_TEST(wait_set, ADDRESSED)
{
	struct fi_wait_attr set_attr = { .wait_obj = FI_WAIT_FD };
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_SET };
	struct process child;
	struct node *a;

	if (in_child(&child)) {
		a = TOWARD(&child, 0);
		for (int round = 0; round < 2; round++) {
			synchronize(&child);
			sleep_ms(DELAY_MS);
			DONE(SEND(a, .len = 8, .seed = 1));
		}
		synchronize(&child);
		leave();
	}
	a = DOMAIN(0);
	OK(fi_wait_open(a->fabric, &set_attr, &attr.wait_set));
	own(a, &attr.wait_set->fid);
	OK(fi_cq_open(a->domain, &attr, &a->rx_cq, NULL));
	own(a, &a->rx_cq->fid);
	create_endpoint(a, a->info);
	enable(a);
	meet(a, &child);
	EQUAL(fi_wait(attr.wait_set, 5), -FI_ETIMEDOUT);
	for (int round = 0; round < 2; round++) {
		struct operation *receive = RECV(a, .len = 8);

		synchronize(&child);
		while (!receive->done && !drain_cq(a, a->rx_cq))
			round ? sleep_on(a, &attr.wait_set->fid) : OK(fi_wait(attr.wait_set, -1));
		BROUGHT(receive, 8, 1);
	}
	EQUAL(fi_close(&attr.wait_set->fid), -FI_EBUSY);
	synchronize(&child);
	reap(&child);
}

static void handle_signal(int number)
{
}

/* No wait here has a timeout. The signal repeats, since one may come before the call. */
TEST(wait_ends_at_a_handled_signal, ALL)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1 };
	struct sigaction action = { .sa_handler = handle_signal, .sa_flags = SA_RESTART };
	struct itimerspec often = { { 0, 5000000 }, { 0, 5000000 } };
	timer_t timer;

	OK(sigaction(SIGUSR1, &action, NULL));
	OK(timer_create(CLOCK_MONOTONIC, &event, &timer));
	for (size_t i = 0; i < COUNT(wait_objects); i++) {
		struct node *a = PAIR(.wait = wait_objects[i], .counters = true).a;
		struct fi_wait_attr attr = { .wait_obj = wait_objects[i] };
		struct fi_cq_tagged_entry entry;
		struct fid_wait *set;
		fi_addr_t source;
		sigset_t mask;
		uint32_t type;

		trying("wait object %d", wait_objects[i]);
		OK(fi_wait_open(a->fabric, &attr, &set));
		own(a, &set->fid);
		OK(timer_settime(timer, 0, &often, NULL));
		EQUAL(fi_cq_sread(a->rx_cq, &entry, 1, NULL, -1), -FI_EAGAIN);
		EQUAL(fi_cq_sreadfrom(a->rx_cq, &entry, 1, &source, NULL, -1), -FI_EAGAIN);
		EQUAL(fi_eq_sread(a->eq, &type, &entry, sizeof(entry), -1, 0), -FI_EAGAIN);
		EQUAL(fi_wait(set, -1), -FI_EINTR);
		if (wait_objects[i] == FI_WAIT_YIELD)
			EQUAL(fi_cntr_wait(a->counters[SENDS], 1, 20), -FI_ETIMEDOUT);
		else
			EQUAL(fi_cntr_wait(a->counters[SENDS], 1, -1), -FI_EINTR);
		OK(timer_settime(timer, 0, &(struct itimerspec){ 0 }, NULL));
		OK(pthread_sigmask(SIG_SETMASK, NULL, &mask));
		CHECK(!sigismember(&mask, SIGUSR1));
	}
	OK(timer_delete(timer));
}

MANUAL_TEST(wait_poll_set, ADDRESSED)
{
	struct pair p = PAIR(0);
	struct fid_cntr *counter = open_counter(p.b);
	struct fi_poll_attr attr = { 0 };
	struct operation *receive = RECV(p.b, .len = 8), *send;
	struct fid_poll *set;
	void *contexts[2];

	OK(fi_poll_open(p.b->domain, &attr, &set));
	OK(fi_poll_add(set, &p.b->rx_cq->fid, 0));
	OK(fi_poll_add(set, &counter->fid, 0));
	EQUAL(fi_poll(set, contexts, 2), 0);
	p.b->paused = true;
	send = SEND(p.a, .len = 8);
	AWAIT(fi_poll(set, contexts, 2) == 1);
	CHECK(contexts[0] == p.b && drain_cq(p.b, p.b->rx_cq));
	p.b->paused = false;
	DELIVERED(send, receive);
	OK(fi_poll_del(set, &p.b->rx_cq->fid, 0));
	OK(fi_poll_del(set, &counter->fid, 0));
	OK(fi_close(&set->fid));
}

/* The target makes no call at all. */
TEST(progress_auto_serves_a_passive_target, RELIABLE)
{
	struct pair p = open_pair((struct options){ .caps = FI_RMA },
				  (struct options){ .caps = FI_RMA, .progress = FI_PROGRESS_AUTO });
	struct region *region = expose(p.b, MIB, REMOTE_ACCESS);
	struct operation *receive = RECV(p.b, .len = MIB), *send, *write;

	EQUAL(p.b->info->domain_attr->data_progress, FI_PROGRESS_AUTO);
	p.b->paused = true;
	write = DONE(WRITE(p.a, .len = MIB, .region = region, .flags = FI_DELIVERY_COMPLETE));
	BROUGHT(READ(p.a, .len = MIB, .region = region), MIB, write->transfer.seed);
	send = DONE(SEND(p.a, .len = MIB, .flags = FI_DELIVERY_COMPLETE));
	p.b->paused = false;
	DELIVERED(send, receive);
}

TEST(progress_auto_sends_for_a_passive_source, RELIABLE)
{
	struct pair p =
		open_pair((struct options){ .progress = FI_PROGRESS_AUTO }, (struct options){ 0 });
	struct operation *send = SEND(p.a, .len = 6 * MIB);

	p.a->paused = true;
	BROUGHT(RECV(p.b, .len = 6 * MIB), 6 * MIB, send->transfer.seed);
	p.a->paused = false;
	DONE(send);
}
