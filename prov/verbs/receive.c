/*
 * The link's completions and its receive side. A receive buffer goes back to the shared queue as
 * soon as its fragment has been handed up, whatever became of the channel, and only then is its
 * credit owed.
 */
#include "verbs/channel.h"

#define BLOCK_BUFFERS 32

int verbs_buffers_grow(struct verbs_link *link, struct verbs_buffers *buffers)
{
	size_t count = min_size(BLOCK_BUFFERS, buffers->limit - buffers->count);
	struct verbs_buffer *block;
	int error = count ? verbs_block_add(link->device, count * sizeof(*block), &buffers->blocks)
			  : -FI_ENOSPC;

	/* Stop growing: failing to register at every send is slower than having fewer. */
	if (error && buffers == &link->bounces)
		buffers->limit = buffers->count;
	if (error)
		return error;
	block = buffers->blocks->memory;
	for (size_t i = 0; i < count; i++) {
		block[i].next = buffers->free;
		block[i].key = buffers->blocks->mr->lkey;
		buffers->free = &block[i];
	}
	buffers->count += count;
	return 0;
}

static void post_receive(struct verbs_link *link, struct verbs_buffer *buffer)
{
	struct ibv_sge piece = { (uintptr_t)buffer->bytes, FRAGMENT_SIZE, buffer->key };
	struct ibv_recv_wr request = { (uintptr_t)buffer, NULL, &piece, 1 }, *refused;

	if (unlikely(ibv_post_srq_recv(link->srq, &request, &refused)))
		link->queue.broken = true;
}

int verbs_provide_receives(struct verbs_link *link, size_t channels)
{
	struct verbs_buffers *receives = &link->receives;
	int error = 0;

	while (!error && receives->count < channels * (link->window + CHANNEL_RESERVE)) {
		error = verbs_buffers_grow(link, receives);
		for (; receives->free; receives->free = receives->free->next)
			post_receive(link, receives->free);
	}
	return error;
}

static inline struct verbs_channel *find_channel(const struct verbs_link *link, uint32_t number)
{
	uint64_t hash = hash_word(number);

	for (struct hash_node *node = hash_chain(&link->by_queue_pair, hash); node;
	     node = node->next) {
		/* The hash of one word has no collisions, so equal hashes are enough. */
		if (node->hash == hash)
			return container_of(node, struct verbs_channel, node);
	}
	return NULL;
}

static inline uint64_t read_word(const uint8_t *bytes, size_t index)
{
	uint64_t word;

	memcpy(&word, bytes + index * sizeof(word), sizeof(word));
	return le64toh(word);
}

static bool continue_frame(struct verbs_channel *channel, const uint8_t *bytes, size_t length)
{
	if (!channel->sink || length > channel->sink->left)
		return false;
	sink_copy(channel->sink, bytes, length);
	if (!channel->sink->left) {
		channel->sink = NULL;
		link_receive_end(&channel->channel);
	}
	return true;
}

static inline bool begin_frame(struct verbs_channel *channel, const uint8_t *bytes, size_t size)
{
	uint64_t control = read_word(bytes, 0), tag = read_word(bytes, 1),
		 data = read_word(bytes, 2);
	size_t length = size - FRAGMENT_HEADER_SIZE;

	if (unlikely(size < FRAGMENT_HEADER_SIZE || channel->sink ||
		     length > frame_length(control)))
		return false;
	if (likely(length == frame_length(control))) {
		link_receive(&channel->channel, control, tag, data, bytes + FRAGMENT_HEADER_SIZE);
		return true;
	}
	channel->sink = link_receive_begin(&channel->channel, control, tag, data);
	return continue_frame(channel, bytes + FRAGMENT_HEADER_SIZE, length);
}

/* Data may overtake rdma_cm's confirmation, and also shows that the connection is up. */
static void open_accepted(struct verbs_channel *channel)
{
	if (!channel->established)
		rdma_notify(channel->id, IBV_EVENT_COMM_EST);
	channel->phase = VERBS_OPEN;
}

/* Returns the credits that the fragment cost its sender. */
static inline uint32_t take_fragment(struct verbs_channel *channel, const uint8_t *bytes,
				     size_t size)
{
	uint64_t word = read_word(bytes, 0);
	bool valid = size >= sizeof(word);

	if (unlikely(channel->phase == VERBS_ACCEPTED))
		open_accepted(channel);
	channel->credits += (word >> FRAME_LINK_SHIFT) & FRAGMENT_CREDITS_MASK;
	if (likely(!(word & FRAGMENT_CONTINUES)))
		valid = valid && begin_frame(channel, bytes, size);
	else if (size == sizeof(word))
		return 0;
	else
		valid = valid && continue_frame(channel, bytes + sizeof(word), size - sizeof(word));
	if (unlikely(!valid || channel->owed >= channel->link->window))
		verbs_channel_fail(channel, -EPROTO);
	return 1;
}

static out_of_line void take_failure(struct verbs_channel *channel, const struct ibv_wc *completion)
{
	int error = verbs_completion_error(completion);

	if (error != -FI_ECANCELED)
		log_info(channel->link->device->provider, FI_LOG_EP_DATA,
			 "queue pair %u of %s reports \"%s\" (vendor's code %#x)\n",
			 completion->qp_num, channel->link->device->name,
			 ibv_wc_status_str(completion->status), completion->vendor_err);
	/*
	 * The peer's keys and receive buffers last as long as its process, so these errors mean
	 * that it has ended.
	 */
	if (error == -FI_ECANCELED || completion->status == IBV_WC_REM_ACCESS_ERR ||
	    completion->status == IBV_WC_REM_OP_ERR)
		error = -FI_ECONNRESET;
	verbs_channel_fail(channel, error);
}

void verbs_link_complete(struct verbs_queue *queue, const struct ibv_wc *completion)
{
	struct verbs_link *link = container_of(queue, struct verbs_link, queue);
	struct verbs_channel *channel = find_channel(link, completion->qp_num);
	uint64_t id = completion->wr_id;
	uint32_t number = (uint32_t)(id >> 32);

	if (channel &&
	    (channel->phase == VERBS_DOWN || ((id & 1) && id != verbs_send_id(channel, number))))
		channel = NULL;
	if (channel && unlikely(completion->status != IBV_WC_SUCCESS)) {
		take_failure(channel, completion);
		channel = NULL;
	}
	if (!(id & 1)) {
		/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
		struct verbs_buffer *buffer = (struct verbs_buffer *)(uintptr_t)id;
		uint32_t cost =
			channel ? take_fragment(channel, buffer->bytes, completion->byte_len) : 0;

		post_receive(link, buffer);
		if (channel)
			channel->owed += cost;
	} else if (channel) {
		verbs_channel_retire(channel, number + 1);
	}
	if (unlikely(!list_empty(&link->stalled)))
		verbs_link_resume(link);
	if (channel) {
		channel->heard = true;
		verbs_channel_resume(channel);
	}
}
