/*
 * Cost follows the work. Each case is of a size that takes a fraction of a second if each step has
 * a constant or logarithmic cost, and far more than the time limit if a step walks all the others.
 */
#include <stdlib.h>
#include <sys/time.h>

#include <rdma/fi_trigger.h>

#include "object/av_set.h"
#include "object/eq.h"
#include "protocol/endpoint/context.h"
#include "protocol/message/receive.h"
#include "situation.h"

#define MANY 200000
#define CPU_LIMIT_SECONDS 20
/* The addresses from here on are nobody's, and nothing is sent to them. */
#define FIRST_UNUSED_ADDRESS 1000

static struct host *const host = &cluster.hosts[0];

static int start(void **state)
{
	setitimer(ITIMER_VIRTUAL, &(struct itimerval){ .it_value.tv_sec = CPU_LIMIT_SECONDS },
		  NULL);
	return situation_start(state);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, start, situation_stop)

static struct transport *host_port(void)
{
	return context_of(host->ep)->transport;
}

static fi_addr_t insert(uint32_t address)
{
	fi_addr_t index;

	require(fi_av_insert(host->av, &address, 1, &index, 0, NULL) == 1);
	return index;
}

static void remove_entry(fi_addr_t index)
{
	require(!fi_av_remove(host->av, &index, 1, 0));
}

static struct peer *route_to(fi_addr_t index)
{
	struct peer *peer;
	size_t context;

	require(!transport_route(host_port(), index, &peer, &context));
	return peer;
}

static struct peer *find_peer(uint32_t address)
{
	return directory_find(&host_port()->directory, &address, sizeof(address));
}

static void removing_many_addresses(void **state)
{
	fi_addr_t first = HOSTS + 1;

	route_to(1);
	for (uint32_t i = 0; i < MANY; i++)
		route_to(insert(FIRST_UNUSED_ADDRESS + i));
	for (uint32_t i = 0; i < MANY; i++) {
		require(find_peer(FIRST_UNUSED_ADDRESS + i));
		remove_entry(first + i);
		route_to(1);
		require(!find_peer(FIRST_UNUSED_ADDRESS + i));
	}
}

static void polling_notices_a_removal(void **state)
{
	struct peer *with_route, *without_route;

	exchange(0, 1, 8);
	job_send(2, 0, 0, 8, 0);
	cluster_settle();
	with_route = peer_hold(find_peer(2));
	without_route = peer_hold(find_peer(3));
	remove_entry(1);
	remove_entry(2);
	cluster_settle();
	assert_true(with_route->removed && without_route->removed);

	assert_ptr_equal(route_to(insert(2)), with_route);
	assert_false(with_route->removed);
	peer_release(with_route);
	peer_release(without_route);
}

static void a_second_entry_keeps_the_peer(void **state)
{
	struct peer *peer = route_to(1);
	fi_addr_t second = insert(2);

	assert_ptr_equal(route_to(second), peer);
	remove_entry(1);
	cluster_settle();
	assert_false(peer->removed);
	assert_ptr_equal(route_to(second), peer);
}

static void an_idle_endpoint_keeps_few_changes(void **state)
{
	fi_addr_t index = insert(FIRST_UNUSED_ADDRESS);

	route_to(index);
	for (uint32_t i = 1; i < 1000; i++) {
		remove_entry(index);
		assert_int_equal(insert(FIRST_UNUSED_ADDRESS + i), index);
		assert_in_range(host_port()->view.unread_count, 0, 100);
	}
	assert_int_equal(*(uint32_t *)route_to(index)->name, FIRST_UNUSED_ADDRESS + 999);
	assert_null(find_peer(FIRST_UNUSED_ADDRESS));
}

static void a_removal_wakes_a_sleeper(void **state)
{
	struct worker *worker = host_port()->worker;
	struct epoll_event event;

	cluster_settle();
	require(!worker_prepare_to_sleep(worker));
	assert_int_equal(epoll_wait(worker->epoll_fd, &event, 1, 0), 0);
	remove_entry(1);
	assert_int_equal(epoll_wait(worker->epoll_fd, &event, 1, 10000), 1);
	cluster_settle();
	assert_int_equal(epoll_wait(worker->epoll_fd, &event, 1, 0), 0);
}

