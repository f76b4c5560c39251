/* The report for people. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_errno.h>

#include "top.h"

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

static struct cell number(bool present, const char *prefix, uint64_t value)
{
	struct cell cell = { "-" };

	if (present)
		snprintf(cell.text, sizeof(cell.text), *prefix ? "%s%" PRIx64 : "%s%" PRIu64,
			 prefix, value);
	return cell;
}

/* The last column, since addresses have any length. */
static void print_peer_name(FILE *file, const struct sample *sample, const struct view *view,
			    const struct snapshot_address *address)
{
	char *text =
		address_text(view->snapshot.endpoint.address_format, address->bytes, address->size);
	pid_t owner = sample_owner(sample, address);

	if (address->index != FI_ADDR_NOTAVAIL)
		fprintf(file, "#%" PRIu64 " ", address->index);
	if (owner)
		fprintf(file, "(pid %d) ", owner);
	fprintf(file, "%s\n", address->size ? text : "any");
	free(text);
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
	const char *activity = view_activity(view);
	char *address = address_text(endpoint->address_format, endpoint->address.bytes,
				     endpoint->address.size);

	fprintf(file, "  %s %s on %s at %s%s%s\n", endpoint->provider, view_type(view),
		endpoint->domain, address, activity ? ": " : "", activity ? activity : "");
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
		counters[SNAPSHOT_ERRORS] ? ", the last: " : "",
		counters[SNAPSHOT_ERRORS] ? fi_strerror((int)endpoint->last_error) : "");
	free(address);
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
		bool calm = !strcmp(peer->state, "connected") || !strcmp(peer->state, "unused");

		weights[side] = (calm ? 0 : 2e12) + (peer->in_flight ? 1e12 : 0) +
				(isnan(rate) ? 0 : rate) - (double)index * 1e-3;
	}
	return (weights[0] < weights[1]) - (weights[0] > weights[1]);
}

static void print_peers(FILE *file, const struct sample *sample, const struct view *view,
			size_t limit)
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
		print_peer_name(file, sample, view, &peer->address);
	}
	if (count > limit && limit)
		fprintf(file, "    and %zu more peers\n", count - limit);
	free(order);
}

#define OPERATION_ROW "    %-10s %-10s %*s %*s %9s  %-28s  "

static void print_operations(FILE *file, const struct sample *sample, const struct view *view,
			     size_t limit)
{
	const struct snapshot *snapshot = &view->snapshot;
	size_t count = snapshot->endpoint.operation_count;
	uint64_t bits = 0;
	int width;

	if (!count || !limit)
		return;
	for (size_t i = 0; i < count; i++)
		bits |= snapshot->operations[i].tag | snapshot->operations[i].ignore;
	width = (int)max_size(strlen(number(true, "0x", bits).text), strlen("IGNORE"));
	fprintf(file, OPERATION_ROW "PEER\n", "OLDEST", "KIND", width, "TAG", width, "IGNORE",
		"BYTES", "STATE");
	for (uint64_t role = 0; role < SNAPSHOT_ROLES; role++) {
		for (size_t i = 0, shown = 0; i < count && shown < limit; i++) {
			const struct snapshot_operation *operation = &snapshot->operations[i];
			bool tagged = operation->flags & (FI_TAGGED | FI_COLLECTIVE);

			if (operation->role != role)
				continue;
			shown++;
			fprintf(file, OPERATION_ROW, operation_role(operation),
				operation_kind(operation), width,
				number(tagged, "0x", operation->tag).text, width,
				number(operation->ignore, "0x", operation->ignore).text,
				number(true, "", operation->length).text, operation->state);
			print_peer_name(file, sample, view, &operation->peer);
		}
	}
}

void report_text(FILE *file, const struct sample *sample, size_t limit)
{
	if (!sample->count)
		fputs("None of your processes has a reliable endpoint of this library enabled.\n",
		      file);
	for (size_t i = 0; i < sample->count; i++) {
		const struct process *process = &sample->processes[i];

		fprintf(file, "%sprocess %d (%s): %s\n", i ? "\n" : "", process->pid, process->name,
			process->state);
		if (process->problem[0])
			fprintf(file, "  not shown: %s.\n", process->problem);
		for (size_t j = 0; j < process->view_count; j++) {
			const struct view *view = &process->views[j];

			print_summary(file, view);
			print_peers(file, sample, view, limit);
			print_operations(file, sample, view, limit);
			if (view->snapshot.partial)
				fputs("    These lists changed while they were read.\n", file);
		}
	}
}
