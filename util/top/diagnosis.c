/* Puts a job's state into sentences: first the likely causes, then the waits, then the rest. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "job.h"

/* How many members of a cycle are named. */
#define CYCLE_LIMIT 6

struct diagnosis {
	struct job *job;
	bool *told; /* for each party: a finding has said what it is doing */
	struct draft draft;
};

static const struct {
	const char *kind, *of_one, *of_many;
} conditions[] = {
	[CONDITION_UNKNOWN] = { "unknown", "could not be judged", "could not be judged" },
	[CONDITION_WAITING] = { "idle", "is in the library, with no receive or send pending",
				"are in the library, with no receive or send pending" },
	[CONDITION_EXCHANGING] = { "exchanging", "is exchanging messages",
				   "are exchanging messages" },
	[CONDITION_COMPUTING] = { "computing", "is computing outside the library",
				  "are computing outside the library" },
	[CONDITION_BLOCKED] = { "blocked", "is asleep outside the library",
				"are asleep outside the library" },
	[CONDITION_STOPPED] = { "stopped", "is stopped by a signal or a debugger",
				"are stopped by a signal or a debugger" },
	[CONDITION_CLOSED] = { "closed", "has closed its endpoint", "have closed their endpoints" },
	[CONDITION_DEAD] = { "dead", "has died or cannot be reached",
			     "have died or cannot be reached" },
};

static const char *agree(size_t count, const char *of_one, const char *of_many)
{
	return count == 1 ? of_one : of_many;
}

/* Ends the draft as a finding, which takes the group over. */
static void add_finding(struct diagnosis *diagnosis, const char *kind, struct group subjects)
{
	struct job *job = diagnosis->job;

	job->findings = enlarge(job->findings, job->finding_count, sizeof(*job->findings));
	job->findings[job->finding_count++] =
		(struct finding){ kind, draft_close(&diagnosis->draft), subjects };
}

/* ---- Causes ---- */

/* " rank 0 waits for it, and 2 more wait behind that" */
static void print_waiters(FILE *file, const struct job *job, const struct group *causes)
{
	struct group all = { 0 };
	size_t direct, behind;

	for (size_t i = 0; i < causes->count; i++)
		group_add(&all, causes->members[i]);
	direct = group_add_waiters(job, &all);
	behind = all.count - causes->count - direct;
	if (direct) {
		fputs("; ", file);
		group_print(file, &(struct group){ all.members + causes->count, direct });
		fprintf(file, " %s for %s", agree(direct, "waits", "wait"),
			agree(causes->count, "it", "them"));
	}
	if (behind)
		fprintf(file, ", and %zu more %s in turn", behind, agree(behind, "waits", "wait"));
	free(all.members);
}

/* One line for all in this condition that are not told of yet, or only for the awaited ones. */
static void tell_condition(struct diagnosis *diagnosis, enum condition condition, bool awaited)
{
	const struct job *job = diagnosis->job;
	struct group group = { 0 };
	FILE *file;

	for (size_t i = 0; i < job->parties.count; i++) {
		struct party *party = job->parties.members[i];

		if (party->condition == condition && !diagnosis->told[i] &&
		    (party->waiters || !awaited)) {
			diagnosis->told[i] = true;
			group_add(&group, party);
		}
	}
	if (!group.count)
		return;
	file = draft_open(&diagnosis->draft);
	group_print(file, &group);
	fprintf(file, " %s",
		agree(group.count, conditions[condition].of_one, conditions[condition].of_many));
	print_waiters(file, job, &group);
	add_finding(diagnosis, conditions[condition].kind, group);
}

/* A peer that one process has given up, although it is in the sample. */
static void tell_unreachable(struct diagnosis *diagnosis, struct party *party)
{
	struct group lost = { 0 }, subjects = { 0 };
	FILE *file;

	for (size_t i = 0; i < party->process->view_count; i++) {
		const struct view *view = &party->process->views[i];

		for (size_t j = 0; j < view->snapshot.endpoint.peer_count; j++) {
			if (view->peer_parties[j]->process &&
			    !strcmp(view->snapshot.peers[j].state, "failed"))
				group_add(&lost, view->peer_parties[j]);
		}
	}
	if (!lost.count)
		return;
	file = draft_open(&diagnosis->draft);
	fprintf(file, "%s has failed to reach ", party->name);
	group_print(file, &lost);
	fprintf(file, ", which %s alive", agree(lost.count, "is", "are"));
	group_add(&subjects, party);
	add_finding(diagnosis, "unreachable", subjects);
	free(lost.members);
}

/* ---- Waits ---- */

