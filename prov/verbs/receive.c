/*
 * The link's completions and its receive side. A receive buffer is posted again as soon as its
 * fragment has been handed up, and only then is its credit owed. A shared one is posted again
 * whatever became of the channel.
 */
#include "verbs/direct.h"

#define BLOCK_BUFFERS 32

int verbs_buffers_grow(struct verbs_link *link, struct verbs_buffers *buffers, size_t limit)
{
	size_t count = min_size(BLOCK_BUFFERS, limit - buffers->count);
	struct verbs_buffer *block;
	int error = count ? verbs_block_add(link->device, count * sizeof(*block), &buffers->blocks)
			  : -FI_ENOSPC;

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

static void post_shared_receive(struct verbs_link *link, struct verbs_buffer *buffer)
{
	struct ibv_sge piece = { (uintptr_t)buffer->bytes, FRAGMENT_SIZE, buffer->key };
	struct ibv_recv_wr request = { (uintptr_t)buffer, NULL, &piece, 1 }, *refused;

	if (unlikely(ibv_post_srq_recv(link->srq, &request, &refused)))
		link->queue.broken = true;
}

int verbs_provide_receives(struct verbs_link *link, size_t connections)
{
	struct verbs_buffers *receives = &link->receives;
	size_t wanted = connections * (link->room.large.window + CHANNEL_RESERVE);
	int error = 0;

	while (!error && receives->count < min_size(wanted, receives->limit)) {
		error = verbs_buffers_grow(link, receives, receives->limit);
		for (; receives->free; receives->free = receives->free->next)
			post_shared_receive(link, receives->free);
	}
	return error;
}

/* Its id is like a send's, but even, and has the number of its buffer. */
static uint64_t own_receive_id(const struct verbs_channel *channel, uint32_t number)
{
	return verbs_send_id(channel, number) - 1;
}

static struct verbs_buffer *own_buffer(const struct verbs_channel *channel, uint32_t number)
{
	return (struct verbs_buffer *)channel->receives->memory + number;
}

static int post_own_receive(struct verbs_channel *channel, uint32_t number)
{
	struct ibv_sge piece = { (uintptr_t)own_buffer(channel, number)->bytes, FRAGMENT_SIZE,
				 channel->receives->mr->lkey };
	struct ibv_recv_wr request = { own_receive_id(channel, number), NULL, &piece, 1 }, *refused;

	return ibv_post_recv(channel->sends.qp, &request, &refused) ? -FI_EIO : 0;
}

int verbs_provide_own_receives(struct verbs_channel *channel)
{
	uint32_t count = channel->window + CHANNEL_RESERVE;
	int error = verbs_block_add(channel->link->device, count * sizeof(struct verbs_buffer),
				    &channel->receives);

	for (uint32_t number = 0; !error && number < count; number++)
		error = post_own_receive(channel, number);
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

/* Returns the credits that the fragment cost its sender. */
static inline uint32_t take_fragment(struct verbs_channel *channel, const uint8_t *bytes,
				     size_t size)
{
	uint64_t word = read_word(bytes, 0);
	bool valid = size >= sizeof(word);

	/* Data may overtake rdma_cm's confirmation, and also shows that the connection is up. */
	if (unlikely(channel->phase < VERBS_OPEN))
		channel->phase = VERBS_OPEN;
	channel->credits += (word >> FRAME_LINK_SHIFT) & FRAGMENT_CREDITS_MASK;
	if (likely(!(word & FRAGMENT_CONTINUES))) {
		valid = valid && begin_frame(channel, bytes, size);
	} else if (size == sizeof(word) && (word & FRAGMENT_DIRECT)) {
		verbs_direct_take_state(channel, word);
	} else if (size == sizeof(word)) {
		channel->peer_parks |= !!(word & FRAGMENT_PARKS);
		return 0;
	} else {
		valid = valid && continue_frame(channel, bytes + sizeof(word), size - sizeof(word));
	}
	if (unlikely(!valid || channel->owed >= channel->window))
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
	verbs_channel_lose(channel, error);
}

static inline void take_shared_receive(struct verbs_link *link, struct verbs_channel *channel,
				       const struct ibv_wc *completion)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	struct verbs_buffer *buffer = (struct verbs_buffer *)(uintptr_t)completion->wr_id;
	uint32_t cost = channel ? take_fragment(channel, buffer->bytes, completion->byte_len) : 0;

	post_shared_receive(link, buffer);
	if (channel)
		channel->owed += cost;
}

static void take_own_receive(struct verbs_channel *channel, uint32_t number, size_t size)
{
	uint32_t cost = take_fragment(channel, own_buffer(channel, number)->bytes, size);

	if (unlikely(post_own_receive(channel, number)))
		verbs_channel_lose(channel, -FI_EIO);
	channel->owed += cost;
}

void verbs_link_complete(struct verbs_queue *queue, const struct ibv_wc *completion)
{
	struct verbs_link *link = container_of(queue, struct verbs_link, queue);
	struct verbs_channel *channel = find_channel(link, completion->qp_num);
	uint64_t id = completion->wr_id;
	uint32_t number = (uint32_t)(id >> 32);
	bool shared = !(id & 1) && link->srq;

	if (!channel && (id & 1))
		verbs_direct_complete(link, completion);
	if (channel && (channel->phase >= VERBS_RELEASING ||
			(!shared && (id | 1) != verbs_send_id(channel, number))))
		channel = NULL;
	if (channel && unlikely(completion->status != IBV_WC_SUCCESS)) {
		take_failure(channel, completion);
		channel = NULL;
	}
	if (shared)
		take_shared_receive(link, channel, completion);
	else if (channel && (id & 1))
		verbs_channel_retire(channel, number + 1);
	else if (channel)
		take_own_receive(channel, number, completion->byte_len);
	if (unlikely(!list_empty(&link->stalled)))
		verbs_link_resume(link);
	if (channel) {
		channel->heard = true;
		verbs_channel_resume(channel);
	}
}
