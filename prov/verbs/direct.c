/* The queue pair for direct access: making and renewing it, and the requests on it. */
#include "verbs/direct.h"

#include <stdlib.h>

#include "object/endpoint.h"

/* The flags of the terms. */
#define COUNTS_READS 1
#define COUNTS_WRITES 2
#define GUARDED 4

/* The fields of a FRAGMENT_DIRECT's word. */
#define STATE_CONNECTED (UINT64_C(1) << 2)
#define STATE_GENERATION_SHIFT 8
#define STATE_NUMBER_SHIFT 16
#define NUMBER_MASK 0xffffff

/* After a frame has had to wait for a confirmation, so many writes get theirs at once. */
#define EARLY_CONFIRMATIONS 16

enum direct_phase {
	DIRECT_OFF,
	DIRECT_CREATED,
	DIRECT_CONNECTED, /* the peer's may not be */
	DIRECT_READY,
};

struct verbs_direct {
	struct verbs_channel *channel;
	enum direct_phase phase;
	uint8_t generation; /* counts renewals, alike at both ends */
	bool owes_state;
	uint64_t counted; /* FI_READ or FI_WRITE if the peer's endpoint counts those */
	uint32_t serial;
	struct hash_node node;

	struct verbs_sends sends;
	struct verbs_zcopies zcopies;
	struct zcopy *unconfirmed; /* wholly posted, but for its confirmation */
	uint32_t reads;		   /* outstanding, confirmations included */
	bool needs_fence;	   /* a write could overtake a read */
	uint8_t early_confirmations;
	/* Nothing is posted until the main queue pair has retired so many requests. */
	bool follows_messages;
	uint32_t messages_end;
	uint64_t read_slots; /* a bit for each */
	struct verbs_slot slots[DIRECT_DEPTH];
};

static_assert(DIRECT_DEPTH <= 64, "read_slots has a bit for each slot");

static uint64_t request_id(const struct verbs_direct *direct, uint32_t number)
{
	return (uint64_t)number << 32 | direct->serial << 1 | 1;
}

/* The queue pair */

static void create(struct verbs_direct *direct)
{
	struct verbs_link *link = direct->channel->link;
	struct ibv_qp_init_attr attributes = {
		.cap = { .max_send_wr = verbs_queue_depth(DIRECT_DEPTH,
							  (size_t)link->device->limits->max_qp_wr),
			 .max_send_sge = 1,
			 .max_recv_wr = 1,
			 .max_recv_sge = 1,
			 .max_inline_data = DIRECT_INLINE_LIMIT },
		.qp_type = IBV_QPT_RC,
	};

	if (verbs_sends_open(&direct->sends, &link->queue, link->port, &attributes))
		return;
	direct->phase = DIRECT_CREATED;
	direct->serial = link->serial++;
	hash_insert(&link->by_direct_pair, &direct->node, hash_word(direct->sends.qp->qp_num));
}

static void decline(struct verbs_channel *channel, struct zcopy *zcopy)
{
	if (zcopy && channel->phase != VERBS_DOWN)
		link_zcopy_done(&channel->channel, zcopy, LINK_DECLINED);
}

/* Declines every access, oldest first. */
static void destroy(struct verbs_direct *direct)
{
	struct verbs_channel *channel = direct->channel;
	struct verbs_link *link = channel->link;
	struct verbs_sends *sends = &direct->sends;

	if (direct->phase == DIRECT_OFF)
		return;
	direct->phase = DIRECT_OFF;
	channel->unplaced = false;
	verbs_queue_flush(&link->queue);
	hash_remove(&link->by_direct_pair, &direct->node);
	verbs_queue_forget(&link->queue, sends->qp);
	ibv_destroy_qp(sends->qp);
	while (verbs_sends_outstanding(sends)) {
		const struct verbs_slot *slot = &direct->slots[sends->retired++ % DIRECT_DEPTH];

		link->outstanding--;
		verbs_slot_release(channel, slot, false);
		decline(channel, slot->zcopy);
	}
	decline(channel, direct->unconfirmed);
	list_for_each_safe(&direct->zcopies.waiting, struct zcopy, zcopy, link_entry)
		decline(channel, zcopy);
	verbs_zcopies_init(&direct->zcopies);
	direct->unconfirmed = NULL;
	direct->reads = 0;
	direct->needs_fence = false;
}

/* A peer that has the key of a region that the NIC no longer serves would break it again and again.
 */
static void renew(struct verbs_direct *direct)
{
	destroy(direct);
	direct->generation++;
	direct->owes_state = true;
	if (!direct->channel->link->device->has_withdrawn)
		create(direct);
}

