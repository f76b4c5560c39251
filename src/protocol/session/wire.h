/* What each frame means. All numbers are little-endian. */
#ifndef WEFT_PROTOCOL_SESSION_WIRE_H
#define WEFT_PROTOCOL_SESSION_WIRE_H

#include <rdma/fi_errno.h>

#include "link/frame.h"

#define FRAME_CONTEXT_SHIFT 11
#define FRAME_CONTEXTS 256

/*
 * opcode        tag         data     payload
 * HELLO         magic       version  wire_hello, name, aliases of its size, private data
 * GOODBYE       magic       reason   private data
 * RESUME        magic       version  wire_resume; stands in place of HELLO, in both directions
 * CHALLENGE     magic       version  a nonce, and from the acceptor its proof of the auth key
 * PROOF         magic       version  the opener's proof; HELLO or RESUME follows
 * ACK           -           -        -
 * FAIL          -           errno    why, as text; stands for one acknowledgement
 * THROTTLE      -           1 or 0   -
 * MESSAGE       tag         CQ data  the message
 * LONG_MESSAGE  tag         CQ data  its length; MORE frames follow
 * RTS           tag         CQ data  wire_rts; answered by CTS or DONE once matched
 * EAGER_RTS     tag         CQ data  the same for short device memory; answered even if unmatched
 * MORE          -           offset   the next bytes of the last LONG_MESSAGE or WRITE
 * CTS           sender's id our id   wire_cts: how many bytes to send as DATA, or to put
 * DATA          id          offset   bytes for the operation with that id; none after a put
 * DONE          id          errno    why, as text; ends an RTS, read or fetch without DATA
 * WRITE         access      CQ data  wire_ranges, then the bytes, a wire_rts or MORE frames
 * READ          access      -        wire_ranges, and a wire_rts with FRAME_KEYED
 * ATOMIC        access      CQ data  wire_ranges, operands, values to compare
 * RAILS         ticket      size     rails' names, each of that size; a rail's HELLO has the ticket
 * PIECE         id          offset   like DATA, but in any order and on any rail
 * PIECE_RTS     id          offset   wire_rts with a key, in place of a PIECE; then as an RTS
 * RECALL        id          0        the sender has cancelled that RTS; DONE if it is unmatched
 * RECALL        id          1        the sender has done that READ directly; ABORT if DATA is left
 * UNLOAD        id          -        the payload of that RTS, unasked; DONE if it is unmatched
 * ABORT         id or 0     -        why, or nothing; stands for the rest of DATA, or of MORE
 * LOSS          -           -        an older session of the sender has ended with frames missing
 *
 * A WRITE or READ with FRAME_CARRIED_OUT is a notice of a direct access, and only its ranges count.
 */
enum opcode {
	OP_HELLO = 1,
	OP_GOODBYE,
	OP_ACK,
	OP_FAIL,
	OP_THROTTLE,
	OP_MESSAGE,
	OP_LONG_MESSAGE,
	OP_RTS,
	OP_MORE,
	OP_CTS,
	OP_DATA,
	OP_DONE,
	OP_WRITE,
	OP_READ,
	OP_ATOMIC,
	OP_RAILS,
	OP_PIECE,
	OP_RESUME,
	OP_CHALLENGE,
	OP_PROOF,
	OP_RECALL,
	OP_UNLOAD,
	OP_ABORT,
	OP_LOSS,
	OP_PIECE_RTS,
	OP_EAGER_RTS,
	OPCODES
};

/* Which of a receive context's queues a message is for. */
enum queue_kind {
	QUEUE_MSG,
	QUEUE_TAGGED,
	QUEUE_COLLECTIVE,
	QUEUE_KINDS
};

#define FRAME_OPCODE_MASK UINT64_C(0x1f)
#define FRAME_QUEUE_SHIFT 5
#define FRAME_QUEUE_MASK (UINT64_C(3) << FRAME_QUEUE_SHIFT)
#define FRAME_CQ_DATA (UINT64_C(1) << 7)
#define FRAME_KEYED (UINT64_C(1) << 9) /* its wire_rts or wire_cts has a key */
#define FRAME_CONTEXT_MASK ((uint64_t)(FRAME_CONTEXTS - 1) << FRAME_CONTEXT_SHIFT)
#define FRAME_ACKS_MASK ((uint64_t)FRAME_ACKS_MAX << FRAME_ACKS_SHIFT)

#define RECALL_READ 1

enum goodbye {
	GOODBYE_CLOSED,
	GOODBYE_RETIRED,
	GOODBYE_REJECTED,
	GOODBYE_WRONG_KEY,
	GOODBYE_WRONG_VERSION,
	GOODBYE_WRONG_TYPE,
	GOODBYE_PROBE, /* in place of HELLO: the opener only wanted to know that we are there */
	/* The answers to a RESUME that fails. */
	GOODBYE_UNKNOWN, /* we never had that session, or have ended it with nothing left to say */
	GOODBYE_ENDED,
	GOODBYE_TRY_AGAIN, /* the private data is the session's generation */
	GOODBYES
};

