/* Tells which party each address stands for, and what to call it. */
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "job.h"

/* How many runs of ranks, or names, a list shows. */
#define LIST_LIMIT 6

/* An endpoint of a party, and the host on which we came across it. */
struct sighting {
	struct hash_node by_address, by_identity;
	const struct snapshot_address *address;
	const char *host;
	struct party *party;
	struct sighting *next;
};

struct census {
	struct job *job;
	struct hash by_address, by_identity;
	struct sighting *sightings;
};

void group_add(struct group *group, struct party *party)
{
	group->members = enlarge(group->members, group->count, sizeof(struct party *));
	group->members[group->count++] = party;
}

static struct party *add_party(struct job *job, struct party model)
{
	struct party *party = allocate(1, sizeof(*party));

	*party = model;
	party->index = job->parties.count;
	group_add(&job->parties, party);
	return party;
}

static uint64_t hash_address(const struct snapshot_address *address)
{
	return hash_bytes(address->bytes, address->size);
}

static void add_sighting(struct census *census, const struct snapshot_address *address,
			 const char *host, struct party *party)
{
	struct sighting *sighting = allocate(1, sizeof(*sighting));

	*sighting = (struct sighting){
		.address = address, .host = host, .party = party, .next = census->sightings
	};
	census->sightings = sighting;
	hash_insert(&census->by_address, &sighting->by_address, hash_address(address));
	if (address->identity)
		hash_insert(&census->by_identity, &sighting->by_identity,
			    hash_word(address->identity));
}

/* An identity is a time of day, which endpoints on two hosts may share. A NAT changes addresses. */
static struct party *find_by_identity(const struct census *census,
				      const struct snapshot_address *address)
{
	struct party *found = NULL;

	for (struct hash_node *node =
		     hash_chain(&census->by_identity, hash_word(address->identity));
	     node; node = node->next) {
		const struct sighting *sighting = container_of(node, struct sighting, by_identity);

		if (sighting->address->identity != address->identity ||
		    sighting->address->rank != address->rank)
			continue;
		if (!strcmp(address_name(sighting->address), address_name(address)))
			return sighting->party;
		found = sighting->party;
	}
	return found;
}

/* Whether the address means something else on each host. */
static bool is_local(const char *address)
{
	return !strncmp(address, "127.", 4) || !strncmp(address, "[::1]", 5) ||
	       !strncmp(address, "fi_shm:", 7);
}

/* For a peer that has never answered. A process of the sample comes first, then its own host. */
static struct party *find_by_address(const struct census *census,
				     const struct snapshot_address *address, const char *host)
{
	struct party *found = NULL;
	int best = -1;

	for (struct hash_node *node = hash_chain(&census->by_address, hash_address(address)); node;
	     node = node->next) {
		const struct sighting *sighting = container_of(node, struct sighting, by_address);
		bool near = !strcmp(sighting->host, host);
		int score = (sighting->party->process ? 2 : 0) + near;

		if (strcmp(address_name(sighting->address), address_name(address)) != 0 ||
		    (!near && is_local(address_name(address))) || score < best)
			continue;
		found = score > best || found == sighting->party ? sighting->party : NULL;
		best = score;
	}
	return found;
}

/* A rank may have several endpoints, and one that did not answer has shown us none of them. */
static struct party *find_by_rank(const struct job *job, int rank, int rank_count)
{
	struct party *found = NULL;

	for (size_t i = 0; rank != NO_RANK && i < job->parties.count; i++) {
		struct party *party = job->parties.members[i];

		if (party->rank != rank || party->rank_count != rank_count ||
		    (party->process && !party->process->problem[0]))
			continue;
		if (found)
			return NULL;
		found = party;
	}
	return found;
}

static struct party *party_at(struct census *census, const struct process *viewer,
			      const struct snapshot_address *address)
{
	struct party *party = address->identity ? find_by_identity(census, address)
						: find_by_address(census, address, viewer->host);

	if (party)
		return party;
	party = find_by_rank(census->job, address->rank, viewer->rank_count);
	if (!party)
		party = add_party(census->job, (struct party){ .address = address_name(address),
							       .rank = address->rank,
							       .rank_count = viewer->rank_count,
							       .condition = CONDITION_ABSENT });
	add_sighting(census, address, viewer->host, party);
	return party;
}