static void the_lowest_free_index_is_found_at_once(void **state)
{
	const uint32_t count = 2 * MANY;
	fi_addr_t first = HOSTS + 1, last = first + count - 1;

	for (uint32_t i = 0; i < count; i++)
		insert(FIRST_UNUSED_ADDRESS + i);
	for (uint32_t i = 0; i < MANY; i++) {
		remove_entry(last);
		remove_entry(first);
		require(insert(FIRST_UNUSED_ADDRESS) == first);
		require(insert(FIRST_UNUSED_ADDRESS + count) == last);
	}
	/* 7 and 1000 have no common factor, so this is each index once, out of order. */
	for (uint32_t i = 0; i < 1000; i++)
		remove_entry(first + i * 7 % 1000);
	for (uint32_t i = 0; i < 1000; i++)
		require(insert(FIRST_UNUSED_ADDRESS + i) == first + i);
}

static void removing_many_members_of_a_set(void **state)
{
	struct fid_av_set *fid;
	struct av_set *set;

	for (uint32_t i = HOSTS + 1; i < MANY; i++)
		insert(FIRST_UNUSED_ADDRESS + i);
	require(!fi_av_set(host->av, &(struct fi_av_set_attr){ .flags = FI_UNIVERSE }, &fid, NULL));
	set = container_of(fid, struct av_set, fid);
	/* The odd members come back, in the reverse order. */
	for (fi_addr_t member = MANY; member--;) {
		require(!fi_av_set_remove(fid, member));
		if (member % 2)
			require(!fi_av_set_insert(fid, member));
	}
	av_set_close_gaps(set);
	assert_int_equal(set->count, MANY / 2);
	for (size_t i = 0; i < set->count; i++)
		require(set->members[i] == MANY - 1 - 2 * i);
	require(!fi_close(&fid->fid));
}

static void closing_many_objects_with_unread_events(void **state)
{
	struct fid *objects = calloc(MANY, sizeof(*objects));
	struct fi_eq_entry entry;
	struct fid_eq *fid;
	struct eq *eq;

	require(!fi_eq_open(host->fabric, &(struct fi_eq_attr){ 0 }, &fid, NULL));
	eq = container_of(fid, struct eq, fid);
	for (size_t i = 0; i < MANY; i++)
		require(!eq_write_event(eq, FI_SHUTDOWN, &objects[i], NULL, 0));
	for (size_t i = 1; i < MANY; i++)
		eq_forget(eq, &objects[i]);
	assert_int_equal(fi_eq_read(fid, NULL, &entry, sizeof(entry), 0), sizeof(entry));
	assert_ptr_equal(entry.fid, objects);
	assert_int_equal(fi_eq_read(fid, NULL, &entry, sizeof(entry), 0), -FI_EAGAIN);
	require(!fi_close(&fid->fid));
	free(objects);
}

static void post_receive(fi_addr_t source, uint64_t tag, uint64_t ignore, void *context)
{
	require(!fi_trecv(host->ep, NULL, 0, NULL, source, tag, ignore, context));
}

static void expect_error(const void *context, int error)
{
	struct fi_cq_err_entry result = { 0 };

	require(fi_cq_readerr(host->cq, &result, 0) == 1);
	require(result.op_context == context && result.err == error);
}

static char contexts[MANY];

static void cancelling_many_receives(void **state)
{
	for (size_t i = 0; i < MANY; i++)
		post_receive(FI_ADDR_UNSPEC, i, 0, &contexts[i]);
	for (size_t i = MANY; i--;) {
		/* A transmit's context is looked for among the receives too. */
		require(!fi_cancel(&host->ep->fid, state));
		require(!fi_cancel(&host->ep->fid, &contexts[i]));
		expect_error(&contexts[i], FI_ECANCELED);
	}
}

static void many_peers_die_with_receives_posted(void **state)
{
	for (uint32_t i = 0; i < MANY; i++)
		post_receive(insert(FIRST_UNUSED_ADDRESS + i), 0, 0, &contexts[i]);
	for (uint32_t i = MANY; i--;) {
		receive_fail_directed(find_peer(FIRST_UNUSED_ADDRESS + i), -FI_ECONNRESET);
		expect_error(&contexts[i], FI_ECONNRESET);
	}
}

static uint64_t mask_for(size_t tag, size_t masks)
{
	return (uint64_t)(tag % masks) << 40;
}

static void matching_receives_with_many_masks(void **state)
{
	struct matcher *matcher = &context_of(host->ep)->queue->matchers[QUEUE_TAGGED];

	for (size_t tag = 0; tag < MANY; tag++)
		post_receive(FI_ADDR_UNSPEC, tag, mask_for(tag, 40), NULL);
	for (size_t tag = MANY; tag--;) {
		struct posted *posted = matcher_find_posted(matcher, tag, NULL);

		require(posted && posted->pattern.tag == tag);
		matcher_unpost(matcher, posted);
		receive_free(container_of(posted, struct receive, posted));
	}
}

