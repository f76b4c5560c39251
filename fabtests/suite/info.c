/* Discovery: what a provider offers, how it answers hints, and that all it offers is there. */
#include "fixture.h"

#include <rdma/fi_collective.h>

#define WHOLE_SET                                                                                  \
	(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE |        \
	 REMOTE_ACCESS | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE | FI_SOURCE_ERR |            \
	 FI_RMA_EVENT | FI_TRIGGER | FI_FENCE | FI_NAMED_RX_CTX | FI_SHARED_AV | FI_AV_USER_ID |   \
	 FI_LOCAL_COMM | FI_HMEM)
#define WHOLE_ORDER                                                                                \
	(FI_ORDER_SAS | FI_ORDER_SAW | FI_ORDER_RAW | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW |        \
	 FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW |         \
	 FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)

static struct fi_info *hints_for(uint64_t caps)
{
	struct fi_info *hints = make_hints(&(struct options){ 0 });

	hints->caps = caps;
	return hints;
}

/* Consumes the hints. The answer's first entry is returned, and stays valid until the next call. */
static int ask(uint32_t version, struct fi_info *hints, const struct fi_info **answer)
{
	static struct fi_info *last;
	int status;

	fi_freeinfo(last);
	last = NULL;
	status = query(version, hints, &last);
	fi_freeinfo(hints);
	if (answer)
		*answer = last;
	return status;
}

/* This is what keeps the skips of the other cases from hiding a missing feature. */
TEST(info_offers_the_whole_set, RDM)
{
	for (enum fi_progress mode = FI_PROGRESS_AUTO; mode <= FI_PROGRESS_MANUAL; mode++) {
		struct fi_info *hints =
			make_hints(&(struct options){ .caps = WHOLE_SET,
						      .order = WHOLE_ORDER,
						      .progress = mode,
						      .threading = FI_THREAD_SAFE });
		const struct fi_info *info;

		hints->mode = 0;
		hints->domain_attr->mr_mode = 0;
		OK(ask(API_VERSION, hints, &info));
		EQUAL(info->caps & WHOLE_SET, WHOLE_SET);
		EQUAL(info->tx_attr->msg_order & WHOLE_ORDER, WHOLE_ORDER);
		EQUAL(info->domain_attr->cq_data_size, 8);
		CHECK(info->tx_attr->iov_limit >= 4 && info->rx_attr->iov_limit >= 4);
		CHECK(info->tx_attr->rma_iov_limit >= 4 && info->tx_attr->inject_size >= 4096);
		CHECK(info->ep_attr->max_msg_size >= 1ULL << 31 &&
		      info->ep_attr->mem_tag_format >> 63);
		CHECK(info->domain_attr->max_ep_tx_ctx > 1 &&
		      info->domain_attr->max_ep_srx_ctx > 0);
	}
}

/* MPICH and Intel MPI copy an entry's capabilities into their hints, at an older version. */
TEST(info_every_capability_can_be_requested, ALL)
{
	static const uint32_t versions[] = { FI_VERSION(1, 5), FI_VERSION(1, 19), API_VERSION };
	const struct fi_info *info;
	uint64_t offered;
	struct pair p;

	OK(ask(API_VERSION, hints_for(0), &info));
	offered = info->caps;
	for (size_t i = 0; i < COUNT(versions); i++) {
		trying("version %#x", versions[i]);
		OK(ask(versions[i], hints_for(offered), &info));
		EQUAL(info->caps, offered);
		EQUAL(info->fabric_attr->api_version, versions[i]);
		p = PAIR(.caps = offered, .version = versions[i]);
		EXCHANGE(p.a, p.b, .len = 8);
	}
	for (uint64_t bit = 1; bit; bit <<= 1) {
		uint64_t base = offered & (FI_MSG | FI_TAGGED | FI_RMA | FI_SOURCE);

		trying("capability %#llx", (unsigned long long)bit);
		if (offered & bit)
			CHECK(!ask(API_VERSION, hints_for(base | bit), &info) &&
			      (info->caps & bit));
	}
}

TEST(info_grants_only_the_primary_capabilities_asked_for, ALL)
{
	const struct fi_info *info;

	OK(ask(API_VERSION, hints_for(FI_MSG), &info));
	EQUAL(info->caps & (FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_SOURCE_ERR), 0);
	EQUAL(info->caps & (FI_SEND | FI_RECV), FI_SEND | FI_RECV);
	OK(ask(API_VERSION, hints_for(FI_MSG | FI_SEND), &info));
	EQUAL(info->caps & (FI_SEND | FI_RECV), FI_SEND);
	EQUAL(info->ep_attr->type, config.type);
	EQUAL(info->domain_attr->threading, FI_THREAD_DOMAIN);
	CHECK(config.type == FI_EP_DGRAM || (info->tx_attr->msg_order & FI_ORDER_SAS));
}