static void note_fate(struct party *party, const char *state)
{
	if (party->process || party->condition == CONDITION_DEAD)
		return;
	if (!strcmp(state, "failed"))
		party->condition = CONDITION_DEAD;
	else if (!strcmp(state, "closed"))
		party->condition = CONDITION_CLOSED;
}

static void resolve_view(struct census *census, const struct process *process, struct view *view,
			 bool answered)
{
	const struct snapshot *snapshot = &view->snapshot;

	for (size_t i = 0; i < snapshot->endpoint.peer_count; i++) {
		const struct snapshot_peer *peer = &snapshot->peers[i];

		if (answered == (peer->address.identity != 0)) {
			view->peer_parties[i] = party_at(census, process, &peer->address);
			note_fate(view->peer_parties[i], peer->state);
		}
	}
	for (size_t i = 0; i < snapshot->endpoint.operation_count; i++) {
		const struct snapshot_address *peer = &snapshot->operations[i].peer;

		if (peer->size && answered == (peer->identity != 0))
			view->operation_parties[i] = party_at(census, process, peer);
	}
}

/* Peers that have answered come first: one process may know the rank at an address for all. */
static void resolve(struct census *census, struct sample *sample, bool answered)
{
	for (size_t i = 0; i < sample->count; i++) {
		struct process *process = &sample->processes[i];

		for (size_t j = 0; j < process->view_count; j++)
			resolve_view(census, process, &process->views[j], answered);
	}
}

static void add_process(struct census *census, struct process *process)
{
	struct party *party =
		add_party(census->job, (struct party){ .process = process,
						       .rank = process->rank,
						       .rank_count = process->rank_count,
						       .condition = process->condition });

	for (size_t i = 0; i < process->view_count; i++) {
		struct view *view = &process->views[i];
		const struct snapshot_endpoint *endpoint = &view->snapshot.endpoint;

		view->peer_parties = allocate(endpoint->peer_count, sizeof(struct party *));
		view->operation_parties =
			allocate(endpoint->operation_count, sizeof(struct party *));
		add_sighting(census, &endpoint->address, process->host, party);
	}
}

/* ---- Names ---- */

static int compare_ranks(const void *one, const void *other)
{
	const struct party *a = *(struct party *const *)one, *b = *(struct party *const *)other;

	if (a->rank != b->rank)
		return (unsigned int)a->rank < (unsigned int)b->rank ? -1 : 1;
	return (a->index > b->index) - (a->index < b->index);
}

static struct party **sorted_by_rank(const struct group *group)
{
	struct party **sorted = allocate(group->count, sizeof(struct party *));

	for (size_t i = 0; i < group->count; i++)
		sorted[i] = group->members[i];
	qsort(sorted, group->count, sizeof(struct party *), compare_ranks);
	return sorted;
}

static void name_party(const struct job *job, struct party *party)
{
	const struct process *process = party->process;
	bool qualified = party->rank != NO_RANK && !party->by_rank;
	struct draft draft;
	FILE *file = draft_open(&draft);

	if (party->rank != NO_RANK)
		fprintf(file, "rank %d%s", party->rank, qualified ? " (" : "");
	if (!party->by_rank && process)
		fprintf(file, "process %d%s%s", process->pid, job->several_hosts ? " on " : "",
			job->several_hosts ? process->host : "");
	else if (!party->by_rank)
		fputs(party->address, file);
	fputs(qualified ? ")" : "", file);
	party->name = draft_close(&draft);
}

/* Two jobs may both have a rank. An endpoint that a rank has closed is not another of that rank. */
static void name_parties(const struct job *job)
{
	struct party **sorted = sorted_by_rank(&job->parties);

	for (size_t first = 0, end = 0; first < job->parties.count; first = end) {
		size_t open = 0;

		for (; end < job->parties.count && sorted[end]->rank == sorted[first]->rank; end++)
			open += sorted[end]->condition != CONDITION_CLOSED;
		for (size_t i = first; i < end; i++) {
			sorted[i]->by_rank =
				sorted[i]->rank != NO_RANK &&
				(end - first == 1 ||
				 (open == 1 && sorted[i]->condition != CONDITION_CLOSED));
			name_party(job, sorted[i]);
		}
	}
	free(sorted);
}

