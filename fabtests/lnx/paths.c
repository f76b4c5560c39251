/* Which way the bytes go, by the kernel's counters of interfaces between network namespaces. */
#include <stdio.h>

#include "../faults/system.h"

#define LARGE (32 * MIB)
#define TWO_RAILS "shm+tcp:eth0,eth1"

/* Bytes in both directions. */
static size_t carried(const char *interface)
{
	FILE *table = fopen("/proc/thread-self/net/dev", "re");
	size_t total = SIZE_MAX;
	char line[512];

	CHECK(table);
	while (fgets(line, sizeof(line), table)) {
		char *rest = line + strspn(line, " ");

		if (strcmp(strsep(&rest, ":"), interface) != 0)
			continue;
		total = 0;
		for (int column = 0; column <= 8; column++)
			total += strtoull(rest, &rest, 10) * (column % 8 == 0);
	}
	fclose(table);
	CHECK(total != SIZE_MAX);
	return total;
}

/* The kernel marks an interface as running a little after it is up. */
static void await_second_interface(void)
{
	struct fi_info *hints = make_hints(&(struct options){ 0 }), *info;

	AWAIT(!fi_getinfo(API_VERSION,
			  config.node[strlen(config.node) - 1] == '1' ? "10.80.0.1" : "10.80.0.2",
			  NULL, FI_SOURCE, hints, &info));
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

/* Two hosts with a second cable between them. The child is on the second host. */
static bool fork_on_two_cables(struct process *other)
{
	bool child;

	make_hosts(2);
	enter_host(0);
	ip("link add eth1 type veth peer name far");
	ip("address add 10.80.0.1/24 dev eth1");
	ip("link set eth1 up");
	child = in_child(other);
	if (child)
		enter_host(1);
	synchronize(other);
	if (!child)
		ip("link set far netns %d", (int)other->pid);
	synchronize(other);
	if (child) {
		ip("link set far name eth1");
		ip("address add 10.80.0.2/24 dev eth1");
		ip("link set eth1 up");
	}
	await_second_interface();
	OK(setenv("FI_LNX_PROV_LINKS", TWO_RAILS, 1));
	return child;
}

static void finish(struct process *other, bool child)
{
	synchronize(other);
	child ? leave() : reap(other);
}

TEST(one_queue_takes_neighbours_by_shm_and_others_by_tcp, RDM)
{
	struct operation *receives[2];
	struct process senders[2];
	fi_addr_t addresses[2];
	struct node *node;

	make_hosts(2);
	for (int host = 0; host < 2; host++) {
		if (!in_child(&senders[host]))
			continue;
		enter_host(host);
		node = TOWARD(&senders[host], .caps = FI_TAGGED);
		synchronize(&senders[host]);
		DONE(SEND(node, .len = 8 * MIB, .seed = host + 1, .tag = 7));
		finish(&senders[host], true);
	}
	enter_host(0);
	node = NODE(.caps = FI_TAGGED | FI_SOURCE);
	for (int host = 0; host < 2; host++) {
		addresses[host] = meet(node, &senders[host]);
		receives[host] = RECV(node, .len = 8 * MIB, .tag = 7);
	}
	for (int host = 0; host < 2; host++) {
		synchronize(&senders[host]);
		EQUAL(BROUGHT(receives[host], 8 * MIB, host + 1)->source, addresses[host]);
		EQUAL(carried("eth0") / (8 * MIB), host);
		EQUAL(carried("lo"), 0);
		finish(&senders[host], false);
	}
}

TEST(loopback_is_offered_only_when_asked_for, RDM)
{
	struct fi_info *hints = make_hints(&(struct options){ 0 }), *list;

	make_hosts(1);
	enter_host(0);
	OK(unsetenv("FI_TCP_IFACE"));
	for (int asked = 0; asked < 2; asked++) {
		hints->domain_attr->name = asked ? strdup("lo") : NULL;
		OK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &list));
		CHECK(!strcmp(list->domain_attr->name, asked ? "lo" : "eth0") && !list->next);
		fi_freeinfo(list);
	}
	fi_freeinfo(hints);
}

