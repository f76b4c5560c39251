/*
 * The algorithms of the collectives. A schedule is one member's part in one call, as a list of
 * steps. Making it touches no buffer and knows nothing of endpoints.
 *
 * Sends and receives start without waiting; every other step first waits for all that have
 * started. Two members list their messages to each other in the same order and with the same
 * lengths. No member's schedule can end before every member has begun.
 */
#ifndef WEFT_EXTENSION_SCHEDULE_H
#define WEFT_EXTENSION_SCHEDULE_H

#include "base/arithmetic.h"
#include "memory/hmem.h"

#define SCHEDULE_MEMBER_LIMIT ((size_t)1 << 24)
/* The most sends and receives that are under way at once. */
#define SCHEDULE_WINDOW 32

/* A collective as the application called it, with ranks for addresses. */
struct collective_call {
	enum fi_collective_op kind;
	enum fi_datatype datatype;
	enum fi_op op;
	size_t count; /* of one slice, where there are slices */
	const void *input;
	void *output;
	void *input_desc;
	void *output_desc;
	const struct region_table *regions; /* NULL if the descriptors are to be ignored */
	const struct hmem *hmem;	    /* NULL if all memory is the host's */
	bool may_ask;			    /* as for hmem_classify() */
	size_t root;
	size_t rank;
	size_t members;
};

enum step_kind {
	STEP_SEND,
	STEP_RECEIVE,
	STEP_WAIT,
	STEP_COPY, /* the two may overlap */
	STEP_REDUCE,
};

struct step {
	enum step_kind kind;
	unsigned int partner;
	char *to;
	const char *from;
	size_t length;
};

struct schedule {
	struct collective_call call;
	struct step *steps; /* the last one waits */
	size_t count;
	size_t capacity;
	char *scratch;
	bool failed;
};

/* Takes a valid call. Returns 0 or -FI_ENOMEM; either way, schedule_free() follows. */
int schedule_make(struct schedule *schedule, const struct collective_call *call);
void schedule_free(struct schedule *schedule);

/* A step's memory, with its region if it lies in the input or the output. */
struct buffer schedule_buffer(const struct schedule *schedule, const void *address, size_t length);

/* Carries out a step that is no send or receive. Only a copy of device memory can fail. */
int schedule_compute(const struct schedule *schedule, const struct step *step,
		     struct device_error *error);

#endif
