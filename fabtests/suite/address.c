/* Address vectors and endpoint names. */
#include "fixture.h"

#include <arpa/inet.h>
#include <stdio.h>

static void expect_entry(struct node *node, fi_addr_t address, const struct name *name)
{
	struct name found = { .len = sizeof(found.bytes) };

	OK(fi_av_lookup(node->av, address, found.bytes, &found.len));
	EQUAL(found.len, name->len);
	CHECK(!memcmp(found.bytes, name->bytes, name->len));
}

static const char *text_of(struct node *node, fi_addr_t address)
{
	struct name name = { .len = sizeof(name.bytes) };
	size_t len = 300;
	char *text = allocate(len);

	OK(fi_av_lookup(node->av, address, name.bytes, &name.len));
	CHECK(fi_av_straddr(node->av, name.bytes, text, &len) == text);
	EQUAL(len, strlen(text) + 1);
	return text;
}

TEST(av_table_takes_the_lowest_free_index, ADDRESSED)
{
	struct node *a = NODE(0), *others[4];
	struct name names[COUNT(others)];
	fi_addr_t addresses[3];
	size_t len = sizeof(names[0].bytes);

	for (size_t i = 0; i < COUNT(others); i++)
		names[i] = (others[i] = NODE(0))->name;
	EQUAL(insert_names(a, names, 3, addresses, 0, NULL), 3);
	for (size_t i = 0; i < 3; i++) {
		EQUAL(addresses[i], i);
		expect_entry(a, i, &names[i]);
		EXCHANGE(a, others[i], .len = 8, .peer = i);
	}
	OK(fi_av_remove(a->av, &addresses[1], 1, 0));
	EQUAL(fi_av_lookup(a->av, 1, names[1].bytes, &len), -FI_EINVAL);
	EQUAL(fi_av_remove(a->av, &addresses[1], 1, 0), -FI_EINVAL);
	EQUAL(insert_names(a, &names[3], 1, NULL, 0, NULL), 1);
	EXCHANGE(a, others[3], .len = 8, .peer = 1);
	EQUAL(insert(a, &others[1]->name), 3);
	EXCHANGE(a, others[1], .len = 8, .peer = 3);
}

TEST(av_types, ADDRESSED)
{
	for (enum fi_av_type type = FI_AV_UNSPEC; type <= FI_AV_TABLE; type++) {
		struct node *a = DOMAIN(0), *b = NODE(0);
		struct fi_av_attr attr = { .type = type, .count = 1 };

		OK(fi_av_open(a->domain, &attr, &a->av, NULL));
		own(a, &a->av->fid);
		CHECK(attr.type != FI_AV_UNSPEC);
		create_endpoint(a, a->info);
		enable(a);
		insert(a, &a->name);
		EXCHANGE(a, b, .len = 8, .peer = insert(a, &b->name));
	}
}

TEST(av_short_buffers, ADDRESSED)
{
	struct pair p = PAIR(0);
	uint8_t *buf = guarded(2);
	size_t len = 2;

	OK(fi_av_lookup(p.a->av, 0, buf, &len));
	EQUAL(len, p.b->name.len);
	CHECK(!memcmp(buf, p.b->name.bytes, 2) && untouched(buf + 2, GUARD));
	len = 2;
	fi_av_straddr(p.a->av, p.b->name.bytes, (char *)buf, &len);
	EQUAL(len, strlen(text_of(p.a, 0)) + 1);
	CHECK(buf[1] == 0 && untouched(buf + 2, GUARD));
}

TEST(av_insert_by_string, ADDRESSED)
{
	struct pair p = PAIR(0);
	struct node *c = NODE(0);
	fi_addr_t address;

	EQUAL(fi_av_insertsvc(c->av, text_of(p.a, 0), NULL, &address, 0, NULL), 1);
	EXCHANGE(c, p.b, .len = 8, .peer = address);
}