void job_find_parties(struct job *job, struct sample *sample)
{
	struct census census = { .job = job };

	*job = (struct job){ .sample = sample };
	hash_init(&census.by_address);
	hash_init(&census.by_identity);
	for (size_t i = 0; i < sample->count; i++) {
		add_process(&census, &sample->processes[i]);
		job->several_hosts |=
			strcmp(sample->processes[i].host, sample->processes->host) != 0;
	}
	resolve(&census, sample, true);
	resolve(&census, sample, false);
	name_parties(job);
	hash_destroy(&census.by_address);
	hash_destroy(&census.by_identity);
	for (struct sighting *next; census.sightings; census.sightings = next) {
		next = census.sightings->next;
		free(census.sightings);
	}
}

void job_free(struct job *job)
{
	for (size_t i = 0; i < job->parties.count; i++) {
		free(job->parties.members[i]->name);
		free(job->parties.members[i]->waits);
		free(job->parties.members[i]);
	}
	for (size_t i = 0; i < job->finding_count; i++) {
		free(job->findings[i].text);
		free(job->findings[i].subjects.members);
	}
	free(job->parties.members);
	free(job->findings);
}

/* ---- Lists ---- */

struct listing {
	FILE *file;
	size_t items;
	size_t left_out;
};

/* Whether there is room for an item that stands for `count` parties. */
static bool begin_item(struct listing *listing, size_t count)
{
	if (listing->items == LIST_LIMIT) {
		listing->left_out += count;
		return false;
	}
	fputs(listing->items++ ? ", " : "", listing->file);
	return true;
}

static void list_ranks(struct listing *listing, int first, int last)
{
	if (begin_item(listing, (size_t)(last - first) + 1))
		fprintf(listing->file, first == last ? "%d" : "%d-%d", first, last);
}

static void end_listing(const struct listing *listing)
{
	if (listing->left_out)
		fprintf(listing->file, " and %zu more", listing->left_out);
}

void group_print(FILE *file, const struct group *group)
{
	struct party **sorted = sorted_by_rank(group);
	struct listing listing = { .file = file };
	bool by_rank = group->count > 1;

	for (size_t i = 0; i < group->count; i++)
		by_rank &= sorted[i]->by_rank;
	fputs(by_rank ? "ranks " : "", file);
	for (size_t i = 0; i < group->count; i++) {
		int first = sorted[i]->rank;

		while (by_rank && i + 1 < group->count &&
		       sorted[i + 1]->rank - 1 == sorted[i]->rank)
			i++;
		if (by_rank)
			list_ranks(&listing, first, sorted[i]->rank);
		else if (begin_item(&listing, 1))
			fputs(sorted[i]->name, file);
	}
	end_listing(&listing);
	free(sorted);
}

/* 0 unless the sample's ranks seem to be of one job. */
static int count_ranks(const struct job *job)
{
	int count = 0;

	for (size_t i = 0; i < job->sample->count; i++) {
		const struct party *party = job->parties.members[i];

		if (party->rank == NO_RANK)
			continue;
		if (party->rank >= party->rank_count || (count && party->rank_count != count))
			return 0;
		count = party->rank_count;
	}
	return count;
}

size_t job_print_missing(FILE *file, const struct job *job)
{
	struct party **sorted = sorted_by_rank(&job->parties);
	struct listing listing = { .file = file };
	int count = count_ranks(job), next = 0;
	size_t missing = 0;

	for (size_t i = 0; next < count; i++) {
		const struct party *party = i < job->parties.count ? sorted[i] : NULL;
		int rank = party && party->rank != NO_RANK && party->rank < count ? party->rank
										  : count;

		if (rank < count && party->condition == CONDITION_ABSENT)
			continue;
		if (rank > next) {
			list_ranks(&listing, next, rank - 1);
			missing += (size_t)(rank - next);
		}
		next = rank < count ? rank + 1 : count;
	}
	end_listing(&listing);
	free(sorted);
	return missing;
}
