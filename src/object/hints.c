/*
 * Tailors offers to hints. An entry grants at least what was asked, and any entry is granted again
 * when it is passed back as hints: MPI libraries do so with the capabilities of an unhinted call.
 */
#include "object/hints.h"

#include "link/settings.h"
#include "object/info.h"
#include "object/mismatch.h"
#include "object/mr.h"
#include "object/offer.h"

#define MESSAGE_KINDS (FI_MSG | FI_TAGGED | FI_MULTICAST | FI_COLLECTIVE)
#define MEMORY_KINDS (FI_RMA | FI_ATOMIC)
#define MESSAGE_DIRECTIONS (FI_SEND | FI_RECV)
#define MEMORY_DIRECTIONS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)

/* These change what the program sees, so it must have named them. */
#define BY_NAME_CAPS                                                                               \
	(FI_SOURCE_ERR | FI_AV_USER_ID | FI_PEER | FI_TAGGED_MULTI_RECV | FI_EXACT_DIRECTED_RECV | \
	 FI_COLLECTIVE | FI_HMEM)

/* These cost nothing while they are unused, so every entry has them. */
#define FREE_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM | FI_SHARED_AV | FI_TRIGGER | FI_FENCE)

#define CONTEXT_CAPS                                                                               \
	(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_COLLECTIVE | FI_HMEM | FI_TRIGGER |          \
	 FI_RMA_PMEM)
#define TX_CAPS                                                                                    \
	(CONTEXT_CAPS | FI_SEND | FI_READ | FI_WRITE | FI_FENCE | FI_MULTICAST | FI_NAMED_RX_CTX)
#define RX_CAPS                                                                                    \
	(CONTEXT_CAPS | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_DIRECTED_RECV |            \
	 FI_MULTI_RECV | FI_SOURCE | FI_SOURCE_ERR | FI_RMA_EVENT)
#define DOMAIN_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM | FI_SHARED_AV | FI_AV_USER_ID | FI_PEER)

/* Programs older than these take them for an error in rx_attr, so they appear only when asked. */
#define NEW_RX_CAPS (FI_TAGGED_DIRECTED_RECV | FI_TAGGED_MULTI_RECV | FI_EXACT_DIRECTED_RECV)

/* A kind of transfer with none of its directions named has all of them. */
static uint64_t add_directions(uint64_t caps)
{
	if ((caps & MESSAGE_KINDS) && !(caps & MESSAGE_DIRECTIONS))
		caps |= MESSAGE_DIRECTIONS;
	if ((caps & MEMORY_KINDS) && !(caps & MEMORY_DIRECTIONS))
		caps |= MEMORY_DIRECTIONS;
	return caps;
}

/* Adds the capabilities that the requested ones imply. They are granted if the offer has them. */
static uint64_t add_implied(uint64_t caps)
{
	if (caps & FI_MULTICAST)
		caps |= FI_MSG;
	if (!(caps & (MESSAGE_KINDS | MEMORY_KINDS)))
		caps |= FI_MSG | FI_TAGGED | MEMORY_KINDS;
	caps = add_directions(caps);
	if (caps & FI_SOURCE_ERR)
		caps |= FI_SOURCE;
	if (caps & FI_RECV)
		caps |= FI_MULTI_RECV;
	if (caps & (FI_REMOTE_READ | FI_REMOTE_WRITE))
		caps |= FI_RMA_EVENT;
	return caps | FREE_CAPS;
}

static uint64_t context_caps(uint64_t asked, uint64_t available)
{
	return asked ? add_implied(asked) & available : available;
}

static void tailor_caps(struct fi_info *entry, const struct info_view *hints)
{
	uint64_t offered = entry->caps | entry->domain_attr->caps;
	uint64_t named = hints->info.caps | hints->tx_attr.caps | hints->rx_attr.caps |
			 hints->domain_attr.caps;
	uint64_t caps = hints->info.caps ? add_implied(hints->info.caps) : ~BY_NAME_CAPS;

	caps = (add_directions(caps | named) | (named & FI_SOURCE_ERR ? FI_SOURCE : 0)) & offered;
	entry->caps = caps;
	entry->tx_attr->caps =
		context_caps(hints->tx_attr.caps, caps & TX_CAPS) | hints->tx_attr.caps;
	entry->rx_attr->caps =
		context_caps(hints->rx_attr.caps, caps & (RX_CAPS | (named & NEW_RX_CAPS))) |
		hints->rx_attr.caps;
	entry->domain_attr->caps = (caps & DOMAIN_CAPS) | hints->domain_attr.caps;
}

static size_t queue_size(size_t asked, size_t usual, size_t most)
{
	if (asked)
		return asked;
	return usual < most ? usual : most;
}

/* Copies a hint into the entry, unless it is zero. */
#define ADOPT(entry, hints, part, field)                                                           \
	((entry)->part->field = (hints)->part.field ? (hints)->part.field : (entry)->part->field)

