/*
 * The background load of the tests: peers that exchange one message and stay idle, receives that no
 * test message matches, and messages that no test receive matches. Afterwards every standing
 * receive and message is matched and checked, which shows that the queues really were that deep.
 */
#include <errno.h>
#include <stdlib.h>

#include "transfer.h"

/* A greeting is empty, so an idle peer needs no registered memory. */
static void greet(struct bench *bench, struct tool_ep *from, fi_addr_t to, struct tool_ep *receiver)
{
	struct fi_context2 contexts[2];
	struct tool_ep *eps[] = { from, receiver };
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
		for (size_t i = 0; i < COUNT_OF(eps); i++)
			completed += tool_ep_poll(eps[i], 1, false);
		sched_yield();
	}
	control_swap(&bench->control, 0);
}

/* Each side opens the endpoints that are the other side's idle peers. */
static void add_idle_peers(struct bench *bench)
{
	struct fi_info *hints =
		tool_ep_hints(bench->ep.info->fabric_attr->prov_name,
			      bench->ep.info->domain_attr->name, FI_EP_RDM, FI_TAGGED);
	struct sockaddr_storage near;

	control_local_address(&bench->control, &near);
	hints->addr_format = bench->ep.info->addr_format;
	hints->domain_attr->progress = FI_PROGRESS_MANUAL;
	if (bench->options.distant)
		setenv("FI_LNX_DISABLE_SHM", "1", 1);
	bench->idle_eps = allocate(bench->options.peers, sizeof(struct tool_ep));
	for (size_t i = 0; i < bench->options.peers; i++) {
		struct tool_ep *idle = &bench->idle_eps[i];
		fi_addr_t theirs;

		time_limit(bench->options.limit, "connecting idle peer %zu; see --limit", i + 1);
		tool_ep_open(idle, tool_ep_find(hints, bench->options.source, &near), false);
		bench->joining = idle;
		idle->peer = tool_ep_swap_names(&bench->ep, idle, &bench->control);
		theirs = tool_ep_swap_names(idle, &bench->ep, &bench->control);
		control_swap(&bench->control, 0);
		greet(bench, idle, idle->peer, &bench->ep);
		greet(bench, &bench->ep, theirs, idle);
	}
	bench->joining = NULL;
	fi_freeinfo(hints);
}

static void post_standing(struct bench *bench, struct standing *standing, size_t count,
			  uint64_t tag)
{
	for (size_t i = 0; i < count; i++)
		post_receive(bench, &standing[i].value, sizeof(uint64_t), tag + i,
			     &standing[i].context);
}

static void send_standing(struct bench *bench, size_t count, uint64_t tag)
{
	for (size_t i = 0; i < count; i++) {
		uint64_t value;

		payload_fill(&value, sizeof(value), tag + i);
		post_inject(bench, &value, sizeof(value), tag + i);
	}
}

static void check_standing(const struct standing *standing, size_t count, uint64_t tag)
{
	for (size_t i = 0; i < count; i++)
		payload_check(&standing[i].value, sizeof(uint64_t), tag + i);
}

void load_start(struct bench *bench)
{
	const struct options *options = &bench->options;

	if (options->peers)
		add_idle_peers(bench);
	time_limit(options->limit, "the provider did not take %zu receives", options->posted);
	post_standing(bench, bench->standing, options->posted, TAG_POSTED);
	/* The loops must not wait for these. */
	bench->pending = 0;
	time_limit(options->limit, "the provider did not take %zu unexpected messages",
		   options->unexpected);
	send_standing(bench, options->unexpected, TAG_UNEXPECTED);
	control_swap(&bench->control, 0);
}

void load_finish(struct bench *bench)
{
	const struct options *options = &bench->options;
	struct standing *unexpected = bench->standing + options->posted;

	time_limit(options->limit, "emptying the queues; see --limit");
	bench->pending = options->posted;
	post_standing(bench, unexpected, options->unexpected, TAG_UNEXPECTED);
	send_standing(bench, options->posted, TAG_POSTED);
	await_all(bench);
	check_standing(bench->standing, options->posted, TAG_POSTED);
	check_standing(unexpected, options->unexpected, TAG_UNEXPECTED);
	control_swap(&bench->control, 0);
	for (size_t i = 0; i < options->peers; i++)
		tool_ep_close(&bench->idle_eps[i]);
	free(bench->idle_eps);
}
