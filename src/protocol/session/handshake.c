/*
 * The handshake. The side that connects sends its hello and may send requests right behind it;
 * they complete only once acknowledged, so a refusal fails them and loses nothing in silence.
 */
#include "protocol/session/handshake.h"

#include <inttypes.h>
#include <stdio.h>

#include "protocol/session/channel.h"
#include "protocol/session/identity.h"
#include "protocol/session/loss.h"
#include "protocol/session/observe.h"
#include "protocol/session/proof.h"
#include "protocol/session/rail.h"
#include "protocol/session/session.h"
#include "protocol/session/transmit.h"

static const struct {
	int error;
	const char *why;
} refusals[GOODBYES] = {
	[GOODBYE_WRONG_KEY] = { -FI_EACCES, "dropped: the endpoints have different auth keys, or "
					    "only one has a key" },
	[GOODBYE_WRONG_VERSION] = { -FI_EPROTO, "dropped: the peer has another wire version; run "
						"the same release of Weft on both sides" },
	[GOODBYE_WRONG_TYPE] = { -FI_EPROTO,
				 "dropped: one endpoint is FI_EP_MSG and the other FI_EP_RDM" },
};

void handshake_send_hello(struct channel *channel, const void *private_data, size_t size)
{
	const struct transport *transport = state_of(channel)->transport;
	const struct peer *peer = state_of(channel)->peer;
	const struct link *link = transport->link;
	struct wire_hello hello = { .incarnation = htole64(transport->incarnation),
				    .lost_to = htole64(peer ? peer->lost_to : 0),
				    .lost_from = htole64(peer ? peer->lost_from : 0),
				    .alias_count = (uint8_t)transport->alias_count,
				    .name_size = htole16((uint16_t)link->name_size),
				    .endpoint_type = htole16((uint16_t)transport->role->type),
				    .rank = htole32((uint32_t)(transport->rank + 1)) };
	struct iovec parts[] = {
		{ &hello, sizeof(hello) },
		{ (void *)link->name, link->name_size },
		{ transport->aliases, transport->alias_count * link->name_size },
		{ (void *)private_data, private_data ? min_size(size, PRIVATE_DATA_LIMIT) : 0 },
	};
	char payload[HELLO_LIMIT];
	_Alignas(8) uint8_t remote[ADDRESS_MAX];
	uint16_t local_port = 0;

	if (channel->ops->remote_address)
		channel->ops->remote_address(channel, remote, &local_port);
	hello.source_port = htole16(local_port);
	session_describe(channel, &hello);
	HOOKED(observe_hello(channel, &hello.token));
	proof_begin(channel);
	transmit_control(channel, OP_HELLO, WIRE_MAGIC, WIRE_VERSION, payload,
			 iov_gather(payload, parts, ARRAY_SIZE(parts)));
	rail_announce(channel);
}

void handshake_say_goodbye(struct channel *channel, enum goodbye reason, const void *private_data,
			   size_t size)
{
	channel->closing = true;
	state_of(channel)->blocked = false;
	transmit_control(channel, OP_GOODBYE, WIRE_MAGIC, reason, private_data,
			 private_data ? min_size(size, PRIVATE_DATA_LIMIT) : 0);
}

static void end_refused(struct channel *channel, enum goodbye reason)
{
	state_of(channel)->refusal = refusals[reason].why;
	channel_refuse(channel, refusals[reason].error, refusals[reason].why);
}

void handshake_turn_away(struct channel *channel, enum goodbye reason)
{
	handshake_say_goodbye(channel, reason, NULL, 0);
	end_refused(channel, reason);
}

bool handshake_admits(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data)
{
	enum opcode opcode = frame_opcode(control);
	bool opens = opcode == OP_HELLO || opcode == OP_RESUME;

	if (tag != WIRE_MAGIC || !(opens || frame_needs_no_proof(control)))
		channel_refuse(channel, -FI_EPROTO,
			       "dropped: the other end is not a Weft endpoint; every process of a "
			       "job must use the same library");
	else if (opcode != OP_GOODBYE && data != WIRE_VERSION)
		handshake_turn_away(channel, GOODBYE_WRONG_VERSION);
	else if (frame_length(control) > HELLO_LIMIT ||
		 (control & (FRAME_WANTS_ACK | FRAME_ACKS_MASK)))
		channel_violation(channel, "a malformed handshake");
	else if (opens && proof_is_due(channel))
		handshake_turn_away(channel, GOODBYE_WRONG_KEY);
	return state_of(channel)->phase != PHASE_DOWN;
}

/* Takes an address of this size off the frame, in its canonical form. */
static bool take_address(const struct transport *transport, struct frame *frame, size_t size,
			 void *result)
{
	_Alignas(8) uint8_t claimed[ADDRESS_MAX + 1] = { 0 }, address[ADDRESS_MAX];

	if (!size || size > ADDRESS_MAX || !frame_take(frame, claimed, size) ||
	    transport->class->addresses->canonical(transport->config.info->addr_format, claimed,
						   address) != (int)size)
		return false;
	memcpy(result, address, size);
	return true;
}

