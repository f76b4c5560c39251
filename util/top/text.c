/* The report for people. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "job.h"

struct cell {
	char text[24];
};

/* In steps of 1000, with three digits. */
static struct cell scaled(double value)
{
	static const char *const units[] = { "", "k", "M", "G", "T", "P", "E" };
	struct cell cell = { "-" };
	size_t unit = 0;

	for (; value >= 999.5 && unit < COUNT_OF(units) - 1; unit++)
		value /= 1000;
	if (!isnan(value))
		snprintf(cell.text, sizeof(cell.text), "%.3g%s", value, units[unit]);
	return cell;
}

/* The last column, since addresses have any length. An fi_addr_t must not pass for a rank. */
static void print_peer_name(FILE *file, const struct snapshot_address *address,
			    const struct party *party)
{
	if (!party) {
		fputs("any\n", file);
		return;
	}
	if (party->process || party->by_rank)
		fprintf(file, "%s at %s", party->name, address_name(address));
	else
		fputs(party->name, file);
	if (party->rank == NO_RANK && address->index != FI_ADDR_NOTAVAIL)
		fprintf(file, " (fi_addr_t %" PRIu64 ")", address->index);
	fputs("\n", file);
}

static void print_left_out(FILE *file, uint64_t total, uint64_t shown, const char *what)
{
	if (total > shown)
		fprintf(file, "    and %" PRIu64 " more %s%s\n", total - shown, what,
			total - shown == 1 ? "" : "s");
}

static void print_traffic(FILE *file, const char *title, const uint64_t *totals,
			  const double *rates)
{
	fprintf(file, "    %-9s %" PRIu64 " (%sB), now %s/s (%sB/s)\n", title, totals[0],
		scaled((double)totals[1]).text, scaled(rates[0]).text, scaled(rates[1]).text);
}

static void print_summary(FILE *file, const struct view *view)
{
	const struct snapshot_endpoint *endpoint = &view->snapshot.endpoint;
	const uint64_t *counters = endpoint->counters;
	const char *activity = activity_names[view->activity];

	fprintf(file, "  %s %s on %s at %s%s%s\n", endpoint->provider, view_type(view),
		endpoint->domain, address_name(&endpoint->address), activity ? ": " : "",
		activity ? activity : "");
	print_traffic(file, "sent", counters + SNAPSHOT_SENT, view->rates + SNAPSHOT_SENT);
	print_traffic(file, "received", counters + SNAPSHOT_RECEIVED,
		      view->rates + SNAPSHOT_RECEIVED);
	fprintf(file,
		"    pending   receives %" PRIu64 ", unexpected %" PRIu64
		" (%sB), transmits %" PRIu64 ", unread completions %" PRIu64 "\n",
		counters[SNAPSHOT_POSTED], counters[SNAPSHOT_UNEXPECTED],
		scaled((double)counters[SNAPSHOT_UNEXPECTED_BYTES]).text,
		counters[SNAPSHOT_TRANSMITS], counters[SNAPSHOT_COMPLETIONS]);
	fprintf(file, "    errors    %" PRIu64 "%s%s\n", counters[SNAPSHOT_ERRORS],
		*view->last_error ? ", the last: " : "", view->last_error);
}

/* Peers in trouble come first, then those with something in flight, then the busiest. */
static int compare_peers(const void *one, const void *other, void *argument)
{
	const struct view *view = argument;
	double weights[2];

	for (int side = 0; side < 2; side++) {
		size_t index = *(const size_t *)(side ? other : one);
		const struct snapshot_peer *peer = &view->snapshot.peers[index];
		const double *rates = view->peer_rates[index].of;
		double rate = rates[SNAPSHOT_SENT] + rates[SNAPSHOT_RECEIVED];

		weights[side] = (peer_is_well(peer) ? 0 : 2e12) + (peer->in_flight ? 1e12 : 0) +
				(isnan(rate) ? 0 : rate) - (double)index * 1e-3;
	}
	return (weights[0] < weights[1]) - (weights[0] > weights[1]);
}

