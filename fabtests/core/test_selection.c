/* Choosing providers by name, layering, fi_fabric, and the reasons for an empty result. */
#include "fixture.h"

#define RXM "ofi_rxm@1"

struct choice {
	const char *setting, *hint, *expected;
};

static void check(const struct choice *choices, size_t count)
{
	for (const struct choice *choice = choices; choice < choices + count; choice++) {
		setenv("FI_PROVIDER", choice->setting, 1);
		if (strcmp(found(choice->hint), choice->expected) != 0)
			fail_msg("FI_PROVIDER=\"%s\" and hint \"%s\" give \"%s\", not \"%s\"",
				 choice->setting, choice->hint ?: "", found(choice->hint),
				 choice->expected);
	}
}

static void names_as_people_type_them(void **state)
{
	static const struct choice choices[] = {
		{ "", NULL, BUILT_IN },
		{ " , ", "", BUILT_IN },
		{ " SHM , Tcp,", NULL, "tcp shm tcp;ofi_rxm" },
		{ "^ tcp , udp", NULL, "shm" },
		{ "tpc,shm", NULL, "shm" },
		{ "tc", NULL, "-61" },
		{ "", "TCP", "tcp tcp;ofi_rxm" },
		{ "", "^tcp;^udp", "shm" },
		{ "", "tcp;^tcp", "-61" },
		{ "", "efa", "-61" },
		{ "shm", "tcp", "-61" },
	};

	check(choices, sizeof(choices) / sizeof(choices[0]));
}

static void providers_that_reach_other_hosts_come_first(void **state)
{
	harness_install("libzeta-fi.so", "zeta 206 206");
	harness_install("libverbs-fi.so", "verbs 206 206");
	harness_install("libopx-fi.so", "opx 206 206");
	harness_install("liblnx-fi.so", "lnx 206 206");
	harness_install("libalpha-fi.so", "alpha 206 206");
	assert_string_equal(found(NULL),
			    "lnx opx verbs tcp shm udp zeta alpha verbs;ofi_rxm" ALIASES);
	setenv("FI_PROVIDER", "shm,tcp", 1);
	assert_string_equal(found(NULL), "tcp shm tcp;ofi_rxm");
}

static void layered_names_give_the_native_endpoint(void **state)
{
	static const struct choice choices[] = {
		{ "", NULL, "verbs tcp shm udp verbs;ofi_rxm" ALIASES },
		{ "tcp", NULL, "tcp tcp;ofi_rxm" },
		{ "", "tcp;^ofi_rxm", "tcp" },
		{ "^ofi_rxm,ofi_rxd", NULL, "verbs tcp shm udp sockets" },
		{ "^tcp,verbs", NULL, "shm udp udp;ofi_rxd" },
		{ "tcp;ofi_rxm", NULL, "tcp;ofi_rxm" },
		{ "TCP ; OFI_RXM", "tcp", "tcp;ofi_rxm" },
		{ "tcp;ofi_rxm,tcp,shm", NULL, "tcp tcp;ofi_rxm shm" },
		{ "udp;ofi_rxd", NULL, "udp;ofi_rxd" },
		{ "verbs;ofi_rxm", NULL, "verbs;ofi_rxm" },
		{ "", "tcp;ofi_rxm", "tcp;ofi_rxm" },
		{ "", "ofi_rxm;verbs", "verbs;ofi_rxm" },
		{ "", "ofi_rxm", "verbs;ofi_rxm tcp;ofi_rxm" },
		{ "tcp", "ofi_rxm", "tcp;ofi_rxm" },
		{ "^tcp;ofi_rxm", "tcp", "tcp" },
		{ "^tcp;ofi_rxm", "tcp;ofi_rxm", "-61" },
		{ "^ofi_rxm", "tcp;ofi_rxm", "-61" },
		{ "tcp;ofi_rxm", "^ofi_rxm", "-61" },
		{ "shm", "tcp;ofi_rxm", "-61" },
		{ "", "shm;ofi_rxm", "-61" },
		{ "", "tcp;ofi_rxd", "-61" },
	};
	struct fi_fabric_attr fabric = { .prov_name = "tcp;ofi_rxm" };
	struct fi_ep_attr ep = { .protocol = FI_PROTO_RXM };
	struct fi_info hints = { .fabric_attr = &fabric, .ep_attr = &ep };

	harness_install("libverbs-fi.so", "verbs 206 206");
	assert_string_equal(found_with(&hints, fi_version(), 0), "tcp;ofi_rxm");
	ep.type = FI_EP_MSG;
	assert_string_equal(found_with(&hints, fi_version(), 0), "-61");
	check(choices, sizeof(choices) / sizeof(choices[0]));
}