TEST(shared_memory_can_be_forbidden, RDM)
{
	struct node *a, *b;
	bool permitted = false;

	make_hosts(1);
	enter_host(0);
	a = NODE(0);
	b = DOMAIN(0);
	OK(fi_setopt(&create_endpoint(b, b->info)->fid, FI_OPT_ENDPOINT,
		     FI_OPT_SHARED_MEMORY_PERMITTED, &permitted, sizeof(permitted)));
	enable(b);
	insert(a, &b->name);
	EXCHANGE(a, b, .len = MIB);
	CHECK(carried("lo") > MIB);
}

TEST(the_network_stands_in_for_shm_that_cannot_open, RDM)
{
	struct pair p;

	capture_log();
	OK(setenv("FI_SHM_SOCKET_DIR", "/dev/null/none", 1));
	p = PAIR(0);
	EXCHANGE(p.a, p.b, .len = 8);
	CHECK(strstr(warnings, "going without shared memory"));
}

static void expect_shares(const char *what, size_t before[2])
{
	for (int rail = 0; rail < 2; rail++) {
		size_t now = carried(rail ? "eth1" : "eth0");

		trying("%s: eth%d carried %zu of %zu bytes", what, rail, now - before[rail], LARGE);
		CHECK(now - before[rail] > LARGE / 4 && now - before[rail] < LARGE / 4 * 3);
		before[rail] = now;
	}
}

/* Makes the rails in both directions, so that no later share depends on how long that takes. */
static void warm_up(struct node *node, struct process *other)
{
	for (int round = 0; round < 3; round++) {
		struct operation *receive = RECV(node, .len = MIB);

		DONE(SEND(node, .len = MIB));
		DONE(receive);
		synchronize(other);
	}
}

TEST(rails_share_messages_writes_and_reads, RDM)
{
	struct process other;
	bool child = fork_on_two_cables(&other);
	struct node *node = TOWARD(&other, .caps = FI_RMA);
	struct region theirs;
	size_t before[2];

	warm_up(node, &other);
	if (child) {
		tell(&other, expose(node, LARGE, REMOTE_ACCESS), sizeof(theirs));
		BROUGHT(RECV(node, .len = LARGE, .form = VECTOR), LARGE, 1);
		finish(&other, child);
	}
	hear(&other, &theirs, sizeof(theirs));
	before[0] = carried("eth0");
	before[1] = carried("eth1");
	DONE(SEND(node, .len = LARGE, .seed = 1));
	expect_shares("a message", before);
	DONE(WRITE(node, .len = LARGE, .seed = 2, .region = &theirs, .form = VECTOR));
	expect_shares("a write", before);
	BROUGHT(READ(node, .len = LARGE, .region = &theirs), LARGE, 2);
	expect_shares("a read", before);
	finish(&other, child);
}

TEST(rails_keep_order, RDM)
{
	const size_t sizes[] = { 3 * MIB + 1, 8, 512 * KIB, 0, 512 * KIB - 1, 5 * MIB, 100 };
	struct process other;
	bool child = fork_on_two_cables(&other);
	struct node *node =
		TOWARD(&other, .caps = FI_RMA,
		       .order = FI_ORDER_SAS | FI_ORDER_SAW | FI_ORDER_WAW | FI_ORDER_RAW);
	struct region *mine = expose(node, 4 * MIB, REMOTE_ACCESS), theirs;
	struct operation *sends[COUNT(sizes)], *receives[COUNT(sizes)], *last, *read;

	tell(&other, mine, sizeof(*mine));
	hear(&other, &theirs, sizeof(theirs));
	warm_up(node, &other);
	for (size_t i = 0; i < COUNT(sizes); i++) {
		receives[i] = RECV(node, .len = 5 * MIB);
		sends[i] = SEND(node, .len = sizes[i], .seed = i + 1);
	}
	for (size_t i = 0; i < COUNT(sizes); i++) {
		BROUGHT(receives[i], sizes[i], i + 1);
		DONE(sends[i]);
	}

	last = RECV(node, .len = 8);
	sends[0] = WRITE(node, .len = 4 * MIB, .seed = 1, .region = &theirs);
	sends[1] = WRITE(node, .len = 4 * MIB, .seed = 2, .region = &theirs);
	sends[2] = SEND(node, .len = 8);
	read = READ(node, .len = 4 * MIB, .region = &theirs);
	DONE(last);
	CHECK(holds(mine->buf, 4 * MIB, 2));
	BROUGHT(read, 4 * MIB, 2);
	for (size_t i = 0; i < 3; i++)
		DONE(sends[i]);
	finish(&other, child);
}

