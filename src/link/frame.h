/*
 * A frame is three 64-bit words (control, tag, data) and a payload. A link must deliver all four as
 * it got them, apart from the top ten bits of control, and needs only frame_length(). The words are
 * in host order; a link that crosses a network sends them little-endian.
 *
 * control: bits 0-4 opcode, 5-10 flags, 11-18 receive context, 19-38 payload length,
 *          39-53 acknowledgements, 54-55 hints to the link, 56-63 the link's own.
 */
#ifndef WEFT_LINK_FRAME_H
#define WEFT_LINK_FRAME_H

#include <endian.h>

#include "base/compiler.h"

/* The tag and data of a channel's first frame. A link may use them in a preamble of its own. */
#define WIRE_MAGIC UINT64_C(0x0a0d1a0074666557) /* "Weft", and bytes that text transfers mangle */
#define WIRE_VERSION 2

#define FRAME_LENGTH_SHIFT 19
#define FRAME_LENGTH_MAX (((size_t)1 << 20) - 1)
#define FRAME_ACKS_SHIFT 39
#define FRAME_ACKS_MAX 0x7fff

/* The rest are hints, which a link may ignore. */

/* The peer's engine will acknowledge the frame, once it has been carried out. */
#define FRAME_WANTS_ACK (UINT64_C(1) << 8)
/*
 * The program may regard the frame as sent from now on, as it does an inject, and may exit next.
 * It is set for send() on a channel that is SAFE_WHEN_ACKED or SAFE_WHEN_DONE.
 */
#define FRAME_COMPLETED (UINT64_C(1) << 10)

/*
 * The worker will make another pass before the program can learn anything of this frame. So the
 * link may hold it back until a task of its own runs, or until a frame without the hint follows.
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
