/* Reliable endpoints between hosts, with firewalls and address translation by nftables. */
#include "../faults/system.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#define SHORT_TIMEOUT_MS 400
#define SENDERS 12

/* Node a is on host 0, and b on host 1, where the process stays. */
static struct pair connect_two_hosts(void)
{
	struct pair p;

	make_hosts(2);
	enter_host(0);
	p.a = NODE(0);
	enter_host(1);
	p.b = NODE(0);
	insert(p.a, &p.b->name);
	insert(p.b, &p.a->name);
	EXCHANGE(p.a, p.b, .len = 8);
	return p;
}

TEST(refusals_that_pass_end_no_channel, RDM)
{
	struct pair p = connect_two_hosts();
	struct operation *send;

	/* A count, and not a time, so that a slow machine does not make it last longer. */
	filter("meta l4proto udp limit rate 1/hour burst 4 packets reject");
	send = SEND(p.a, .len = 1000);
	DELIVERED(send, RECV(p.b, .len = 1000));
	EXCHANGE(p.b, p.a, .len = 100 * KIB);
}

TEST(completion_waits_out_an_interface_that_is_down, RDM)
{
	struct pair p = connect_two_hosts();
	struct operation *there, *back;

	ip("link set eth0 down");
	there = SEND(p.a, .len = 8);
	back = SEND(p.b, .len = 8);
	idle(300);
	CHECK(!there->done && !back->done);
	ip("link set eth0 up");
	DELIVERED(there, RECV(p.b, .len = 8));
	DELIVERED(back, RECV(p.a, .len = 8));
}

/* Returns the name of an endpoint on host 1 whose process is stopped, and leaves us on host 0. */
static struct name start_stopped_peer(struct process *peer, size_t messages)
{
	struct name name;
	int status;

	if (in_child(peer)) {
		struct node *node;

		enter_host(1);
		node = NODE(0);
		tell(peer, &node->name, sizeof(node->name));
		raise(SIGSTOP);
		for (size_t i = 0; i < messages; i++)
			BROUGHT(RECV(node, .len = 8), 8, 3);
		synchronize(peer);
		leave();
	}
	hear(peer, &name, sizeof(name));
	EQUAL(waitpid(peer->pid, &status, WUNTRACED), peer->pid);
	enter_host(0);
	return name;
}

/* Each endpoint asks for itself, as a process would. Refusals would suffice for six questions. */
TEST(many_first_sends_wait_for_a_stopped_peer, RDM)
{
	struct operation *sends[SENDERS];
	struct process peer;
	struct name name;

	unsetenv("FI_WEFT_CONNECT_TIMEOUT_MS");
	set_number("FI_WEFT_PEER_TIMEOUT_MS", scaled(SHORT_TIMEOUT_MS));
	make_hosts(2);
	name = start_stopped_peer(&peer, SENDERS);
	for (size_t i = 0; i < SENDERS; i++) {
		struct node *node = NODE(0);

		sends[i] = SEND(node, .len = 8, .seed = 3, .peer = insert(node, &name));
	}
	idle(3 * scaled(SHORT_TIMEOUT_MS));
	for (size_t i = 0; i < SENDERS; i++)
		CHECK(!sends[i]->done);
	OK(kill(peer.pid, SIGCONT));
	for (size_t i = 0; i < SENDERS; i++)
		DONE(sends[i]);
	synchronize(&peer);
	reap(&peer);
}

/* The error could be from a firewall in front of a host that has gone. */
TEST(icmp_error_for_a_ping_is_no_sign_of_life, RDM)
{
	struct pair p;

	set_number("FI_WEFT_PEER_TIMEOUT_MS", scaled(SHORT_TIMEOUT_MS));
	p = connect_two_hosts();
	write_file("/proc/sys/net/ipv4/icmp_ratelimit", "0");
	filter("meta l4proto udp drop; add rule inet f i meta l4proto tcp reject");
	enter_host(0);
	filter("meta l4proto udp drop");
	FAILS(SEND(p.a, .len = 8), FI_ETIMEDOUT);
}

/* Each end has signs of life: one hears the other's probes, and the other gets its pings answered.
 */
