/*
 * A group runs its members' collectives, one after another, as messages in a match queue of their
 * own. The first failure breaks it for good: the member that sees it sends a failure notice, every
 * member passes that on, and all their calls fail from then on.
 *
 * Everything here is called inside the endpoint's worker.
 */
#ifndef WEFT_EXTENSION_GROUP_H
#define WEFT_EXTENSION_GROUP_H

#include "extension/rank_map.h"
#include "extension/schedule.h"
#include "protocol/endpoint/context.h"

/* One call of the application, or the join. */
struct collective_op {
	struct list entry;
	struct schedule schedule;
	size_t next_step;
	bool is_join; /* its ranks are the rank map's numbers, and it reports to the EQ */
	uint32_t signature;
	uint64_t flags;
	void *context;
};

/* A send or receive that is under way. */
struct group_transfer {
	struct completion_hook hook;
	struct group *group;
	size_t partner;
	const struct step *step;
	bool may_retry;
	bool must_retry;
};

struct group {
	struct fid_mc fid;
	struct context *context;
	struct rank_map rank_map;
	uint64_t id; /* the same at every member */
	uint64_t joined_at;

	/* Managed by join_sequence.c. */
	struct join_sequence *sequence;
	struct list joining_entry;
	uint64_t number; /* of the join */
	bool renumbered;
	bool notice_due;
	bool probing_next;
	size_t probes_pending;
	struct completion_hook probe_hook;
	struct completion_hook next_probe_hook; /* for the member that gets the join's notice */

	struct list ops; /* the first is running */
	size_t op_count;
	uint64_t call_count;
	struct group_transfer transfers[SCHEDULE_WINDOW];
	size_t transfers_used;
	size_t transfers_pending;
	struct task task;

	/* The receive for failure notices, which in a broken group discards every message. */
	struct completion_hook notice_hook;
	bool notice_posted;
	size_t straggler; /* a member that has yet to learn of the failure, or NO_MEMBER */

	bool restarting; /* the join waits for the transfers that had the group's old id */
	bool joined;
	bool closed; /* by the application */
	bool stopped;
	bool failure_sent;
	int error;
	size_t failed_member;
	struct device_error copy_error; /* its reason is empty unless a copy broke the group */

	/* Managed by collective.c. */
	struct list entry;
	struct hash_node node;
	atomic_bool driven_by_eq;
};

/* Takes a zeroed group with its context, rank map and id. It then runs `join`, which it owns. */
void group_start(struct group *group, struct collective_op *join);

/* For a group whose id has changed while its join is unfinished: runs the join again. */
void group_restart(struct group *group);

/* The tag of messages to that member of the group with that id. */
uint64_t group_tag(uint64_t id, size_t number);

/* Sends a member an empty message with CQ data. A failure to send it is ignored. */
void group_notify(struct group *group, size_t number, uint64_t tag, uint64_t data);

/* Takes the operation over. */
void group_submit(struct group *group, struct collective_op *op);

/*
 * Fails what is unfinished. Returns true if the group may be destroyed. A broken one must stay for
 * as long as its endpoint, because other members' sends may be waiting to be discarded.
 */
bool group_close(struct group *group);

/* For an endpoint that is closing: posts nothing more, and reports nothing more. */
void group_stop(struct group *group);

/* After group_close() or group_stop(), once none of its transfers is pending. */
void group_destroy(struct group *group);

/* NULL without memory. */
struct collective_op *collective_op_new(const struct collective_call *call, uint64_t flags,
					void *context);
void collective_op_free(struct collective_op *op);

#endif
