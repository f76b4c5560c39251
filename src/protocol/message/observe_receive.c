/* Describes receives and unexpected messages to the hooks. */
#include "protocol/message/observe_receive.h"

#include "hook/summary.h"

void observe_receive_post(const struct receive *receive)
{
	const struct pattern *pattern = &receive->posted.pattern;
	struct hook_peer peer;
	struct event event;

	if (!event_start(&event, EVENT_BEGIN, hook_operation_name(receive->flags), hook_now(),
			 (uintptr_t)receive))
		return;
	if (pattern->source) {
		observe_describe_peer(&peer, pattern->source, NULL);
		event_peer(&event, &peer);
	}
	event_number(&event, "room", receive->length);
	if (receive->flags & FI_TAGGED)
		event_hex(&event, "tag", pattern->tag);
	if ((receive->flags & FI_TAGGED) && pattern->ignore)
		event_hex(&event, "ignore", pattern->ignore);
	event_write(&event);
}

static void describe(struct hook_transfer *transfer, const struct envelope *envelope,
		     bool rendezvous)
{
	transfer->flags = envelope->flags;
	transfer->tag = envelope->tag;
	transfer->length = envelope->length;
	transfer->protocol = rendezvous ? "rendezvous" : "eager";
	observe_describe_peer(&transfer->peer, envelope->peer, envelope->peer->channel);
}

void observe_receive_end(const struct receive *receive, const struct envelope *envelope, int error)
{
	bool is_piece = receive->flags & RECEIVE_PIECE;
	struct hook_transfer transfer;

	/* Without FI_RECV it is an owner provider's, which posted it where we do not see. */
	if (!(hooks_enabled & HOOK_TRACE) || !(receive->flags & FI_RECV))
		return;
	if (envelope)
		describe(&transfer, envelope, receive->flags & RECEIVE_BY_RENDEZVOUS);
	hook_span(is_piece ? EVENT_STEP : EVENT_END, hook_operation_name(receive->flags),
		  hook_now(), is_piece ? receive->buffer : receive, envelope ? &transfer : NULL,
		  error);
}

void observe_unexpected(const struct message *message, enum event_phase phase)
{
	struct hook_transfer transfer;

	if (phase == EVENT_BEGIN)
		summary_count_unexpected();
	if (!(hooks_enabled & HOOK_TRACE))
		return;
	if (phase == EVENT_BEGIN)
		describe(&transfer, &message->envelope, !message->has_payload);
	hook_span(phase, "unexpected", hook_now(), message, phase == EVENT_BEGIN ? &transfer : NULL,
		  0);
}
