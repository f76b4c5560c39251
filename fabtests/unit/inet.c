/* Addresses, the interface filter, discovery and binding. The hosts are network namespaces. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../tcp/rig.h"
#include "base/descriptor.h"
#include "inet/discovery.h"
#include "inet/socket.h"
#include "object/info.h"
#include "object/offer.h"

static union inet_address address_of(const char *text)
{
	union inet_address address;

	assert_int_equal(inet_resolve(AF_UNSPEC, text, NULL, FI_NUMERICHOST, &address), 0);
	return address;
}

static void text_resolves(void **state)
{
	static const struct {
		const char *node, *service, *expected;
	} cases[] = {
		{ "10.1.2.3", "80", "fi_sockaddr_in://10.1.2.3:80" },
		{ "10.1.2.3:65535", NULL, "fi_sockaddr_in://10.1.2.3:65535" },
		{ "localhost", "7", "fi_sockaddr_in://127.0.0.1:7" },
		{ NULL, "7", "fi_sockaddr_in://127.0.0.1:7" },
		{ "fd00::1", "7", "fi_sockaddr_in6://[fd00::1]:7" },
		{ "[::1]", "", "fi_sockaddr_in6://[::1]:0" },
		{ "fi_sockaddr_in://10.0.0.1:9", NULL, "fi_sockaddr_in://10.0.0.1:9" },
		{ "fi_sockaddr://10.0.0.1:9/x?qos=3", NULL, "fi_sockaddr_in://10.0.0.1:9" },
		{ "fi_sockaddr_in://:9", NULL, "fi_sockaddr_in://127.0.0.1:9" },
		{ "fi_sockaddr_in6://[fe80::6:12]:9", NULL, "fi_sockaddr_in6://[fe80::6:12]:9" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		char address[ADDRESS_MAX], text[80];

		assert_int_equal(inet_addresses.resolve(FI_SOCKADDR, cases[i].node,
							cases[i].service, address),
				 strchr(cases[i].expected, '[') ? 28 : 16);
		inet_addresses.print(FI_SOCKADDR, address, text, sizeof(text));
		assert_string_equal(text, cases[i].expected);
	}
}

static void bad_text_is_refused(void **state)
{
	static const struct {
		const char *node, *service;
		int family, error;
	} cases[] = {
		{ "10.0.0.1", "65536", AF_UNSPEC, -FI_EINVAL },
		{ "10.0.0.1", "99999999999999999999999", AF_UNSPEC, -FI_EINVAL },
		{ "10.0.0.1", "-1", AF_UNSPEC, -FI_EINVAL },
		{ "10.0.0.1:1", "2", AF_UNSPEC, -FI_EINVAL },
		{ "[::1", NULL, AF_UNSPEC, -FI_EINVAL },
		{ "[::1]5", NULL, AF_UNSPEC, -FI_EINVAL },
		{ "localhost", NULL, AF_UNSPEC, -FI_ENODATA },
		{ "10.0.0.1", NULL, AF_INET6, -FI_ENODATA },
		{ "fi_sockaddr_in6://[::1]:1", NULL, AF_INET, -FI_ENODATA },
		{ "fi_sockaddr_in://[::1]:1", NULL, AF_UNSPEC, -FI_ENODATA },
		{ "fi_shm://1:2", NULL, AF_UNSPEC, -FI_ENODATA },
	};
	union inet_address address;
	char huge[5000] = "";

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_int_equal(inet_resolve(cases[i].family, cases[i].node, cases[i].service,
					      FI_NUMERICHOST, &address),
				 cases[i].error);
	memset(huge, '1', sizeof(huge) - 1);
	assert_int_equal(inet_resolve(AF_UNSPEC, huge, NULL, FI_NUMERICHOST, &address), -FI_EINVAL);
}

static void equal_addresses_have_equal_bytes(void **state)
{
	union inet_address v4 = address_of("10.0.0.1:5"), v6 = address_of("[fd00::1]:5"), dirty;
	char unaligned[1 + sizeof(dirty)], result[ADDRESS_MAX];

	dirty = v4;
	memset(dirty.v4.sin_zero, 0xff, sizeof(dirty.v4.sin_zero));
	memcpy(unaligned + 1, &dirty, sizeof(dirty));
	assert_int_equal(inet_addresses.canonical(FI_SOCKADDR_IP, unaligned + 1, result), 16);
	assert_memory_equal(result, &v4, 16);
	assert_int_equal(inet_addresses.canonical(FI_SOCKADDR_IN6, &v4, result), -FI_EINVAL);

	dirty = v6;
	dirty.v6.sin6_flowinfo = 7;
	dirty.v6.sin6_scope_id = 7;
	assert_int_equal(inet_addresses.canonical(FI_SOCKADDR_IN6, &dirty, result), 28);
	assert_memory_equal(result, &v6, 28);
	assert_int_equal(inet_addresses.canonical(FI_SOCKADDR_IN, &v6, result), -FI_EINVAL);
	dirty.any.sa_family = AF_UNIX;
	assert_int_equal(inet_addresses.canonical(FI_SOCKADDR, &dirty, result), -FI_EINVAL);
}

/* The positions, as digits, of what a filter keeps of a fixed list. */
static const char *chosen_by(const char *filter)
{
	static const char *const table[][2] = {
		{ "eth0", "10.0.0.5" }, { "eth1", "10.0.1.5" }, { "eth1:a", "10.0.129.5" },
		{ "ib0", "fd00::5" },	{ "lo", "127.0.0.1" },	{ "docker0", "172.17.0.1" },
	};
	static char digits[ARRAY_SIZE(table) + 1];
	struct inet_interface items[ARRAY_SIZE(table)] = { 0 };
	struct inet_interfaces list = { items, ARRAY_SIZE(table) };

	for (size_t i = 0; i < list.count; i++) {
		snprintf(items[i].name, sizeof(items[i].name), "%s", table[i][0]);
		items[i].address = address_of(table[i][1]);
		items[i].prefix = 24;
		items[i].rank = i < 4 ? INET_ORDINARY : INET_LOOPBACK;
		items[i].position = i;
	}
	memset(digits, 0, sizeof(digits));
	if (inet_filter_interfaces(&rig.provider, filter, &list))
		return digits;
	for (size_t i = 0; i < list.count; i++)
		digits[i] = (char)('0' + items[i].position);
	return digits;
}