static void real_utility_provider_takes_those_names_over(void **state)
{
	static const struct choice choices[] = {
		{ "", NULL,
		  "verbs verbs;" RXM " udp;" RXM " tcp tcp;" RXM " shm udp sockets udp;ofi_rxd" },
		{ "tcp", NULL, "tcp tcp;" RXM },
		{ "tcp;ofi_rxm", NULL, "tcp;" RXM },
		{ "", "tcp", "tcp tcp;" RXM },
		{ "", "tcp;ofi_rxm", "tcp;" RXM },
		{ "", "ofi_rxm;tcp", "tcp;" RXM },
		{ "", "tcp;^ofi_rxm", "tcp" },
		{ "", "shm", "shm" },
		{ "^tcp;ofi_rxm", "tcp", "tcp" },
		{ "^ofi_rxm,verbs", NULL, "tcp shm udp sockets udp;ofi_rxd" },
		{ "ofi_rxm", NULL, "-61" },
	};

	harness_install("librxm-fi.so", "ofi_rxm 1 206");
	harness_install("libverbs-fi.so", "verbs 206 206");
	check(choices, sizeof(choices) / sizeof(choices[0]));
}

static void sockets_is_another_name_for_tcp(void **state)
{
	static const struct choice choices[] = {
		{ "sockets", NULL, "sockets" },
		{ "", "Sockets", "sockets" },
		{ "sockets", "sockets", "sockets" },
		{ "shm,sockets", NULL, "sockets shm" },
		{ "^tcp", "sockets", "sockets" },
		{ "^sockets", NULL, "tcp shm udp tcp;ofi_rxm udp;ofi_rxd" },
		{ "", "^sockets", "tcp shm udp tcp;ofi_rxm udp;ofi_rxd" },
		{ "^shm,sockets", NULL, "tcp udp tcp;ofi_rxm udp;ofi_rxd" },
		{ "^sockets", "sockets", "-61" },
		{ "tcp", "sockets", "-61" },
		{ "sockets", "tcp", "-61" },
		{ "", "sockets;ofi_rxm", "-61" },
	};
	struct fi_fabric_attr fabric = { .prov_name = "sockets" };
	struct fi_ep_attr ep = { .protocol = FI_PROTO_SOCK_TCP };
	struct fi_info hints = { .fabric_attr = &fabric, .ep_attr = &ep };

	assert_string_equal(found_with(&hints, fi_version(), 0), "sockets");
	check(choices, sizeof(choices) / sizeof(choices[0]));
}

static void real_sockets_provider_takes_its_name_over(void **state)
{
	harness_install("libsockets-fi.so", "sockets 1 206");
	assert_string_equal(found("sockets"), "sockets@1");
}

static void internal_flags(void **state)
{
	struct fi_fabric_attr fabric = { .prov_name = "shm" };
	struct fi_info hints = { .fabric_attr = &fabric };

	harness_install("libcoll-fi.so", "off_coll 206 206");
	harness_install("liblnx-fi.so", "lnx 206 206");
	assert_string_equal(found_with(NULL, fi_version(), CORE_PROV_ONLY), "tcp udp");
	assert_string_equal(found_with(&hints, fi_version(), CORE_PROV_ONLY), "shm");
	assert_string_equal(found("off_coll"), "-61");

	setenv("FI_PROVIDER", "tcp", 1);
	assert_string_equal(found_with(&hints, fi_version(), 0), "-61");
	assert_string_equal(found_with(&hints, fi_version(), HIDDEN), "shm");
	unsetenv("FI_PROVIDER");
	fabric.prov_name = "off_coll";
	assert_string_equal(found_with(&hints, fi_version(), OFFLOAD_PROV_ONLY), "off_coll");
}

