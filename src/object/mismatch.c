/*
 * The checks of an offer against hints. They run from the coarsest to the finest, so the offer that
 * passes the most is the one that the user most likely meant. A hint of zero asks for nothing,
 * except in the modes, where it accepts nothing.
 */
#include "object/mismatch.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include <rdma/providers/fi_log.h>

#include "base/constants.h"

/* clang-format off */
/* Numbers that an offer must reach. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are members. */
#define LIMIT(part, member) \
	{ #part "->" #member, offsetof(struct info_view, part.member), \
	  sizeof(((struct info_view *)0)->part.member) }
/* NOLINTEND(bugprone-macro-parentheses) */

static const struct limit {
	const char *field;
	size_t offset;
	size_t width;
} limits[] = {
	LIMIT(ep_attr, protocol_version), LIMIT(ep_attr, max_msg_size),
	LIMIT(ep_attr, max_order_raw_size), LIMIT(ep_attr, max_order_war_size),
	LIMIT(ep_attr, max_order_waw_size), LIMIT(ep_attr, auth_key_size),

	LIMIT(tx_attr, inject_size), LIMIT(tx_attr, size), LIMIT(tx_attr, iov_limit),
	LIMIT(tx_attr, rma_iov_limit), LIMIT(rx_attr, size), LIMIT(rx_attr, iov_limit),

	LIMIT(domain_attr, cq_data_size), LIMIT(domain_attr, mr_key_size),
	LIMIT(domain_attr, cq_cnt), LIMIT(domain_attr, ep_cnt), LIMIT(domain_attr, cntr_cnt),
	LIMIT(domain_attr, tx_ctx_cnt), LIMIT(domain_attr, rx_ctx_cnt),
	LIMIT(domain_attr, max_ep_tx_ctx), LIMIT(domain_attr, max_ep_rx_ctx),
	LIMIT(domain_attr, max_ep_stx_ctx), LIMIT(domain_attr, max_ep_srx_ctx),
	LIMIT(domain_attr, mr_iov_limit), LIMIT(domain_attr, mr_cnt),
	LIMIT(domain_attr, auth_key_size), LIMIT(domain_attr, max_ep_auth_key),
	LIMIT(domain_attr, max_err_data), LIMIT(domain_attr, max_group_id),
	LIMIT(domain_attr, max_cntr_value), LIMIT(domain_attr, max_err_cntr_value),
};
/* clang-format on */

#define MR_BASIC_BITS (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)

/* Appends to one of a mismatch's texts, as far as there is room. */
static void append(char *text, const char *separator, const char *item)
{
	size_t used = strlen(text);

	snprintf(text + used, MISMATCH_TEXT_SIZE - used, "%s%s", used ? separator : "", item);
}

static void write_bits(char *buffer, unsigned int type, uint64_t bits)
{
	struct text text = text_in(buffer, MISMATCH_TEXT_SIZE);
	uint64_t unnamed = constant_print(&text, type, bits, "|");

	if (unnamed)
		text_add(&text, "%s%#" PRIx64, text.length ? "|" : "", unnamed);
	if (!bits)
		text_add(&text, "none");
}

static void write_value(char *buffer, unsigned int type, uint64_t value)
{
	struct text text = text_in(buffer, MISMATCH_TEXT_SIZE);

	if (constant_print(&text, type, value, ""))
		snprintf(buffer, MISMATCH_TEXT_SIZE, "%" PRIu64, value);
}

/* A name may hold anything, and the reason must stay one line. */
static void write_quoted(char *text, const char *name)
{
	snprintf(text, MISMATCH_TEXT_SIZE, "\"%.128s\"", name ? name : "");
	for (; *text; text++)
		if (iscntrl((unsigned char)*text))
			*text = '?';
}

/* Counts one check, and returns whether it failed. The caller then writes the two texts. */
static bool fails(struct mismatch *found, bool passed, const char *field, const char *cure)
{
	found->rank++;
	if (passed)
		return false;
	found->field = field;
	found->cure = cure;
	found->is_choice = false;
	found->asked[0] = '\0';
	found->offered[0] = '\0';
	return true;
}

