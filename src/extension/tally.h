/*
 * A tally numbers an endpoint's joins with one set of members. Members that count alike give a
 * group the same id without waiting for a message.
 *
 * An endpoint that has taken a member's address starts from zero, and must catch up. So each member
 * sends the number of each join to the next member of the lineup, in a notice. A gap in those
 * numbers shows the receiver that there were joins before its time. It then renumbers its own
 * unfinished joins and starts them again, which passes the news on to the next member.
 *
 * Everything here is called inside the endpoint's worker.
 */
#ifndef WEFT_EXTENSION_TALLY_H
#define WEFT_EXTENSION_TALLY_H

#include "extension/group.h"

struct tally {
	struct context *context;
	uint64_t digest;     /* the lineup's */
	size_t self;	     /* this member's number in the lineup */
	uint64_t joins;	     /* the number of the next join */
	uint64_t expected;   /* the number in the next notice, if there is no gap */
	bool confirmed;	     /* a join has succeeded, so the count is right */
	struct list joining; /* the groups whose joins are unfinished, oldest first */

	/* The receive for notices. */
	struct completion_hook listener;
	bool listening;
	bool has_notice;
	uint64_t notice; /* its CQ data, until the task has read it */
	struct task task;

	/* The endpoint's. */
	struct list entry;
	struct hash_node node;
};

/* NULL without memory. */
struct tally *tally_new(struct context *context, const struct lineup *lineup);

/* Numbers the group, and starts it as group_start() does. */
void tally_start_group(struct tally *tally, struct group *group, struct job *join);

/* Sends the notice of the group's join, if this member is the one that it is for. */
void tally_notify(struct group *group, size_t member);

/*
 * Whether the group's join must wait. Until the count is confirmed only the oldest join runs, since
 * a later one's number may turn out to be that of another join at the other members.
 */
bool tally_holds(const struct group *group);

/* The group's join has succeeded or failed. */
void tally_end_join(struct group *group);

/* For an endpoint that is closing. The tally may be freed once its groups have been. */
void tally_stop(struct tally *tally);

#endif