TEST(info_refuses_what_it_cannot_meet, ALL)
{
	struct fi_info *hints[11];

	for (size_t i = 0; i < COUNT(hints); i++)
		hints[i] = hints_for(FI_MSG);
	hints[0]->caps |= 1ULL << 7;
	hints[1]->tx_attr->inject_size = SIZE_MAX;
	hints[2]->tx_attr->iov_limit = SIZE_MAX;
	hints[3]->rx_attr->iov_limit = SIZE_MAX;
	hints[4]->domain_attr->cq_data_size = 9;
	hints[5]->addr_format = FI_ADDR_PSMX2;
	hints[6]->ep_attr->protocol = FI_PROTO_GNI;
	hints[7]->fabric_attr->name = strdup("no such fabric");
	hints[8]->ep_attr->tx_ctx_cnt = 1 << 30;
	hints[9]->caps |= provider_is("shm") ? FI_REMOTE_COMM : 1ULL << 7;
	hints[10]->caps |= config.type == FI_EP_DGRAM ? FI_HMEM : FI_RMA_PMEM;
	for (size_t i = 0; i < COUNT(hints); i++) {
		trying("hints %zu", i);
		AMONG(ask(API_VERSION, hints[i], NULL), -FI_ENODATA, -FI_EBADFLAGS);
	}
	EQUAL(ask(API_VERSION + 1, hints_for(FI_MSG), NULL), -FI_ENOSYS);
}

TEST(info_every_entry_opens, ADDRESSED)
{
	struct fi_info *hints = hints_for(0), *list;

	OK(config.node && strcmp(config.node, "127.0.0.1") != 0
		   ? query(API_VERSION, hints, &list)
		   : fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &list));
	for (struct fi_info *info = list; info; info = info->next) {
		struct fi_cq_attr cq_attr = { 0 };
		struct fi_av_attr av_attr = { 0 };
		struct node *n = allocate(sizeof(*n));

		trying("%s, address format %u", info->domain_attr->name, info->addr_format);
		OK(fi_fabric(info->fabric_attr, &n->fabric, NULL));
		own(n, &n->fabric->fid);
		OK(fi_domain(n->fabric, info, &n->domain, NULL));
		own(n, &n->domain->fid);
		OK(fi_av_open(n->domain, &av_attr, &n->av, NULL));
		own(n, &n->av->fid);
		OK(fi_cq_open(n->domain, &cq_attr, &n->rx_cq, NULL));
		own(n, &(n->tx_cq = n->rx_cq)->fid);
		create_endpoint(n, info);
		enable(n);
		close_node(n);
	}
	fi_freeinfo(list);
	fi_freeinfo(hints);
}

/* Every table is its size followed by function pointers. */
static void expect_full(const char *name, const void *table, size_t size)
{
	trying("%s", name);
	CHECK(table);
	EQUAL(*(const size_t *)table, size);
	for (size_t slot = 1; slot < size / sizeof(void *); slot++) {
		trying("%s, slot %zu", name, slot);
		CHECK(((void *const *)table)[slot]);
	}
}

#define FULL(table) expect_full(#table, table, sizeof(*(table)))
#define FULL_OBJECT(object) (FULL((object)->fid.ops), FULL((object)->ops))

TEST(info_no_table_slot_is_null, ALL)
{
	struct node *b = PAIR(0).b;
	struct fid_cntr *counter = open_counter(b);

	FULL_OBJECT(b->fabric);
	FULL_OBJECT(b->domain);
	FULL(b->domain->mr);
	FULL_OBJECT(b->eq);
	FULL_OBJECT(b->rx_cq);
	FULL_OBJECT(counter);
	FULL_OBJECT(b->ep);
	FULL(b->ep->cm);
	FULL(b->ep->msg);
	FULL(b->ep->tagged);
	FULL(b->ep->rma);
	FULL(b->ep->atomic);
	FULL(b->ep->collective);
	expect_full("mr", expose(b, 8, FI_SEND)->mr->fid.ops, sizeof(struct fi_ops));
	if (b->av) {
		FULL_OBJECT(b->av);
	} else {
		FULL_OBJECT(b->listener);
		FULL(b->listener->cm);
	}
}

TEST(info_answers_to_the_layered_name, RDM)
{
	const char *name = provider_is("tcp")	  ? "tcp;ofi_rxm"
			   : provider_is("udp")	  ? "udp;ofi_rxd"
			   : provider_is("verbs") ? "verbs;ofi_rxm"
						  : NULL;
	struct pair p;

	if (!name)
		skip("only tcp, udp and verbs have a layered name");
	config.provider = name;
	p = PAIR(.caps = FI_TAGGED, .version = FI_VERSION(1, 6));
	CHECK(!strcmp(p.a->info->fabric_attr->prov_name, name));
	EXCHANGE(p.a, p.b, .len = 100000, .tag = 1);
}

TEST(info_answers_to_sockets, RELIABLE)
{
	struct pair p;

	if (!provider_is("tcp"))
		skip("only tcp has that name");
	config.provider = "sockets";
	p = PAIR(.caps = FI_TAGGED);
	CHECK(!strcmp(p.a->info->fabric_attr->prov_name, "sockets"));
	EXCHANGE(p.a, p.b, .len = 100000, .tag = 1);
}

/* The default stands in for the setting, and the log names it. */
TEST(info_logs_a_malformed_setting, RDM)
{
	struct pair p;

	OK(setenv("FI_WEFT_EAGER_SIZE", "plenty", 1));
	capture_log();
	p = PAIR(0);
	EXCHANGE(p.a, p.b, .len = 100000);
	CHECK(strstr(warnings, "FI_WEFT_EAGER_SIZE"));
}