static const char *awaited_name(const struct wait *wait)
{
	if (wait->to)
		return wait->to->name;
	return wait->view->layout == LAYOUT_UNKNOWN ? "any peer" : "any rank";
}

static struct tag tag_of(const struct wait *wait)
{
	return wait->operation ? tag_decode(wait->view->layout, wait->operation)
			       : (struct tag){ .use = TAG_RAW };
}

/* What follows "waits". In a collective each waits for another peer, so that may be left out. */
static void print_wait(FILE *file, const struct wait *wait, bool with_peer)
{
	const struct snapshot_operation *operation = wait->operation;
	const char *peer = awaited_name(wait);
	struct tag tag = tag_of(wait);

	if (tag.use == TAG_COLLECTIVE) {
		fprintf(file, "in a collective (%s)%s%s", tag.text, with_peer ? " for " : "",
			with_peer ? peer : "");
		return;
	}
	if (!operation)
		fprintf(file, "for %s to %s", peer,
			strcmp(wait->peer->state, "full") ? "accept a connection"
							  : "make room for more messages");
	else if (operation->role == SNAPSHOT_RECEIVE && tag.use != TAG_ACKNOWLEDGEMENT)
		fprintf(file, "for %sa message from %s", wait->firm ? "" : "the rest of ", peer);
	else if (operation->flags & (FI_RMA | FI_ATOMIC))
		fprintf(file, "for %s to answer one %s", peer, operation_kind(operation));
	else
		fprintf(file, "for %s to %s a message", peer, wait->firm ? "receive" : "take in");
	fprintf(file, "%s%s", *tag.text ? ", " : "", tag.text);
}

static void tell_near_match(struct diagnosis *diagnosis, struct party *party)
{
	static const char *const differences[] = {
		[DIFFERENT_TAG] = "another tag",
		[DIFFERENT_COMMUNICATOR] = "another communicator",
		[DIFFERENT_COLLECTIVE] = "another collective",
		[DIFFERENT_SOURCE] = "another source",
	};
	struct group subjects = { 0 };
	struct near_match match;
	struct tag sent;
	FILE *file;

	if (!party_find_near_match(party, &match))
		return;
	sent = tag_decode(match.wait->view->layout, match.message);
	file = draft_open(&diagnosis->draft);
	fprintf(file, "%s waits ", party->name);
	print_wait(file, match.wait, true);
	fprintf(file, ", but holds one with %s: from %s%s%s", differences[match.difference],
		match.sender->name, *sent.text ? ", " : "", sent.text);
	diagnosis->told[party->index] = true;
	group_add(&subjects, party);
	if (match.sender != party)
		group_add(&subjects, match.sender);
	add_finding(diagnosis, "mismatch", subjects);
}

static void tell_cycle(struct diagnosis *diagnosis, struct group cycle)
{
	FILE *file = draft_open(&diagnosis->draft);
	size_t named = min_size(cycle.count, CYCLE_LIMIT);

	fprintf(file, "a cycle: %s waits for ", cycle.members[0]->name);
	for (size_t i = 1; i < named; i++)
		fprintf(file, "%s, which waits for ", cycle.members[i]->name);
	if (named < cycle.count)
		fprintf(file, "%zu more in turn, and the last for ", cycle.count - named);
	fputs(cycle.count == 1 ? "itself" : cycle.members[0]->name, file);
	add_finding(diagnosis, "cycle", cycle);
}

static void tell_cycles(struct diagnosis *diagnosis)
{
	size_t count;
	struct group *cycles = job_find_cycles(diagnosis->job, &count);

	for (size_t i = 0; i < count; i++)
		tell_cycle(diagnosis, cycles[i]);
	free(cycles);
}

/* How much a wait says of the cause. */
static int weight(const struct wait *wait)
{
	if (!wait->to)
		return 0;
	if (wait->to->condition != CONDITION_WAITING)
		return wait->to->condition == CONDITION_ABSENT ? 3 : 4;
	return wait->to->excused ? 2 : 1;
}

/* A party's weightiest wait, or the oldest of such. */
struct chief_wait {
	const struct wait *wait;
	bool collective;
	char *text;
};

static struct chief_wait chief_wait_of(const struct party *party)
{
	struct chief_wait chief = { .wait = party->waits };
	struct draft draft;

	for (size_t i = 1; i < party->wait_count; i++) {
		if (weight(&party->waits[i]) > weight(chief.wait))
			chief.wait = &party->waits[i];
	}
	chief.collective = tag_of(chief.wait).use == TAG_COLLECTIVE;
	print_wait(draft_open(&draft), chief.wait, false);
	chief.text = draft_close(&draft);
	return chief;
}

