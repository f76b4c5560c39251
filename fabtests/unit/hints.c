/*
 * Hint matching and the engine's entries. This file stands in for the core, so that it can read the
 * log and pretend to be an older release.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#include <rdma/fi_domain.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#include "object/hints.h"
#include "object/info.h"
#include "object/nic.h"
#include "object/offer.h"

#define NEWEST FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION)
#define BASIC_BITS (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)
#define KINDS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)
#define DIRECTIONS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)

static const struct fi_provider provider = { .name = "test" };
static uint32_t core_version;
static uint32_t api;
static struct fi_info *hints;
static struct fi_info *answer;
static char logged[2048];
static int log_count;

uint32_t fi_version(void)
{
	return core_version;
}

int fi_log_enabled(const struct fi_provider *prov, enum fi_log_level level,
		   enum fi_log_subsys subsys)
{
	return level == FI_LOG_WARN && subsys == FI_LOG_CORE;
}

void fi_log(const struct fi_provider *prov, enum fi_log_level level, enum fi_log_subsys subsys,
	    const char *func, int line, const char *fmt, ...)
{
	va_list arguments;

	va_start(arguments, fmt);
	vsnprintf(logged, sizeof(logged), fmt, arguments);
	va_end(arguments);
	log_count++;
}

int fi_param_define(const struct fi_provider *prov, const char *name, enum fi_param_type type,
		    const char *help, ...)
{
	return 0;
}

int fi_param_get(struct fi_provider *prov, const char *name, void *value)
{
	return -FI_ENODATA;
}

static int set_up(void **state)
{
	core_version = NEWEST;
	api = NEWEST;
	answer = NULL;
	hints = info_new();
	return !hints;
}

static int tear_down(void **state)
{
	info_free(hints);
	info_free(answer);
	return 0;
}

static struct fi_info *offer(enum fi_ep_type type, const char *domain, struct fi_info *next)
{
	struct fi_info *info = offer_new(type);

	assert_non_null(info);
	info->caps |= FI_LOCAL_COMM;
	info->addr_format = FI_SOCKADDR_IN;
	info->domain_attr->name = strdup(domain);
	info->fabric_attr->name = strdup("net");
	info->next = next;
	return info;
}

static struct fi_info *rdm(void)
{
	return offer(FI_EP_RDM, "lo", NULL);
}

static int ask(const struct fi_info *with, struct fi_info *offers)
{
	info_free(answer);
	log_count = 0;
	return hints_select(&provider, api, with, offers, &answer);
}

static void granted(const struct fi_info *with, struct fi_info *offers)
{
	if (ask(with, offers))
		fail_msg("%s", logged);
	assert_non_null(answer);
	assert_int_equal(log_count, 0);
}

static void refused(struct fi_info *offers, const char *reason)
{
	assert_int_equal(ask(hints, offers), -FI_ENODATA);
	assert_null(answer);
	assert_int_equal(log_count, 1);
	assert_memory_equal(logged, "no match: ", 10);
	assert_ptr_equal(strchr(logged, '\n'), logged + strlen(logged) - 1);
	if (!strstr(logged, reason))
		fail_msg("\"%s\" is not in: %s", reason, logged);
}

static void no_hints_get_the_defaults(void **state)
{
	granted(NULL,
		offer(FI_EP_RDM, "lo", offer(FI_EP_MSG, "lo", offer(FI_EP_DGRAM, "lo", NULL))));
	assert_int_equal(answer->caps & (KINDS | DIRECTIONS), KINDS | DIRECTIONS);
	assert_true(answer->caps & FI_SOURCE);
	assert_false(answer->caps & (FI_SOURCE_ERR | FI_AV_USER_ID | FI_TAGGED_MULTI_RECV |
				     FI_EXACT_DIRECTED_RECV));
	assert_int_equal(answer->mode, 0);
	assert_int_equal(answer->tx_attr->size, 1024);
	assert_int_equal(answer->rx_attr->size, 4096);
	assert_int_equal(answer->ep_attr->mem_tag_format, 0xaaaaaaaaaaaaaaaa);
	assert_int_equal(answer->ep_attr->auth_key_size, 0);
	assert_int_equal(answer->domain_attr->auth_key_size, 0);
	assert_int_equal(answer->domain_attr->mr_mode, 0);
	assert_int_equal(answer->domain_attr->caps, FI_LOCAL_COMM | FI_SHARED_AV);
	assert_int_equal(answer->domain_attr->threading, FI_THREAD_SAFE);
	assert_int_equal(answer->domain_attr->data_progress, FI_PROGRESS_AUTO);
	assert_false(answer->next->caps & (FI_SOURCE | FI_DIRECTED_RECV));
	assert_int_equal(answer->next->next->caps,
			 FI_MSG | FI_SEND | FI_RECV | FI_SOURCE | FI_LOCAL_COMM);
}

/* Random subsets of the offered capabilities, each granted, and granted again as a whole entry. */
static void every_answer_can_be_asked_for(void **state)
{
	const uint64_t primary = FI_DIRECTED_RECV | FI_TAGGED_DIRECTED_RECV | FI_NAMED_RX_CTX |
				 FI_AV_USER_ID | FI_SOURCE_ERR | FI_TAGGED_MULTI_RECV |
				 FI_EXACT_DIRECTED_RECV;
	uint64_t random = 1;

	for (int i = 0; i < 3000; i++) {
		enum fi_ep_type type = FI_EP_MSG + i % 3;
		struct fi_info *full = offer(type, "lo", NULL);
		struct fi_info *first;

		random = random * 6364136223846793005ULL + 1442695040888963407ULL;
		hints->caps = full->caps & (random ^ random >> 32);
		granted(hints, full);
		assert_int_equal(answer->caps & hints->caps, hints->caps);
		if (hints->caps)
			assert_int_equal(answer->caps & primary, hints->caps & primary);
		if (hints->caps & KINDS)
			assert_int_equal(answer->caps & KINDS, hints->caps & KINDS);
		assert_int_equal(answer->tx_attr->caps | answer->rx_attr->caps |
					 answer->domain_attr->caps |
					 (answer->caps & FI_TAGGED_DIRECTED_RECV),
				 answer->caps);

		first = info_copy(answer);
		granted(first, offer(type, "lo", NULL));
		assert_int_equal(answer->caps, first->caps);
		assert_memory_equal(answer->tx_attr, first->tx_attr, sizeof(*first->tx_attr));
		info_free(first);
	}
}

