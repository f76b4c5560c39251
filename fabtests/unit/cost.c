/*
 * Cost follows the work. Each case is of a size that takes a fraction of a second if each step has
 * a constant or logarithmic cost, and far more than the time limit if a step walks all the others.
 */
#include <stdlib.h>
#include <sys/time.h>

#include "protocol/context.h"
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

static struct port *host_port(void)
{
	return context_of(host->ep)->port;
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

	require(!port_route(host_port(), index, &peer, &context));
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

int main(void)
{
	const struct CMUnitTest tests[] = {
		CASE(removing_many_addresses),	     CASE(polling_notices_a_removal),
		CASE(a_second_entry_keeps_the_peer), CASE(an_idle_endpoint_keeps_few_changes),
		CASE(a_removal_wakes_a_sleeper),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
