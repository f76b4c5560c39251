/*
 * The send context: the PIO ring, its credits, and the checks that every packet must pass.
 *
 * The ring's two views are separate memory, and every free word holds a poison value that depends
 * on its position. A packet is complete once each word of each of its blocks has changed, in
 * whatever order. So a block that is left unpadded stalls the ring, as it would on an adapter.
 * This cannot see the width of a store, a word stored twice, or a load.
 */
#include "model.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Bits of the credit word */
enum {
	CREDITS_HALTED = 11,
	CREDITS_REQUESTED,
	CREDITS_THRESHOLD,
	CREDITS_ERROR
};

enum {
	PBC_RETURN_CREDITS = 25,
	THRESHOLD_PERCENT = 33
};

/* FECN, the error injectors, bypass, the header CRC selector and the interrupt */
#define PBC_FORBIDDEN UINT64_C(0xbdc00000)

static uint64_t poison[MAX_CREDITS * BLOCK_WORDS];

static uint64_t pbc_of(const struct hfi1_pkt_header *header)
{
	uint64_t pbc;

	memcpy(&pbc, header->pbc, sizeof(pbc));
	return le64toh(pbc);
}

/* Returns the rule that the header breaks, if any. The pkey is left to the caller. */
const char *send_check(const struct context *context, const struct hfi1_pkt_header *header)
{
	uint64_t pbc = pbc_of(header);
	unsigned link = be16toh(header->lrh[0]), words = bits(be16toh(header->lrh[2]), 11, 0);
	unsigned service_class = bits(link, 15, 12) | bits(pbc, 30, 30) << 4;

	if (bits(pbc, 11, 0) != words + 1)
		return "the lengths in the PBC and the LRH differ";
	if (words * 4 < PACKET_OVERHEAD || payload_length(header) > host.mtu)
		return "the length is outside the lane's limits";
	if (pbc & PBC_FORBIDDEN)
		return "the PBC has a bit that user packets may not set";
	if (bits(link, 1, 0) != 2 || bits(link, 11, 8))
		return "the LRH has a wrong version or next header";
	if (bits(be32toh(header->bth[1]), 23, 16) != KDETH_PREFIX)
		return "the destination QP is not a KDETH one";
	if (bits(be32toh(header->bth[0]), 31, 24) < 0xc0)
		return "the opcode is below 0xc0";
	if (be16toh(header->lrh[3]) != unit_lid(context->unit))
		return "the source LID is not the port's";
	if (bits(pbc, 15, 12) == 15 || bits(pbc, 15, 12) != sysfs_lane(service_class))
		return "the lane is not the service class's";
	if (le16toh(header->kdeth.jkey) != context->job_key)
		return "the job key is not the context's";
	return NULL;
}

void send_violation(const struct context *context, const char *rule)
{
	dprintf(STDERR_FILENO, "hfi1 model: LID %u context %u: bad packet: %s\n",
		unit_lid(context->unit), context->number, rule);
	host_note(EVENT_VIOLATION);
}

void send_report_credits(struct context *context, unsigned cause)
{
	if (context->frozen)
		return;
	context->blocks_reported = context->blocks_freed;
	/* Pairs with the client's load: it may refill the blocks as soon as it sees this. */
	*region_words(context, REGION_CREDITS) =
		context->blocks_freed % 2048 | context->halted << CREDITS_HALTED | 1U << cause;
}

void send_halt(struct context *context)
{
	context->halted = true;
	send_report_credits(context, CREDITS_ERROR);
}

void send_reset(struct context *context)
{
	size_t size = (size_t)context->sizes.credits * BLOCK;

	if (!poison[0])
		for (size_t word = 0; word < sizeof(poison) / sizeof(*poison); word++)
			poison[word] = host_random();
	memcpy(region_address(context, REGION_PIO), poison, size);
	memcpy(region_address(context, REGION_PIO_START), poison, size);
	context->blocks_freed = context->blocks_reported = 0;
	context->halted = context->frozen = false;
	*region_words(context, REGION_CREDITS) = 0;
}

/* Where a block of the packet at the head of the ring starts, in words */
static size_t block_start(const struct context *context, unsigned block)
{
	return (context->blocks_freed + block) % context->sizes.credits * BLOCK_WORDS;
}

static _Atomic uint64_t *view(const struct context *context, bool start)
{
	return region_words(context, start ? REGION_PIO_START : REGION_PIO);
}

static bool block_touched(const struct context *context, unsigned block, bool start)
{
	size_t word = block_start(context, block);

	return view(context, start)[word] != poison[word];
}

static bool block_full(const struct context *context, unsigned block)
{
	const _Atomic uint64_t *words = view(context, block == 0);
	size_t first = block_start(context, block);

	for (size_t word = first; word < first + BLOCK_WORDS; word++)
		if (words[word] == poison[word])
			return false;
	return true;
}

static void take_blocks(struct context *context, unsigned count, uint8_t *packet)
{
	for (unsigned block = 0; block < count; block++) {
		size_t first = block_start(context, block);
		void *words = view(context, block == 0) + first;

		memcpy(packet + (size_t)block * BLOCK, words, BLOCK);
		memcpy(words, poison + first, BLOCK);
	}
	context->blocks_freed += count;
}

static bool refuse(struct context *context, const char *rule)
{
	send_violation(context, rule);
	send_halt(context);
	return false;
}

/* Moves the packet at the head of the ring into packet, if all of it has been written. */
static bool take_packet(struct context *context, struct packet *packet)
{
	unsigned count;

	if (block_touched(context, 0, false))
		return refuse(context, "its first block was not written through the SOP view");
	if (!block_touched(context, 0, true))
		return false;
	count = (bits(le64toh(view(context, true)[block_start(context, 0)]), 11, 0) + 15) / 16;
	if (!count || count > sizeof(*packet) / BLOCK)
		return refuse(context, "the length is outside the lane's limits");
	if (context->blocks_freed + count - context->blocks_reported > context->sizes.credits)
		return refuse(context, "it was begun without enough credits");
	for (unsigned block = 0; block < count; block++) {
		if (block && block_touched(context, block, true))
			return refuse(context, "a later block was written through the SOP view");
		if (!block_full(context, block))
			return false;
	}
	take_blocks(context, count, (uint8_t *)packet);
	return true;
}

static bool send_one(struct context *context)
{
	static struct packet packet;
	const char *rule;

	if (context->halted || !take_packet(context, &packet))
		return false;
	if (!context->pkey)
		return refuse(context, "no pkey has been set");
	if (bits(be32toh(packet.header.bth[0]), 15, 0) != context->pkey)
		return refuse(context, "the pkey is not the context's");
	rule = send_check(context, &packet.header);
	if (rule)
		return refuse(context, rule);
	if (bits(pbc_of(&packet.header), PBC_RETURN_CREDITS, PBC_RETURN_CREDITS))
		send_report_credits(context, CREDITS_REQUESTED);
	else if (context->blocks_freed - context->blocks_reported >=
		 context->sizes.credits * THRESHOLD_PERCENT / 100)
		send_report_credits(context, CREDITS_THRESHOLD);
	host_note(EVENT_PIO);
	wire_send(&packet);
	fault_count_packet(context);
	return true;
}

/* Sends at most a ringful, so that a busy sender cannot starve reception. */
bool send_step(struct context *context)
{
	uint64_t first = context->blocks_freed;

	while (context->blocks_freed - first < context->sizes.credits && send_one(context))
		;
	return context->blocks_freed != first;
}
