/* The engine's offers. Every capability named here is implemented for every provider. */
#include "object/offer.h"

#include "memory/device.h"
#include "object/info.h"

#define DATAGRAM_CAPS (FI_MSG | FI_SEND | FI_RECV | FI_SOURCE | FI_SOURCE_ERR)

#define RELIABLE_CAPS                                                                              \
	(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE |        \
	 FI_REMOTE_READ | FI_REMOTE_WRITE | FI_MULTI_RECV | FI_TAGGED_MULTI_RECV | FI_TRIGGER |    \
	 FI_FENCE | FI_RMA_EVENT)

/* What makes sense only with an address vector. */
#define UNCONNECTED_CAPS                                                                           \
	(FI_DIRECTED_RECV | FI_TAGGED_DIRECTED_RECV | FI_EXACT_DIRECTED_RECV | FI_SOURCE |         \
	 FI_SOURCE_ERR | FI_NAMED_RX_CTX | FI_SHARED_AV | FI_AV_USER_ID | FI_COLLECTIVE | FI_PEER)

#define EVERY_ORDER                                                                                \
	(FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RAS | FI_ORDER_WAR | FI_ORDER_WAW | FI_ORDER_WAS | \
	 FI_ORDER_SAR | FI_ORDER_SAW | FI_ORDER_SAS | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW |        \
	 FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW |         \
	 FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)

/* Alternating bits mean 64 fields of one bit, so that any mask is allowed. */
#define UNSTRUCTURED_TAGS 0xaaaaaaaaaaaaaaaaULL

/* Only memory and file descriptors limit the objects of a domain, but the API wants a number. */
#define OBJECT_COUNT (1 << 16)
#define REGION_COUNT (1 << 20)

static const struct fi_domain_attr common_domain = {
	.threading = FI_THREAD_SAFE,
	.control_progress = FI_PROGRESS_AUTO,
	.data_progress = FI_PROGRESS_AUTO,
	.resource_mgmt = FI_RM_ENABLED,
	.av_type = FI_AV_UNSPEC,
	.mr_key_size = sizeof(uint64_t),
	.cq_cnt = OBJECT_COUNT,
	.ep_cnt = OBJECT_COUNT,
	.tx_ctx_cnt = OBJECT_COUNT,
	.rx_ctx_cnt = OBJECT_COUNT,
	.max_ep_tx_ctx = 1,
	.max_ep_rx_ctx = 1,
	.cntr_cnt = OBJECT_COUNT,
	.mr_iov_limit = OFFER_IOV_LIMIT,
	.max_err_data = OFFER_ERROR_DATA_SIZE,
	.mr_cnt = REGION_COUNT,
	.max_cntr_value = UINT64_MAX,
	.max_err_cntr_value = UINT64_MAX,
};

static void add_reliability(struct fi_info *offer)
{
	struct fi_ep_attr *endpoint = offer->ep_attr;
	struct fi_domain_attr *domain = offer->domain_attr;

	offer->caps = RELIABLE_CAPS | (endpoint->type == FI_EP_RDM ? UNCONNECTED_CAPS : 0);
	offer->caps |= device_memory_is_offered() ? FI_HMEM : 0;
	offer->tx_attr->msg_order = EVERY_ORDER;
	offer->tx_attr->rma_iov_limit = OFFER_IOV_LIMIT;
	offer->rx_attr->msg_order = EVERY_ORDER;
	endpoint->max_msg_size = SIZE_MAX;
	endpoint->max_order_raw_size = SIZE_MAX;
	endpoint->max_order_war_size = SIZE_MAX;
	endpoint->max_order_waw_size = SIZE_MAX;
	endpoint->mem_tag_format = UNSTRUCTURED_TAGS;
	endpoint->auth_key_size = OFFER_AUTH_KEY_LIMIT;
	domain->auth_key_size = OFFER_AUTH_KEY_LIMIT;
	domain->cq_data_size = sizeof(uint64_t);
	domain->max_ep_tx_ctx = OFFER_CONTEXT_LIMIT;
	domain->max_ep_rx_ctx = OFFER_CONTEXT_LIMIT;
	domain->max_ep_stx_ctx = OBJECT_COUNT;
	domain->max_ep_srx_ctx = OBJECT_COUNT;
}

struct fi_info *offer_new(enum fi_ep_type type)
{
	struct fi_info *offer = info_new();

	if (!offer)
		return NULL;
	*offer->tx_attr = (struct fi_tx_attr){
		.inject_size = OFFER_INJECT_SIZE,
		.size = OFFER_QUEUE_LIMIT,
		.iov_limit = OFFER_IOV_LIMIT,
	};
	*offer->rx_attr = (struct fi_rx_attr){
		.size = OFFER_QUEUE_LIMIT,
		.iov_limit = OFFER_IOV_LIMIT,
	};
	*offer->ep_attr = (struct fi_ep_attr){
		.type = type,
		.protocol_version = 1,
		.max_msg_size = OFFER_INJECT_SIZE,
		.tx_ctx_cnt = 1,
		.rx_ctx_cnt = 1,
	};
	*offer->domain_attr = common_domain;
	if (type == FI_EP_DGRAM)
		offer->caps = DATAGRAM_CAPS;
	else
		add_reliability(offer);
	return offer;
}