static bool wrong_value(struct mismatch *found, const char *field, unsigned int type,
			uint64_t asked, uint64_t offered)
{
	if (!fails(found, !asked || asked == offered, field,
		   "ask for what is offered, or leave the field unspecified"))
		return false;
	found->is_choice = true;
	write_value(found->asked, type, asked);
	write_value(found->offered, type, offered);
	return true;
}

static bool wrong_name(struct mismatch *found, const char *field, const char *asked,
		       const char *offered)
{
	if (!fails(found, !asked || (offered && !strcasecmp(asked, offered)), field,
		   "use an offered name, or none"))
		return false;
	found->is_choice = true;
	write_quoted(found->asked, asked);
	write_quoted(found->offered, offered);
	return true;
}

static bool lacks_bits(struct mismatch *found, const char *field, unsigned int type, uint64_t asked,
		       uint64_t offered)
{
	if (!fails(found, !(asked & ~offered), field,
		   "drop that from the hints, or use another provider or endpoint type"))
		return false;
	write_bits(found->asked, type, asked & ~offered);
	write_bits(found->offered, type, offered);
	return true;
}

static bool needs_bits(struct mismatch *found, bool passed, const char *field, unsigned int type,
		       uint64_t accepted, uint64_t required)
{
	char list[MISMATCH_TEXT_SIZE] = "";

	if (!fails(found, passed, field,
		   "make the program follow those rules, and set their bits in the hints"))
		return false;
	write_bits(found->asked, type, accepted);
	write_bits(list, type, required);
	append(found->offered, "", "only entries that require");
	append(found->offered, " ", list);
	return true;
}

static bool exceeds(struct mismatch *found, const char *field, uint64_t asked, uint64_t offered)
{
	if (!fails(found, asked <= offered, field, "ask for less, or leave the field 0"))
		return false;
	snprintf(found->asked, MISMATCH_TEXT_SIZE, "%" PRIu64, asked);
	snprintf(found->offered, MISMATCH_TEXT_SIZE, "at most %" PRIu64, offered);
	return true;
}

static bool lacks_feature(struct mismatch *found, bool passed, const char *field,
			  const char *feature)
{
	if (!fails(found, passed, field, "do without it, or use another provider or endpoint type"))
		return false;
	append(found->asked, "", feature);
	append(found->offered, "", "no such feature");
	return true;
}

static bool format_covers(uint32_t asked, uint32_t offered)
{
	if (offered == FI_SOCKADDR_IN || offered == FI_SOCKADDR_IN6)
		return asked == FI_SOCKADDR || asked == FI_SOCKADDR_IP;
	return asked == FI_SOCKADDR && (offered == FI_SOCKADDR_IB || offered == FI_SOCKADDR_IP);
}

static bool wrong_identity(struct mismatch *found, const struct info_view *hints,
			   const struct info_view *offer)
{
	uint32_t format = hints->info.addr_format;

	if (format_covers(format, offer->info.addr_format))
		format = FI_FORMAT_UNSPEC;
	return wrong_value(found, "ep_attr->type", FI_TYPE_EP_TYPE, hints->ep_attr.type,
			   offer->ep_attr.type) ||
	       wrong_name(found, "domain_attr->name", hints->domain_attr.name,
			  offer->domain_attr.name) ||
	       wrong_name(found, "fabric_attr->name", hints->fabric_attr.name,
			  offer->fabric_attr.name) ||
	       wrong_value(found, "addr_format", FI_TYPE_ADDR_FORMAT, format,
			   offer->info.addr_format) ||
	       wrong_value(found, "ep_attr->protocol", FI_TYPE_PROTOCOL, hints->ep_attr.protocol,
			   offer->ep_attr.protocol);
}

static bool lacks_caps(struct mismatch *found, const struct info_view *hints,
		       const struct info_view *offer)
{
	uint64_t caps = offer->info.caps | offer->domain_attr.caps;

	return lacks_bits(found, "caps", FI_TYPE_CAPS, hints->info.caps, caps) ||
	       lacks_bits(found, "tx_attr->caps", FI_TYPE_CAPS, hints->tx_attr.caps, caps) ||
	       lacks_bits(found, "rx_attr->caps", FI_TYPE_CAPS, hints->rx_attr.caps, caps) ||
	       lacks_bits(found, "domain_attr->caps", FI_TYPE_CAPS, hints->domain_attr.caps, caps);
}

