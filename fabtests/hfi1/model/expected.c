/*
 * Expected receive: pages registered as TIDs, and the flows that let packets land in them silently.
 *
 * The opx provider uses none of this; libpsm2 does, for large messages. Each entry covers one run
 * of pages whose length is a power of two, as if the pages had been found to be contiguous.
 */
#include "model.h"

#include <errno.h>
#include <string.h>

#define LONGEST_RUN ((size_t)16 * PAGE)

#define FLAGS_SEQUENCE_ERROR (UINT64_C(2) << 56)
#define FLAGS_GENERATION_ERROR (UINT64_C(4) << 56)
#define FLAGS_TID_ERROR (UINT64_C(1) << 59)

/* Bits of a flow register */
#define FLOW_VALID (UINT64_C(1) << 32)
#define FLOW_MAY_SUPPRESS (UINT64_C(1) << 33)
#define FLOW_SURVIVES_SEQUENCE (UINT64_C(1) << 34)
#define FLOW_KEEPS_STALE_HEADER (UINT64_C(1) << 35)
#define FLOW_KEEPS_STALE_PAYLOAD (UINT64_C(1) << 36)

static void *user_pointer(uint64_t address)
{
	return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

int expected_register(struct context *context, struct hfi1_tid_info *info)
{
	size_t wanted = round_up(info->length, PAGE), done = 0;
	uint32_t *tids = user_pointer(info->tidlist), count = 0;

	if (info->vaddr % PAGE || !wanted || wanted / PAGE > EXPECTED_ENTRIES)
		return -EINVAL;
	for (uint32_t entry = 0; entry < EXPECTED_ENTRIES && done < wanted; entry++) {
		size_t length = LONGEST_RUN;

		if (context->expected[entry].iov_len)
			continue;
		while (length > wanted - done)
			length /= 2;
		context->expected[entry] =
			(struct iovec){ user_pointer(info->vaddr + done), length };
		tids[count++] = entry / 2 << 22 | (entry % 2 + 1) << 20 | (uint32_t)(length / PAGE);
		done += length;
	}
	info->tidcnt = count;
	info->length = (uint32_t)done;
	return count ? 0 : -ENOSPC;
}

int expected_free(struct context *context, const struct hfi1_tid_info *info)
{
	const uint32_t *tids = user_pointer(info->tidlist);

	for (uint32_t index = 0; index < info->tidcnt; index++) {
		unsigned control = bits(tids[index], 21, 20);
		struct iovec *entry;

		if (control != 1 && control != 2)
			return -EINVAL;
		entry = &context->expected[bits(tids[index], 31, 22) * 2 + control - 1];
		if (!entry->iov_len)
			return -EBADF;
		entry->iov_len = 0;
	}
	return 0;
}

/* The two control bits select the pair's even entry, its odd one, or both in a row. */
static bool place_payload(struct context *context, const struct packet *packet)
{
	uint32_t kdeth = le32toh(packet->header.kdeth.ver_tid_offset);
	const struct iovec *pair = &context->expected[(size_t)bits(kdeth, 25, 16) * 2];
	size_t skip = (size_t)bits(kdeth, 14, 0) * (bits(kdeth, 15, 15) ? 64 : 4);
	size_t length = payload_length(&packet->header), done = 0;

	for (unsigned half = 0; half < 2; half++) {
		size_t size = bits(kdeth, 26 + half, 26 + half) ? pair[half].iov_len : 0;
		size_t skipped = smaller(skip, size), part = smaller(size - skipped, length - done);

		if (part)
			memcpy((char *)pair[half].iov_base + skipped, packet->payload + done, part);
		skip -= skipped;
		done += part;
	}
	return done == length;
}

/* Returns whether the packet leaves an entry in the header queue, and adds its errors to flags. */
bool expected_receive(struct context *context, const struct packet *packet, uint64_t *flags)
{
	_Atomic uint64_t *flow = region_words(context, REGION_REGISTERS) + ur_rcvtidflowtable +
				 bits(be32toh(packet->header.bth[1]), 15, 11);
	uint32_t psn = be32toh(packet->header.bth[2]);
	bool suppress = bits(le32toh(packet->header.kdeth.ver_tid_offset), 29, 29);
	uint64_t state = *flow;

	host_note(EVENT_EXPECTED);
	if (!(state & FLOW_VALID)) {
		suppress = false;
	} else if (bits(state, 30, 11) != bits(psn, 30, 11)) {
		*flags |= FLAGS_GENERATION_ERROR;
		if (!(state & FLOW_KEEPS_STALE_PAYLOAD))
			return state & FLOW_KEEPS_STALE_HEADER;
	} else if (bits(state, 10, 0) != bits(psn, 10, 0)) {
		*flags |= FLAGS_SEQUENCE_ERROR;
		if (!(state & FLOW_SURVIVES_SEQUENCE))
			return true;
	} else {
		/* The client writes this register too, and its value wins. */
		uint64_t seen = state;

		atomic_compare_exchange_strong(flow, &seen,
					       (state & ~UINT64_C(0x7ff)) | ((state + 1) & 0x7ff));
	}
	if (!place_payload(context, packet))
		*flags |= FLAGS_TID_ERROR;
	return *flags || !suppress || !(state & FLOW_MAY_SUPPRESS);
}