/* Takes the name and the aliases. */
static bool take_addresses(const struct transport *transport, struct frame *frame,
			   const struct wire_hello *hello, void *name, char *aliases)
{
	size_t size = le16toh(hello->name_size);

	if (hello->alias_count && (hello->alias_count > ALIAS_LIMIT || size > FI_NAME_MAX ||
				   !transport->class->addresses->hosts))
		return false;
	if (!take_address(transport, frame, size, name))
		return false;
	for (size_t i = 0; i < hello->alias_count; i++) {
		if (!take_address(transport, frame, size, aliases + i * size))
			return false;
	}
	return true;
}

void handshake_on_hello(struct channel *channel, struct frame *frame)
{
	struct channel_state *state = state_of(channel);
	const struct transport *transport = state->transport;
	_Alignas(8) char name[ADDRESS_MAX], aliases[ALIAS_LIMIT * FI_NAME_MAX];
	char private_data[PRIVATE_DATA_LIMIT];
	struct peer_hello peer_hello = { .name = name,
					 .aliases = aliases,
					 .private_data = private_data };
	struct wire_hello hello;

	if (state->phase != PHASE_NEW || state->resumes ||
	    !frame_take(frame, &hello, sizeof(hello)) ||
	    !take_addresses(transport, frame, &hello, name, aliases) ||
	    frame->length > sizeof(private_data)) {
		channel_violation(channel, "a malformed handshake");
	} else if (le16toh(hello.endpoint_type) != transport->role->type) {
		handshake_turn_away(channel, GOODBYE_WRONG_TYPE);
	} else if (!state->outbound && session_is_known(channel, &hello.token)) {
		channel_drop(channel, -FI_ECONNRESET);
	} else {
		peer_hello.name_size = le16toh(hello.name_size);
		peer_hello.alias_count = hello.alias_count;
		peer_hello.source_port = le16toh(hello.source_port);
		peer_hello.private_size = frame->length;
		frame_take(frame, private_data, frame->length);
		peer_hello.token = hello.token;
		peer_hello.lost_to = le64toh(hello.lost_to);
		peer_hello.lost_from = le64toh(hello.lost_from);
		peer_hello.flags = hello.flags;
		state->incarnation = le64toh(hello.incarnation);
		state->rank =
			le32toh(hello.rank) <= INT32_MAX ? (int)le32toh(hello.rank) - 1 : NO_RANK;
		channel_note_answer(channel);
		transport->role->on_hello(channel, &peer_hello);
		HOOKED(observe_answer(channel, &hello.token));
	}
}

void handshake_on_goodbye(struct channel *channel, struct frame *frame)
{
	struct channel_state *state = state_of(channel);
	const struct transport_role *role = state->transport->role;
	uint64_t reason = frame->data;

	if (reason < GOODBYES && refusals[reason].why) {
		end_refused(channel, (enum goodbye)reason);
		return;
	}
	if (proof_is_due(channel)) {
		channel_drop(channel, -FI_ECONNRESET);
		return;
	}
	if (state->resumes) {
		session_on_refusal(channel, frame);
		return;
	}
	if (reason == GOODBYE_REJECTED && role->rejected && !state->hello_received)
		role->rejected(channel, frame->payload,
			       min_size(frame->length, PRIVATE_DATA_LIMIT));
	/* A goodbye from an old incarnation must not mark its successor as having left. */
	if (reason == GOODBYE_CLOSED && state->peer &&
	    (!state->peer->channel || !state_of(state->peer->channel)->hello_received ||
	     state_of(state->peer->channel)->incarnation == state->incarnation))
		state->peer->left = true;
	channel_drop(channel, reason == GOODBYE_REJECTED ? -FI_ECONNREFUSED : -FI_ECONNRESET);
}

static void note_host(struct transport *transport, const struct peer *peer)
{
	const struct host_ops *hosts = transport->class->addresses->hosts;

	if (hosts && !hosts->same_host(peer->name, transport->link->name))
		transport->has_met_other_host = true;
}

static void connectionless_on_hello(struct channel *channel, const struct peer_hello *peer_hello)
{
	struct channel_state *state = state_of(channel);
	struct origin origin;
	struct peer *peer;

	if (rail_on_hello(channel, peer_hello))
		return;
	if (!identity_establish(channel, peer_hello, &origin)) {
		link_channel_down(channel, -FI_ENOMEM);
		return;
	}
	peer = state->peer;
	note_host(state->transport, peer);
	state->phase = state->transport->exiting ? PHASE_LEAVING : PHASE_OPEN;
	peer->was_up = true;
	peer->identity->rank = state->rank;
	peer->identity->died = peer->left = peer->inject_waits = false;
	peer->inject_error = 0;
	peer->retry.attempts = 0;
	if (!state->outbound) {
		session_open(channel, &peer_hello->token, origin.address, origin.size);
		handshake_send_hello(channel, NULL, 0);
		peer_choose_channel(peer, channel, peer_hello);
	} else if (peer_hello->flags & HELLO_ONE_WAY) {
		session_forbid_parking(channel);
	}
	loss_report(channel, peer_hello);
	/* The peer may have restarted, so check its parked sessions by resuming them. */
	for_each_channel(&peer->channels, other, peer_entry)
		session_wake(other);
	peer_update(peer);
}

const struct transport_role connectionless_role = { .type = FI_EP_RDM,
						    .on_hello = connectionless_on_hello };