static void print_peers(FILE *file, const struct view *view, size_t limit)
{
	size_t count = view->snapshot.endpoint.peer_count;
	size_t *order = allocate(count, sizeof(*order));

	for (size_t i = 0; i < count; i++)
		order[i] = i;
	qsort_r(order, count, sizeof(*order), compare_peers, (void *)view);
	if (count && limit)
		fprintf(file, "    %-10s %-10s %9s %7s %8s %7s %8s  PEER\n", "PATH", "STATE",
			"IN-FLIGHT", "OUT/s", "OUT-B/s", "IN/s", "IN-B/s");
	for (size_t i = 0; i < count && i < limit; i++) {
		const struct snapshot_peer *peer = &view->snapshot.peers[order[i]];
		const double *rates = view->peer_rates[order[i]].of;

		fprintf(file, "    %-10s %-10s %9" PRIu64 " %7s %8s %7s %8s  ",
			*peer->path ? peer->path : "-", peer->state, peer->in_flight,
			scaled(rates[SNAPSHOT_SENT]).text, scaled(rates[SNAPSHOT_BYTES_SENT]).text,
			scaled(rates[SNAPSHOT_RECEIVED]).text,
			scaled(rates[SNAPSHOT_BYTES_RECEIVED]).text);
		print_peer_name(file, &peer->address, view->peer_parties[order[i]]);
	}
	print_left_out(file, view->snapshot.endpoint.counters[SNAPSHOT_PEERS],
		       min_size(count, limit), "peer");
	free(order);
}

#define OPERATION_ROW "    %-10s %-10s %-*s %9s  %-28s  "

/* Lists the first operations of each role, and the width of their tags. Returns how many. */
static size_t choose_operations(const struct view *view, size_t limit, size_t *rows, int *width)
{
	const struct snapshot *snapshot = &view->snapshot;
	size_t count = 0;

	for (uint64_t role = 0; role < SNAPSHOT_ROLES; role++) {
		for (size_t i = 0, end = count + limit;
		     i < snapshot->endpoint.operation_count && count < end; i++) {
			const struct snapshot_operation *operation = &snapshot->operations[i];

			if (operation->role != role || operation_is_standing(view, operation))
				continue;
			rows[count++] = i;
			*width = (int)max_size((size_t)*width,
					       strlen(tag_decode(view->layout, operation).text));
		}
	}
	return count;
}

/* The counter of receives leaves out those that are matched. */
static uint64_t count_receives(const struct snapshot *snapshot)
{
	uint64_t count = snapshot->endpoint.counters[SNAPSHOT_POSTED];

	for (size_t i = 0; i < snapshot->endpoint.operation_count; i++)
		count += snapshot->operations[i].role == SNAPSHOT_RECEIVE &&
			 strcmp(snapshot->operations[i].state, SNAPSHOT_AWAITS_MESSAGE) != 0;
	return count;
}

static void print_operations(FILE *file, const struct view *view, size_t limit)
{
	const struct snapshot *snapshot = &view->snapshot;
	const uint64_t *counters = snapshot->endpoint.counters;
	size_t *rows = allocate(snapshot->endpoint.operation_count, sizeof(*rows));
	uint64_t standing = view_count_standing(view), shown[SNAPSHOT_ROLES] = { 0 };
	int width = (int)strlen("TAG");
	size_t count = choose_operations(view, limit, rows, &width);

	if (count)
		fprintf(file, OPERATION_ROW "PEER\n", "OLDEST", "KIND", width, "TAG", "BYTES",
			"STATE");
	for (size_t i = 0; i < count; i++) {
		const struct snapshot_operation *operation = &snapshot->operations[rows[i]];
		struct tag tag = tag_decode(view->layout, operation);
		char bytes[24];

		shown[operation->role]++;
		snprintf(bytes, sizeof(bytes), "%" PRIu64, operation->length);
		fprintf(file, OPERATION_ROW, role_names[operation->role], operation_kind(operation),
			width, *tag.text ? tag.text : "-", bytes, operation->state);
		print_peer_name(file, &operation->peer, view->operation_parties[rows[i]]);
	}
	if (standing)
		fprintf(file, "    standing   %" PRIu64 " buffer%s for untagged messages\n",
			standing, standing == 1 ? "" : "s");
	print_left_out(file, count_receives(snapshot), shown[SNAPSHOT_RECEIVE] + standing,
		       "receive");
	print_left_out(file, counters[SNAPSHOT_UNEXPECTED], shown[SNAPSHOT_MESSAGE],
		       "unexpected message");
	print_left_out(file, counters[SNAPSHOT_TRANSMITS], shown[SNAPSHOT_TRANSMIT], "transmit");
	free(rows);
}