/* Those in a collective come last, since they usually wait for one that is not. */
static int compare_waits(const void *one, const void *other)
{
	const struct chief_wait *a = one, *b = other;

	if (a->collective != b->collective)
		return a->collective ? 1 : -1;
	if (weight(a->wait) != weight(b->wait))
		return weight(b->wait) - weight(a->wait);
	return a->wait->from->index < b->wait->from->index ? -1 : 1;
}

/* How many receives and transmits the party has pending beside one, standing buffers apart. */
static uint64_t count_further(const struct party *party)
{
	uint64_t count = 0;

	for (size_t i = 0; i < party->process->view_count; i++) {
		const struct view *view = &party->process->views[i];
		const struct snapshot_endpoint *endpoint = &view->snapshot.endpoint;
		uint64_t posted = endpoint->counters[SNAPSHOT_POSTED];

		count += posted - min_size(posted, view_count_standing(view)) +
			 endpoint->counters[SNAPSHOT_TRANSMITS];
	}
	return count ? count - 1 : 0;
}

/* One line for the first of these, and for all after it that wait for the same. */
static void tell_wait(struct diagnosis *diagnosis, const struct chief_wait *waits, size_t count)
{
	FILE *file = draft_open(&diagnosis->draft);
	struct group group = { 0 };
	uint64_t further = 0;

	for (size_t i = 0; i < count; i++) {
		struct party *party = waits[i].wait->from;

		if (!strcmp(waits[i].text, waits->text)) {
			diagnosis->told[party->index] = true;
			further += count_further(party);
			group_add(&group, party);
		}
	}
	group_print(file, &group);
	fprintf(file, " %s ", agree(group.count, "waits", "wait"));
	print_wait(file, waits->wait, group.count == 1);
	if (further)
		fprintf(file, " (%" PRIu64 " more pending)", further);
	add_finding(diagnosis, "wait", group);
}

static void tell_waits(struct diagnosis *diagnosis)
{
	const struct group *parties = &diagnosis->job->parties;
	struct chief_wait *waits = allocate(parties->count, sizeof(*waits));
	size_t count = 0;

	for (size_t i = 0; i < parties->count; i++) {
		if (parties->members[i]->wait_count && !diagnosis->told[i])
			waits[count++] = chief_wait_of(parties->members[i]);
	}
	qsort(waits, count, sizeof(*waits), compare_waits);
	for (size_t i = 0; i < count; i++) {
		if (!diagnosis->told[waits[i].wait->from->index])
			tell_wait(diagnosis, &waits[i], count - i);
		free(waits[i].text);
	}
	free(waits);
}

/* ---- The whole ---- */

static void tell_missing(struct diagnosis *diagnosis)
{
	struct draft list;
	size_t count = job_print_missing(draft_open(&list), diagnosis->job);
	char *ranks = draft_close(&list);

	if (count) {
		fprintf(draft_open(&diagnosis->draft), "%s %s %s not in this report%s",
			agree(count, "rank", "ranks"), ranks, agree(count, "is", "are"),
			diagnosis->job->several_hosts ? "" : "; --merge adds other hosts");
		add_finding(diagnosis, "missing", (struct group){ 0 });
	}
	free(ranks);
}

static void tell_each(struct diagnosis *diagnosis, void (*tell)(struct diagnosis *, struct party *))
{
	for (size_t i = 0; i < diagnosis->job->sample->count; i++)
		tell(diagnosis, diagnosis->job->parties.members[i]);
}

void job_diagnose(struct job *job)
{
	static const enum condition rest[] = { CONDITION_STOPPED,    CONDITION_COMPUTING,
					       CONDITION_BLOCKED,    CONDITION_WAITING,
					       CONDITION_EXCHANGING, CONDITION_UNKNOWN };
	struct diagnosis diagnosis = { job, .told = allocate(job->parties.count, sizeof(bool)) };

	tell_condition(&diagnosis, CONDITION_DEAD, false);
	tell_each(&diagnosis, tell_unreachable);
	tell_condition(&diagnosis, CONDITION_STOPPED, true);
	tell_condition(&diagnosis, CONDITION_COMPUTING, true);
	/* A rank that has sent the wrong message goes on, and may end up asleep or closed. */
	tell_each(&diagnosis, tell_near_match);
	tell_condition(&diagnosis, CONDITION_CLOSED, true);
	tell_condition(&diagnosis, CONDITION_BLOCKED, true);
	tell_cycles(&diagnosis);
	tell_waits(&diagnosis);
	for (size_t i = 0; i < COUNT_OF(rest); i++)
		tell_condition(&diagnosis, rest[i], false);
	tell_missing(&diagnosis);
	free(diagnosis.told);
}
