/*
 * What the tests run behind: peers that have spoken once and gone quiet, receives that no test
 * message matches, and messages that no test receive matches. Afterwards every parked receive and
 * message is matched and checked, which shows that the queues really were that deep.
 */
#include <errno.h>
#include <stdlib.h>

#include "transfer.h"

/* A greeting is empty, so an idle peer needs no registered memory. */
static void greet(struct bench *bench, struct port *from, fi_addr_t to, struct port *receiver)
{
	struct fi_context2 contexts[2];
	struct port *ports[] = { from, receiver };
	ssize_t result = -FI_EAGAIN;
	size_t completed = 0;

	must(fi_trecv(receiver->endpoint, NULL, 0, NULL, FI_ADDR_UNSPEC, TAG_GREETING, 0, contexts),
	     "fi_trecv");
	while (completed < 2) {
		if (result == -FI_EAGAIN)
			result = fi_tsend(from->endpoint, NULL, 0, NULL, to, TAG_GREETING,
					  contexts + 1);
		if (result != -FI_EAGAIN)
			must(result, "fi_tsend");
		for (size_t i = 0; i < COUNT_OF(ports); i++)
			completed += port_poll(ports[i], 1, false);
		sched_yield();
	}
	control_swap(&bench->control, 0);
}

/* Each side opens the endpoints that are the other side's idle peers. */
static void add_idle_peers(struct bench *bench)
{
	struct fi_info *hints =
		port_hints(bench->port.info->fabric_attr->prov_name,
			   bench->port.info->domain_attr->name, FI_EP_RDM, FI_TAGGED);
	struct sockaddr_storage near;

	control_local_address(&bench->control, &near);
	hints->addr_format = bench->port.info->addr_format;
	hints->domain_attr->progress = FI_PROGRESS_MANUAL;
	if (bench->options.distant)
		setenv("FI_LNX_DISABLE_SHM", "1", 1);
	bench->idle_ports = allocate(bench->options.peers, sizeof(struct port));
	for (size_t i = 0; i < bench->options.peers; i++) {
		struct port *idle = &bench->idle_ports[i];
		fi_addr_t theirs;

		time_limit(bench->options.limit, "connecting idle peer %zu; see --limit", i + 1);
		port_open(idle, port_find(hints, bench->options.source, &near), false);
		bench->joining = idle;
		idle->peer = port_swap_names(&bench->port, idle, &bench->control);
		theirs = port_swap_names(idle, &bench->port, &bench->control);
		control_swap(&bench->control, 0);
		greet(bench, idle, idle->peer, &bench->port);
		greet(bench, &bench->port, theirs, idle);
	}
	bench->joining = NULL;
	fi_freeinfo(hints);
}

static void post_parked(struct bench *bench, struct parked *parked, size_t count, uint64_t tag)
{
	for (size_t i = 0; i < count; i++)
		post_receive(bench, &parked[i].value, sizeof(uint64_t), tag + i,
			     &parked[i].context);
}

static void send_parked(struct bench *bench, size_t count, uint64_t tag)
{
	for (size_t i = 0; i < count; i++) {
		uint64_t value;

		payload_fill(&value, sizeof(value), tag + i);
		post_inject(bench, &value, sizeof(value), tag + i);
	}
}

static void check_parked(const struct parked *parked, size_t count, uint64_t tag)
{
	for (size_t i = 0; i < count; i++)
		payload_check(&parked[i].value, sizeof(uint64_t), tag + i);
}

void load_start(struct bench *bench)
{
	const struct options *options = &bench->options;

	if (options->peers)
		add_idle_peers(bench);
	time_limit(options->limit, "the provider did not take %zu receives", options->posted);
	post_parked(bench, bench->parked, options->posted, TAG_POSTED);
	/* The loops must not wait for these. */
	bench->pending = 0;
	time_limit(options->limit, "the provider did not take %zu unexpected messages",
		   options->unexpected);
	send_parked(bench, options->unexpected, TAG_UNEXPECTED);
	control_swap(&bench->control, 0);
}

void load_finish(struct bench *bench)
{
	const struct options *options = &bench->options;
	struct parked *unexpected = bench->parked + options->posted;

	time_limit(options->limit, "emptying the queues; see --limit");
	bench->pending = options->posted;
	post_parked(bench, unexpected, options->unexpected, TAG_UNEXPECTED);
	send_parked(bench, options->posted, TAG_POSTED);
	await_all(bench);
	check_parked(bench->parked, options->posted, TAG_POSTED);
	check_parked(unexpected, options->unexpected, TAG_UNEXPECTED);
	control_swap(&bench->control, 0);
	for (size_t i = 0; i < options->peers; i++)
		port_close(&bench->idle_ports[i]);
	free(bench->idle_ports);
}
