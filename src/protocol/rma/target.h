/* The target's half of RMA and atomics. */
#ifndef WEFT_PROTOCOL_RMA_TARGET_H
#define WEFT_PROTOCOL_RMA_TARGET_H

#include "protocol/session/op.h"

void target_on_write(struct channel *channel, struct frame *frame);
void target_on_read(struct channel *channel, struct frame *frame);
void target_on_recall(struct channel *channel, struct frame *frame);
void target_on_atomic(struct channel *channel, struct frame *frame);

#endif