static void connect_to(struct verbs_direct *direct, uint32_t peer)
{
	struct verbs_channel *channel = direct->channel;
	const struct verbs_event agreed = { .id = channel->id,
					    .responder_resources = channel->responder_resources,
					    .initiator_depth = channel->initiator_depth };

	if (verbs_share_path(channel->link->device, direct->sends.qp, &agreed, peer,
			     channel->guarded))
		destroy(direct);
	else
		direct->phase = DIRECT_CONNECTED;
}

struct verbs_direct_terms verbs_direct_open(struct verbs_channel *channel, bool peer_may)
{
	struct verbs_link *link = channel->link;
	const struct exposure exposure = link_exposure(&link->link);
	/* Keys are the domain's, so only this keeps peers' NICs from an endpoint's device memory.
	 */
	bool forbids = exposure.endpoint->domain->hmem.active &&
		       exposure.endpoint->p2p == FI_HMEM_P2P_DISABLED;
	uint64_t counted = exposure.counted;
	struct verbs_direct *direct =
		peer_may && link->device->exposes && !forbids ? calloc(1, sizeof(*direct)) : NULL;

	channel->direct = direct;
	if (direct) {
		direct->channel = channel;
		verbs_zcopies_init(&direct->zcopies);
		create(direct);
	}
	return (struct verbs_direct_terms){
		direct && direct->phase != DIRECT_OFF ? direct->sends.qp->qp_num : 0,
		(counted & FI_READ ? COUNTS_READS : 0) | (counted & FI_WRITE ? COUNTS_WRITES : 0) |
			(channel->guarded ? GUARDED : 0),
	};
}

/* Each end does this before the other can send it a frame, so neither has to wait for the other. */
void verbs_direct_join(struct verbs_channel *channel)
{
	const struct verbs_direct_terms peer = channel->peer_direct;
	struct verbs_direct *direct = channel->direct;

	channel->peer_guarded = peer.flags & GUARDED;
	if (!direct || !peer.queue_pair || direct->phase == DIRECT_OFF) {
		verbs_direct_close(channel);
		return;
	}
	direct->counted = (peer.flags & COUNTS_READS ? FI_READ : 0) |
			  (peer.flags & COUNTS_WRITES ? FI_WRITE : 0);
	connect_to(direct, peer.queue_pair);
	if (direct->phase == DIRECT_CONNECTED)
		direct->phase = DIRECT_READY;
	else
		direct->owes_state = true;
}

void verbs_direct_close(struct verbs_channel *channel)
{
	if (channel->direct)
		destroy(channel->direct);
	free(channel->direct);
	channel->direct = NULL;
}

void verbs_channel_trust(struct channel *base)
{
	struct verbs_channel *channel = verbs_channel_of(base);
	struct verbs_direct *direct = channel->direct;

	if (!channel->guarded)
		return;
	channel->guarded = false;
	if ((channel->connected && verbs_allow_access(channel->sends.qp)) ||
	    (direct && direct->phase >= DIRECT_CONNECTED && verbs_allow_access(direct->sends.qp)))
		verbs_channel_fail(channel, -FI_EIO);
}

bool verbs_direct_send_state(struct verbs_channel *channel)
{
	const struct verbs_direct *direct = channel->direct;
	uint64_t word = FRAGMENT_DIRECT;

	if (direct && direct->phase != DIRECT_OFF)
		word |= (direct->phase >= DIRECT_CONNECTED ? STATE_CONNECTED : 0) |
			(uint64_t)direct->generation << STATE_GENERATION_SHIFT |
			(uint64_t)direct->sends.qp->qp_num << STATE_NUMBER_SHIFT;
	if (channel->phase != VERBS_OPEN || !channel->credits ||
	    !verbs_channel_send_word(channel, word))
		return false;
	channel->credits--;
	return true;
}

void verbs_direct_take_state(struct verbs_channel *channel, uint64_t word)
{
	struct verbs_direct *direct = channel->direct;
	uint8_t generation = (uint8_t)(word >> STATE_GENERATION_SHIFT);
	uint32_t peer = (word >> STATE_NUMBER_SHIFT) & NUMBER_MASK;

	if (!direct || direct->phase == DIRECT_OFF)
		return;
	if (!peer) {
		destroy(direct);
		return;
	}
	if (generation == (uint8_t)(direct->generation + 1))
		renew(direct);
	if (generation != direct->generation)
		return;
	if (direct->phase == DIRECT_CREATED) {
		connect_to(direct, peer);
		direct->owes_state = true;
	}
	if (direct->phase == DIRECT_CONNECTED && (word & STATE_CONNECTED))
		direct->phase = DIRECT_READY;
}

