/*
 * Who is at the other end: behind a NAT, on several networks, and behind a firewall. One process
 * plays every host. An endpoint makes its connections in the network that the process is in at
 * the time, so each has its first exchange before the process moves on.
 */
#include "system.h"

#include <stdio.h>

#define PRIVATE "172.17.0"
#define PORT "7401"
#define SOURCES (FI_TAGGED | FI_SOURCE | FI_DIRECTED_RECV)

static struct node *open_server(uint64_t caps)
{
	if (!runs_over_ip())
		skip("the provider does not run between network namespaces");
	make_hosts(3);
	enter_host(0);
	return NODE(.caps = caps);
}

static struct node *open_client(const struct node *server, int router, const char *subnet)
{
	struct node *client;

	enter_private_network(router, subnet);
	client = NODE(.caps = FI_TAGGED, .service = PORT);
	insert(client, &server->name);
	return client;
}

/* Has the client send, and inserts the address that FI_SOURCE_ERR gives for it. */
static fi_addr_t meet_stranger(struct node *server, struct node *client)
{
	struct operation *receive = RECV(server, .len = 8, .tag = 1);
	struct name name;

	DONE(SEND(client, .len = 8, .tag = 1));
	FAILS(receive, FI_EADDRNOTAVAIL);
	name.len = receive->entry.err_data_size;
	memcpy(name.bytes, receive->entry.err_data, name.len);
	return insert(server, &name);
}

static void expect_source(struct node *from, struct node *to, fi_addr_t address)
{
	struct operation *receive = RECV(to, .len = 8, .tag = 2, .peer = address, .directed = true);

	DELIVERED(SEND(from, .len = 8, .tag = 2), receive);
	EQUAL(receive->source, address);
}

static void expect_own_replies(struct node *server, struct node *clients[2], const fi_addr_t at[2])
{
	struct operation *receives[2], *sends[2];

	for (int i = 0; i < 2; i++)
		receives[i] = RECV(clients[i], .len = 100 * KIB, .tag = 3);
	for (int i = 0; i < 2; i++)
		sends[i] = SEND(server, .len = 100 * KIB, .tag = 3, .peer = at[i]);
	for (int i = 0; i < 2; i++) {
		DELIVERED(sends[i], receives[i]);
		expect_source(clients[i], server, at[i]);
	}
}

TEST(nat_twins_get_their_own_replies, RDM)
{
	struct node *server = open_server(SOURCES | FI_SOURCE_ERR), *clients[2];
	fi_addr_t at[2], claimed;

	for (int i = 0; i < 2; i++) {
		clients[i] = open_client(server, 1 + i, PRIVATE);
		at[i] = meet_stranger(server, clients[i]);
	}
	CHECK(!memcmp(&clients[0]->name, &clients[1]->name, sizeof(struct name)));
	expect_own_replies(server, clients, at);

	/* Their common name stands for neither, and no longer once one has gone. */
	claimed = insert(server, &clients[0]->name);
	EQUAL(TRY(server, FI_SEND, .len = 8, .peer = claimed), -FI_EADDRINUSE);
	close_node(clients[0]);
	idle(20);
	EQUAL(TRY(server, FI_SEND, .len = 8, .peer = claimed), -FI_EADDRINUSE);
}

TEST(nat_clients_with_one_port_behind_one_router_are_told_apart, RDM)
{
	struct node *server = open_server(SOURCES | FI_SOURCE_ERR), *clients[2];
	fi_addr_t at[2];

	for (int i = 0; i < 2; i++) {
		clients[i] = open_client(server, 1, i ? "172.18.0" : PRIVATE);
		at[i] = meet_stranger(server, clients[i]);
	}
	expect_own_replies(server, clients, at);
}

