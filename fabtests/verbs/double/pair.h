/* The double's queue pairs, between pair.c, which fills their queues, and wire.c. */
#ifndef VERBS_DOUBLE_PAIR_H
#define VERBS_DOUBLE_PAIR_H

#include "model.h"

#define MAX_PIECES 4
#define MAX_INLINE 256

struct buffers {
	uint64_t id;
	int count;
	struct ibv_sge pieces[MAX_PIECES];
};

struct receives {
	struct buffers *ring;
	uint32_t size, max_pieces;
	uint64_t posted, taken;
};

struct send {
	struct ibv_send_wr request;
	struct buffers buffers;
	size_t length;
	bool waited;
	uint8_t inlined[MAX_INLINE];
};

struct queue_pair {
	struct ibv_qp base;
	struct ibv_qp_cap limits;
	size_t pinned;
	struct receives own_receives, *receives;
	struct send *sends;
	uint64_t posted, done, freed;
	uint32_t peer;
	unsigned access;
	uint8_t reads_made, reads_served; /* at once */
	struct {
		uint8_t *bytes;
		struct ibv_sge range;
	} unplaced;
	bool stalled;
	bool must_listen;  /* iWARP's accepting side, until something has come */
	struct list entry; /* among those that have requests to carry out */
};

extern struct list busy_pairs;

static inline uint8_t *memory_at(uint64_t address)
{
	return (uint8_t *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* NULL once it is destroyed. */
struct queue_pair *find_pair(uint32_t number);
/* Puts it in the error state, and flushes both of its queues. */
void break_pair(struct queue_pair *pair);

#endif