/* The most that a connection request, or its answer, carries for the application. */
#define PRIVATE_DATA_LIMIT 256
/* Reads up to this size are copied as they arrive, so no later write can change their result. */
#define READ_COPY_LIMIT 4096
/* Longer messages always use rendezvous, since a receiver must find room for any eager one. */
#define EAGER_LIMIT ((size_t)64 << 20)
/* Bytes of operand in one atomic operation. */
#define ATOMIC_LIMIT ((size_t)16 * 1024)

/* Replies that an initiator may have outstanding from one peer, in bytes of the target's memory. */
#define REPLY_WINDOW ((size_t)2 << 20)

/* The most addresses, beside its name, that an endpoint tells its peers of. */
#define ALIAS_LIMIT 16

/* The secret name of a session, chosen by its opener. */
struct token {
	uint8_t bytes[16];
};

/* The acceptor cannot connect to the opener, so their connection is never parked. */
#define HELLO_ONE_WAY 1

struct wire_hello {
	uint64_t incarnation; /* a restarted endpoint's is above its predecessor's */
	/* 0, or the receiver's incarnation if its last session may have lost frames; see loss.h. */
	uint64_t lost_to;
	uint64_t lost_from;
	struct token token;
	uint8_t flags; /* unknown ones are ignored */
	uint8_t alias_count;
	uint16_t source_port; /* as the sender sees it, or 0; a tunnel changes it */
	uint16_t name_size;
	uint16_t endpoint_type;
	uint32_t rank; /* one more than the sender's, or 0. It only names the peer in reports. */
	uint32_t unused;
};

#define RESUME_FROM_OPENER 1 /* of the session */
#define RESUME_UNANSWERED 2  /* the opener has never had the acceptor's HELLO */

struct wire_resume {
	struct token token;
	uint64_t position;
	uint32_t generation; /* counts the session's connections, so that a late RESUME is known */
	uint32_t flags;
};

struct wire_rts {
	uint64_t length;
	uint64_t id;
	uint64_t address;
	uint64_t key;
};

/* Without FRAME_KEYED, only the length is sent. */
struct wire_cts {
	uint64_t length;
	uint64_t address;
	uint64_t key;
};

struct wire_range {
	uint64_t address;
	uint64_t length;
	uint64_t key;
};

_Static_assert(sizeof(struct wire_hello) == 56 && sizeof(struct wire_resume) == 32 &&
		       sizeof(struct wire_rts) == 32 && sizeof(struct wire_range) == 24,
	       "wire structs have no padding");

/* The access word: bits 0-3 ranges, 4-11 datatype, 12-19 operation, 20-23 form, 24-63 id. */
#define ACCESS_RANGES_MASK 0xf
#define ACCESS_DATATYPE_SHIFT 4
#define ACCESS_OP_SHIFT 12
#define ACCESS_FORM_SHIFT 20
#define ACCESS_ID_SHIFT 24
/* A write with a wire_rts has these in place of a datatype. */
#define ACCESS_IN_TURN (UINT64_C(1) << 4) /* it starts when earlier ones with this have ended */
#define ACCESS_NO_KEY (UINT64_C(1) << 5)

/* A frame as it arrives, for the handlers of opcodes. */
struct frame {
	uint64_t control;
	uint64_t tag;
	uint64_t data;
	const char *payload; /* may be unaligned, and may change if the peer is faulty: copy once */
	size_t length;
};

static inline enum opcode frame_opcode(uint64_t control)
{
	return (enum opcode)(control & FRAME_OPCODE_MASK);
}

/* Whether the frame may cross a channel whose ends have not proved the auth key. */
static inline bool frame_needs_no_proof(uint64_t control)
{
	enum opcode opcode = frame_opcode(control);

	return opcode == OP_CHALLENGE || opcode == OP_PROOF || opcode == OP_GOODBYE;
}

static inline enum queue_kind frame_queue(uint64_t control)
{
	return (enum queue_kind)((control & FRAME_QUEUE_MASK) >> FRAME_QUEUE_SHIFT);
}

static inline size_t frame_context(uint64_t control)
{
	return (control & FRAME_CONTEXT_MASK) >> FRAME_CONTEXT_SHIFT;
}

/* A peer's errno as one of our negative errors. */
static inline int wire_error(uint64_t number)
{
	return number && number < FI_ERRNO_MAX ? -(int)number : -FI_EOTHER;
}

/* Takes the next `size` bytes off the payload. Returns false if there are fewer. */
static inline bool frame_take(struct frame *frame, void *result, size_t size)
{
	if (frame->length < size)
		return false;
	__builtin_memcpy(result, frame->payload, size);
	frame->payload += size;
	frame->length -= size;
	return true;
}

#endif
