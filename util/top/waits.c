/* The graph of who waits for whom: its cycles, and the receives that nearly have their message. */
#include <stdlib.h>
#include <string.h>

#include "job.h"

static void add_wait(struct party *party, struct wait wait)
{
	party->waits = enlarge(party->waits, party->wait_count, sizeof(wait));
	party->waits[party->wait_count++] = wait;
}

static void add_waits(struct party *party, const struct view *view)
{
	const struct snapshot *snapshot = &view->snapshot;

	for (size_t i = 0; i < snapshot->endpoint.operation_count; i++) {
		const struct snapshot_operation *operation = &snapshot->operations[i];

		if (operation->role == SNAPSHOT_MESSAGE || operation_is_standing(view, operation))
			continue;
		add_wait(party,
			 (struct wait){
				 party, view->operation_parties[i], view, operation,
				 .firm = !strcmp(operation->state, SNAPSHOT_AWAITS_MESSAGE) ||
					 !strcmp(operation->state, SNAPSHOT_AWAITS_RECEIVE) });
	}
	/* An inject that is turned away leaves no operation. */
	for (size_t i = 0; i < snapshot->endpoint.peer_count; i++) {
		const struct snapshot_peer *peer = &snapshot->peers[i];

		if (!strcmp(peer->state, "full") || !strcmp(peer->state, "connecting"))
			add_wait(party,
				 (struct wait){ party, view->peer_parties[i], view, .peer = peer });
	}
}

size_t group_add_waiters(const struct job *job, struct group *group)
{
	bool *is_member = allocate(job->parties.count, sizeof(*is_member));
	size_t first = group->count, direct = 0;

	for (size_t i = 0; i < first; i++)
		is_member[group->members[i]->index] = true;
	for (size_t i = 0; i < group->count; i++) {
		for (struct wait *wait = group->members[i]->waiters; wait;
		     wait = wait->next_waiter) {
			if (is_member[wait->from->index])
				continue;
			is_member[wait->from->index] = true;
			group_add(group, wait->from);
			direct += i < first;
		}
	}
	free(is_member);
	return direct;
}

void job_find_waits(struct job *job)
{
	struct group excused = { 0 };

	for (size_t i = 0; i < job->parties.count; i++) {
		struct party *party = job->parties.members[i];
		bool stuck = party->condition == CONDITION_WAITING;

		for (size_t j = 0; stuck && j < party->process->view_count; j++)
			add_waits(party, &party->process->views[j]);
		for (size_t j = 0; j < party->wait_count; j++) {
			struct wait *wait = &party->waits[j];

			stuck &= wait->firm;
			if (wait->to) {
				wait->next_waiter = wait->to->waiters;
				wait->to->waiters = wait;
			}
		}
		if (!stuck)
			group_add(&excused, party);
	}
	group_add_waiters(job, &excused);
	for (size_t i = 0; i < excused.count; i++)
		excused.members[i]->excused = true;
	free(excused.members);
}

/* ---- Cycles ---- */

/* For each party, how many of its waits lead into a cycle. */
static size_t *count_ways_on(const struct job *job)
{
	size_t *ways = allocate(job->parties.count, sizeof(*ways));
	struct group ends = { 0 };

	for (size_t i = 0; i < job->parties.count; i++) {
		struct party *party = job->parties.members[i];

		for (size_t j = 0; !party->excused && j < party->wait_count; j++)
			ways[i] += party->waits[j].to != NULL;
		if (!party->excused && !ways[i])
			group_add(&ends, party);
	}
	for (size_t i = 0; i < ends.count; i++) {
		for (struct wait *wait = ends.members[i]->waiters; wait; wait = wait->next_waiter) {
			if (!wait->from->excused && --ways[wait->from->index] == 0)
				group_add(&ends, wait->from);
		}
	}
	free(ends.members);
	return ways;
}

static struct party *way_on(const struct party *party, const size_t *ways)
{
	const struct wait *wait = party->waits;

	while (!wait->to || !ways[wait->to->index])
		wait++;
	return wait->to;
}