int mismatch_mr_answer(uint32_t version, const struct info_view *hints, int required)
{
	int accepted = hints->domain_attr.mr_mode;
	bool old_api = version < FI_VERSION(1, 5);

	if (accepted == FI_MR_BASIC || (old_api && accepted == FI_MR_UNSPEC))
		return required & ~(MR_BASIC_BITS | FI_MR_LOCAL) ? -1 : FI_MR_BASIC;
	if (accepted == FI_MR_SCALABLE)
		return required & ~FI_MR_LOCAL ? -1 : FI_MR_SCALABLE;
	if (old_api)
		return -1;
	if (accepted & FI_MR_BASIC)
		accepted |= MR_BASIC_BITS;
	if (hints->info.domain_attr && (required & ~accepted))
		return -1;
	/*
	 * Neither bit is needed. But our keys are random, while those that programs choose are easy
	 * to guess. Virtual addresses go with them, as on RDMA devices: Intel MPI crashes if it is
	 * given FI_MR_PROV_KEY alone.
	 */
	if (accepted & FI_MR_PROV_KEY)
		return required | (accepted & (FI_MR_PROV_KEY | FI_MR_VIRT_ADDR));
	return required;
}

/* A mode of 0 in tx_attr or rx_attr means the hints' overall mode. */
static bool needs_mode(struct mismatch *found, const struct info_view *hints, const char *field,
		       uint64_t accepted, uint64_t required)
{
	if (!accepted)
		accepted = hints->info.mode;
	return needs_bits(found, !(required & ~accepted), field, FI_TYPE_MODE, accepted, required);
}

static bool needs_modes(struct mismatch *found, uint32_t version, const struct info_view *hints,
			const struct info_view *offer)
{
	int required = offer->domain_attr.mr_mode;
	int answer = mismatch_mr_answer(version, hints, required);
	unsigned int accepted = hints->domain_attr.mr_mode;
	uint64_t mode = offer->info.mode;

	if (fails(found, version >= FI_VERSION(1, 5) || accepted <= FI_MR_SCALABLE,
		  "domain_attr->mr_mode", "ask for API 1.5 or later")) {
		write_bits(found->asked, FI_TYPE_MR_MODE, accepted);
		append(found->offered, "", "only FI_MR_BASIC or FI_MR_SCALABLE under this old API");
		return true;
	}
	if ((answer == FI_MR_BASIC || answer == FI_MR_SCALABLE) && (required & FI_MR_LOCAL))
		mode |= FI_LOCAL_MR;
	return needs_bits(found, answer >= 0, "domain_attr->mr_mode", FI_TYPE_MR_MODE, accepted,
			  (unsigned int)required) ||
	       needs_mode(found, hints, "mode", 0, mode) ||
	       needs_mode(found, hints, "tx_attr->mode", hints->tx_attr.mode,
			  offer->tx_attr.mode) ||
	       needs_mode(found, hints, "rx_attr->mode", hints->rx_attr.mode,
			  offer->rx_attr.mode) ||
	       needs_mode(found, hints, "domain_attr->mode", hints->domain_attr.mode,
			  offer->domain_attr.mode);
}

static bool lacks_guarantees(struct mismatch *found, const struct info_view *hints,
			     const struct info_view *offer)
{
	const uint64_t remote_levels = FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
	uint64_t asked = hints->tx_attr.op_flags & (remote_levels | FI_COMMIT_COMPLETE);
	uint64_t levels = FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE;
	enum fi_resource_mgmt management = hints->domain_attr.resource_mgmt;

	if (offer->ep_attr.type != FI_EP_DGRAM)
		levels |= remote_levels;
	if (offer->info.caps & FI_RMA_PMEM)
		levels |= FI_COMMIT_COMPLETE;
	if (management == FI_RM_DISABLED)
		management = FI_RM_UNSPEC;
	return lacks_bits(found, "tx_attr->msg_order", FI_TYPE_MSG_ORDER, hints->tx_attr.msg_order,
			  offer->tx_attr.msg_order) ||
	       lacks_bits(found, "rx_attr->msg_order", FI_TYPE_MSG_ORDER, hints->rx_attr.msg_order,
			  offer->rx_attr.msg_order) ||
	       lacks_bits(found, "tx_attr->comp_order", TYPE_COMP_ORDER, hints->tx_attr.comp_order,
			  offer->tx_attr.comp_order) ||
	       lacks_bits(found, "rx_attr->comp_order", TYPE_COMP_ORDER, hints->rx_attr.comp_order,
			  offer->rx_attr.comp_order) ||
	       lacks_bits(found, "tx_attr->op_flags", FI_TYPE_OP_FLAGS, asked, levels) ||
	       wrong_value(found, "domain_attr->resource_mgmt", TYPE_RESOURCE_MGMT, management,
			   offer->domain_attr.resource_mgmt);
}