static void filter_takes_what_people_type(void **state)
{
	static const char *const cases[][2] = {
		{ NULL, "012345" },	    { "eth0", "0" },
		{ "eth1", "12" },	    { "eth1:a", "2" },
		{ "ib0,eth0", "30" },	    { " \"ib0, eth0\" ", "30" },
		{ "=lo;missing", "4" },	    { "eth*", "012" },
		{ "eth[01],!eth1", "0" },   { "eth*,^eth0", "12" },
		{ "!docker*", "01234" },    { "^docker0,lo", "0123" },
		{ "^ docker0 lo", "0123" }, { "10.0.0.0/17", "01" },
		{ "10.0.128.0/17", "2" },   { "0.0.0.0/0,!10.0.0.0/8", "45" },
		{ "fd00::/8", "3" },	    { "10.0.1.5", "1" },
		{ "172.*", "5" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_string_equal(chosen_by(cases[i][0]), cases[i][1]);
	assert_int_equal(rig.warnings, 0);
}

static void filter_explains_an_empty_choice(void **state)
{
	static const char *const malformed[] = { "10.0.0.0/33", "10.0.0.0/", "eth0/24", "::/-1" };

	assert_string_equal(chosen_by("eth"), "");
	assert_non_null(strstr(rig.warning, "eth0 10.0.0.5/24, eth1 10.0.1.5/24"));
	rig_expect_warning("no match: FI_TCP_IFACE=eth leaves nothing");
	assert_string_equal(chosen_by("f*"), "");
	rig_expect_warning("leaves nothing");
	for (size_t i = 0; i < ARRAY_SIZE(malformed); i++) {
		assert_string_equal(chosen_by(malformed[i]), "");
		rig_expect_warning("no name, glob or subnet");
	}
}

/* The interfaces are made worst first. fd00::9 stays tentative, and eth9 has no carrier. */
static void make_host(void)
{
	rig_require_network();
	assert_true(rig_ip("link add docker0 type veth peer name eth1\n"
			   "link add eth0 type veth peer name eth2\n"
			   "link add eth9 type veth peer name eth8\n"
			   "link set docker0 addrgenmode none\nlink set eth0 addrgenmode none\n"
			   "link set eth1 addrgenmode none\nlink set eth2 addrgenmode none\n"
			   "address add 172.17.0.1/16 dev docker0\n"
			   "address add 10.2.0.1/16 dev eth2\n"
			   "address add 169.254.0.1/16 dev eth0\n"
			   "address add 10.0.0.1/24 dev eth0\n"
			   "address add 10.9.0.1/24 dev eth9\n"
			   "link set docker0 up\nlink set eth0 up\nlink set eth1 up\n"
			   "link set eth2 up\nlink set eth9 up\n"
			   "route add default via 10.2.0.254 metric 200\n"
			   "route add default via 10.0.0.254 metric 100"));
}

/* One "DOMAIN FABRIC SOURCE[>DESTINATION];" for each IPv4 offer, or "" for none. */
static const char *discover(const char *node, const char *service, uint64_t flags,
			    const struct fi_info *hints)
{
	static char text[1024];
	struct inet_query query = { node, service, flags | FI_NUMERICHOST, hints };
	struct fi_info *model = offer_new(FI_EP_RDM), *offers;
	int error = inet_discover(&rig.provider, &query, model, &offers);
	size_t length = 0;

	assert_int_equal(error, offers ? 0 : -FI_ENODATA);
	*text = '\0';
	for (struct fi_info *offer = offers; offer; offer = offer->next) {
		union inet_address place, host, destination;
		int fd;

		assert_true(offer->caps & FI_REMOTE_COMM);
		assert_int_equal(inet_place(&rig.provider, offer, NULL, &place, &host), 0);
		assert_false(inet_is_wildcard(&host));
		if (offer->addr_format == FI_SOCKADDR_IN) {
			bool aimed =
				!inet_import(&destination, offer->dest_addr, offer->dest_addrlen);

			length += snprintf(text + length, sizeof(text) - length, "%s %s %s%s%s;",
					   offer->domain_attr->name, offer->fabric_attr->name,
					   inet_text(&place).text, aimed ? ">" : "",
					   aimed ? inet_text(&destination).text : "");
		}
		fd = inet_bind(&rig.provider, SOCK_STREAM, &place);
		assert_true(fd >= 0);
		descriptor_close(fd);
	}
	info_free(offers);
	info_free(model);
	return text;
}

static void offers_come_best_first_and_all_bind(void **state)
{
	make_host();
	rig_ip("address add fd00::9/64 dev eth0"); /* fails without IPv6 */
	assert_string_equal(discover(NULL, NULL, 0, NULL),
			    "eth0 10.0.0.0/24 10.0.0.1:0;eth2 10.2.0.0/16 10.2.0.1:0;"
			    "lo 127.0.0.1/32 127.0.0.1:0;docker0 172.17.0.0/16 172.17.0.1:0;"
			    "eth0 169.254.0.0/16 169.254.0.1:0;");
}

static void loopback_alone_is_offered(void **state)
{
	rig_require_network();
	assert_string_equal(discover(NULL, NULL, 0, NULL), "lo 127.0.0.1/32 127.0.0.1:0;");
	assert_string_equal(discover(NULL, "4000", FI_SOURCE, NULL),
			    "lo 127.0.0.1/32 0.0.0.0:4000;");
	assert_string_equal(discover("*", "4000", FI_SOURCE, NULL),
			    "lo 127.0.0.1/32 0.0.0.0:4000;");
	assert_string_equal(discover("*:4000", NULL, FI_SOURCE | FI_NUMERICHOST, NULL),
			    "lo 127.0.0.1/32 0.0.0.0:4000;");
	assert_true(rig_ip("link set lo down"));
	assert_string_equal(discover(NULL, NULL, 0, NULL), "");
	rig_expect_warning("no match: no network interface is up");
}

static void remote_hints_get_what_other_hosts_reach(void **state)
{
	struct fi_domain_attr domain = { 0 };
	struct fi_info hints = { .caps = FI_REMOTE_COMM, .domain_attr = &domain };
	const char *loopback = "lo 127.0.0.1/32 127.0.0.1:0;";

	rig_require_network();
	assert_string_equal(discover(NULL, NULL, 0, &hints), loopback);
	make_host();
	assert_string_equal(discover(NULL, NULL, 0, &hints),
			    "eth0 10.0.0.0/24 10.0.0.1:0;eth2 10.2.0.0/16 10.2.0.1:0;");
	assert_string_equal(discover("127.0.0.1", NULL, FI_SOURCE, &hints), loopback);
	rig.iface = "eth2,lo";
	assert_non_null(strstr(discover(NULL, NULL, 0, &hints), loopback));
	rig.iface = NULL;
	domain.name = "lo";
	assert_non_null(strstr(discover(NULL, NULL, 0, &hints), loopback));
}

static void addresses_in_the_query_choose_the_interface(void **state)
{
	union inet_address source = address_of("127.0.0.2:4000"), far = address_of("10.2.7.7:1");
	struct fi_info hints = { .dest_addr = &far, .dest_addrlen = sizeof(far.v4) };

	make_host();
	assert_string_equal(discover("10.2.3.4", "5", 0, NULL),
			    "eth2 10.2.0.0/16 10.2.0.1:0>10.2.3.4:5;");
	assert_string_equal(discover(NULL, NULL, 0, &hints),
			    "eth2 10.2.0.0/16 10.2.0.1:0>10.2.7.7:1;");
	assert_string_equal(discover("10.0.0.1", "4000", FI_SOURCE, &hints),
			    "eth0 10.0.0.0/24 10.0.0.1:4000>10.2.7.7:1;");
	rig.iface = "docker0";
	assert_string_equal(discover("10.2.3.4", "5", 0, NULL),
			    "docker0 172.17.0.0/16 172.17.0.1:0>10.2.3.4:5;");
	assert_string_equal(discover(NULL, "4000", FI_SOURCE, NULL),
			    "docker0 172.17.0.0/16 172.17.0.1:4000;");
	hints = (struct fi_info){ .src_addr = &source, .src_addrlen = sizeof(source.v4) };
	assert_string_equal(discover(NULL, NULL, 0, &hints), "lo 127.0.0.1/32 127.0.0.2:4000;");
	assert_int_equal(rig.warnings, 0);

	assert_string_equal(discover("10.0.0.2", NULL, FI_SOURCE, NULL), "");
	rig_expect_warning("no match: the source 10.0.0.2 is not an address of this host");
	assert_string_equal(discover("fd00::1", NULL, 0, NULL), "");
	rig_expect_warning("no match: an IPv6 address is needed");
	assert_string_equal(discover("fd00::1", NULL, 0, &hints), "");
	rig_expect_warning("has no IPv4 address");
	hints.src_addrlen = 4;
	assert_string_equal(discover(NULL, NULL, 0, &hints), "");
	rig_expect_warning("no match: the hints' src_addr");
}

static void port_range_is_used_up_then_refused(void **state)
{
	static const int types[] = { SOCK_STREAM, SOCK_DGRAM };
	union inet_address address;

	rig_require_network();
	rig.low_port = 5000;
	rig.high_port = 5002;
	for (size_t type = 0; type < ARRAY_SIZE(types); type++) {
		int fds[4];

		for (size_t i = 0; i < ARRAY_SIZE(fds); i++) {
			address = address_of("127.0.0.1");
			fds[i] = inet_bind(&rig.provider, types[type], &address);
			assert_int_equal(fds[i] < 0 ? fds[i] : 0, i < 3 ? 0 : -FI_EADDRINUSE);
			assert_in_range(inet_port(&address), 5000, 5002);
		}
		rig_expect_warning("from 5000 to 5002");
		for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
			descriptor_close(fds[i]);
	}
	rig.high_port = 4999;
	address = address_of("127.0.0.1");
	assert_int_equal(inet_bind(&rig.provider, SOCK_STREAM, &address), -FI_EINVAL);
	rig_expect_warning("must be in order");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(text_resolves, rig_reset),
		cmocka_unit_test_setup(bad_text_is_refused, rig_reset),
		cmocka_unit_test_setup(equal_addresses_have_equal_bytes, rig_reset),
		cmocka_unit_test_setup(filter_takes_what_people_type, rig_reset),
		cmocka_unit_test_setup(filter_explains_an_empty_choice, rig_reset),
		cmocka_unit_test_setup(offers_come_best_first_and_all_bind, rig_reset),
		cmocka_unit_test_setup(loopback_alone_is_offered, rig_reset),
		cmocka_unit_test_setup(remote_hints_get_what_other_hosts_reach, rig_reset),
		cmocka_unit_test_setup(addresses_in_the_query_choose_the_interface, rig_reset),
		cmocka_unit_test_setup(port_range_is_used_up_then_refused, rig_reset),
	};

	rig_enter_network();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