/* The cycle through this party, from its earliest member on. */
static struct group cycle_through(struct party *member, const size_t *ways)
{
	struct party *first = member;
	struct group cycle = { 0 };

	for (struct party *at = way_on(member, ways); at != member; at = way_on(at, ways))
		first = at->index < first->index ? at : first;
	member = first;
	do {
		group_add(&cycle, member);
		member = way_on(member, ways);
	} while (member != first);
	return cycle;
}

struct group *job_find_cycles(const struct job *job, size_t *count)
{
	size_t *ways = count_ways_on(job), *walk_of = allocate(job->parties.count, sizeof(size_t));
	struct group *cycles = NULL;

	*count = 0;
	for (size_t walk = 1; walk <= job->parties.count; walk++) {
		struct party *at = job->parties.members[walk - 1];

		for (; ways[at->index] && !walk_of[at->index]; at = way_on(at, ways))
			walk_of[at->index] = walk;
		if (walk_of[at->index] == walk) {
			cycles = enlarge(cycles, *count, sizeof(*cycles));
			cycles[(*count)++] = cycle_through(at, ways);
		}
	}
	free(walk_of);
	free(ways);
	return cycles;
}

/* ---- Near matches ---- */

/* Returns true if the message misses the receive in one way only, and tells which. */
static bool differs_once(struct near_match *match)
{
	const struct wait *wait = match->wait;
	const struct snapshot_operation *receive = wait->operation, *message = match->message;
	struct tag wanted = tag_decode(wait->view->layout, receive);
	struct tag sent = tag_decode(wait->view->layout, message);

	if (wanted.use != sent.use || wanted.use == TAG_ACKNOWLEDGEMENT ||
	    (wanted.use == TAG_RAW && wait->view->layout != LAYOUT_UNKNOWN))
		return false;
	if (wait->to && wait->to != match->sender) {
		/* Others are often ahead of a peer that is held up, and in a collective always. */
		match->difference = DIFFERENT_SOURCE;
		return !((receive->tag ^ message->tag) & ~receive->ignore) && !wait->to->excused &&
		       wanted.use != TAG_COLLECTIVE;
	}
	if (wanted.communicator != sent.communicator) {
		match->difference = DIFFERENT_COMMUNICATOR;
		return wanted.any || wanted.number == sent.number;
	}
	match->difference = wanted.use == TAG_COLLECTIVE ? DIFFERENT_COLLECTIVE : DIFFERENT_TAG;
	if (wanted.use == TAG_RAW)
		return (receive->tag ^ message->tag) & ~receive->ignore;
	return !wanted.any && wanted.number != sent.number;
}

/* By the kind of difference, and then by the number of bits that differ. */
static int distance(const struct near_match *match)
{
	const struct snapshot_operation *receive = match->wait->operation;

	return 64 * (int)match->difference +
	       __builtin_popcountll((receive->tag ^ match->message->tag) & ~receive->ignore);
}

static void try_messages(const struct wait *wait, struct near_match *best)
{
	const struct snapshot *snapshot = &wait->view->snapshot;

	for (size_t i = 0; i < snapshot->endpoint.operation_count; i++) {
		struct near_match match = { wait, &snapshot->operations[i],
					    .sender = wait->view->operation_parties[i] };

		if (match.message->role == SNAPSHOT_MESSAGE && match.sender &&
		    strcmp(match.message->state, "claimed") != 0 &&
		    operation_kind(match.message) == operation_kind(wait->operation) &&
		    differs_once(&match) && (!best->wait || distance(&match) < distance(best)))
			*best = match;
	}
}

bool party_find_near_match(const struct party *party, struct near_match *best)
{
	*best = (struct near_match){ 0 };
	for (size_t i = 0; i < party->wait_count; i++) {
		const struct wait *wait = &party->waits[i];

		if (wait->firm && wait->operation->role == SNAPSHOT_RECEIVE)
			try_messages(wait, best);
	}
	return best->wait;
}