static void tailor_endpoint(struct fi_info *entry, const struct info_view *hints)
{
	entry->tx_attr->size = queue_size(hints->tx_attr.size, OFFER_TX_SIZE, entry->tx_attr->size);
	entry->rx_attr->size = queue_size(hints->rx_attr.size, OFFER_RX_SIZE, entry->rx_attr->size);
	ADOPT(entry, hints, tx_attr, op_flags);
	ADOPT(entry, hints, tx_attr, tclass);
	ADOPT(entry, hints, rx_attr, op_flags);
	ADOPT(entry, hints, ep_attr, tx_ctx_cnt);
	ADOPT(entry, hints, ep_attr, rx_ctx_cnt);
	if (entry->ep_attr->mem_tag_format)
		ADOPT(entry, hints, ep_attr, mem_tag_format);
	if (hints->info.handle)
		entry->handle = hints->info.handle;
}

/* A program that names a key size may have room for no more, so the keys that we choose keep to it.
 */
static void tailor_key_size(struct fi_domain_attr *domain, const struct fi_domain_attr *asked)
{
	size_t size = asked->mr_key_size ? asked->mr_key_size : domain->mr_key_size;

	while (mr_key_max(size) < asked->mr_cnt)
		size++;
	domain->mr_key_size = size;
	domain->mr_cnt = min_size(domain->mr_cnt, mr_key_max(size));
}

static void tailor_domain(struct fi_info *entry, uint32_t version, const struct info_view *hints)
{
	struct fi_domain_attr *domain = entry->domain_attr;
	int required = domain->mr_mode;

	ADOPT(entry, hints, domain_attr, threading);
	ADOPT(entry, hints, domain_attr, control_progress);
	ADOPT(entry, hints, domain_attr, data_progress);
	ADOPT(entry, hints, domain_attr, resource_mgmt);
	ADOPT(entry, hints, domain_attr, av_type);
	ADOPT(entry, hints, domain_attr, tclass);

	domain->mr_mode = mismatch_mr_answer(version, hints, required);
	/* Where the offer requires FI_MR_PROV_KEY, it is a device that chooses the keys. */
	if ((domain->mr_mode & (FI_MR_PROV_KEY | FI_MR_BASIC)) && !(required & FI_MR_PROV_KEY))
		tailor_key_size(domain, &hints->domain_attr);
	/* Not needed either. But only registration can refuse a kind of memory that we cannot tell.
	 */
	if ((entry->caps & FI_HMEM) && !(domain->mr_mode & (FI_MR_BASIC | FI_MR_SCALABLE)))
		domain->mr_mode |= hints->domain_attr.mr_mode & FI_MR_HMEM;
	if (required & ~domain->mr_mode & FI_MR_LOCAL)
		entry->mode |= FI_LOCAL_MR;

	/* An open object may be any provider's. Only a name, which has matched, ties it to us. */
	if (hints->fabric_attr.name)
		ADOPT(entry, hints, fabric_attr, fabric);
	if (hints->domain_attr.name)
		ADOPT(entry, hints, domain_attr, domain);
}

static int tailor(struct fi_info *entry, uint32_t version, const struct info_view *hints)
{
	struct fi_ep_attr *endpoint = entry->ep_attr;
	struct fi_domain_attr *domain = entry->domain_attr;

	tailor_caps(entry, hints);
	tailor_endpoint(entry, hints);
	tailor_domain(entry, version, hints);
	endpoint->auth_key_size = hints->ep_attr.auth_key_size;
	domain->auth_key_size = hints->domain_attr.auth_key_size;
	if (info_copy_key(&endpoint->auth_key, hints->ep_attr.auth_key, endpoint->auth_key_size))
		return -FI_ENOMEM;
	return info_copy_key(&domain->auth_key, hints->domain_attr.auth_key, domain->auth_key_size);
}

static void read_hints(struct info_view *view, uint32_t version, const struct fi_info *hints)
{
	info_view(view, hints, fi_version());
	if (!hints)
		view->info.mode = UINT64_MAX;
	if (version < FI_VERSION(1, 5)) {
		view->ep_attr.auth_key_size = 0;
		view->domain_attr.auth_key_size = 0;
	}
}

/* An owner's callbacks expect no other thread, so with FI_PEER one must be asked for. */
static void choose_progress(struct fi_info *entry, const struct info_view *hints, bool thread)
{
	if (!hints->domain_attr.data_progress && (!thread || (entry->caps & FI_PEER)))
		entry->domain_attr->data_progress = FI_PROGRESS_MANUAL;
}

int hints_select(const struct fi_provider *provider, uint32_t version, const struct fi_info *hints,
		 struct fi_info *offers, struct fi_info **result)
{
	bool thread = setting_progress_thread(provider, true);
	struct mismatch closest = { 0 };
	struct fi_info **link = &offers;
	struct info_view wanted;

	*result = NULL;
	read_hints(&wanted, version, hints);
	while (*link) {
		struct fi_info *entry = *link;
		struct info_view offer;
		struct mismatch found;

		info_view(&offer, entry, FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION));
		if (mismatch_find(&found, version, &wanted, &offer)) {
			mismatch_keep_closest(&closest, &found);
			*link = entry->next;
			entry->next = NULL;
			info_free(entry);
		} else if (tailor(entry, version, &wanted)) {
			info_free(offers);
			return -FI_ENOMEM;
		} else {
			choose_progress(entry, &wanted, thread);
			link = &entry->next;
		}
	}
	if (!offers) {
		mismatch_log(provider, &closest);
		return -FI_ENODATA;
	}
	*result = offers;
	return 0;
}
