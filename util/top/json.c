/* The report for programs. Tags and pointers are text, since JSON readers round large numbers. */
#include "../common/json.h"

#include <inttypes.h>

#include "job.h"

static void put_hexadecimal(const char *key, bool present, uint64_t value)
{
	char text[24];

	snprintf(text, sizeof(text), "0x%" PRIx64, value);
	json_text(key, present ? text : NULL);
}

static void put_optional(const char *key, bool present, uint64_t value)
{
	if (present)
		json_count(key, value);
	else
		json_text(key, NULL);
}

static void put_rank(int rank)
{
	put_optional("rank", rank != NO_RANK, (uint64_t)rank);
}

static void put_address(const struct snapshot_address *address)
{
	json_text("address", address->size ? address_name(address) : NULL);
	put_hexadecimal("identity", address->identity, address->identity);
}

static void put_peer_name(const struct snapshot_address *address, const struct party *party)
{
	const struct process *process = party ? party->process : NULL;

	put_address(address);
	put_rank(party ? party->rank : NO_RANK);
	put_optional("fi_addr", address->index != FI_ADDR_NOTAVAIL, address->index);
	put_optional("pid", process, process ? (uint64_t)process->pid : 0);
}

static void put_counters(const uint64_t *counters, size_t count, const double *rates,
			 size_t rate_count)
{
	json_open("counters", '{');
	for (size_t i = 0; i < count; i++)
		json_count(snapshot_labels[i].name, counters[i]);
	json_close('}');
	json_open("rates", '{');
	for (size_t i = 0; i < rate_count; i++)
		json_real(snapshot_labels[i].name, rates[i]);
	json_close('}');
}

static void put_peer(const struct view *view, size_t index)
{
	const struct snapshot_peer *peer = &view->snapshot.peers[index];

	json_open(NULL, '{');
	put_peer_name(&peer->address, view->peer_parties[index]);
	json_text("path", *peer->path ? peer->path : NULL);
	json_text("state", peer->state);
	json_count("in_flight", peer->in_flight);
	put_counters(peer->traffic, SNAPSHOT_TRAFFIC, view->peer_rates[index].of, SNAPSHOT_TRAFFIC);
	json_close('}');
}

static void put_operation(const struct view *view, size_t index)
{
	const struct snapshot_operation *operation = &view->snapshot.operations[index];
	struct tag tag = tag_decode(view->layout, operation);

	json_open(NULL, '{');
	json_text("role", role_names[operation->role]);
	json_text("kind", operation_kind(operation));
	json_text("state", operation->state);
	json_flag("standing", operation_is_standing(view, operation));
	put_hexadecimal("tag", operation_has_tag(operation), operation->tag);
	put_hexadecimal("ignore", operation_has_tag(operation), operation->ignore);
	json_text("meaning", tag.use == TAG_RAW ? NULL : tag.text);
	json_count("bytes", operation->length);
	put_hexadecimal("context", operation->context, operation->context);
	put_peer_name(&operation->peer, view->operation_parties[index]);
	json_close('}');
}

static void put_view(const struct view *view, bool brief)
{
	const struct snapshot_endpoint *endpoint = &view->snapshot.endpoint;

	json_open(NULL, '{');
	json_text("provider", endpoint->provider);
	json_text("type", view_type(view));
	json_text("domain", endpoint->domain);
	put_address(&endpoint->address);
	json_text("activity", activity_names[view->activity]);
	json_text("tag_layout", layout_names[view->layout]);
	json_flag("asked", view->asked);
	json_flag("partial", view->snapshot.partial);
	json_text("last_error", *view->last_error ? view->last_error : NULL);
	put_counters(endpoint->counters, SNAPSHOT_COUNTERS, view->rates, SNAPSHOT_TOTALS);
	json_count("untagged_receives", endpoint->untagged_receives);
	json_open("peers", '[');
	for (size_t i = 0; i < endpoint->peer_count; i++) {
		if (!brief || !peer_is_well(&view->snapshot.peers[i]))
			put_peer(view, i);
	}
	json_close(']');
	json_open("operations", '[');
	for (size_t i = 0; i < endpoint->operation_count; i++)
		put_operation(view, i);
	json_close(']');
	json_close('}');
}

static void put_process(const struct process *process, bool brief)
{
	json_open(NULL, '{');
	json_text("host", process->host);
	json_count("pid", (uint64_t)process->pid);
	put_rank(process->rank);
	put_optional("rank_count", process->rank_count, (uint64_t)process->rank_count);
	json_text("name", process->name);
	json_text("state", process->state);
	json_text("condition", condition_names[process->condition]);
	json_text("problem", process->problem[0] ? process->problem : NULL);
	json_open("endpoints", '[');
	for (size_t i = 0; i < process->view_count; i++)
		put_view(&process->views[i], brief);
	json_close(']');
	json_close('}');
}

static void put_finding(const struct finding *finding)
{
	json_open(NULL, '{');
	json_text("kind", finding->kind);
	json_text("text", finding->text);
	json_open("ranks", '[');
	for (size_t i = 0; i < finding->subjects.count; i++) {
		if (finding->subjects.members[i]->rank != NO_RANK)
			json_count(NULL, (uint64_t)finding->subjects.members[i]->rank);
	}
	json_close(']');
	json_close('}');
}

void report_json(const struct job *job, bool brief)
{
	json_open(NULL, '{');
	json_open("diagnosis", '[');
	for (size_t i = 0; i < job->finding_count; i++)
		put_finding(&job->findings[i]);
	json_close(']');
	json_open("processes", '[');
	for (size_t i = 0; i < job->sample->count; i++)
		put_process(&job->sample->processes[i], brief);
	json_close(']');
	json_close('}');
}
