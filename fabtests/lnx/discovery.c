/* What lnx offers, with and without its settings. */
#include "../suite/fixture.h"

static void set_links(const char *links)
{
	trying("FI_LNX_PROV_LINKS=%s", links);
	OK(setenv("FI_LNX_PROV_LINKS", links, 1));
}

/* The names of the entries' fabrics, each followed by a space. */
static const char *offered(const struct fi_info *hints)
{
	char *names = allocate(4 * KIB), *end = names;
	struct fi_info *list;

	if (query(API_VERSION, hints, &list))
		return names;
	for (struct fi_info *entry = list; entry; entry = entry->next)
		end = stpcpy(stpcpy(end, entry->fabric_attr->name), " ");
	fi_freeinfo(list);
	return names;
}

static bool is_listed(const struct fi_info *hints)
{
	return strstr(offered(hints), "shm+tcp ");
}

TEST(lnx_is_listed_only_on_request, RDM)
{
	struct fi_info *hints = fi_allocinfo();

	OK(unsetenv("FI_PROVIDER"));
	CHECK(!is_listed(NULL));
	CHECK(!is_listed(hints));
	OK(setenv("FI_PROVIDER", "^udp", 1));
	CHECK(!is_listed(NULL));
	OK(setenv("FI_PROVIDER", "tcp, LNX", 1));
	CHECK(is_listed(NULL));
	OK(unsetenv("FI_PROVIDER"));

	hints->ep_attr->protocol = FI_PROTO_LNX;
	CHECK(is_listed(hints));
	hints->ep_attr->protocol = FI_PROTO_UNSPEC;
	hints->fabric_attr->prov_name = "^udp";
	CHECK(!is_listed(hints));
	hints->fabric_attr->prov_name = "lnx";
	CHECK(is_listed(hints));
	hints->fabric_attr->prov_name = NULL;
	hints->fabric_attr->name = "shm+tcp";
	CHECK(is_listed(hints));
	hints->fabric_attr->name = NULL;
	fi_freeinfo(hints);
}

TEST(lnx_comes_first_and_has_all_that_tcp_has, RDM)
{
	struct fi_info *list, *tcp;

	OK(unsetenv("FI_PROVIDER"));
	set_links("shm");
	OK(query(API_VERSION, NULL, &list));
	for (tcp = list; tcp && strcmp(tcp->fabric_attr->prov_name, "tcp") != 0;)
		tcp = tcp->next;
	CHECK(!strcmp(list->fabric_attr->prov_name, "lnx"));
	EQUAL(list->ep_attr->type, FI_EP_RDM);
	EQUAL(list->ep_attr->protocol, FI_PROTO_LNX);
	CHECK(list->src_addrlen <= 64);
	if (tcp)
		EQUAL(list->caps, tcp->caps);
	fi_freeinfo(list);
}

TEST(an_entry_serves_as_hints, RDM)
{
	CHECK(!strcmp(offered(NODE(0)->info), "shm+tcp "));
}

TEST(links_are_read, RDM)
{
	static const char *const rows[][2] = {
		{ "", "shm+tcp " },
		{ "shm", "shm+tcp " },
		{ "tcp", "tcp " },
		{ "TCP+SHM", "shm+tcp " },
		{ "shm+tcp;ofi_rxm:lo", "shm+tcp:lo " },
		{ "tcp:lo+shm", "shm+tcp:lo " },
		{ "tcp|shm+cxi:cxi0|shm+tcp:lo", "tcp shm+tcp:lo " },
		{ "shm+tcp:eth7", "" },
		{ "shm+udp", "" },
		{ "shm+lnx", "" },
	};
	struct fi_info *hints = make_hints(&(struct options){ 0 });

	for (size_t i = 0; i < COUNT(rows); i++) {
		set_links(rows[i][0]);
		if (strcmp(offered(hints), rows[i][1]) != 0)
			FAIL("the offer is \"%s\"", offered(hints));
	}
	set_links("shm+tcp");
	OK(setenv("FI_LNX_DISABLE_SHM", "1", 1));
	CHECK(!strcmp(offered(hints), "tcp "));
	fi_freeinfo(hints);
}

TEST(bad_links_are_explained, RDM)
{
	static const char *const rows[][2] = {
		{ "shm+", "a name is missing (at character 5)" },
		{ "tcp|", "a name is missing (at character 5)" },
		{ "tcp:lo,,", "a name is missing (at character 8)" },
		{ "tcp:lo,lo", "named twice" },
		{ "tcp:lo+tcp:eth7", "names \"eth7\", which is not up" },
		{ "tcp+verbs", "two network providers" },
		{ "shm,tcp", "followed by something other" },
		{ "tcp:l\no", "unprintable" },
		{ "tcp:a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q", "over 16 domains" },
		{ "tcp:0123456789012345678901234567890123456789012345678901234567890123",
		  "over 63" },
	};
	struct fi_info *hints = make_hints(&(struct options){ 0 });

	capture_log();
	for (size_t i = 0; i < COUNT(rows); i++) {
		size_t before = strlen(warnings);

		set_links(rows[i][0]);
		CHECK(!*offered(hints));
		CHECK(strstr(warnings + before, rows[i][1]));
	}
	fi_freeinfo(hints);
}

TEST(providers_to_avoid_are_avoided, RDM)
{
	struct fi_info *hints = make_hints(&(struct options){ 0 });

	OK(setenv("FI_PROVIDER", "^udp,shm", 1));
	CHECK(!strcmp(offered(hints), "tcp "));
	OK(setenv("FI_PROVIDER", "^tcp", 1));
	CHECK(!*offered(hints));
	fi_freeinfo(hints);
}

TEST(a_fabric_needs_a_plan_for_its_name, RDM)
{
	static char *const names[] = { "", "shm", "127.0.0.0/8", "tcp|tcp", "shm+udp", "lnx" };
	struct fid_fabric *fabric;

	for (size_t i = 0; i < COUNT(names); i++) {
		struct fi_fabric_attr attr = { .name = names[i], .prov_name = "lnx" };

		trying("\"%s\"", names[i]);
		EQUAL(fi_fabric(&attr, &fabric, NULL), -FI_ENODEV);
	}
}
