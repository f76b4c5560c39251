/*
 * Send DMA: the requests that a client submits with writev.
 *
 * A request is checked when it is submitted, but its payload is read only when the engine next
 * runs, so a client that reuses a buffer too early sends the wrong bytes. The driver pins the
 * pages; the model cannot, and sends zeros in place of memory that has been unmapped meanwhile.
 */
#include "model.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* What the engine leaves in the completion ring */
enum {
	ENGINE_SEND_ERROR = -1,
	ENGINE_ABORTED = -2
};

/* A position in a request that is being cut into packets */
struct cursor {
	unsigned packet, tid;
	size_t sent, tid_offset;
};

static void set_status(struct context *context, unsigned slot, unsigned status, int error)
{
	_Atomic uint32_t *entry =
		(_Atomic uint32_t *)region_address(context, REGION_SDMA) + (size_t)slot * 2;

	if (status == ERROR)
		entry[1] = (uint32_t)error;
	/* Pairs with the client's load of the status, after which it may read the error. */
	entry[0] = status;
}

static bool is_expected(const struct sdma_request *request)
{
	return bits(request->info.ctrl, 7, 4) == EXPECTED;
}

static size_t tid_length(uint32_t tid)
{
	return (size_t)bits(tid, 10, 0) * PAGE;
}

static size_t kdeth_offset(const struct hfi1_pkt_header *header)
{
	uint32_t kdeth = le32toh(header->kdeth.ver_tid_offset);

	return (size_t)bits(kdeth, 14, 0) * (bits(kdeth, 15, 15) ? 64 : 4);
}

static void aim_at_tid(struct hfi1_pkt_header *header, uint32_t tid, size_t offset, bool show)
{
	uint32_t kdeth = le32toh(header->kdeth.ver_tid_offset) & (show ? 0xd0000000 : 0xf0000000);
	bool coarse = tid_length(tid) >= (size_t)128 * 1024;

	header->kdeth.ver_tid_offset =
		htole32(kdeth | bits(tid, 21, 20) << 26 | bits(tid, 31, 22) << 16 | coarse << 15 |
			(uint32_t)(offset / (coarse ? 64 : 4)));
}

/* Turns the template into the header of a later packet. Returns its payload length or an error. */
static ssize_t derive_header(const struct sdma_request *request, struct cursor *cursor,
			     struct hfi1_pkt_header *header)
{
	size_t length = smaller(request->length - cursor->sent, request->info.fragsize);
	uint32_t psn = be32toh(header->bth[2]) & 0x7fffffff;
	uint32_t counter = is_expected(request) ? 0x7ff : 0x7fffffff;
	bool last = cursor->packet + 1 == request->info.npkts;

	if (is_expected(request)) {
		if (cursor->tid_offset == tid_length(request->tids[cursor->tid])) {
			if (++cursor->tid == request->tid_count)
				return -EFAULT;
			cursor->tid_offset = 0;
		}
		length = smaller(length,
				 tid_length(request->tids[cursor->tid]) - cursor->tid_offset);
		aim_at_tid(header, request->tids[cursor->tid], cursor->tid_offset,
			   last || length <= 32);
	}
	psn = (psn & ~counter) | ((psn + cursor->packet) & counter);
	header->bth[2] = htobe32(psn | (uint32_t)last << 31);
	header->kdeth.swdata[6] = htole32(le32toh(header->kdeth.swdata[6]) + cursor->sent);
	return (ssize_t)length;
}

static ssize_t next_header(const struct sdma_request *request, struct cursor *cursor,
			   struct hfi1_pkt_header *header)
{
	ssize_t length;
	unsigned words;

	*header = request->header;
	if (cursor->packet)
		length = derive_header(request, cursor, header);
	else
		length = (ssize_t)(request->length < 4 ? request->length : payload_length(header));
	if (length < 0 || cursor->sent + length > request->length || (!length && request->length))
		return -EFAULT;
	words = (round_up(length, 4) + PACKET_OVERHEAD) / 4;
	if (bits(le16toh(header->pbc[0]), 11, 0) != words + 1) {
		header->pbc[0] = htole16((le16toh(header->pbc[0]) & 0xf000) | (words + 1));
		header->lrh[2] = htobe16(words);
	}
	cursor->packet++;
	cursor->sent += length;
	cursor->tid_offset += length;
	return length;
}

static int check_request(const struct sdma_request *request)
{
	const struct hfi1_pkt_header *first = &request->header;
	unsigned lane = bits(le16toh(first->pbc[0]), 15, 12);
	unsigned service_class =
		bits(be16toh(first->lrh[0]), 15, 12) | bits(le16toh(first->pbc[1]), 14, 14) << 4;
	uint32_t kdeth = le32toh(first->kdeth.ver_tid_offset);
	struct cursor cursor = { .tid_offset = kdeth_offset(first) };
	struct hfi1_pkt_header header;

	if (!request->info.npkts || request->info.fragsize % BLOCK ||
	    payload_length(first) > request->info.fragsize ||
	    bits(be32toh(first->bth[0]), 31, 24) < 0xc0 || lane == 15 ||
	    lane != sysfs_lane(service_class) || bits(be16toh(first->lrh[0]), 1, 0) == 3 ||
	    !sysfs_has_pkey(bits(be32toh(first->bth[0]), 15, 0)))
		return -EINVAL;
	if (is_expected(request) &&
	    (cursor.tid_offset + payload_length(first) > tid_length(request->tids[0]) ||
	     bits(kdeth, 27, 26) != bits(request->tids[0], 21, 20) ||
	     bits(kdeth, 25, 16) != bits(request->tids[0], 31, 22)))
		return -EINVAL;
	while (cursor.packet < request->info.npkts)
		if (next_header(request, &cursor, &header) < 0)
			return -EFAULT;
	return 0;
}

