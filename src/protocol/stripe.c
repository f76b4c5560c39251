/* Cutting payloads into pieces, and putting them together. */
#include "protocol/stripe.h"

#include "protocol/channel.h"
#include "protocol/rail.h"

#define PIECE_SIZE (STRIPE_SIZE / 2)
/* Unacknowledged on one channel: 2 MiB, which is 160 microseconds at 100 Gbit/s. */
#define PIECE_WINDOW 8

static void deal(struct bundle *bundle);

static void piece_done(struct op *piece)
{
	struct channel_state *state = &piece->channel->state;
	struct op *whole = piece->context;

	state->pieces--;
	if (piece->error)
		op_note_error(whole, piece->error, NULL, 0);
	op_release(whole);
	if (!state->bundle)
		return;
	if (state->bundle->trunk->state.phase == PHASE_DOWN)
		channel_schedule(state->bundle->trunk);
	else
		deal(state->bundle);
}

/* Its caller moves the whole on. NULL if the channel has failed. */
static struct op *new_piece(struct channel *channel, struct op *whole, size_t offset, size_t length)
{
	struct op *piece = op_new_reply(channel, piece_done);

	if (!piece)
		return NULL;
	/* A closing channel ends its operations in order, and the whole must outlast its pieces. */
	list_remove(&piece->channel_entry);
	list_append(channel->state.ops.next, &piece->channel_entry);
	piece->context = whole;
	piece->iov = whole->iov;
	piece->count = whole->count;
	piece->moved = offset;
	piece->length = offset + length;
	whole->holds++;
	whole->striped = true;
	channel->state.pieces++;
	return piece;
}

/* The channel with the fewest pieces on their way out, or NULL if all have their fill. */
static struct channel *least_loaded(struct bundle *bundle)
{
	struct channel *best = bundle->trunk;

	list_for_each(&bundle->rails, struct channel, rail, state.peer_entry) {
		if (rail->state.outbound && rail->state.phase == PHASE_OPEN &&
		    rail->state.pieces < best->state.pieces)
			best = rail;
	}
	return best->state.pieces < PIECE_WINDOW ? best : NULL;
}

static void deal(struct bundle *bundle)
{
	struct channel *channel;

	while (!list_empty(&bundle->transfers) && (channel = least_loaded(bundle))) {
		struct op *whole = list_first(&bundle->transfers, struct op, entry);
		struct op *piece = new_piece(channel, whole, whole->moved,
					     min_size(whole->length - whole->moved, PIECE_SIZE));

		if (!piece) {
			link_channel_down(bundle->trunk, -FI_ENOMEM);
			return;
		}
		piece->stage = STAGE_BODY;
		piece->body_opcode = OP_PIECE;
		piece->remote_id = whole->remote_id;
		piece->wants_ack = true;
		list_append(&channel->state.streams, &piece->entry);
		channel_schedule(channel);
		whole->moved = piece->length;
		if (whole->moved == whole->length) {
			list_remove(&whole->entry);
			op_release(whole);
		}
	}
}

bool stripe_send(struct op *op)
{
	struct bundle *bundle = op->channel->state.bundle;

	if (!bundle || bundle->trunk != op->channel || op->length < STRIPE_SIZE)
		return false;
	rail_dial(bundle);
	if (list_empty(&bundle->rails))
		return false;
	op->striped = true;
	list_append(&bundle->transfers, &op->entry);
	deal(bundle);
	return true;
}

struct op *stripe_receive(struct channel *channel, const struct frame *frame)
{
	struct bundle *bundle = channel->state.bundle;
	struct op *whole = bundle ? op_find(bundle->trunk, frame->tag, EXPECT_DATA) : NULL;
	struct op *piece;

	if (!whole || whole == bundle->trunk->state.sink_op ||
	    frame->length > whole->length - whole->moved ||
	    frame->data > whole->length - frame->length) {
		channel_violation(channel, "data that nothing asked for");
		return NULL;
	}
	piece = new_piece(channel, whole, frame->data, frame->length);
	if (!piece)
		return NULL;
	piece->stage = STAGE_SENT;
	whole->moved += frame->length;
	if (whole->moved == whole->length) {
		whole->expects = 0;
		op_release(whole);
	}
	return piece;
}