/* The server has no route to the one address, and nothing listens at the other. */
static void answer_at(const char *host)
{
	struct node *server = open_server(SOURCES), *client = open_client(server, 1, PRIVATE);
	struct name name = name_at(client, host);
	struct operation *receive;

	/* Posted before anybody knows what the address stands for. */
	insert(server, &name);
	receive = RECV(server, .len = 8, .tag = 1, .directed = true);
	DELIVERED(SEND(client, .len = 8, .tag = 1), receive);
	EQUAL(receive->source, 0);
	EXCHANGE(server, client, .len = 8, .form = INJECT);
	EXCHANGE(server, client, .len = MIB);

	receive = RECV(server, .len = 8, .tag = 1, .directed = true);
	close_node(client);
	client = open_client(server, 1, "172.18.0");
	DELIVERED(SEND(client, .len = 8, .tag = 4), RECV(server, .len = 8, .tag = 4));
	/* The newcomer has the same public address, but not the same private one. */
	if (!strcmp(host, PRIVATE ".2")) {
		DELIVERED(SEND(client, .len = 8, .tag = 1), RECV(server, .len = 8, .tag = 1));
		CHECK(!receive->done);
	} else {
		DELIVERED(SEND(client, .len = 8, .tag = 1), receive);
	}
}

TEST(nat_client_is_answered_at_its_public_address, RDM)
{
	answer_at("10.79.0.2");
}

TEST(nat_client_is_answered_at_the_address_that_it_claims, RDM)
{
	answer_at(PRIVATE ".2");
}

MANUAL_TEST(nat_send_that_waits_to_connect_takes_the_connection_that_comes, RDM)
{
	struct node *server = open_server(FI_TAGGED), *client = open_client(server, 1, PRIVATE);
	struct operation *send;

	server->paused = true;
	SEND(client, .len = 8, .tag = 1);
	idle(20);
	enter_host(0);
	send = SEND(server, .len = 8, .tag = 2, .peer = insert(server, &client->name));
	server->paused = false;
	DELIVERED(send, RECV(client, .len = 8, .tag = 2));
}

/* Host 1 has a second network, which leads to host 0 too, and one more that leads nowhere. */
static struct node *open_on_all_networks(void)
{
	enter_host(0);
	ip("address add 10.81.0.1/24 dev eth0");
	enter_host(1);
	ip("address add 10.81.0.2/24 dev eth0");
	ip("link add other type veth peer name void");
	ip("address add 10.82.0.2/24 dev other");
	ip("link set void up");
	ip("link set other up");
	ip("route add default dev other");
	OK(unsetenv("FI_TCP_IFACE") || unsetenv("FI_UDP_IFACE"));
	return NODE(.caps = SOURCES, .node = "*");
}

static void know_under(const char *host, bool speaks_first)
{
	struct node *single = open_server(SOURCES), *many = open_on_all_networks();
	struct name name = name_at(many, host);
	struct operation *early;

	CHECK(memcmp(&name, &many->name, sizeof(name)) != 0);
	insert(many, &single->name);
	insert(single, &name);
	early = RECV(single, .len = 8, .tag = 1, .directed = true);
	if (!speaks_first) {
		enter_host(0);
		EXCHANGE(single, many, .len = 8);
	}
	DELIVERED(SEND(many, .len = 8, .tag = 1), early);
	EQUAL(early->source, 0);
	expect_source(many, single, 0);
	enter_host(0);
	EXCHANGE(single, many, .len = MIB);
	expect_source(many, single, 0);
}

TEST(networks_alias_that_the_peer_connects_from, RDM)
{
	know_under("10.79.0.2", true);
}

TEST(networks_alias_that_the_peer_does_not_use, RDM)
{
	know_under("10.81.0.2", true);
}

TEST(networks_alias_that_we_connect_to, RDM)
{
	know_under("10.81.0.2", false);
}

TEST(networks_two_aliases_are_one_source, RDM)
{
	struct node *single = open_server(SOURCES), *many = open_on_all_networks();
	struct name names[] = { name_at(many, "10.79.0.2"), name_at(many, "10.81.0.2") };
	struct operation *receives[40];

	insert(many, &single->name);
	insert(single, &names[0]);
	insert(single, &names[1]);
	for (size_t i = 0; i < COUNT(receives); i++)
		receives[i] = RECV(single, .len = 8, .tag = 1, .peer = i % 2, .directed = true);
	for (size_t i = 0; i < COUNT(receives); i++)
		DELIVERED(SEND(many, .len = 8, .tag = 1), receives[i]);
}