TEST(rails_are_not_needed_at_both_ends, RDM)
{
	struct process other;
	bool child = fork_on_two_cables(&other);

	if (child)
		OK(unsetenv("FI_LNX_PROV_LINKS"));
	warm_up(TOWARD(&other, 0), &other);
	CHECK(carried("eth1") < 64 * KIB);
	finish(&other, child);
}

TEST(rails_that_cannot_connect_are_done_without, RDM)
{
	struct process other;
	bool child = fork_on_two_cables(&other);
	struct node *node;

	capture_log();
	node = TOWARD(&other, 0);
	ip("route add unreachable 10.80.0.%d/32", child ? 1 : 2);
	synchronize(&other);
	warm_up(node, &other);
	CHECK(strstr(warnings, "going without the rail from"));
	finish(&other, child);
}

TEST(rails_that_fail_in_mid_transfer_fail_it, RDM)
{
	struct process other;
	struct node *node;
	bool child;

	set_number("FI_WEFT_PEER_TIMEOUT_MS", scaled(1000));
	child = fork_on_two_cables(&other);
	node = TOWARD(&other, 0);
	warm_up(node, &other);
	if (child)
		ip("address del 10.80.0.2/24 dev eth1");
	synchronize(&other);
	PEER_ERROR(outcome(child ? RECV(node, .len = LARGE) : SEND(node, .len = LARGE)));
	finish(&other, child);
}

/* The side that accepted a rail cannot call back, and must not take its parking for an outage. */
TEST(rails_stay_parked_for_longer_than_the_peer_timeout, RDM)
{
	struct process other;
	size_t descriptors;
	struct node *node;
	struct name name;
	bool child;

	set_number("FI_WEFT_PEER_TIMEOUT_MS", scaled(500));
	child = fork_on_two_cables(&other);
	node = TOWARD(&other, 0);
	warm_up(node, &other);
	if (child) {
		tell(&other, &node->name, sizeof(name));
		synchronize(&other);
		BROUGHT(RECV(node, .len = 4 * MIB), 4 * MIB, 1);
		finish(&other, child);
	}
	hear(&other, &name, sizeof(name));
	descriptors = count_descriptors();
	OK(fi_av_remove(node->av, &(fi_addr_t){ 0 }, 1, 0));
	AWAIT(count_descriptors() <= descriptors - 2);
	idle(700);
	synchronize(&other);
	DONE(SEND(node, .len = 4 * MIB, .seed = 1, .peer = insert(node, &name)));
	finish(&other, child);
}

MANUAL_TEST(rails_report_the_death_of_either_end, RDM)
{
	struct process other;
	bool child = fork_on_two_cables(&other);
	struct node *node = TOWARD(&other, 0);
	struct operation *send, *receive;
	size_t before;

	warm_up(node, &other);
	before = carried("eth1");
	receive = RECV(node, .len = 2 * LARGE);
	send = SEND(node, .len = 2 * LARGE);
	if (child) {
		AWAIT(receive->buf[0] != UNTOUCHED && carried("eth1") > before + MIB);
		tell(&other, &before, sizeof(before));
		sleep_ms(PATIENCE_MS);
		leave();
	}
	hear(&other, &before, sizeof(before));
	kill_child(&other);
	PEER_ERROR(outcome(send));
	PEER_ERROR(outcome(receive));
}

/* The end of the trunk can arrive before the last acknowledgements on a rail. */
TEST(rails_let_a_receiver_leave_at_once, RDM)
{
	struct process other;
	bool child = fork_on_two_cables(&other);

	for (int round = 0; round < 10; round++) {
		struct node *node = TOWARD(&other, 0);

		warm_up(node, &other);
		DONE(child ? RECV(node, .len = MIB) : SEND(node, .len = MIB));
		close_node(node);
	}
	finish(&other, child);
}
