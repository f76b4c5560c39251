/*
 * The memory and the socket messages that two processes share. Each channel has a `struct rings`: a
 * control block and a ring of cache lines for each direction. Each link has a `struct segment`,
 * which all of its peers map: a doorbell, and a pool that carries the link's longer payloads.
 *
 * Only the sender writes a ring. An entry is a header line and any further lines of payload. It
 * becomes visible when its control word, which is written last, has the current lap's bit, so a
 * sender that dies leaves no partial entry. A peer can change any of this memory at any time: read
 * a value once, and check that copy.
 */
#ifndef WEFT_SHM_LAYOUT_H
#define WEFT_SHM_LAYOUT_H

#include <stdatomic.h>
#include <sys/uio.h>

#include "link/frame.h"
#include "memory/device.h"

#define SHM_VERSION 2

/* The link's bits of the control word. */
#define ENTRY_LAP (UINT64_C(1) << 63)	/* set on the first lap, and on every second one */
#define ENTRY_SKIP (UINT64_C(1) << 62)	/* no frame; the rest of this lap is unused */
#define ENTRY_PIECE (UINT64_C(1) << 61) /* the header line holds a `piece` of the frame */
#define ENTRY_OFFER (UINT64_C(1) << 60) /* a whole frame that can be recalled; see offer.c */
#define ENTRY_VOID (UINT64_C(1) << 59)	/* an offer that is not to be delivered */

/* In a side's `gate`: the peer is recalling an offer, so this side must not take one. */
#define GATE_HELD (UINT64_C(1) << 63)

#define LINE_PAYLOAD 40
#define IN_RING UINT32_MAX

struct piece {
	uint32_t length;
	uint32_t offset; /* in the sender's pool; with IN_RING the bytes follow in the ring */
};

struct line {
	_Atomic uint64_t control;
	uint64_t tag;
	uint64_t data;
	union {
		char payload[LINE_PAYLOAD]; /* a longer one starts on the next line */
		struct piece piece;
	};
};

/* What a side needs its peer to do after the peer has sent a frame or has freed ring space. */
enum notify_mode {
	NOTIFY_NONE,	 /* nothing: this side polls the ring on every pass */
	NOTIFY_WAKE,	 /* wake this side if its segment says `asleep` */
	NOTIFY_DOORBELL, /* ring its doorbell too, since it may not be polling the ring */
};

#define COPY_IOV_LIMIT 15

/* A relay's pieces go through this many slots of the sender's pool in turn; see relay.c. */
#define RELAY_SLOTS 16
/* The fields of its two words. Both have the serial of the request, and a count of pieces. */
#define RELAY_PIECES UINT64_C(0x7fff)
#define RELAY_REFUSED UINT64_C(0x8000) /* no more pieces will come */
#define RELAY_SLOT_SHIFT 16	       /* the first of the slots */
#define RELAY_SERIAL_SHIFT 24

/* A receiver's request that the sender copy ranges of its private memory to its pool. */
struct relay {
	_Alignas(2 * CACHE_LINE) _Atomic uint64_t request; /* counts the pieces read; 0 if none */
	_Alignas(2 * CACHE_LINE) size_t count;
	uint64_t epoch; /* the sender's, when it registered the buffers; see struct guard */
	struct iovec ranges[COPY_IOV_LIMIT];
	_Alignas(2 * CACHE_LINE) _Atomic uint64_t answer; /* counts the pieces written */
};

/* Tells the peer why this side's socket has hung up. */
enum side_state {
	SIDE_CONNECTED, /* the process has died */
	SIDE_PARKED,	/* it has closed only the socket; see park.c */
	SIDE_CLOSED,
};

/*
 * One side's control block. Processors fetch cache lines in pairs, so fields that change at
 * different times are two lines apart.
 */
struct side {
	_Alignas(2 * CACHE_LINE) _Atomic uint32_t notify_mode;
	_Atomic uint32_t wants_room; /* wake it when ring space is freed */
	_Atomic uint32_t state;
	_Atomic uint64_t epoch;	  /* guard.epoch, which the peer checks before it reads */
	_Atomic uint64_t wake_id; /* names its link's wake socket */
	/* Its private struct ring_cursor for the peer's ring, once the socket has no more frames.
	 */
	const void *_Atomic cursor;
	_Alignas(2 *
		 CACHE_LINE) _Atomic uint64_t consumed; /* total lines read of the peer's ring */
	_Atomic uint64_t gate; /* the ticket of the last offer that this side has taken */
	/* The thread that is reading the peer's memory, or DEVICE_COPYING, or 0. */
	_Atomic int32_t reading_thread;
	struct relay relay; /* what this side asks of the peer */
};

/* A device is reading or writing the peer's memory; see ipc.c. */
#define DEVICE_COPYING (-1)

struct rings {
	struct side sides[2]; /* the connector's first */
	struct line lines[];  /* the ring that the connector writes, then the other */
};

#define SMALL_RINGS ((size_t)12 * 1024)
#define LARGE_RINGS ((size_t)128 * 1024)

#define DOORBELL_WORDS 64
#define DOORBELL_BITS (DOORBELL_WORDS * 64)
#define SLOT_SIZE ((size_t)16 * 1024)
#define SLOT_COUNT 64
#define POOL_SIZE (SLOT_COUNT * SLOT_SIZE)
/*
 * The slots start this far into a page. A large buffer from malloc starts 16 bytes into its own,
 * and a copy to a target that is just ahead of its source is slow; see memory/copy.c.
 */