static void directions_narrow_a_kind(void **state)
{
	hints->caps = FI_TAGGED | FI_RMA | FI_WRITE;
	granted(hints, rdm());
	assert_int_equal(answer->caps & DIRECTIONS, FI_SEND | FI_RECV | FI_WRITE);
	assert_false(answer->caps & (FI_RMA_EVENT | FI_SOURCE));
	hints->tx_attr->caps = FI_TAGGED;
	granted(hints, rdm());
	assert_int_equal(answer->tx_attr->caps & (KINDS | DIRECTIONS), FI_TAGGED | FI_SEND);
	assert_int_equal(answer->rx_attr->caps & (KINDS | DIRECTIONS),
			 FI_TAGGED | FI_RMA | FI_RECV);
}

static void mpich_gets_what_it_asks(void **state)
{
	api = 0;
	granted(NULL, rdm());
	assert_int_equal(answer->domain_attr->mr_mode, FI_MR_BASIC);
	api = FI_VERSION(1, 19);
	hints->caps = answer->caps;
	hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_ASYNC_IOV | FI_RX_CQ_DATA;
	*hints->domain_attr = (struct fi_domain_attr){
		.threading = FI_THREAD_DOMAIN,
		.control_progress = FI_PROGRESS_MANUAL,
		.data_progress = FI_PROGRESS_MANUAL,
		.resource_mgmt = FI_RM_ENABLED,
		.av_type = FI_AV_TABLE,
		.mr_mode = BASIC_BITS | FI_MR_ENDPOINT,
		.cq_data_size = 4,
		.mode = 1ULL << 53,
	};
	hints->ep_attr->mem_tag_format = 0x00c000007fffffff;
	hints->tx_attr->msg_order = FI_ORDER_SAS | FI_ORDER_ATOMIC_WAR;
	hints->tx_attr->op_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
	granted(hints, rdm());
	assert_int_equal(answer->mode | answer->domain_attr->mode, 0);
	assert_int_equal(answer->domain_attr->threading, FI_THREAD_DOMAIN);
	assert_int_equal(answer->domain_attr->control_progress, FI_PROGRESS_MANUAL);
	assert_int_equal(answer->domain_attr->av_type, FI_AV_TABLE);
	assert_int_equal(answer->domain_attr->mr_mode, FI_MR_PROV_KEY | FI_MR_VIRT_ADDR);
	assert_int_equal(answer->domain_attr->cq_data_size, 8);
	assert_int_equal(answer->ep_attr->mem_tag_format, 0x00c000007fffffff);
	assert_int_equal(answer->tx_attr->op_flags, FI_COMPLETION | FI_DELIVERY_COMPLETE);
}