/* vectors: those that follow the request's first */
static int copy_vectors(struct sdma_request *request, const struct iovec *vectors, unsigned count)
{
	if (is_expected(request)) {
		if (count < 2)
			return -EINVAL;
		request->tid_count = vectors[--count].iov_len / sizeof(uint32_t);
		if (!request->tid_count || request->tid_count > SDMA_MAX_TIDS)
			return -EINVAL;
		memcpy(request->tids, vectors[count].iov_base,
		       request->tid_count * sizeof(uint32_t));
	}
	if (count > SDMA_MAX_VECTORS)
		return -EINVAL;
	request->vector_count = count;
	request->length = 0;
	for (unsigned index = 0; index < count; index++) {
		if (!vectors[index].iov_len)
			return -EINVAL;
		request->vectors[index] = vectors[index];
		request->length += vectors[index].iov_len;
	}
	return 0;
}

/* Returns the number of vectors that the request takes up. */
static int submit_one(struct context *context, const struct iovec *vectors, unsigned available)
{
	const struct unit *unit = &host.units[context->unit];
	struct sdma_request *request;
	struct sdma_req_info info;
	unsigned count;
	int error;

	if (vectors->iov_len < sizeof(info) + sizeof(request->header))
		return -EINVAL;
	memcpy(&info, vectors->iov_base, sizeof(info));
	count = bits(info.ctrl, 15, 8);
	if (info.comp_idx >= context->sizes.sdma_slots || !count || count > available ||
	    !info.fragsize)
		return -EINVAL;
	request = &context->requests[info.comp_idx];
	if (request->busy)
		return -EBADSLT;
	request->info = info;
	memcpy(&request->header, (char *)vectors->iov_base + sizeof(info), sizeof(request->header));
	error = copy_vectors(request, vectors + 1, count - 1);
	if (!error)
		error = check_request(request);
	if (!error && (unit->down || unit->failed || clock_now() < unit->frozen_until))
		error = -ECOMM;
	if (!error && fault_chance(EVENT_UNPINNABLE))
		error = -ENOMEM;
	set_status(context, info.comp_idx, error ? ERROR : QUEUED, -error);
	if (error)
		return error;
	request->busy = true;
	request->next = NULL;
	*(context->sdma_first ? &context->sdma_last->next : &context->sdma_first) = request;
	context->sdma_last = request;
	return (int)count;
}

ssize_t sdma_submit(struct context *context, const struct iovec *vectors, int count)
{
	unsigned busy = 0;
	ssize_t requests = 0;

	if (!context->number)
		return -EIO;
	for (struct sdma_request *request = context->sdma_first; request; request = request->next)
		busy++;
	if (busy == context->sizes.sdma_slots)
		return -ENOSPC;
	for (int done = 0; done < count; requests++) {
		int used = submit_one(context, vectors + done, count - done);

		if (used == -EINVAL || used == -EFAULT || used == -EBADSLT)
			send_violation(context, "the driver refuses this SDMA request");
		if (used < 0)
			return used;
		done += used;
	}
	return requests;
}

static void read_memory(void *to, void *from, size_t length)
{
	struct iovec local = { to, length }, remote = { from, length };
	ssize_t done = process_vm_readv(getpid(), &local, 1, &remote, 1, 0);

	if (done < 0 && errno != EFAULT)
		memcpy(to, from, length); /* a sandbox forbids the call */
	else if (done != (ssize_t)length)
		memset(to, 0, length);
}

static void read_payload(const struct sdma_request *request, size_t skip, uint8_t *to, size_t left)
{
	for (const struct iovec *vector = request->vectors; left; vector++) {
		size_t skipped = smaller(skip, vector->iov_len);
		size_t length = smaller(vector->iov_len - skipped, left);

		if (length)
			read_memory(to, (char *)vector->iov_base + skipped, length);
		skip -= skipped;
		to += length;
		left -= length;
	}
}

static void finish_first(struct context *context, int error)
{
	struct sdma_request *request = context->sdma_first;

	context->sdma_first = request->next;
	request->busy = false;
	set_status(context, request->info.comp_idx, error ? ERROR : COMPLETE, error);
}

void sdma_abort(struct context *context)
{
	while (context->sdma_first)
		finish_first(context, ENGINE_ABORTED);
}

static void run_first(struct context *context)
{
	static struct packet packet;
	const struct sdma_request *request = context->sdma_first;
	struct cursor cursor = { .tid_offset = kdeth_offset(&request->header) };

	while (cursor.packet < request->info.npkts) {
		size_t length = next_header(request, &cursor, &packet.header);
		const char *rule = send_check(context, &packet.header);

		if (rule) {
			send_violation(context, rule);
			finish_first(context, ENGINE_SEND_ERROR);
			return;
		}
		read_payload(request, cursor.sent - length, packet.payload, length);
		host_note(EVENT_SDMA);
		wire_send(&packet);
		fault_count_packet(context);
		if (!request->busy)
			return; /* aborted by a freeze */
	}
	finish_first(context, 0);
}

bool sdma_step(struct context *context)
{
	bool worked = context->sdma_first;

	while (context->sdma_first)
		run_first(context);
	return worked;
}
