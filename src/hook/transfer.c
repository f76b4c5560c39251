/* Turns transfers into events and counts. */
#include "hook/transfer.h"

#include <stdio.h>

#include "base/launch.h"
#include "hook/summary.h"

void event_peer(struct event *event, const struct hook_peer *peer)
{
	char name[24];

	if (peer->rank == NO_RANK) {
		event_text(event, "peer", peer->address);
	} else {
		snprintf(name, sizeof(name), "rank %d", peer->rank);
		event_word(event, "peer", name);
	}
	if (peer->path)
		event_word(event, "path", peer->path);
}

void event_transfer(struct event *event, const struct hook_transfer *transfer)
{
	event_peer(event, &transfer->peer);
	event_number(event, "bytes", transfer->length);
	if (transfer->flags & FI_TAGGED)
		event_hex(event, "tag", transfer->tag);
	if (transfer->protocol)
		event_word(event, "protocol", transfer->protocol);
}

void hook_span(enum event_phase phase, const char *name, struct moment at, const void *id,
	       const struct hook_transfer *transfer, int error)
{
	struct event event;

	if (!event_start(&event, phase, name, at, (uintptr_t)id))
		return;
	if (transfer)
		event_transfer(&event, transfer);
	event_error(&event, error);
	event_write(&event);
}

static void record(const struct hook_transfer *transfer, bool sent, struct moment at,
		   uint64_t arrow)
{
	struct event event;

	summary_count_transfer(transfer, sent);
	if (!event_start(&event, EVENT_MARK, sent ? "sent" : "arrived", at, 0))
		return;
	if (arrow)
		event_arrow(&event, arrow, sent);
	event_transfer(&event, transfer);
	if (transfer->flags & (FI_RMA | FI_ATOMIC))
		event_word(&event, "access", hook_operation_name(transfer->flags));
	event_write(&event);
}

void hook_sent(const struct hook_transfer *transfer, struct moment at, uint64_t arrow)
{
	record(transfer, true, at, arrow);
}

void hook_arrived(const struct hook_transfer *transfer, uint64_t arrow)
{
	record(transfer, false, hook_now(), arrow);
}
