/*
 * The shortcut for a small read, write or atomic with nothing in its way. Its only frame is sent
 * straight from the request, and its operation is made afterwards, while the frame travels.
 */
#ifndef WEFT_PROTOCOL_TRANSFER_EARLY_H
#define WEFT_PROTOCOL_TRANSFER_EARLY_H

#include "protocol/session/direct.h"
#include "protocol/transfer/request.h"

struct early_frame {
	struct channel *channel;
	enum plan plan;
	uint64_t control; /* without the flags of transmit.c */
	uint64_t tag;
	uint64_t ticket; /* of an offer */
};

/*
 * Returns true if it has sent the frame that compose.c would have made. Making the operation then
 * cannot fail, and must come next, since the frame has its id. Gives up at anything unusual.
 */
bool early_send(struct context *context, const struct request *request, struct early_frame *frame);

#endif