TEST(av_insert_by_node_and_service, ADDRESSED)
{
	struct node *a = NODE(0), *b;
	char node[INET_ADDRSTRLEN] = "localhost", service[16];
	fi_addr_t address;

	if (a->info->addr_format == FI_SOCKADDR_IN) {
		const struct sockaddr_in *socket = (void *)(b = NODE(0))->name.bytes;

		inet_ntop(AF_INET, &socket->sin_addr, node, sizeof(node));
		snprintf(service, sizeof(service), "%d", ntohs(socket->sin_port));
	} else if (provider_is("shm")) {
		snprintf(service, sizeof(service), "%d", (int)getpid());
		b = NODE(.node = node, .service = service);
	} else {
		skip("addresses are not made of a node and a service");
	}
	EQUAL(fi_av_insertsvc(a->av, node, service, &address, 0, NULL), 1);
	EXCHANGE(a, b, .len = 8, .peer = address);
}

/* Nothing is sent to these addresses. */
TEST(av_insert_symmetric, ADDRESSED)
{
	static const char *const endings[] = { "127.1.1.1:5000", "127.1.1.1:5001", "127.1.1.2:5000",
					       "127.1.1.2:5001" };
	struct node *a = NODE(0);
	fi_addr_t addresses[COUNT(endings)];

	if (a->info->addr_format != FI_SOCKADDR_IN && !provider_is("shm"))
		skip("addresses are not made of a node and a service");
	EQUAL(fi_av_insertsym(a->av, "127.1.1.1", 2, "5000", 2, addresses, 0, NULL), 4);
	for (size_t i = 0; i < COUNT(endings); i++) {
		trying("%s", text_of(a, addresses[i]));
		EQUAL(addresses[i], i);
		CHECK(strstr(text_of(a, i), endings[i]));
	}
	EQUAL(fi_av_insertsym(a->av, "127.2.0.1", 100, "6000", 200, NULL, 0, NULL), 20000);
	CHECK(strstr(text_of(a, 20003), "127.2.0.100:6199"));
}

TEST(av_reports_each_bad_address, ADDRESSED)
{
	struct node *a = NODE(0);
	struct name names[] = { NODE(0)->name, { .len = a->name.len }, NODE(0)->name };
	fi_addr_t addresses[COUNT(names)];
	int errors[COUNT(names)] = { -1, 0, -1 };

	EQUAL(insert_names(a, names, COUNT(names), addresses, FI_SYNC_ERR, errors), 2);
	CHECK(errors[0] == 0 && errors[1] != 0 && errors[2] == 0);
	EQUAL(addresses[1], FI_ADDR_NOTAVAIL);
	expect_entry(a, addresses[2], &names[2]);
}

TEST(av_user_ids, ADDRESSED)
{
	for (int at_insert = 0; at_insert < 2; at_insert++) {
		struct node *a = NODE(0),
			    *b = NODE(.caps = FI_SOURCE | (at_insert ? 0 : FI_AV_USER_ID),
				      .av_flags = at_insert ? 0 : FI_AV_USER_ID);
		struct operation *receive = RECV(b, .len = 8);
		fi_addr_t address = 0xabcdef012345;

		insert(a, &b->name);
		EQUAL(insert_names(b, &a->name, 1, &address, at_insert ? FI_AV_USER_ID : 0, NULL),
		      1);
		EQUAL(address, 0);
		if (!at_insert) {
			EQUAL(DELIVERED(SEND(a, .len = 8), receive)->source, FI_ADDR_NOTAVAIL);
			OK(fi_av_set_user_id(b->av, address, 0xabcdef012345, 0));
			receive = RECV(b, .len = 8);
		}
		EQUAL(DELIVERED(SEND(a, .len = 8), receive)->source, 0xabcdef012345);
		EXCHANGE(b, a, .len = 8, .peer = address);
	}
}