static void choices_are_carried_over(void **state)
{
	struct fid_domain domain;
	struct fid handle;

	hints->handle = &handle;
	hints->addr_format = FI_SOCKADDR_IP;
	hints->tx_attr->size = 1 << 20;
	hints->tx_attr->tclass = FI_TC_BULK_DATA;
	hints->ep_attr->tx_ctx_cnt = 256;
	hints->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	hints->ep_attr->auth_key = (uint8_t *)strdup("secret");
	hints->ep_attr->auth_key_size = 6;
	hints->domain_attr->domain = &domain;
	granted(hints, rdm());
	assert_ptr_equal(answer->handle, &handle);
	assert_int_equal(answer->addr_format, FI_SOCKADDR_IN);
	assert_int_equal(answer->tx_attr->size, 1 << 20);
	assert_int_equal(answer->tx_attr->tclass, FI_TC_BULK_DATA);
	assert_int_equal(answer->ep_attr->tx_ctx_cnt, 256);
	assert_int_equal(answer->ep_attr->rx_ctx_cnt, FI_SHARED_CONTEXT);
	assert_int_equal(answer->ep_attr->auth_key_size, 6);
	assert_memory_equal(answer->ep_attr->auth_key, "secret", 6);
	assert_null(answer->domain_attr->domain);

	hints->domain_attr->name = strdup("ETH0");
	granted(hints, offer(FI_EP_RDM, "lo", offer(FI_EP_RDM, "eth0", rdm())));
	assert_string_equal(answer->domain_attr->name, "eth0");
	assert_ptr_equal(answer->domain_attr->domain, &domain);
	assert_null(answer->next);
}

static void registration_modes(void **state)
{
	static const struct {
		uint32_t api;
		int required, accepted, answer;
	} cases[] = {
		{ NEWEST, 0, BASIC_BITS, FI_MR_PROV_KEY | FI_MR_VIRT_ADDR },
		{ NEWEST, 0, FI_MR_PROV_KEY | FI_MR_LOCAL, FI_MR_PROV_KEY },
		{ NEWEST, 0, ~0, FI_MR_PROV_KEY | FI_MR_VIRT_ADDR },
		{ NEWEST, 0, BASIC_BITS & ~FI_MR_PROV_KEY, 0 },
		{ NEWEST, 0, FI_MR_BASIC, FI_MR_BASIC },
		{ NEWEST, 0, FI_MR_SCALABLE, FI_MR_SCALABLE },
		{ NEWEST, BASIC_BITS, BASIC_BITS | FI_MR_RAW, BASIC_BITS },
		{ NEWEST, BASIC_BITS, FI_MR_BASIC, FI_MR_BASIC },
		{ NEWEST, BASIC_BITS, FI_MR_SCALABLE, -1 },
		{ NEWEST, BASIC_BITS, 0, -1 },
		{ NEWEST, FI_MR_RAW, FI_MR_BASIC, -1 },
		{ FI_VERSION(1, 4), 0, FI_MR_UNSPEC, FI_MR_BASIC },
		{ FI_VERSION(1, 4), 0, FI_MR_SCALABLE, FI_MR_SCALABLE },
		{ FI_VERSION(1, 4), 0, BASIC_BITS, -1 },
	};

	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		struct fi_info *one = rdm();

		api = cases[i].api;
		one->domain_attr->mr_mode = cases[i].required;
		hints->domain_attr->mr_mode = cases[i].accepted;
		if (cases[i].answer < 0) {
			refused(one, "domain_attr->mr_mode");
			continue;
		}
		granted(hints, one);
		assert_int_equal(answer->domain_attr->mr_mode, cases[i].answer);
	}
}

