/*
 * A plain ping-pong between two processes over an endpoint of any type: the whole of fi_pingpong's
 * traffic, and the proof in fi_info --check. A receive is always posted before its message is
 * sent, as datagrams need.
 */
#ifndef WEFT_UTIL_COMMON_EXCHANGE_H
#define WEFT_UTIL_COMMON_EXCHANGE_H

#include "tool_ep.h"

struct exchange {
	/* Set by the caller. */
	struct control control;
	bool server, tagged, check;

	struct tool_ep ep;
	size_t pending;
	size_t prefix;	 /* bytes ahead of each payload that belong to the provider */
	size_t capacity; /* the largest payload */
	struct fi_context2 send_context, receive_context;
	char *outgoing, *incoming;
};

/* Takes over info. The capacity is largest, or the lower limit of the two endpoints. */
void exchange_open(struct exchange *exchange, struct fi_info *info, size_t largest);
/* Returns the seconds that the round trips took. */
double exchange_run(struct exchange *exchange, size_t size, uint64_t round_trips);
void exchange_close(struct exchange *exchange);

#endif
