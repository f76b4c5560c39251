/*
 * The link's get and put, as RDMA reads and writes. Each work request has one buffer, since devices
 * allow a read fewer than a send, and its slot holds what it uses.
 *
 * The local side of a request is the first of these that will do: the program's region, the request
 * itself or one of our buffers if it is short, or an entry of the cache. Memory that cannot be
 * registered whole is registered in pieces, and what cannot be registered at all passes through our
 * buffers. Either way the NIC moves one piece while the CPU prepares the next.
 */
#include "memory/hmem.h"
#include "verbs/channel.h"

/* So many requests ahead of a piece keep the NIC busy, and more would only pin more. */
#define PIECES_AHEAD 4

int verbs_register_buffer(struct channel *channel, const struct buffer *buffer, enum buffer_use use,
			  struct remote_buffer *key, void **handle)
{
	struct verbs_device *device = verbs_channel_of(channel)->link->device;
	int access = use == PEER_PUTS_READ ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE
					   : IBV_ACCESS_REMOTE_READ;
	struct verbs_hold *hold;
	const struct ibv_mr *mr = verbs_hold_region(device, buffer, access, &hold);

	if (!mr)
		mr = verbs_hold_cached(device, buffer, access, &hold);
	if (!mr)
		return -FI_ENOMEM;
	*key = (struct remote_buffer){ (uintptr_t)buffer->address, mr->rkey };
	*handle = hold;
	return 0;
}

void verbs_deregister_buffer(struct link *link, void *handle)
{
	verbs_release(container_of(link, struct verbs_link, link)->device, handle);
}

bool verbs_takes_device(struct channel *channel, const struct buffer *buffer)
{
	struct verbs_device *device = verbs_channel_of(channel)->link->device;
	struct verbs_hold *hold;

	if (!verbs_hold_region(device, buffer, 0, &hold))
		return false;
	verbs_release(device, hold);
	return true;
}

void verbs_zcopies_add(struct verbs_zcopies *zcopies, struct zcopy *zcopy,
		       enum verbs_zcopy_kind kind)
{
	zcopy->link_state = (void *)(uintptr_t)kind; /* NOLINT(performance-no-int-to-ptr) */
	zcopy->link_offset = 0;
	list_append(&zcopies->waiting, &zcopy->link_entry);
}

/* Finds a registration for the buffer, or for a piece to which it cuts the buffer. */
static const struct ibv_mr *hold_in_place(struct verbs_link *link, struct verbs_zcopies *zcopies,
					  struct buffer *buffer, bool reads,
					  struct verbs_hold **hold)
{
	int sink = IBV_ACCESS_LOCAL_WRITE | (link->port->iwarp ? IBV_ACCESS_REMOTE_WRITE : 0);
	int access = reads ? sink : 0;
	const struct ibv_mr *mr = verbs_hold_region(link->device, buffer, access, hold);

	if (mr || buffer->length <= FRAGMENT_SIZE)
		return mr;
	if (zcopies->method == VERBS_WHOLE && buffer->length > RCACHE_UNCACHED_LIMIT) {
		mr = verbs_hold_cached(link->device, buffer, access, hold);
		if (mr)
			return mr;
		zcopies->method = VERBS_IN_PIECES;
	}
	if (zcopies->method == VERBS_COPIED)
		return NULL;
	buffer->length = min_size(buffer->length, RCACHE_UNCACHED_LIMIT);
	mr = verbs_hold_cached(link->device, buffer, access, hold);
	if (!mr)
		zcopies->method = VERBS_COPIED;
	return mr;
}

/* Device memory comes this way only if its region lacks the right, or has been closed meanwhile. */
static bool use_own_buffer(struct verbs_channel *channel, struct zcopy *zcopy,
			   struct verbs_request *next)
{
	size_t length = min_size(zcopy->length - zcopy->link_offset, FRAGMENT_SIZE);
	struct verbs_buffer *buffer = verbs_channel_take_buffer(channel);
	struct device_error error;

	if (!buffer)
		return false;
	if (verbs_zcopy_kind(zcopy) == VERBS_READ) {
		buffer->read = (struct verbs_read){ zcopy, zcopy->link_offset, length };
	} else if (hmem_gather(buffer->bytes, zcopy->iov, zcopy->count, zcopy->link_offset, length,
			       &error)) {
		verbs_channel_return_buffer(channel, buffer);
		verbs_channel_fail(channel, -FI_EIO);
		return false;
	}
	next->piece = (struct ibv_sge){ (uintptr_t)buffer->bytes, (uint32_t)length, buffer->key };
	next->slot.buffer = buffer;
	return true;
}

