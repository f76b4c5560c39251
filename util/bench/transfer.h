/*
 * The steps of the timed loops, inline so that a loop is the library's calls and little else.
 * bench->pending counts every operation that owes a completion.
 */
#pragma once

#include <sched.h>

#include <rdma/fi_tagged.h>

#include "bench.h"

/* True if the call must be repeated, after progress has had a chance to make room. */
static inline bool refused(struct bench *bench, ssize_t result, const char *call)
{
	if (__builtin_expect(!result, 1))
		return false;
	if (result != -FI_EAGAIN)
		fail_call(result, call);
	bench->pending -= tool_ep_poll(&bench->ep, TOOL_EP_BATCH, false);
	if (bench->options.blocking)
		sched_yield();
	return true;
}

static inline void await_all(struct bench *bench)
{
	while (bench->pending)
		bench->pending -= tool_ep_poll(
			&bench->ep, bench->pending < TOOL_EP_BATCH ? bench->pending : TOOL_EP_BATCH,
			bench->options.blocking);
}

static inline void *descriptor_for(const struct bench *bench, uint64_t tag)
{
	return tag == TAG_DATA ? bench->payload_descriptor : bench->ep.descriptor;
}

static inline void post_receive(struct bench *bench, void *buffer, size_t size, uint64_t tag,
				void *context)
{
	while (refused(bench,
		       fi_trecv(bench->ep.endpoint, buffer, size, descriptor_for(bench, tag),
				FI_ADDR_UNSPEC, tag, bench->ignore, context),
		       "fi_trecv"))
		;
	bench->pending++;
}

static inline void post_inject(struct bench *bench, const void *buffer, size_t size, uint64_t tag)
{
	while (refused(bench, fi_tinject(bench->ep.endpoint, buffer, size, bench->ep.peer, tag),
		       "fi_tinject"))
		;
}

static inline void post_send(struct bench *bench, const void *buffer, size_t size, uint64_t tag,
			     void *context)
{
	while (refused(bench,
		       fi_tsend(bench->ep.endpoint, buffer, size, descriptor_for(bench, tag),
				bench->ep.peer, tag, context),
		       "fi_tsend"))
		;
	bench->pending++;
}

static inline void send_ack(struct bench *bench)
{
	post_inject(bench, &bench->scratch->addend, 0, TAG_ACK);
}

static inline void await_ack(struct bench *bench)
{
	post_receive(bench, &bench->scratch->sink, 0, TAG_ACK, &bench->scratch->ack_context);
	await_all(bench);
}