TEST(path_that_works_in_one_direction_times_out, RDM)
{
	struct pair p;

	set_number("FI_WEFT_PEER_TIMEOUT_MS", scaled(SHORT_TIMEOUT_MS));
	p = connect_two_hosts();
	filter("meta l4proto udp drop");
	AMONG(outcome(SEND(p.a, .len = 8)), FI_ETIMEDOUT, FI_ECONNABORTED);
}

TEST(ping_gives_a_tcp_listener_no_connection, RDM)
{
	struct operation *send;
	struct process peer;
	struct node *node;
	struct name name;
	int listener;

	unsetenv("FI_WEFT_CONNECT_TIMEOUT_MS");
	set_number("FI_WEFT_PEER_TIMEOUT_MS", scaled(SHORT_TIMEOUT_MS));
	make_hosts(2);
	name = start_stopped_peer(&peer, 1);
	enter_host(1);
	listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
	OK(bind(listener, (struct sockaddr *)name.bytes, name.len) || listen(listener, 1));
	enter_host(0);
	node = NODE(0);
	send = SEND(node, .len = 8, .seed = 3, .peer = insert(node, &name));
	idle(2 * scaled(SHORT_TIMEOUT_MS));
	CHECK(accept(listener, NULL, NULL) < 0 && errno == EAGAIN);
	OK(kill(peer.pid, SIGCONT));
	DONE(send);
	synchronize(&peer);
	reap(&peer);
}

/* The route back prefers one of the two addresses, whichever was dialled. */
static void dial_each_address(const char *own, const char *any, const char *const addresses[2])
{
	struct node *server;

	enter_host(1);
	/* A named interface would narrow the wildcard to one address. */
	unsetenv("FI_UDP_IFACE");
	server = NODE(.node = any);
	enter_host(0);
	for (int i = 0; i < 2; i++) {
		struct node *client = NODE(.node = own);
		struct name name = name_at(server, addresses[i]);
		fi_addr_t there = insert(client, &name), back = insert(server, &client->name);

		trying("%s", addresses[i]);
		EXCHANGE(client, server, .len = 8, .peer = there);
		EXCHANGE(server, client, .len = 100 * KIB, .peer = back);
	}
}

TEST(listener_on_all_addresses_answers_from_the_one_dialled, RDM)
{
	make_hosts(2);
	enter_host(1);
	ip("address add 10.79.0.102/24 dev eth0");
	dial_each_address("10.79.0.1", "0.0.0.0", (const char *[]){ "10.79.0.2", "10.79.0.102" });
}

TEST(listener_on_all_ipv6_addresses_answers_from_the_one_dialled, RDM)
{
	make_hosts(2);
	enter_host(0);
	ip("address add fd79::1/64 dev eth0 nodad");
	enter_host(1);
	ip("address add fd79::2/64 dev eth0 nodad");
	ip("address add fd79::102/64 dev eth0 nodad");
	dial_each_address("fd79::1", "::", (const char *[]){ "fd79::2", "fd79::102" });
}

/* Host 2 is the NAT. A new zone of connection tracking has none of the old one's mappings. */
static void masquerade(int generation)
{
	char commands[500];

	snprintf(commands, sizeof(commands),
		 "flush ruleset; add table ip n; "
		 "add chain ip n z { type filter hook prerouting priority raw; }; "
		 "add rule ip n z ct zone set %d; "
		 "add chain ip n p { type nat hook postrouting priority srcnat; }; "
		 "add rule ip n p ip saddr 10.80.0.1 meta l4proto udp masquerade to :%d",
		 generation, 20000 + generation);
	enter_host(2);
	nft(commands);
}

TEST(channel_outlives_the_mapping_of_a_nat, RDM)
{
	struct node *client, *server;

	make_hosts(3);
	enter_host(2);
	ip("address add 10.80.0.254/24 dev eth0");
	write_file("/proc/sys/net/ipv4/ip_forward", "1");
	masquerade(1);
	enter_host(1);
	server = NODE(0);
	enter_host(0);
	ip("address add 10.80.0.1/24 dev eth0");
	ip("route add 10.79.0.2 via 10.80.0.254");
	client = NODE(.node = "10.80.0.1");
	insert(client, &server->name);
	insert(server, &client->name);
	EXCHANGE(client, server, .len = 8);

	/* The server has no route to the client's own address, so only that channel reaches it. */
	masquerade(2);
	EXCHANGE(client, server, .len = 100 * KIB);
	masquerade(3);
	EXCHANGE(server, client, .len = 100 * KIB);
}