static bool choose_memory(struct verbs_channel *channel, struct verbs_zcopies *zcopies,
			  const struct verbs_sends *sends, struct zcopy *zcopy,
			  struct verbs_request *next)
{
	size_t left = zcopy->length - zcopy->link_offset;
	bool reads = verbs_zcopy_kind(zcopy) == VERBS_READ;
	struct buffer rest[IOV_LIMIT];
	const struct ibv_mr *mr;

	buffer_slice(rest, zcopy->iov, zcopy->count, zcopy->link_offset,
		     min_size(left, channel->link->port->attributes.max_msg_sz));
	next->piece = (struct ibv_sge){ (uintptr_t)rest->address, (uint32_t)rest->length, 0 };
	if (!reads && rest->length == left && left <= sends->inline_size && buffer_is_host(rest)) {
		next->request.send_flags = IBV_SEND_INLINE;
		return true;
	}
	mr = hold_in_place(channel->link, zcopies, rest, reads, &next->slot.hold);
	if (!mr)
		return use_own_buffer(channel, zcopy, next);
	next->piece.length = (uint32_t)rest->length;
	next->piece.lkey = mr->lkey;
	return true;
}

bool verbs_zcopies_next(struct verbs_channel *channel, struct verbs_zcopies *zcopies,
			const struct verbs_sends *sends, struct verbs_request *next)
{
	struct zcopy *zcopy = list_first(&zcopies->waiting, struct zcopy, link_entry);

	if (zcopies->method == VERBS_IN_PIECES &&
	    (int32_t)(sends->signalled - sends->retired) >= PIECES_AHEAD)
		return false;
	next->slot = (struct verbs_slot){ 0 };
	next->request = (struct ibv_send_wr){
		.sg_list = &next->piece,
		.num_sge = zcopy->length != 0,
		.opcode = verbs_zcopy_kind(zcopy) == VERBS_READ ? IBV_WR_RDMA_READ
								: IBV_WR_RDMA_WRITE,
		.wr.rdma = { zcopy->remote.address + zcopy->link_offset,
			     (uint32_t)zcopy->remote.key },
	};
	next->piece.length = 0;
	if (zcopy->length && !choose_memory(channel, zcopies, sends, zcopy, next))
		return false;
	next->request.send_flags |= IBV_SEND_SIGNALED;
	zcopy->link_offset += next->piece.length;
	if (zcopy->link_offset == zcopy->length) {
		next->slot.zcopy = zcopy;
		list_remove(&zcopy->link_entry);
		zcopies->method = VERBS_WHOLE;
	}
	return true;
}

void verbs_slot_release(struct verbs_channel *channel, const struct verbs_slot *slot, bool done)
{
	struct verbs_buffer *buffer = slot->buffer;
	struct device_error error;

	if (slot->hold)
		verbs_release(channel->link->device, slot->hold);
	if (!buffer)
		return;
	if (buffer->read.zcopy && done &&
	    hmem_scatter(buffer->read.zcopy->iov, buffer->read.zcopy->count, buffer->read.offset,
			 buffer->bytes, buffer->read.length, &error))
		verbs_channel_fail(channel, -FI_EIO);
	buffer->read.zcopy = NULL;
	verbs_channel_return_buffer(channel, buffer);
}

void verbs_zcopies_resume(struct verbs_channel *channel)
{
	struct verbs_request next;

	while (!list_empty(&channel->zcopies.waiting) && verbs_channel_has_room(channel) &&
	       verbs_zcopies_next(channel, &channel->zcopies, &channel->sends, &next))
		verbs_channel_submit(channel, &next.request, next.slot);
}

static int start(struct verbs_channel *channel, struct zcopy *zcopy, enum verbs_zcopy_kind kind)
{
	if (!zcopy->length)
		return 0;
	verbs_zcopies_add(&channel->zcopies, zcopy, kind);
	verbs_zcopies_resume(channel);
	return LINK_PENDING;
}

int verbs_channel_get(struct channel *channel, struct zcopy *zcopy)
{
	return start(verbs_channel_of(channel), zcopy, VERBS_READ);
}

int verbs_channel_put(struct channel *channel, struct zcopy *zcopy)
{
	return start(verbs_channel_of(channel), zcopy, VERBS_WRITE);
}
