/*
 * The wire format. A frame is three little-endian words (control, tag, data) and a payload.
 * Links move the words in host order and convert them where they cross a network.
 *
 * control: bits 0-4 opcode, 5-10 flags, 11-18 receive context, 19-38 payload length,
 *          39-53 acknowledgements, 54-55 local hints, 56-63 the link's own.
 */
#ifndef WEFT_LINK_FRAME_H
#define WEFT_LINK_FRAME_H

#include <endian.h>

#include "base/compiler.h"

#define WIRE_MAGIC UINT64_C(0x0a0d1a0074666557) /* "Weft", and bytes that text transfers mangle */
#define WIRE_VERSION 2

#define FRAME_CONTEXT_SHIFT 11
#define FRAME_LENGTH_SHIFT 19
#define FRAME_ACKS_SHIFT 39
#define FRAME_CONTEXTS 256
#define FRAME_LENGTH_MAX (((size_t)1 << 20) - 1)
#define FRAME_ACKS_MAX 0x7fff

/* The peer's engine will acknowledge the frame, once it has been carried out. */
#define FRAME_WANTS_ACK (UINT64_C(1) << 8)

/*
 * From the engine to the link: the worker will make another pass before the application can learn
 * anything of this frame, so the link may hold it back until a task of its own runs, or until a
 * frame without the hint follows. The engine ignores hints and the link's bits on arrival.
 */
#define FRAME_MAY_WAIT (UINT64_C(1) << 55)
/*
 * With FRAME_MAY_WAIT: it ends no message, so it starts no burst. The rest of its message follows
 * at once, or it is an acknowledgement.
 */
#define FRAME_CONTINUES (UINT64_C(1) << 54)
#define FRAME_LINK_SHIFT 56

static inline size_t frame_length(uint64_t control)
{
	return (control >> FRAME_LENGTH_SHIFT) & FRAME_LENGTH_MAX;
}

static inline uint64_t frame_with_length(uint64_t control, size_t length)
{
	return control | (uint64_t)length << FRAME_LENGTH_SHIFT;
}

#endif