#define POOL_SHIFT CACHE_LINE

/* Kernels for other processors may have pages of 4, 16 or 64 KiB. */
#ifdef __x86_64__
#define LARGEST_PAGE ((size_t)4 * 1024)
#else
#define LARGEST_PAGE ((size_t)64 * 1024)
#endif

/* An allocation of device memory that peers may map; see export.c. */
struct shared_export {
	_Atomic uint64_t serial; /* never repeats; 0 while the entry is free or being written */
	uint64_t kind;
	struct device_handle handle;
};

#define EXPORT_LIMIT 256
#define EXPORT_SPACE (LARGEST_PAGE > 32 * 1024 ? LARGEST_PAGE : (size_t)32 * 1024)

/*
 * A host buffer's key is the epoch of its registration. A device buffer's also has this bit and
 * the index of its export, and its address is an offset in that allocation.
 */
#define KEY_DEVICE (UINT64_C(1) << 63)
#define KEY_EXPORT_SHIFT 55
#define KEY_EPOCH_MASK ((UINT64_C(1) << KEY_EXPORT_SHIFT) - 1)

#define CLAIM_COUNT 64

/* A peer's thread that is reading or writing one of the link's regions; see exposure.c. */
struct claim {
	_Atomic uint64_t owner; /* 0, or see claim_owner() */
	const void *_Atomic region;
	struct iovec range; /* the remote list of its cross-memory call */
};

/* How peers reach a link's regions. Nothing in it is secret. */
struct access_page {
	const void *_Atomic card; /* the link's private struct card, or NULL */
	uint64_t cookie;
	_Atomic uint64_t generation; /* grows when what peers know of a region may be wrong */
	uint32_t counts_reads;
	_Atomic uint32_t visited; /* some peer has begun to look regions up */
	_Alignas(CACHE_LINE) struct claim claims[CLAIM_COUNT];
};

static inline uint64_t claim_owner(pid_t process, pid_t thread, bool writes)
{
	return (uint64_t)process << 32 | (uint64_t)thread << 1 | writes;
}

static inline pid_t owner_process(uint64_t owner)
{
	return (pid_t)(owner >> 32);
}

static inline pid_t owner_thread(uint64_t owner)
{
	return (pid_t)((uint32_t)owner >> 1);
}

/* The padding, which is never touched, makes each part start a page. */
struct segment {
	union {
		struct {
			_Atomic uint64_t summary; /* a bit for each word of the doorbell */
			_Atomic uint64_t doorbell[DOORBELL_WORDS];
			_Alignas(2 * CACHE_LINE) _Atomic uint32_t asleep;
			/* The remote iovs of the current process_vm_readv; see await_reader(). */
			_Alignas(2 * CACHE_LINE) struct iovec sources[COPY_IOV_LIMIT + 1];
			_Alignas(2 * CACHE_LINE) struct access_page access;
		};
		char padding[LARGEST_PAGE];
	};
	union {
		struct shared_export exports[EXPORT_LIMIT];
		char export_padding[EXPORT_SPACE];
	};
	char before_pool[POOL_SHIFT];
	char pool[POOL_SIZE];
};

/* Peers map a segment in two parts, and the second read-only. */
#define SEGMENT_HEAD offsetof(struct segment, before_pool)
#define SEGMENT_TAIL (POOL_SHIFT + POOL_SIZE)

/*
 * In each side's private memory. The peer reads it at the end of every cross-memory copy, to check
 * that it read the right process and that no buffer was revoked meanwhile.
 */
struct guard {
	uint64_t cookie; /* fixed while the channel is open, and then 0 */
	uint64_t epoch;	 /* grows whenever a registered buffer is revoked */
};

/* Each side's first message on the socket. */
struct preamble {
	uint64_t magic;
	uint32_t version;
	uint32_t doorbell_bit; /* the bit to set in its doorbell */
	uint64_t cookie;
	void *guard_address;
};

enum packet_kind {
	PACKET_FRAME = 1, /* a frame, or its next piece */
	PACKET_RINGS,	  /* from the connector, with a descriptor */
	PACKET_SEGMENT,	  /* with a descriptor; this side's later frames are in its ring */
};

#define PACKET_PAYLOAD ((size_t)16 * 1024)

/* The header of each later message on the socket, except that a single byte is a wake-up. */
struct packet {
	uint64_t kind;
	uint64_t control;
	uint64_t tag;
	uint64_t data;
};

_Static_assert(sizeof(struct line) == CACHE_LINE && sizeof(struct rings) == 1536 &&
		       offsetof(struct segment, exports) == LARGEST_PAGE,
	       "the layout is part of SHM_VERSION");

/* The lines of an entry that carries this much payload after its header line. */
static inline uint32_t entry_lines(size_t length)
{
	return 1 + (uint32_t)((length + CACHE_LINE - 1) / CACHE_LINE);
}

/* The lines of a frame that is whole in the ring. */
static inline uint32_t frame_lines(size_t length)
{
	return length <= LINE_PAYLOAD ? 1 : entry_lines(length);
}

#endif