TEST(av_remove_and_insert_again, ADDRESSED)
{
	struct pair p = PAIR(.caps = FI_SOURCE);

	for (int round = 0; round < 5; round++) {
		struct operation *receive = RECV(p.a, .len = 8);
		fi_addr_t address = 0;

		EXCHANGE(p.a, p.b, .len = 8);
		OK(fi_av_remove(p.a->av, &address, 1, 0));
		EQUAL(insert(p.a, &p.b->name), 0);
		EQUAL(DELIVERED(SEND(p.b, .len = 8), receive)->source, 0);
	}
}

TEST(av_named_must_exist_to_be_read, RDM)
{
	struct node *a = DOMAIN(.caps = FI_SHARED_AV);
	struct fi_av_attr attr = { .type = FI_AV_TABLE, .flags = FI_READ };
	struct fid_av *av;

	EQUAL(fi_av_open(a->domain, &attr, &av, NULL), -FI_EINVAL);
	attr.name = "suite-absent";
	AMONG(fi_av_open(a->domain, &attr, &av, NULL), -FI_ENOENT, -FI_EINVAL, -FI_ENODATA);
}

TEST(av_named_shows_its_entries_at_map_addr, RDM)
{
	char name[32];
	struct fi_av_attr reader = { .type = FI_AV_TABLE, .name = name, .flags = FI_READ };
	struct node *a, *peers[] = { NODE(0), NODE(0), NODE(0) };
	struct fid_av *view;

	snprintf(name, sizeof(name), "suite-%d", (int)getpid());
	a = DOMAIN(.caps = FI_SHARED_AV, .av_name = name);
	OK(fi_av_open(a->domain, &reader, &view, NULL));
	for (size_t i = 0; i < COUNT(peers); i++) {
		fi_addr_t address = insert(a, &peers[i]->name);

		EQUAL(((fi_addr_t *)reader.map_addr)[i], address);
	}
	OK(fi_close(&view->fid));
}

/* MPICH has room for 64 bytes, and Open MPI asks for the length first. */
TEST(name_length, ADDRESSED)
{
	struct node *a = NODE(0);
	uint8_t *buf = guarded(2);
	size_t len = 0;

	CHECK(a->name.len <= FI_NAME_MAX);
	EQUAL(fi_getname(&a->ep->fid, NULL, &len), -FI_ETOOSMALL);
	EQUAL(len, a->name.len);
	len = 2;
	EQUAL(fi_getname(&a->ep->fid, buf, &len), -FI_ETOOSMALL);
	CHECK(len == a->name.len && untouched(buf + 2, GUARD));
}

TEST(name_can_be_chosen, ADDRESSED)
{
	struct node *a = NODE(0), *b = NODE(0), *rival = DOMAIN(0);
	struct name name = b->name;
	int status;

	if (!has_socket_address(a) && !provider_is("shm"))
		skip("the device assigns addresses");
	close_node(b);
	b = DOMAIN(0);
	OK(fi_setname(&create_endpoint(b, b->info)->fid, name.bytes, name.len));
	enable(b);
	CHECK(b->name.len == name.len && !memcmp(b->name.bytes, name.bytes, name.len));
	status = fi_setname(&create_endpoint(rival, rival->info)->fid, name.bytes, name.len);
	EQUAL(status ? status : fi_enable(rival->ep), -FI_EADDRINUSE);
	EXCHANGE(a, b, .len = 8, .peer = insert(a, &name));
}

TEST(name_over_ipv6, ALL)
{
	struct sockaddr_in6 loopback = { .sin6_family = AF_INET6,
					 .sin6_addr = IN6ADDR_LOOPBACK_INIT };
	int probe = socket(AF_INET6, SOCK_DGRAM, 0);
	struct pair p;

	if (!provider_is("tcp") && !provider_is("udp"))
		skip("the provider does not run over the kernel's IP");
	if (probe < 0 || bind(probe, (struct sockaddr *)&loopback, sizeof(loopback)))
		skip("this host has no IPv6 loopback address");
	p = PAIR(.node = "::1");
	EQUAL(p.b->name.len, sizeof(loopback));
	EXCHANGE(p.a, p.b, .len = 1000);
	EXCHANGE(p.b, p.a, .len = 1000);
}
