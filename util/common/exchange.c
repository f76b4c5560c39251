/* The ping-pong that fi_pingpong and fi_info --check share; see exchange.h. */
#include "exchange.h"

#include <sched.h>
#include <stdlib.h>

#include <rdma/fi_tagged.h>

#include "tool.h"

enum {
	TAG = 1,
	STALL_SECONDS = 30,
	LOSS_SECONDS = 5,
	/* Polling yields now and then, in case the other side needs this CPU. */
	POLLS_PER_YIELD = 256,
	/* Renewing the time limit is a system call, so small messages share one. */
	ROUNDS_PER_RENEWAL = 1024,
	SMALL_MESSAGE = 64 << 10,
};

static int keep_progress(void *ep)
{
	tool_ep_poll(ep, 0, false);
	sched_yield();
	return 0;
}

static void renew_limit(const struct exchange *exchange, size_t size)
{
	if (exchange->ep.info->ep_attr->type == FI_EP_DGRAM)
		time_limit(LOSS_SECONDS, "a datagram of %zu bytes was lost, or is blocked", size);
	else
		time_limit(STALL_SECONDS, "a message of %zu bytes did not arrive", size);
}

void exchange_open(struct exchange *exchange, struct fi_info *info, size_t largest)
{
	struct tool_ep *ep = &exchange->ep;
	size_t ours = largest < info->ep_attr->max_msg_size ? largest : info->ep_attr->max_msg_size;
	size_t theirs, buffer;

	time_limit(STALL_SECONDS, "opening and connecting the endpoints");
	theirs = control_swap(&exchange->control, ours);
	exchange->capacity = ours < theirs ? ours : theirs;
	exchange->prefix = info->mode & FI_MSG_PREFIX ? info->ep_attr->msg_prefix_size : 0;
	if (info->ep_attr->type == FI_EP_MSG) {
		tool_ep_open_connected(ep, info, &exchange->control, exchange->server);
	} else {
		tool_ep_open(ep, info, false);
		ep->peer = tool_ep_swap_names(ep, ep, &exchange->control);
	}
	buffer = (exchange->prefix + exchange->capacity) / 64 * 64 + 64;
	exchange->outgoing = allocate(2, buffer);
	exchange->incoming = exchange->outgoing + buffer;
	tool_ep_register(ep, exchange->outgoing, 2 * buffer, 0);
	exchange->control.idle = keep_progress;
	exchange->control.idle_argument = ep;
}

static ssize_t start_send(struct exchange *exchange, size_t size)
{
	struct tool_ep *ep = &exchange->ep;

	if (exchange->tagged)
		return fi_tsend(ep->endpoint, exchange->outgoing, size, ep->descriptor, ep->peer,
				TAG, &exchange->send_context);
	return fi_send(ep->endpoint, exchange->outgoing, size, ep->descriptor, ep->peer,
		       &exchange->send_context);
}

static ssize_t start_receive(struct exchange *exchange, size_t size)
{
	struct tool_ep *ep = &exchange->ep;

	if (exchange->tagged)
		return fi_trecv(ep->endpoint, exchange->incoming, size, ep->descriptor,
				FI_ADDR_UNSPEC, TAG, 0, &exchange->receive_context);
	return fi_recv(ep->endpoint, exchange->incoming, size, ep->descriptor, FI_ADDR_UNSPEC,
		       &exchange->receive_context);
}

static void post(struct exchange *exchange, ssize_t (*start)(struct exchange *, size_t),
		 size_t size, const char *step)
{
	ssize_t result;

	while ((result = start(exchange, exchange->prefix + size)) == -FI_EAGAIN)
		keep_progress(&exchange->ep);
	must(result, step);
	exchange->pending++;
}

static void await_all(struct exchange *exchange)
{
	for (unsigned polls = 1; exchange->pending; polls++) {
		exchange->pending -= tool_ep_poll(&exchange->ep, exchange->pending, false);
		if (polls % POLLS_PER_YIELD == 0)
			sched_yield();
	}
}

static void send_round(struct exchange *exchange, size_t size, uint64_t round)
{
	if (exchange->check)
		payload_fill(exchange->outgoing + exchange->prefix, size,
			     2 * (size + round) + exchange->server);
	post(exchange, start_send, size, "sending");
}

double exchange_run(struct exchange *exchange, size_t size, uint64_t round_trips)
{
	double start;

	renew_limit(exchange, size);
	post(exchange, start_receive, size, "posting a receive");
	control_swap(&exchange->control, 0);
	start = seconds_now();
	for (uint64_t round = 0; round < round_trips; round++) {
		if (!exchange->server)
			send_round(exchange, size, round);
		await_all(exchange);
		if (exchange->check)
			payload_check(exchange->incoming + exchange->prefix, size,
				      2 * (size + round) + !exchange->server);
		if (round + 1 < round_trips)
			post(exchange, start_receive, size, "posting a receive");
		if (exchange->server)
			send_round(exchange, size, round);
		if (size > SMALL_MESSAGE || (round + 1) % ROUNDS_PER_RENEWAL == 0)
			renew_limit(exchange, size);
	}
	await_all(exchange);
	return seconds_now() - start;
}

void exchange_close(struct exchange *exchange)
{
	time_limit(STALL_SECONDS, "closing the endpoints");
	control_swap(&exchange->control, 0);
	tool_ep_close(&exchange->ep);
	free(exchange->outgoing);
}
