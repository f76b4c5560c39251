/* Cutting payloads into pieces, and putting them together. */
#include "protocol/session/stripe.h"

#include "protocol/session/channel.h"
#include "protocol/session/rail.h"
#include "protocol/session/transmit.h"

#define PIECE_SIZE (STRIPE_SIZE / 2)
/* Unacknowledged on one channel: 2 MiB, which is 160 microseconds at 100 Gbit/s. */
#define PIECE_WINDOW 8
/* A registration has a fixed cost, so the pieces of a long payload that need one are longer. */
#define ZCOPY_PIECE_LIMIT ((size_t)2 << 20)

static void send_pieces(struct rail_set *rail_set);

static void piece_done(struct op *piece)
{
	struct channel_state *state = state_of(piece->channel);
	struct op *whole = piece->context;

	state->pieces--;
	if (piece->error)
		op_note_error(whole, piece->error, piece->why, piece->why ? strlen(piece->why) : 0);
	op_release(whole);
	if (!state->rail_set)
		return;
	if (state_of(state->rail_set->main_channel)->phase == PHASE_DOWN)
		channel_schedule(state->rail_set->main_channel);
	else
		send_pieces(state->rail_set);
}

/* The caller advances whole->moved. Returns NULL if the channel has failed. */
static struct op *new_piece(struct channel *channel, struct op *whole, size_t offset, size_t length)
{
	struct op *piece = op_new_reply(channel, piece_done);

	if (!piece)
		return NULL;
	/* A closing channel ends its operations in order, and the whole must outlast its pieces. */
	list_remove(&piece->channel_entry);
	list_append(state_of(channel)->ops.next, &piece->channel_entry);
	piece->context = whole;
	piece->iov = whole->iov;
	piece->count = whole->count;
	piece->moved = offset;
	piece->length = offset + length;
	whole->holds++;
	whole->striped = true;
	state_of(channel)->pieces++;
	return piece;
}

/* The channel with the fewest unacknowledged pieces, or NULL if every window is full. */
static struct channel *least_loaded(struct rail_set *rail_set)
{
	struct channel *best = rail_set->main_channel;

	for_each_channel(&rail_set->rails, rail, peer_entry) {
		if (state_of(rail)->outbound && state_of(rail)->phase == PHASE_OPEN &&
		    state_of(rail)->pieces < state_of(best)->pieces)
			best = rail;
	}
	return state_of(best)->pieces < PIECE_WINDOW ? best : NULL;
}

static size_t piece_size(const struct channel *channel, const struct op *whole)
{
	size_t size =
		channel->zcopy_pieces ? align_up(whole->length / PIECE_WINDOW, PIECE_SIZE) : 0;

	return min_size(max_size(size, PIECE_SIZE), ZCOPY_PIECE_LIMIT);
}

/* Offers the piece for the peer to get, or returns false. */
static bool send_rts(struct op *piece)
{
	struct channel *channel = piece->channel;
	size_t length = piece->length - piece->moved;
	struct buffer memory[IOV_LIMIT];
	struct remote_buffer key;
	struct wire_rts rts;

	if (!channel->zcopy_pieces || length < channel->zcopy_size ||
	    buffer_slice(memory, piece->iov, piece->count, piece->moved, length) != 1 ||
	    op_assign_id(piece) ||
	    channel->ops->register_buffer(channel, memory, PEER_GETS_MESSAGE, &key,
					  &piece->registration))
		return false;
	piece->registered = true;
	piece->stage = STAGE_SENT;
	piece->expects = EXPECT_CTS | EXPECT_DONE;
	rts = (struct wire_rts){ htole64(length), htole64(piece->id), htole64(key.address),
				 htole64(key.key) };
	transmit_control(channel, OP_PIECE_RTS | FRAME_KEYED, piece->remote_id, piece->moved, &rts,
			 sizeof(rts));
	return true;
}

static void send_pieces(struct rail_set *rail_set)
{
	struct channel *channel;

	while (!list_empty(&rail_set->transfers) && (channel = least_loaded(rail_set))) {
		struct op *whole = list_first(&rail_set->transfers, struct op, entry);
		struct op *piece = new_piece(
			channel, whole, whole->moved,
			min_size(whole->length - whole->moved, piece_size(channel, whole)));

		if (!piece) {
			link_channel_down(rail_set->main_channel, -FI_ENOMEM);
			return;
		}
		piece->remote_id = whole->remote_id;
		piece->wants_ack = true;
		if (!send_rts(piece)) {
			piece->stage = STAGE_BODY;
			piece->body_opcode = OP_PIECE;
			list_append(&state_of(channel)->streams, &piece->entry);
			channel_schedule(channel);
		}
		whole->moved = piece->length;
		if (whole->moved == whole->length) {
			list_remove(&whole->entry);
			op_release(whole);
		}
	}
}

bool stripe_send(struct op *op)
{
	struct rail_set *rail_set = state_of(op->channel)->rail_set;

	if (!rail_set || rail_set->main_channel != op->channel || op->length < STRIPE_SIZE ||
	    op->done == piece_done)
		return false;
	rail_connect(rail_set);
	if (list_empty(&rail_set->rails) && !op->channel->zcopy_pieces)
		return false;
	op->striped = true;
	list_append(&rail_set->transfers, &op->entry);
	send_pieces(rail_set);
	return true;
}

struct op *stripe_receive(struct channel *channel, const struct frame *frame, size_t length)
{
	struct rail_set *rail_set = state_of(channel)->rail_set;
	struct op *whole =
		rail_set ? op_find(rail_set->main_channel, frame->tag, EXPECT_DATA) : NULL;
	struct op *piece;

	if (!whole || whole == state_of(rail_set->main_channel)->sink_op ||
	    length > whole->length - whole->moved || frame->data > whole->length - length) {
		channel_violation(channel, "data that nothing asked for");
		return NULL;
	}
	piece = new_piece(channel, whole, frame->data, length);
	if (!piece)
		return NULL;
	piece->stage = STAGE_SENT;
	if (unlikely(whole->flags & FI_HMEM)) {
		/* Not every frame is acknowledged, so later pieces repeat a failure. */
		piece->flags = whole->flags & FI_REMOTE_WRITE;
		op_note_error(piece, whole->error, whole->why, whole->why ? strlen(whole->why) : 0);
		pipeline_begin(piece);
	}
	whole->moved += length;
	if (whole->moved == whole->length) {
		whole->expects = 0;
		op_release(whole);
	}
	return piece;
}