static void chosen_keys_fit_the_hinted_size(void **state)
{
	static const struct {
		int accepted;
		size_t size, regions, answer;
	} cases[] = {
		{ FI_MR_PROV_KEY, 0, 0, 8 },   { FI_MR_PROV_KEY, 4, 0, 4 },
		{ FI_MR_BASIC, 4, 0, 4 },      { FI_MR_PROV_KEY, 1, 255, 1 },
		{ FI_MR_PROV_KEY, 1, 256, 2 }, { 0, 4, 0, 8 },
	};

	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		hints->domain_attr->mr_mode = cases[i].accepted;
		hints->domain_attr->mr_key_size = cases[i].size;
		hints->domain_attr->mr_cnt = cases[i].regions;
		granted(hints, rdm());
		assert_int_equal(answer->domain_attr->mr_key_size, cases[i].answer);
		assert_true(answer->domain_attr->mr_cnt >= cases[i].regions);
	}
}

static struct fi_info *demanding(void)
{
	struct fi_info *one = rdm();

	one->mode = FI_RX_CQ_DATA;
	one->domain_attr->mr_mode = BASIC_BITS | FI_MR_LOCAL;
	one->tx_attr->size = 100;
	return one;
}

static void requirements_must_be_accepted(void **state)
{
	struct fi_fabric_attr fabric = { 0 };
	const struct fi_info bare = { .mode = UINT64_MAX, .fabric_attr = &fabric };

	granted(NULL, demanding());
	granted(&bare, demanding());
	assert_int_equal(answer->mode, FI_RX_CQ_DATA);
	assert_int_equal(answer->domain_attr->mr_mode, BASIC_BITS | FI_MR_LOCAL);
	assert_int_equal(answer->tx_attr->size, 100);

	hints->domain_attr->mr_mode = FI_MR_BASIC;
	refused(demanding(),
		"mode none, but test offers only entries that require FI_RX_CQ_DATA|FI_LOCAL_MR;");
	hints->mode = FI_RX_CQ_DATA | FI_LOCAL_MR | FI_CONTEXT;
	granted(hints, demanding());
	assert_int_equal(answer->mode, FI_RX_CQ_DATA | FI_LOCAL_MR);
}

/* Each hint here is coarser than the one before, and so becomes the reason. */
static void refusals_name_the_hint(void **state)
{
	hints->domain_attr->max_group_id = 1;
	refused(rdm(), "domain_attr->max_group_id 1, but test offers at most 0; ask for less");
	hints->tx_attr->size = (1 << 20) + 1;
	refused(rdm(), "tx_attr->size 1048577, but test offers at most 1048576;");
	hints->ep_attr->auth_key_size = 65;
	refused(rdm(), "auth_key_size 65, but test offers at most 64;");
	hints->domain_attr->auth_key_size = FI_AV_AUTH_KEY;
	refused(rdm(), "FI_AV_AUTH_KEY");
	hints->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	refused(offer(FI_EP_DGRAM, "lo", NULL), "rx_ctx_cnt FI_SHARED_CONTEXT");
	hints->ep_attr->tx_ctx_cnt = 257;
	refused(rdm(), "tx_ctx_cnt 257, but test offers at most 256;");
	hints->domain_attr->threading = 99;
	refused(rdm(), "threading 99");
	hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	refused(offer(FI_EP_DGRAM, "lo", NULL), "op_flags FI_DELIVERY_COMPLETE");
	hints->rx_attr->comp_order = FI_ORDER_DATA;
	refused(rdm(), "comp_order FI_ORDER_DATA, but test offers none;");
	hints->caps = FI_MSG | FI_MULTICAST | FI_REMOTE_COMM | 1ULL << 63;
	refused(rdm(),
		"caps FI_MULTICAST|FI_REMOTE_COMM|0x8000000000000000, but test offers FI_MSG|");
	hints->addr_format = FI_ADDR_STR;
	refused(rdm(), "addr_format FI_ADDR_STR, but test offers FI_SOCKADDR_IN;");
	hints->domain_attr->name = strdup("ib\n7%s");
	refused(offer(FI_EP_RDM, "eth0", offer(FI_EP_RDM, "lo", rdm())),
		"name \"ib?7%s\", but test offers \"eth0\", \"lo\";");
	hints->ep_attr->type = FI_EP_DGRAM;
	refused(offer(FI_EP_MSG, "lo", rdm()),
		"FI_EP_DGRAM, but test offers FI_EP_MSG, FI_EP_RDM;");
	refused(NULL, "no interface");
}