static void print_process(FILE *file, const struct job *job, const struct process *process,
			  size_t limit)
{
	fputs("\n", file);
	if (process->rank != NO_RANK)
		fprintf(file, "rank %d, ", process->rank);
	fprintf(file, "process %d (%s)%s%s: %s\n", process->pid, process->name,
		job->several_hosts ? " on " : "", job->several_hosts ? process->host : "",
		process->state);
	if (process->problem[0])
		fprintf(file, "  not shown: %s.\n", process->problem);
	for (size_t i = 0; i < process->view_count; i++) {
		const struct view *view = &process->views[i];

		print_summary(file, view);
		print_peers(file, view, limit);
		print_operations(file, view, limit);
		if (view->snapshot.partial)
			fputs("    These lists changed while they were read.\n", file);
	}
}

static void print_diagnosis(FILE *file, const struct job *job, size_t limit)
{
	for (size_t first = 0, end = 0; first < job->finding_count; first = end) {
		const char *kind = job->findings[first].kind;

		for (; end < job->finding_count && job->findings[end].kind == kind; end++) {
			if (end - first < limit)
				fprintf(file, "%s\n", job->findings[end].text);
		}
		if (end - first > limit)
			fprintf(file, "  and %zu more of this kind\n", end - first - limit);
	}
}

/* Which processes get their tables. */
struct choice {
	bool *chosen;
	size_t count, limit;
};

static void choose(struct choice *choice, const struct party *party)
{
	if (party->process && !choice->chosen[party->index] && choice->count < choice->limit) {
		choice->chosen[party->index] = true;
		choice->count++;
	}
}

/* Unless the user has chosen, first come two from each finding, and then the lowest ranks. */
static struct choice choose_processes(const struct job *job, const struct selection *selection)
{
	struct choice choice = { .chosen = allocate(job->sample->count, sizeof(bool)),
				 .limit = selection->all || selection->rank_count
						  ? SIZE_MAX
						  : 2 * max_size(selection->limit, 1) };

	for (size_t i = 0; !selection->rank_count && i < job->finding_count; i++) {
		for (size_t j = 0; j < min_size(job->findings[i].subjects.count, 2); j++)
			choose(&choice, job->findings[i].subjects.members[j]);
	}
	for (size_t i = 0; i < job->sample->count; i++) {
		bool wanted = !selection->rank_count;

		for (size_t j = 0; j < selection->rank_count; j++)
			wanted |= selection->ranks[j] == job->parties.members[i]->rank;
		if (wanted)
			choose(&choice, job->parties.members[i]);
	}
	return choice;
}

/* For the processes that get no tables. */
static void print_problems(FILE *file, const struct job *job, const bool *chosen)
{
	struct group unread = { 0 };

	for (size_t i = 0; i < job->sample->count; i++) {
		if (job->sample->processes[i].problem[0] && !(chosen && chosen[i]))
			group_add(&unread, job->parties.members[i]);
	}
	if (unread.count) {
		group_print(file, &unread);
		fprintf(file, " could not be read%s: %s.\n",
			unread.count > 1 ? "; of the first" : "",
			unread.members[0]->process->problem);
	}
	free(unread.members);
}

void report_text(FILE *file, const struct job *job, const struct selection *selection)
{
	const struct sample *sample = job->sample;
	struct choice choice;

	if (!sample->count)
		fputs("None of your processes has a reliable endpoint of this library enabled.\n",
		      file);
	print_diagnosis(file, job, max_size(selection->limit / 2, 1));
	if (selection->brief) {
		print_problems(file, job, NULL);
		return;
	}
	choice = choose_processes(job, selection);
	for (size_t i = 0; i < sample->count; i++) {
		if (choice.chosen[i])
			print_process(file, job, &sample->processes[i], selection->limit);
	}
	if (selection->rank_count && !choice.count)
		fputs("\nNo process of this report has a rank that --rank names.\n", file);
	else if (choice.count < sample->count)
		fprintf(file,
			"\nThe tables of %zu of %zu processes are left out; --rank chooses.\n",
			sample->count - choice.count, sample->count);
	print_problems(file, job, choice.chosen);
	free(choice.chosen);
}