/* Requests. All are signalled. */

static void submit(struct verbs_direct *direct, struct ibv_send_wr *request, struct verbs_slot slot)
{
	uint32_t number = direct->sends.posted;
	uint64_t bit = UINT64_C(1) << number % DIRECT_DEPTH;
	bool reads = request->opcode == IBV_WR_RDMA_READ;
	int error;

	if (!reads && direct->needs_fence)
		request->send_flags |= IBV_SEND_FENCE;
	request->wr_id = request_id(direct, number);
	error = verbs_sends_post(&direct->sends, request);
	if (unlikely(error)) {
		verbs_slot_release(direct->channel, &slot, false);
		verbs_channel_fail(direct->channel, error);
		return;
	}
	direct->slots[number % DIRECT_DEPTH] = slot;
	direct->read_slots = reads ? direct->read_slots | bit : direct->read_slots & ~bit;
	direct->reads += reads;
	direct->needs_fence = reads && (direct->needs_fence || request->num_sge);
	direct->channel->link->outstanding++;
}

/* A NIC may acknowledge a write before it has placed the data, but answers no read until it has. */
static void confirm(struct verbs_direct *direct, struct zcopy *write)
{
	submit(direct,
	       &(struct ibv_send_wr){ .opcode = IBV_WR_RDMA_READ, .send_flags = IBV_SEND_SIGNALED },
	       (struct verbs_slot){ .zcopy = write });
}

void verbs_direct_confirm(struct verbs_channel *channel)
{
	struct verbs_direct *direct = channel->direct;

	if (direct->reads || channel->phase == VERBS_DOWN ||
	    !verbs_channel_has_slot(channel, &direct->sends))
		return;
	direct->early_confirmations = EARLY_CONFIRMATIONS;
	confirm(direct, NULL);
}

static bool messages_have_arrived(struct verbs_direct *direct)
{
	struct verbs_channel *channel = direct->channel;

	if (direct->follows_messages &&
	    (int32_t)(direct->messages_end - channel->sends.retired) > 0)
		verbs_channel_probe(channel);
	else
		direct->follows_messages = false;
	return !direct->follows_messages;
}

/* Returns false if there is nothing that can be posted now. */
static bool post_next(struct verbs_direct *direct)
{
	struct verbs_channel *channel = direct->channel;
	struct zcopy *write = direct->unconfirmed;
	struct verbs_request next;

	if (channel->phase == VERBS_DOWN || (!write && list_empty(&direct->zcopies.waiting)) ||
	    !verbs_channel_has_slot(channel, &direct->sends))
		return false;
	if (write) {
		direct->unconfirmed = NULL;
		confirm(direct, write);
		return true;
	}
	if (!messages_have_arrived(direct) ||
	    !verbs_zcopies_next(channel, &direct->zcopies, &direct->sends, &next))
		return false;
	if (next.slot.zcopy && verbs_zcopy_kind(next.slot.zcopy) == VERBS_CONFIRMED_WRITE) {
		direct->unconfirmed = next.slot.zcopy;
		next.slot.zcopy = NULL;
	}
	submit(direct, &next.request, next.slot);
	return true;
}

void verbs_direct_resume(struct verbs_channel *channel)
{
	struct verbs_direct *direct = channel->direct;

	if (unlikely(direct->owes_state))
		direct->owes_state = !verbs_direct_send_state(channel);
	while (direct->phase == DIRECT_READY && post_next(direct))
		continue;
}

static void retire(struct verbs_direct *direct)
{
	struct verbs_channel *channel = direct->channel;
	uint32_t index = direct->sends.retired++ % DIRECT_DEPTH;
	struct verbs_slot slot = direct->slots[index];
	bool read = direct->read_slots >> index & 1;

	channel->link->outstanding--;
	channel->unplaced = !read;
	direct->reads -= read;
	direct->needs_fence &= direct->reads != 0;
	verbs_slot_release(channel, &slot, true);
	if (!slot.zcopy || channel->phase == VERBS_DOWN)
		return;
	channel->link->carried_out.accesses++;
	channel->link->carried_out.bytes += slot.zcopy->length;
	link_zcopy_done(&channel->channel, slot.zcopy, 0);
}