static void matching_messages_with_many_masks(void **state)
{
	const size_t count = MANY / 10, rounds = 100;
	struct waiting *messages = calloc(count, sizeof(*messages));
	struct matcher matcher;

	/* Each class has a node for each message, so this takes fewer messages and more searches.
	 */
	matcher_init(&matcher, NULL);
	for (size_t tag = 0; tag < count; tag++) {
		messages[tag].tag = tag;
		matcher_hold(&matcher, &messages[tag]);
	}
	for (size_t i = 0; i < rounds * count; i++) {
		struct pattern pattern = { i % count, mask_for(i, 1000), NULL };

		require(matcher_find_waiting(&matcher, &pattern) == &messages[i % count]);
	}
	matcher_destroy(&matcher);
	free(messages);
}

static struct fid_cntr *open_counter(void)
{
	struct fid_cntr *counter;

	require(!fi_cntr_open(host->domain, &(struct fi_cntr_attr){ 0 }, &counter, NULL));
	return counter;
}

static void post_triggered(struct fi_triggered_context *context, struct fid_cntr *counter,
			   uint64_t threshold)
{
	*context = (struct fi_triggered_context){ .event_type = FI_TRIGGER_THRESHOLD,
						  .trigger.threshold = { counter, threshold } };
	require(!fi_trecvmsg(host->ep,
			     &(struct fi_msg_tagged){
				     .addr = FI_ADDR_UNSPEC, .tag = threshold, .context = context },
			     FI_TRIGGER));
}

static void many_triggers_in_falling_order(void **state)
{
	struct matcher *matcher = &context_of(host->ep)->queue->matchers[QUEUE_TAGGED];
	struct fi_triggered_context *conditions = calloc(MANY, sizeof(*conditions));
	struct fid_cntr *counter = open_counter();
	uint64_t threshold = 1;

	for (size_t i = MANY; i--;)
		post_triggered(&conditions[i], counter, i + 1);
	for (size_t i = 1; i < MANY; i += 2) {
		require(!fi_cancel(&host->ep->fid, &conditions[i]));
		expect_error(&conditions[i], FI_ECANCELED);
	}
	require(!fi_cntr_add(counter, MANY));
	assert_int_equal(matcher->posted_count, MANY / 2);
	list_for_each(&matcher->posted, struct posted, posted, entry) {
		require(posted->pattern.tag == threshold);
		threshold += 2;
	}
	require(!fi_close(&counter->fid));
	free(conditions);
}

/* Each piece of work raises the counter that the next one waits for. */
static void a_long_chain_of_deferred_work(void **state)
{
	const size_t count = MANY / 2;
	struct link_of_chain {
		struct fi_deferred_work work;
		struct fi_op_cntr step;
	} *chain = calloc(count, sizeof(*chain));
	struct fid_cntr *last = open_counter(), *counter = last;

	for (size_t i = 0; i < count; i++) {
		chain[i].step = (struct fi_op_cntr){ counter, 1 };
		counter = open_counter();
		chain[i].work = (struct fi_deferred_work){ .threshold = 1,
							   .triggering_cntr = counter,
							   .op_type = FI_OP_CNTR_ADD,
							   .op.cntr = &chain[i].step };
		require(!fi_control(&host->domain->fid, FI_QUEUE_WORK, &chain[i].work));
		require(!fi_control(&host->domain->fid, FI_CANCEL_WORK, &chain[i].work));
		require(!fi_control(&host->domain->fid, FI_QUEUE_WORK, &chain[i].work));
	}
	assert_int_equal(fi_cntr_read(last), 0);
	require(!fi_cntr_add(counter, 1));
	assert_int_equal(fi_cntr_read(last), 1);
	for (size_t i = 0; i < count; i++)
		require(!fi_close(&chain[i].step.cntr->fid));
	require(!fi_close(&counter->fid));
	free(chain);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CASE(removing_many_addresses),
		CASE(polling_notices_a_removal),
		CASE(a_second_entry_keeps_the_peer),
		CASE(an_idle_endpoint_keeps_few_changes),
		CASE(a_removal_wakes_a_sleeper),
		CASE(the_lowest_free_index_is_found_at_once),
		CASE(removing_many_members_of_a_set),
		CASE(closing_many_objects_with_unread_events),
		CASE(cancelling_many_receives),
		CASE(many_peers_die_with_receives_posted),
		CASE(matching_receives_with_many_masks),
		CASE(matching_messages_with_many_masks),
		CASE(many_triggers_in_falling_order),
		CASE(a_long_chain_of_deferred_work),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
