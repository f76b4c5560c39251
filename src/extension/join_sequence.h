/*
 * A join sequence numbers an endpoint's joins with one set of members. A group's id comes from that
 * number, so members agree on it without exchanging a message.
 *
 * An endpoint that has taken a member's address starts from zero, and must catch up. So each member
 * sends the number of each join to the next member of the rank map, in a notice. A gap in those
 * numbers shows the receiver that there were joins before its time. It then renumbers its own
 * unfinished joins and starts them again, which passes the news on to the next member.
 *
 * Everything here is called inside the endpoint's worker.
 */
#ifndef WEFT_EXTENSION_JOIN_SEQUENCE_H
#define WEFT_EXTENSION_JOIN_SEQUENCE_H

#include "extension/group.h"

struct join_sequence {
	struct context *context;
	uint64_t digest;     /* the rank map's */
	size_t self;	     /* this member's number in the rank map */
	uint64_t joins;	     /* the number of the next join */
	uint64_t expected;   /* the number in the next notice, if there is no gap */
	bool confirmed;	     /* a join has succeeded, so the count is right */
	struct list joining; /* the groups whose joins are unfinished, oldest first */

	/* The receive for notices. */
	struct completion_hook notice_hook;
	bool notice_posted;
	bool has_notice;
	uint64_t notice; /* its CQ data, until the task has read it */
	struct task task;

	/* Managed by collective.c. */
	struct list entry;
	struct hash_node node;
};

/* NULL without memory. */
struct join_sequence *join_sequence_new(struct context *context, const struct rank_map *rank_map);

/* Numbers the group, and starts it as group_start() does. */
void join_sequence_start_group(struct join_sequence *sequence, struct group *group,
			       struct collective_op *join);

/* Sends the notice of the group's join, if `member` is the next in the rank map. */
void join_sequence_notify(struct group *group, size_t member);

/*
 * Sends a probe over each connection that we have to a member. One may lead to a dead endpoint that
 * had the member's address. The probe ends that connection, which would otherwise break the group
 * in a later call. The join waits for the probes, so every live member is still there to answer.
 */
void join_sequence_probe(struct group *group);

/*
 * Sends the notices that are due, in order. One waits while an older join is probing the next
 * member, since that join's notice may have to be sent again.
 */
void join_sequence_send_notices(struct join_sequence *sequence);

/*
 * Whether the group's join must wait. Until the count is confirmed only the oldest join runs, since
 * a later one's number may turn out to be that of another join at the other members.
 */
bool join_sequence_blocks(const struct group *group);

/* The group's join has succeeded or failed. */
void join_sequence_end_join(struct group *group);

/* For an endpoint that is closing. The join sequence may be freed once its groups have been. */
void join_sequence_stop(struct join_sequence *sequence);

#endif