static bool unknown_model(struct mismatch *found, const struct fi_domain_attr *asked)
{
	return exceeds(found, "domain_attr->threading", asked->threading, FI_THREAD_ENDPOINT) ||
	       exceeds(found, "domain_attr->control_progress", asked->control_progress,
		       FI_PROGRESS_CONTROL_UNIFIED) ||
	       exceeds(found, "domain_attr->progress", asked->progress,
		       FI_PROGRESS_CONTROL_UNIFIED) ||
	       exceeds(found, "domain_attr->av_type", asked->av_type, FI_AV_TABLE);
}

static bool lacks_contexts(struct mismatch *found, const char *field, size_t asked, size_t most,
			   size_t most_shared)
{
	if (asked == FI_SHARED_CONTEXT)
		return lacks_feature(found, most_shared > 0, field, "FI_SHARED_CONTEXT");
	return exceeds(found, field, asked, most);
}

static uint64_t limit_value(const struct info_view *view, const struct limit *limit)
{
	const void *field = (const char *)view + limit->offset;

	return limit->width == sizeof(uint32_t) ? *(const uint32_t *)field
						: *(const uint64_t *)field;
}

static bool exceeds_limits(struct mismatch *found, const struct info_view *hints,
			   const struct info_view *offer)
{
	const struct fi_domain_attr *domain = &offer->domain_attr;

	if (lacks_contexts(found, "ep_attr->tx_ctx_cnt", hints->ep_attr.tx_ctx_cnt,
			   domain->max_ep_tx_ctx, domain->max_ep_stx_ctx) ||
	    lacks_contexts(found, "ep_attr->rx_ctx_cnt", hints->ep_attr.rx_ctx_cnt,
			   domain->max_ep_rx_ctx, domain->max_ep_srx_ctx) ||
	    lacks_feature(found, hints->domain_attr.auth_key_size != FI_AV_AUTH_KEY,
			  "domain_attr->auth_key_size", "FI_AV_AUTH_KEY"))
		return true;
	for (size_t i = 0; i < sizeof(limits) / sizeof(limits[0]); i++)
		if (exceeds(found, limits[i].field, limit_value(hints, &limits[i]),
			    limit_value(offer, &limits[i])))
			return true;
	return false;
}

bool mismatch_find(struct mismatch *found, uint32_t version, const struct info_view *hints,
		   const struct info_view *offer)
{
	found->rank = 0;
	return wrong_identity(found, hints, offer) || lacks_caps(found, hints, offer) ||
	       needs_modes(found, version, hints, offer) || lacks_guarantees(found, hints, offer) ||
	       unknown_model(found, &hints->domain_attr) || exceeds_limits(found, hints, offer);
}

static bool lists(const char *list, const char *item)
{
	size_t length = strlen(item);

	for (const char *at = strstr(list, item); at; at = strstr(at + 1, item))
		if ((at == list || at[-1] == ' ') && (!at[length] || at[length] == ','))
			return true;
	return false;
}

void mismatch_keep_closest(struct mismatch *closest, const struct mismatch *found)
{
	if (found->rank > closest->rank)
		*closest = *found;
	else if (found->rank == closest->rank && found->is_choice &&
		 !lists(closest->offered, found->offered))
		append(closest->offered, ", ", found->offered);
}

void mismatch_log(const struct fi_provider *provider, const struct mismatch *closest)
{
	if (!closest->field)
		FI_WARN(provider, FI_LOG_CORE,
			"no match: no interface of this provider serves the request; check the "
			"node, the service and the addresses in the hints\n");
	else
		FI_WARN(provider, FI_LOG_CORE,
			"no match: the hints have %s %s, but %s offers %s; %s\n", closest->field,
			closest->asked, provider->name, closest->offered, closest->cure);
}