static void versions_and_arguments(void **state)
{
	assert_int_equal(fi_version(), FI_VERSION(2, 6));
	assert_string_equal(found_with(NULL, 0, 0), BUILT_IN);
	assert_string_equal(found_with(NULL, FI_VERSION(2, 7), 0), "-38");
	assert_int_equal(fi_getinfo(fi_version(), NULL, NULL, 0, NULL, NULL), -FI_EINVAL);
}

static void domain_and_fabric_names_filter(void **state)
{
	struct fi_domain_attr domain = { .name = "SHM0" };
	struct fi_fabric_attr fabric = { .name = "Net" };
	struct fi_info hints = { .domain_attr = &domain, .fabric_attr = &fabric };

	harness_listen(FI_LOG_WARN);
	assert_string_equal(found_with(&hints, fi_version(), 0), "shm");
	domain.name = "shm";
	assert_string_equal(found_with(&hints, fi_version(), 0), "-61");
	assert_contains(harness_heard(), "warn shm: no match: the hints name the domain \"shm\"; "
					 "this provider has \"shm0\"\n");
	fabric.name = "other";
	assert_string_equal(found_with(&hints, fi_version(), 0), "-61");
	assert_contains(harness_heard(), "the fabric \"other\"; this provider has \"net\"\n");
}

static void each_provider_gives_one_reason(void **state)
{
	struct fi_info hints = { .caps = FI_HMEM };

	harness_install("librxm-fi.so", "ofi_rxm 1 206");
	setenv("FI_PROVIDER", "^udp", 1);
	harness_listen(FI_LOG_WARN);
	assert_string_equal(found_with(&hints, fi_version(), 0), "-61");
	assert_string_equal(
		harness_heard(),
		"warn tcp: no match: lacks FI_HMEM\n"
		"warn ofi_rxm: no match: the provider gives no reason but \"No data available\"\n"
		"warn shm: no match: lacks FI_HMEM\n"
		"warn core: no match: FI_PROVIDER=\"^udp\" rules out udp; unset it to allow every "
		"provider\n");
	hints.caps = FI_MULTICAST;
	assert_string_equal(found_with(&hints, fi_version(), 0), "-61");
	assert_contains(harness_heard(), "warn shm: no match: the provider gives no reason but "
					 "\"Operation not supported\"");
}

static void reasons_are_no_warnings_when_something_matches(void **state)
{
	harness_install("libopx-fi.so", "opx 1 105");
	harness_listen(FI_LOG_WARN);
	assert_string_equal(found(NULL), BUILT_IN);
	assert_string_equal(harness_heard(), "");
	harness_listen(FI_LOG_INFO);
	assert_string_equal(found(NULL), BUILT_IN);
	assert_contains(harness_heard(), "info opx: no match: the program asks for API 2.6");
}

static void wrong_names_are_explained(void **state)
{
	static const struct choice choices[] = {
		{ "tpc", NULL,
		  "FI_PROVIDER names \"tpc\", but there is no such provider; did you mean "
		  "\"tcp\"?" },
		{ "tpc", NULL, "FI_PROVIDER=\"tpc\" rules out tcp, shm, udp;" },
		{ "shmm;ofi_rxm", NULL, "did you mean \"shm\"?" },
		{ "", "efa",
		  "hint names \"efa\", but there is no such provider; there are: tcp, shm, udp" },
		{ "shm", "tcp", "the prov_name hint \"tcp\" rules out shm" },
		{ "shm;ofi_rxm", NULL, "nothing provides that layer; ask for \"shm\"" },
		{ "ofi_rxm", NULL, "names the layer \"ofi_rxm\" alone" },
		{ "a\nb", NULL, "FI_PROVIDER names \"a\\nb\"" },
	};

	harness_listen(FI_LOG_WARN);
	for (size_t i = 0; i < sizeof(choices) / sizeof(choices[0]); i++) {
		setenv("FI_PROVIDER", choices[i].setting, 1);
		assert_string_equal(found(choices[i].hint), "-61");
		assert_contains(harness_heard(), choices[i].expected);
	}
}

