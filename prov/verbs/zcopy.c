/*
 * The link's get and put: RDMA reads and writes of memory from the registration cache. Each work
 * request has one buffer, since devices allow a read fewer than a send. Only the last request of a
 * transfer is signalled.
 */
#include "verbs/channel.h"

struct copy {
	enum ibv_wr_opcode opcode;
	struct buffer pieces[IOV_LIMIT]; /* none is empty */
	struct rcache_entry *entries[IOV_LIMIT];
	size_t count;
	size_t next; /* the piece whose rest is to be posted */
};

void verbs_copies_init(struct verbs_link *link)
{
	pool_init(&link->copies, sizeof(struct copy));
}

/* NULL if the device refuses, which is logged once. */
static struct rcache_entry *acquire(struct verbs_device *device, const struct buffer *buffer,
				    bool writable)
{
	struct rcache_entry *entry;
	int error = rcache_get(device->cache, buffer->address, buffer->length, writable, &entry);

	if (error && !atomic_exchange(&device->warned_of_copying, true))
		verbs_refuse_memory(device, "to register, so that it must be copied, a buffer",
				    buffer->length, error);
	return entry;
}

static const struct ibv_mr *mr_of(const struct rcache_entry *entry)
{
	return entry->registration;
}

int verbs_register_buffer(struct channel *channel, const struct buffer *buffer, enum buffer_use use,
			  struct remote_buffer *key, void **handle)
{
	struct rcache_entry *entry =
		acquire(verbs_channel_of(channel)->link->device, buffer, use == PEER_PUTS_READ);

	if (!entry)
		return -FI_ENOMEM;
	*key = (struct remote_buffer){ (uintptr_t)buffer->address, mr_of(entry)->rkey };
	*handle = entry;
	return 0;
}

void verbs_deregister_buffer(struct link *link, void *handle)
{
	rcache_put(container_of(link, struct verbs_link, link)->device->cache, handle);
}

static void release(struct verbs_link *link, struct copy *copy)
{
	for (size_t i = 0; i < copy->count && copy->entries[i]; i++)
		rcache_put(link->device->cache, copy->entries[i]);
	pool_put(&link->copies, copy);
}

static void post_piece(struct verbs_channel *channel, struct zcopy *zcopy)
{
	struct copy *copy = zcopy->link_state;
	struct buffer *rest = &copy->pieces[copy->next];
	size_t length = min_size(rest->length, channel->link->port->attributes.max_msg_sz);
	bool last = length == rest->length && copy->next + 1 == copy->count;
	struct ibv_sge piece = { (uintptr_t)rest->address, (uint32_t)length,
				 mr_of(copy->entries[copy->next])->lkey };
	struct ibv_send_wr request = {
		.sg_list = &piece,
		.num_sge = 1,
		.opcode = copy->opcode,
		.send_flags = last ? IBV_SEND_SIGNALED : 0,
		.wr.rdma = { zcopy->remote.address + zcopy->link_offset,
			     (uint32_t)zcopy->remote.key },
	};

	if (verbs_channel_submit(channel, &request,
				 (struct verbs_slot){ .zcopy = last ? zcopy : NULL }))
		return;
	zcopy->link_offset += length;
	rest->address = (char *)rest->address + length;
	rest->length -= length;
	copy->next += !rest->length;
	if (last) {
		list_remove(&zcopy->link_entry);
		list_append(&channel->posted_zcopies, &zcopy->link_entry);
	}
}

void verbs_zcopies_resume(struct verbs_channel *channel)
{
	while (!list_empty(&channel->waiting_zcopies) && verbs_channel_has_room(channel))
		post_piece(channel,
			   list_first(&channel->waiting_zcopies, struct zcopy, link_entry));
}

static int start(struct verbs_channel *channel, struct zcopy *zcopy, enum ibv_wr_opcode opcode)
{
	struct verbs_link *link = channel->link;
	struct copy *copy;

	if (!zcopy->length)
		return 0;
	copy = pool_get(&link->copies);
	if (!copy)
		return -FI_ENOMEM;
	*copy = (struct copy){ .opcode = opcode };
	copy->count = buffer_slice(copy->pieces, zcopy->iov, zcopy->count, 0, zcopy->length);
	for (size_t i = 0; i < copy->count; i++) {
		copy->entries[i] =
			acquire(link->device, &copy->pieces[i], opcode == IBV_WR_RDMA_READ);
		if (!copy->entries[i]) {
			release(link, copy);
			return -FI_ENOMEM;
		}
	}
	zcopy->link_state = copy;
	zcopy->link_offset = 0;
	list_append(&channel->waiting_zcopies, &zcopy->link_entry);
	verbs_zcopies_resume(channel);
	return LINK_PENDING;
}

int verbs_channel_get(struct channel *channel, struct zcopy *zcopy)
{
	return start(verbs_channel_of(channel), zcopy, IBV_WR_RDMA_READ);
}

int verbs_channel_put(struct channel *channel, struct zcopy *zcopy)
{
	return start(verbs_channel_of(channel), zcopy, IBV_WR_RDMA_WRITE);
}

void verbs_zcopy_finish(struct verbs_channel *channel, struct zcopy *zcopy)
{
	list_remove(&zcopy->link_entry);
	release(channel->link, zcopy->link_state);
	link_zcopy_done(&channel->channel, zcopy, 0);
}

void verbs_zcopies_forget(struct verbs_channel *channel)
{
	list_splice(&channel->posted_zcopies, &channel->waiting_zcopies);
	list_for_each_safe(&channel->posted_zcopies, struct zcopy, zcopy, link_entry) {
		list_remove(&zcopy->link_entry);
		release(channel->link, zcopy->link_state);
	}
}
