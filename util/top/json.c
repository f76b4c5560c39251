/* The report for programs. Tags and pointers are text, since JSON readers round large numbers. */
#include "../common/json.h"

#include <inttypes.h>
#include <stdlib.h>

#include <rdma/fi_errno.h>

#include "top.h"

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

static void put_address(const struct view *view, const struct snapshot_address *address)
{
	char *text =
		address_text(view->snapshot.endpoint.address_format, address->bytes, address->size);

	json_text("address", address->size ? text : NULL);
	free(text);
}

static void put_peer_name(const struct sample *sample, const struct view *view,
			  const struct snapshot_address *address)
{
	pid_t owner = sample_owner(sample, address);

	put_address(view, address);
	put_optional("fi_addr", address->index != FI_ADDR_NOTAVAIL, address->index);
	put_optional("pid", owner, (uint64_t)owner);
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

static void put_peer(const struct sample *sample, const struct view *view, size_t index)
{
	const struct snapshot_peer *peer = &view->snapshot.peers[index];

	json_open(NULL, '{');
	put_peer_name(sample, view, &peer->address);
	json_text("path", *peer->path ? peer->path : NULL);
	json_text("state", peer->state);
	json_count("in_flight", peer->in_flight);
	put_counters(peer->traffic, SNAPSHOT_TRAFFIC, view->peer_rates[index].of, SNAPSHOT_TRAFFIC);
	json_close('}');
}

static void put_operation(const struct sample *sample, const struct view *view,
			  const struct snapshot_operation *operation)
{
	bool tagged = operation->flags & (FI_TAGGED | FI_COLLECTIVE);

	json_open(NULL, '{');
	json_text("role", operation_role(operation));
	json_text("kind", operation_kind(operation));
	json_text("state", operation->state);
	put_hexadecimal("tag", tagged, operation->tag);
	put_hexadecimal("ignore", tagged, operation->ignore);
	json_count("bytes", operation->length);
	put_hexadecimal("context", operation->context, operation->context);
	put_peer_name(sample, view, &operation->peer);
	json_close('}');
}

static void put_view(const struct sample *sample, const struct view *view)
{
	const struct snapshot_endpoint *endpoint = &view->snapshot.endpoint;

	json_open(NULL, '{');
	json_text("provider", endpoint->provider);
	json_text("type", view_type(view));
	json_text("domain", endpoint->domain);
	put_address(view, &endpoint->address);
	json_text("activity", view_activity(view));
	json_flag("asked", view->asked);
	json_flag("partial", view->snapshot.partial);
	json_text("last_error",
		  endpoint->last_error ? fi_strerror((int)endpoint->last_error) : NULL);
	put_counters(endpoint->counters, SNAPSHOT_COUNTERS, view->rates, SNAPSHOT_TOTALS);
	json_open("peers", '[');
	for (size_t i = 0; i < endpoint->peer_count; i++)
		put_peer(sample, view, i);
	json_close(']');
	json_open("operations", '[');
	for (size_t i = 0; i < endpoint->operation_count; i++)
		put_operation(sample, view, &view->snapshot.operations[i]);
	json_close(']');
	json_close('}');
}

void report_json(const struct sample *sample)
{
	json_open(NULL, '{');
	json_open("processes", '[');
	for (size_t i = 0; i < sample->count; i++) {
		const struct process *process = &sample->processes[i];

		json_open(NULL, '{');
		json_count("pid", (uint64_t)process->pid);
		json_text("name", process->name);
		json_text("state", process->state);
		json_text("problem", process->problem[0] ? process->problem : NULL);
		json_open("endpoints", '[');
		for (size_t j = 0; j < process->view_count; j++)
			put_view(sample, &process->views[j]);
		json_close(']');
		json_close('}');
	}
	json_close(']');
	json_close('}');
}