void verbs_direct_complete(struct verbs_link *link, const struct ibv_wc *completion)
{
	struct hash_node *node = hash_find(&link->by_direct_pair, hash_word(completion->qp_num));
	struct verbs_direct *direct = node ? container_of(node, struct verbs_direct, node) : NULL;

	if (!direct || direct->channel->phase == VERBS_DOWN ||
	    completion->wr_id != request_id(direct, direct->sends.retired))
		return;
	if (likely(completion->status == IBV_WC_SUCCESS)) {
		retire(direct);
	} else {
		log_info(link->device->provider, FI_LOG_EP_DATA,
			 "a read or write on %s has ended in \"%s\", and goes to the peer's CPU\n",
			 link->device->name, ibv_wc_status_str(completion->status));
		renew(direct);
	}
	verbs_channel_resume(direct->channel);
}

bool verbs_direct_is_idle(const struct verbs_channel *channel)
{
	const struct verbs_direct *direct = channel->direct;

	return !direct || (!verbs_sends_outstanding(&direct->sends) && !direct->unconfirmed &&
			   list_empty(&direct->zcopies.waiting));
}

void verbs_direct_await(struct verbs_channel *channel, uint64_t deadline)
{
	const struct verbs_direct *direct = channel->direct;

	if (direct && verbs_sends_outstanding(&direct->sends))
		verbs_queue_await(&channel->link->queue,
				  request_id(direct, direct->sends.posted - 1), deadline);
}

/* The engine's calls */

static enum route route(struct channel *base, uint64_t flags, size_t length)
{
	const struct verbs_channel *channel = verbs_channel_of(base);

	return channel->direct && channel->direct->phase == DIRECT_READY &&
			       channel->phase == VERBS_OPEN && link_channel_is_open(base)
		       ? ROUTE_DIRECT
		       : ROUTE_FRAMES;
}

static enum verbs_zcopy_kind choose_kind(struct verbs_direct *direct, uint64_t flags, bool noticed)
{
	if (flags & FI_READ)
		return VERBS_READ;
	if (noticed || (flags & FI_DELIVERY_COMPLETE))
		return VERBS_CONFIRMED_WRITE;
	if (!direct->early_confirmations)
		return VERBS_WRITE;
	direct->early_confirmations--;
	return VERBS_CONFIRMED_WRITE;
}

static bool reaches_local_memory(struct channel *channel, const struct zcopy *zcopy)
{
	for (const struct buffer *buffer = zcopy->iov; buffer < zcopy->iov + zcopy->count;
	     buffer++) {
		if (!buffer_is_host(buffer) &&
		    !(link_may_use_device(channel) && verbs_takes_device(channel, buffer)))
			return false;
	}
	return true;
}

static int start_access(struct channel *base, struct zcopy *zcopy,
			const struct direct_request *request)
{
	struct verbs_channel *channel = verbs_channel_of(base);
	struct verbs_direct *direct = channel->direct;
	uint64_t flags = request->flags, allowed = verbs_key_allows(zcopy->remote.key);
	bool noticed;

	if (request->range_count != 1 || !(allowed & flags & (FI_READ | FI_WRITE)) ||
	    !reaches_local_memory(base, zcopy))
		return LINK_DECLINED;
	zcopy->counted =
		(direct->counted & flags) || ((allowed & FI_RMA_EVENT) && (flags & FI_WRITE));
	noticed = zcopy->counted || (flags & FI_REMOTE_CQ_DATA);
	if (noticed && (flags & FI_INJECT))
		return LINK_DECLINED;
	channel->accesses++;
	verbs_zcopies_add(&direct->zcopies, zcopy, choose_kind(direct, flags, noticed));
	verbs_direct_resume(channel);
	if (!(flags & FI_INJECT) || list_empty(&zcopy->link_entry))
		return LINK_PENDING;
	/* An inject takes one request, so none of it has been posted. */
	list_remove(&zcopy->link_entry);
	channel->refused = true;
	return -FI_EAGAIN;
}

/*
 * An access follows a message once the peer's NIC has that in a receive buffer, where the peer's
 * next poll finds it. The accesses wait for that here, which needs no call by the peer.
 */
static bool has_read(struct channel *base, uint64_t ticket, bool (*matters)(uint64_t control))
{
	struct verbs_channel *channel = verbs_channel_of(base);

	channel->direct->follows_messages = true;
	channel->direct->messages_end = channel->sends.posted;
	return !channel->transfer;
}

const struct direct_ops verbs_direct_ops = {
	.route = route,
	.access = start_access,
	.order = FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW,
	.has_read = has_read,
	.takes_device = true,
};
