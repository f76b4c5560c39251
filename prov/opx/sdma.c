/*
 * Send DMA: the driver pins a payload's pages, and an engine of the adapter reads them.
 *
 * Each packet is a request of its own, because each has its own header from the reliable link, and
 * a burst of requests is one writev. Slots of the completion ring are used in turn. A request that
 * ends in an error is a lost packet like any other.
 */
#include "opx/context.h"

#include <errno.h>

#include <rdma/hfi/hfi1_user.h>

#include "base/log.h"

/* The request, the payload, and its padding */
#define REQUEST_VECTORS (1 + PACKET_IOV_MAX + 1)

static_assert(REQUEST_VECTORS <= 1 + 8, "the driver takes eight vectors of payload");

struct sdma_descriptor {
	struct sdma_req_info info;
	struct opx_head head;
};

static_assert(sizeof(struct sdma_descriptor) == 8 + BLOCK_SIZE, "the driver's layout");

/* The driver marks a slot as queued before writev returns, so any other status means free. */
static void reap(struct sdma *sdma)
{
	while (sdma->in_flight && atomic_load_explicit(&sdma->ring[sdma->oldest * 2],
						       memory_order_relaxed) != QUEUED) {
		sdma->oldest = (sdma->oldest + 1) % sdma->slots;
		sdma->in_flight--;
	}
}

bool sdma_busy_with(struct sdma *sdma, const void *address)
{
	reap(sdma);
	for (unsigned int i = 0; i < sdma->in_flight; i++) {
		if (!memcmp(&sdma->destinations[(sdma->oldest + i) % sdma->slots], address,
			    sizeof(struct opx_address)))
			return true;
	}
	return false;
}

/* Takes the next slot, and returns the number of vectors that it filled. */
static size_t describe(struct hfi_context *context, const struct outgoing_packet *packet,
		       struct sdma_descriptor *request, struct iovec *vectors)
{
	struct sdma *sdma = &context->sdma;
	unsigned int slot = (sdma->oldest + sdma->in_flight++) % sdma->slots;
	size_t padding = packet_padding(packet->length), count = 1;

	vectors[0] = (struct iovec){ request, sizeof(*request) };
	/* The driver refuses an empty vector. */
	for (size_t i = 0; i < packet->count; i++) {
		if (packet->iov[i].iov_len)
			vectors[count++] = packet->iov[i];
	}
	if (padding)
		vectors[count++] = (struct iovec){ &sdma->padding, padding };
	request->info = (struct sdma_req_info){
		.ctrl = EAGER << HFI1_SDMA_REQ_OPCODE_SHIFT | count << HFI1_SDMA_REQ_IOVCNT_SHIFT,
		.npkts = 1,
		.fragsize = context->mtu,
		.comp_idx = slot,
	};
	hfi_make_head(context, &request->head, packet);
	memcpy(&sdma->destinations[slot], packet->address, sizeof(struct opx_address));
	return count;
}

/* Some of the requests may be under way. Sending them all again only makes duplicates. */
static int refused(struct hfi_context *context, int error)
{
	if (error == ECOMM || error == ENOSPC || error == EINTR)
		return -error;
	context->sdma.slots = context->sdma.in_flight = 0;
	return refuse(context->adapter.provider, FI_LOG_EP_DATA, -error,
		      "%s: the driver refuses SDMA (%s), so context %u now sends with the CPU "
		      "alone; the usual cure is to raise `ulimit -l`\n",
		      context->adapter.name, fi_strerror(error), context->number);
}

ssize_t sdma_send(struct hfi_context *context, const struct outgoing_packet *packets, size_t count)
{
	struct iovec vectors[PACKET_BURST * REQUEST_VECTORS];
	struct sdma_descriptor requests[PACKET_BURST];
	size_t used = 0;

	assert(count <= PACKET_BURST);
	reap(&context->sdma);
	count = min_size(count, context->sdma.slots - context->sdma.in_flight);
	for (size_t i = 0; i < count; i++)
		used += describe(context, &packets[i], &requests[i], vectors + used);
	if (count && writev(context->fd, vectors, used) < 0)
		return refused(context, errno);
	return count;
}
