/*
 * The optional part of the link contract for direct access: a read or write that the initiator's
 * link carries out alone, with no help from the target's program.
 *
 * The engine keeps every order in force, and FI_FENCE. After an access that has CQ data or that the
 * target counts, it sends a notice: the access's frame with FRAME_CARRIED_OUT and no data. Whatever
 * the link declines goes as frames, which the target checks, so to decline is never wrong.
 *
 * The initiator's buffers are always the host's. A link must decline an access to a region whose
 * kind is not FI_HMEM_SYSTEM, unless its device can reach that memory.
 */
#ifndef WEFT_LINK_DIRECT_H
#define WEFT_LINK_DIRECT_H

#include "link/link.h"

/* The longest write that is offered with its data. */
#define OFFER_DATA_LIMIT ((size_t)32 * 1024)

/* In a frame for a read or write: the initiator has carried it out, so the target only counts it.
 */
#define FRAME_CARRIED_OUT (UINT64_C(1) << 5)

enum route {
	ROUTE_FRAMES,
	ROUTE_DIRECT,
	/* For a link with `offer`. */
	ROUTE_DIRECT_OR_OFFER, /* offer it if it would have to wait for earlier operations */
	ROUTE_OFFER,
};

/* It lasts only for the call that it is passed to. */
struct direct_request {
	/* FI_READ or FI_WRITE, and any of FI_INJECT, FI_REMOTE_CQ_DATA and FI_DELIVERY_COMPLETE. */
	uint64_t flags;
	bool repeats; /* the target has begun this read as an offer: decline if it counts reads */
	size_t range_count;
	/* With the program's addresses and keys. Their lengths add up to the zcopy's, maybe 0. */
	struct fi_rma_iov ranges[IOV_LIMIT];
};

struct direct_ops {
	/* Asked for each read or write, perhaps many times, and perhaps before the handshake. */
	enum route (*route)(struct channel *channel, uint64_t flags, size_t length);
	/*
	 * Returns 0 when done, LINK_PENDING until link_zcopy_done(), LINK_DECLINED, -FI_EAGAIN for
	 * "not now", or another error, which fails the operation and not the channel. The link must
	 * not reach a peer that the handshake could still refuse. After -FI_EAGAIN, a link without
	 * `offer` owes link_channel_writable().
	 *
	 * With FI_INJECT the program may never poll again, and the memory is the engine's copy
	 * unless the link has `offer`. So such an access must not be left pending if it needs a
	 * notice.
	 */
	int (*access)(struct channel *channel, struct zcopy *zcopy,
		      const struct direct_request *request);

	/* ---- Optional from here on ---- */

	/*
	 * Which of FI_ORDER_RAR, RAW, WAR and WAW the link keeps among pending accesses. Those then
	 * end in order, and if one is declined, so are all the later ones. FI_ORDER_SAW says that a
	 * pending write is never declined, and that later frames arrive after its data.
	 */
	uint64_t order;
	/*
	 * Whether the peer has finished with every frame that `matters` and was sent before the
	 * offer with this ticket, or with UINT64_MAX before now.
	 */
	bool (*has_read)(struct channel *channel, uint64_t ticket,
			 bool (*matters)(uint64_t control));

	/*
	 * For a link on which frames are the faster way to a target that is polling. It needs
	 * has_read, and leaves no access pending. An offer is a frame that its sender can take back
	 * until the peer begins on it, and that the peer carries out, get included, in the pass in
	 * which it begins.
	 *
	 * `offer` is like send, for a list of up to IOV_LIMIT + 1 buffers, and gives a ticket.
	 */
	int (*offer)(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data,
		     const struct buffer *iov, size_t count, uint64_t *ticket);
	/*
	 * Does `access` in an offer's place, and ends it at once; the peer gets no further
	 * meanwhile. After 0 the frame arrives as a notice that wants no acknowledgement, and after
	 * an error not at all. After LINK_DECLINED or -FI_EAGAIN it is as it was, and -FI_EALREADY
	 * means that the peer has begun on it.
	 *
	 * With FI_INJECT the zcopy's memory may be gone: the data is the end of the frame's
	 * payload.
	 */
	int (*recall)(struct channel *channel, uint64_t ticket, struct zcopy *zcopy,
		      const struct direct_request *request);

	/* `access` is given local buffers in device memory too, and declines what it cannot reach.
	 */
	bool takes_device;
};

/* What an initiator has to know of a target, beside its regions. */
struct exposure {
	struct region_table *regions;	 /* NULL for a passive endpoint */
	const struct endpoint *endpoint; /* a region that is bound to another is out of reach */
	uint64_t counted;		 /* FI_READ or FI_WRITE if the endpoint counts those */
	bool has_key;
	uint8_t key[32]; /* the SHA-256 of the auth key */
};

/* These may be called from anywhere, from the link's start onward. */
struct exposure link_exposure(const struct link *link);
/* Whether the handshake has ended, and the channel has not. */
bool link_channel_is_open(const struct channel *channel);

#endif