static struct fake_fabric *opened(const char *prov_name, const char *owner)
{
	struct fi_fabric_attr attr = { .name = "net",
				       .prov_name = (char *)prov_name,
				       .api_version = FI_VERSION(1, 9) };
	struct fi_info info = { .fabric_attr = &attr };
	struct fid_fabric *fabric;

	assert_int_equal(fi_fabric2(&info, &fabric, 0, NULL), 0);
	assert_string_equal(((struct fake_fabric *)fabric)->owner->name, owner);
	return (struct fake_fabric *)fabric;
}

static void fabric_goes_to_the_native_provider(void **state)
{
	struct fake_fabric *fabric;

	setenv("FI_PROVIDER", "shm", 1);
	harness_listen(FI_LOG_INFO);
	fabric = opened("tcp;ofi_rxm", "tcp");
	assert_string_equal(fabric->asked_as, "tcp");
	assert_int_equal(fabric->fabric.api_version, FI_VERSION(1, 9));
	assert_contains(harness_heard(), "Using tcp provider 206.0, path:built in\n");
	fi_close(&fabric->fabric.fid);
}

static void fabric_goes_to_the_top_layer(void **state)
{
	struct fake_fabric *fabric;

	harness_install("librxm-fi.so", "ofi_rxm 1 206");
	fabric = opened("tcp;ofi_rxm", "ofi_rxm");
	assert_string_equal(((struct fake_fabric *)fabric->lower)->owner->name, "tcp");
	fi_close(&fabric->fabric.fid);
}

static void hooks_cover_the_fabric(void **state)
{
	struct fake_fabric *fabric;

	harness_install("libhook_a-fi.so", "ofi_hook_a 1 206 hook");
	setenv("FI_HOOK", "absent; a", 1);
	harness_listen(FI_LOG_WARN);
	assert_string_equal(found(NULL), BUILT_IN);
	fabric = opened("shm", "ofi_hook_a");
	assert_string_equal(((struct fake_fabric *)fabric->lower)->owner->name, "shm");
	assert_contains(harness_heard(), "skipping \"absent\" in FI_HOOK");
	fi_close(&fabric->fabric.fid);
}

static void fabric_refuses_bad_arguments(void **state)
{
	struct fi_fabric_attr attr = { .prov_name = "tcp" };
	struct fi_info info = { .fabric_attr = &attr };
	struct fid_fabric *fabric;

	assert_int_equal(fi_fabric(NULL, &fabric, NULL), -FI_EINVAL);
	assert_int_equal(fi_fabric(&attr, &fabric, NULL), -FI_EINVAL);
	attr.name = "net";
	assert_int_equal(fi_fabric(&attr, NULL, NULL), -FI_EINVAL);
	assert_int_equal(fi_fabric2(NULL, &fabric, 0, NULL), -FI_EINVAL);
	assert_int_equal(fi_fabric2(&info, &fabric, 1, NULL), -FI_EINVAL);
	attr.prov_name = "shm;ofi_rxm";
	assert_int_equal(fi_fabric(&attr, &fabric, NULL), -FI_ENODEV);
	attr.prov_name = "";
	assert_int_equal(fi_fabric(&attr, &fabric, NULL), -FI_ENODEV);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CORE_TEST(names_as_people_type_them),
		CORE_TEST(providers_that_reach_other_hosts_come_first),
		CORE_TEST(layered_names_give_the_native_endpoint),
		CORE_TEST(real_utility_provider_takes_those_names_over),
		CORE_TEST(sockets_is_another_name_for_tcp),
		CORE_TEST(real_sockets_provider_takes_its_name_over),
		CORE_TEST(internal_flags),
		CORE_TEST(versions_and_arguments),
		CORE_TEST(domain_and_fabric_names_filter),
		CORE_TEST(each_provider_gives_one_reason),
		CORE_TEST(reasons_are_no_warnings_when_something_matches),
		CORE_TEST(wrong_names_are_explained),
		CORE_TEST(fabric_goes_to_the_native_provider),
		CORE_TEST(fabric_goes_to_the_top_layer),
		CORE_TEST(hooks_cover_the_fabric),
		CORE_TEST(fabric_refuses_bad_arguments),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