/* Every host has these addresses, so they must not be taken for the peer's. */
MANUAL_TEST(networks_loopback_is_no_alias_of_another_host, RDM)
{
	struct node *single = open_server(SOURCES), *many = open_on_all_networks();
	struct name name = name_at(many, "127.0.0.1");
	struct operation *directed, *any;

	insert(many, &single->name);
	insert(single, &name);
	directed = RECV(single, .len = 8, .tag = 1, .directed = true);
	any = RECV(single, .len = 8, .tag = 1);
	single->paused = true;
	SEND(many, .len = 8, .tag = 1);
	idle(20);
	enter_host(0);
	single->paused = false;
	DONE(any);
	EQUAL(any->source, FI_ADDR_NOTAVAIL);
	CHECK(!directed->done);
}

/* Each host's default route leads to a gateway of its own, which says nothing. */
static struct node *open_with_management_port(int host)
{
	enter_host(host);
	ip("link add port type veth peer name void");
	ip("address add 10.9%d.0.2/24 dev port", host);
	ip("link set void up");
	ip("link set port up");
	ip("neighbour add 10.9%d.0.1 lladdr 02:00:00:00:00:01 dev port", host);
	ip("route add default via 10.9%d.0.1", host);
	OK(unsetenv("FI_TCP_IFACE") || unsetenv("FI_UDP_IFACE"));
	config.node = NULL;
	return NODE(0);
}

/* The default settings wait out two minutes of silence, which is more than this case allows. */
TEST(silence_on_a_network_that_is_not_shared_fails_soon_with_the_cure, RDM)
{
	struct node *a, *b;
	struct operation *send;
	char text[256];

	open_server(0);
	b = open_with_management_port(1);
	a = open_with_management_port(0);
	send = SEND(a, .len = 8, .peer = insert(a, &b->name));
	allow_seconds(60);
	AWAIT_WITHIN(30000, send->done);
	EQUAL(send->entry.err, FI_ETIMEDOUT);
	fi_cq_strerror(a->tx_cq, send->entry.prov_errno, send->entry.err_data, text, sizeof(text));
	trying("%s", text);
	CHECK(strstr(text, "10.90.0.2:") && strstr(text, "10.91.0.2:"));
	CHECK(strstr(text, provider_is("udp") ? "FI_UDP_IFACE" : "FI_TCP_IFACE"));
}

TEST(firewalled_peer_is_never_dialled_but_may_call, RDM)
{
	struct node *server = NODE(.caps = SOURCES), *client = NODE(.caps = FI_TAGGED);
	struct operation *receive;
	fi_addr_t address;

	EQUAL(insert_names(server, &client->name, 1, &address, FI_FIREWALL_ADDR, NULL), 1);
	insert(client, &server->name);
	EQUAL(TRY(server, FI_SEND, .len = 8, .peer = address), -FI_EFIREWALLADDR);
	EQUAL(TRY(server, FI_SEND, .len = 8, .peer = address, .form = INJECT), -FI_EFIREWALLADDR);
	expect_source(client, server, address);
	EXCHANGE(server, client, .len = 100 * KIB, .peer = address);

	receive = RECV(server, .len = 8, .tag = 2, .peer = address, .directed = true);
	close_node(client);
	AWAIT(send_outcome(server, (struct transfer){ .len = 8, .peer = address }) ==
	      FI_EFIREWALLADDR);
	CHECK(!receive->done || receive->entry.err);

	/* The flag goes with the entry. */
	OK(fi_av_remove(server->av, &address, 1, 0));
	client = NODE(0);
	EQUAL(insert(server, &client->name), address);
	EXCHANGE(server, client, .len = 8, .peer = address);
}