static void the_closest_offer_gives_the_reason(void **state)
{
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->inject_size = 5000;
	refused(offer(FI_EP_MSG, "lo", offer(FI_EP_RDM, "lo", offer(FI_EP_DGRAM, "lo", NULL))),
		"inject_size 5000, but test offers at most 4096;");
}

static void an_old_core_has_shorter_structs(void **state)
{
	struct fi_info *copy;

	hints->domain_attr->tclass = FI_TC_SCAVENGER;
	hints->domain_attr->max_ep_auth_key = 7;
	hints->domain_attr->max_group_id = 7;
	core_version = api = FI_VERSION(1, 17);
	granted(hints, rdm());
	assert_int_equal(answer->domain_attr->tclass, FI_TC_SCAVENGER);
	core_version = FI_VERSION(1, 20);
	copy = info_copy(hints);
	assert_int_equal(copy->domain_attr->max_ep_auth_key, 7);
	assert_int_equal(copy->domain_attr->max_group_id, 0);
	info_free(copy);
}

static void a_copy_outlives_its_original(void **state)
{
	struct fi_info *original = offer(FI_EP_RDM, "lo", rdm());
	char text[1024];

	original->src_addr = strdup("here");
	original->src_addrlen = 5;
	original->nic = nic_new();
	original->nic->device_attr->driver = strdup("hfi1");
	original->nic->link_attr->network_type = strdup("Ethernet");
	original->nic->link_attr->state = FI_LINK_UP;
	original->nic->bus_attr->bus_type = FI_BUS_PCI;
	original->nic->bus_attr->attr.pci.bus_id = 59;
	answer = info_copy(original);
	info_free(original);

	assert_null(answer->next);
	assert_string_equal(answer->src_addr, "here");
	assert_string_equal(answer->domain_attr->name, "lo");
	assert_int_equal(answer->nic->fid.ops->tostr(&answer->nic->fid, text, sizeof(text)), 0);
	assert_non_null(strstr(text, "driver: hfi1\n"));
	assert_non_null(strstr(text, "bus_id: 59\n"));
	assert_non_null(strstr(text, "state: FI_LINK_UP\n"));
	assert_non_null(strstr(text, "network_type: Ethernet\n"));

	info_free(answer);
	answer = info_copy(&(struct fi_info){ .caps = FI_MSG });
	assert_int_equal(answer->caps, FI_MSG);
	assert_int_equal(answer->ep_attr->type, FI_EP_UNSPEC);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(no_hints_get_the_defaults),       TEST(every_answer_can_be_asked_for),
		TEST(directions_narrow_a_kind),	       TEST(mpich_gets_what_it_asks),
		TEST(choices_are_carried_over),	       TEST(registration_modes),
		TEST(chosen_keys_fit_the_hinted_size), TEST(requirements_must_be_accepted),
		TEST(refusals_name_the_hint),	       TEST(the_closest_offer_gives_the_reason),
		TEST(an_old_core_has_shorter_structs), TEST(a_copy_outlives_its_original),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
