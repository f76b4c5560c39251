/*
 * An operation is anything that outlasts the call or the frame that began it: a request of ours,
 * a reply waiting for room, or a payload on its way in. It ends exactly once, when its last hold
 * is released or when its channel goes down. Peers name it by an id with a generation.
 */
#ifndef WEFT_PROTOCOL_SESSION_OP_H
#define WEFT_PROTOCOL_SESSION_OP_H

#include "base/multimap.h"
#include "base/pool.h"
#include "hook/hook.h"
#include "object/endpoint.h"
#include "protocol/session/gate.h"
#include "protocol/session/state.h"
#include "protocol/session/wire.h"

#define OP_HEAD_SIZE (IOV_LIMIT * sizeof(struct wire_range) + sizeof(struct wire_rts))

/* An id is the index of a slot, and above it a generation from 1 to this. */
#define OP_INDEX_BITS 24
#define OP_GENERATION_MAX 0xffff

/* The longest explanation of an error. */
#define WHY_LIMIT 208

/* The replies that an operation accepts. */
#define EXPECT_CTS (1 << 0)
#define EXPECT_DATA (1 << 1)
#define EXPECT_DONE (1 << 2)

enum stage {
	STAGE_WAITING, /* no channel has been chosen */
	STAGE_FIRST,   /* its first frame is composed */
	STAGE_BODY,    /* its payload is going out in frames of their own */
	STAGE_SENT,
};

/* How far a read or write has got with direct access; see direct.h. */
enum directness {
	DIRECT_UNTRIED,
	DIRECT_DECLINED,
	DIRECT_CARRIED_OUT, /* only its notice is left to send */
};

/* Where fi_cancel finds an operation. */
enum listing {
	UNLISTED,
	LISTED,
	LISTED_BY_CONTEXT,
};

/* What a completion says of a message. */
struct envelope {
	struct receive_context *receiver;
	struct peer *peer;
	uint64_t flags;
	uint64_t tag;
	uint64_t data;
	size_t length;
};

struct op {
	struct list entry; /* on a backlog or a queue of replies, and later among the unacked */
	struct list channel_entry;
	struct transport *transport;
	struct peer *peer;	 /* a reference, for requests */
	struct channel *channel; /* once started */
	/* For requests: fits the first frame to the channel. Returns 0 or a negative error. */
	int (*compose)(struct op *op);
	void (*done)(struct op *op);
	void (*zcopy_done)(struct op *op, int result); /* set while the link has `zcopy` */
	unsigned int holds;
	unsigned int lent;	   /* of those, transfers that the link has */
	unsigned int reply_weight; /* its share of the peer's REPLY_WINDOW, once started */
	int error;
	uint8_t stage;
	uint8_t gate;
	uint8_t expects;     /* once the first frame is sent */
	uint8_t body_opcode; /* 0: there is no body */
	bool whole;	     /* the payload goes in the first frame, behind the head */
	bool wants_ack;
	bool registered;
	bool striped;
	bool offered;  /* its frame is an offer that may still be recalled */
	bool returned; /* it is back in the backlog after a direct access */
	bool kept;     /* the payload is a copy */
	uint8_t direct;
	uint8_t listed;
	uint8_t observed; /* nonzero under hooks; see observe.h */
	bool cancelled;	  /* reported, and uses no memory, but the peer has yet to end it */
	uint64_t id;	  /* 0 until it needs one */
	uint64_t remote_id;
	void *registration;
	void *buffer; /* freed with it */
	char *why;    /* the peer's words for the error */

	struct endpoint *endpoint; /* whose memory it uses */
	void *context;
	uint64_t flags;
	size_t size; /* as the application counts it */

	/* The payload, going out or coming in. Bytes that come in past the list are dropped. */
	const struct buffer *iov;
	size_t count;
	size_t length;
	size_t moved;

	/* The first frame. */
	uint64_t control;
	uint64_t tag;
	uint64_t data;
	const void *head;
	size_t head_size;

	/* All from here on starts undefined. */
	struct buffer own_iov[IOV_LIMIT];
	uint64_t own_head[OP_HEAD_SIZE / sizeof(uint64_t)];
	struct zcopy zcopy;
	uint64_t messages; /* sent on its channel, up to its first frame */
	uint64_t ticket;   /* of its offer */
	struct multimap_node listing;
	struct moment posted; /* if it is observed */
	struct envelope envelope;
	struct receive *receive;
	struct message *message;
	struct chunk *chunks[2]; /* with FI_HMEM in `flags`; see pipeline.h */
};

struct op_slot {
	struct op *op;
	uint32_t generation;
	uint32_t next_free;
};

struct op_table {
	struct pool pool;
	struct pool transfers;
	struct op_slot *slots;
	uint32_t slot_count;
	uint32_t first_free; /* slot_count if there is none */
	size_t requests;     /* accepted and not ended */
	/* The program's requests. The next cancellation moves these to the map. */
	struct list unindexed;
	struct multimap by_context;
};

void op_table_init(struct op_table *table);
void op_table_destroy(struct op_table *table);

/* With one hold. NULL without memory. */
struct op *op_new(struct transport *transport, void (*done)(struct op *));

/* An operation on behalf of a peer's frame. Without memory the channel fails, and it is NULL. */
struct op *op_new_reply(struct channel *channel, void (*done)(struct op *));

void op_attach(struct op *op, struct channel *channel);

/* Lets fi_cancel find the operation, or no longer. */
void op_list(struct op *op);
void op_unlist(struct op *op);

/* Copies a list of at most IOV_LIMIT elements. */
void op_set_payload(struct op *op, const struct buffer *iov, size_t count, size_t length);

/* What op_assign_id() will give next, or 0 if it must first make room. */
static inline uint64_t op_next_id(const struct op_table *table)
{
	uint64_t generation;

	if (table->first_free == table->slot_count)
		return 0;
	generation = table->slots[table->first_free].generation;
	generation = generation == OP_GENERATION_MAX ? 1 : generation + 1;
	return generation << OP_INDEX_BITS | table->first_free;
}

/* Returns 0 or -FI_ENOMEM. */
int op_assign_id(struct op *op);

/* The operation of this channel that has the id and expects the reply, or NULL. */
struct op *op_find(struct channel *channel, uint64_t id, unsigned int reply);

/* Takes a request of which the link has nothing off its channel, and puts it first in the backlog.
 */
void op_requeue(struct op *op);

/* Frees it without a completion. The link must have nothing of it. */
void op_discard(struct op *op);

/* Reports it now. It lives on as a cancelled one, until the peer has ended it. */
void op_report_early(struct op *op);

/* Ends it now, whatever its holds. The link must have nothing of it. */
void op_end(struct op *op, int error);

static inline void op_release(struct op *op)
{
	if (--op->holds == 0)
		op_end(op, 0);
}

/* Records the first error, with the peer's explanation if it sent one. */
void op_note_error(struct op *op, int error, const char *why, size_t size);

#endif
