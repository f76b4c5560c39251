/*
 * Shows the hooks the data calls. Datagram endpoints and verbs' FI_EP_MSG skip src/protocol, so for
 * them the calls and completions also make the timeline, with the context as an operation's name.
 */
#ifndef WEFT_OBJECT_OBSERVE_CALL_H
#define WEFT_OBJECT_OBSERVE_CALL_H

#include "hook/hook.h"
#include "object/endpoint.h"

int observe_submit(struct endpoint *endpoint, const struct request *request);

/* Hands a request to the endpoint's class. */
static inline int endpoint_submit(struct endpoint *endpoint, const struct request *request)
{
	return unlikely(hooks_enabled) ? observe_submit(endpoint, request)
				       : endpoint->class->submit(endpoint, request);
}

void observe_report(const struct endpoint *endpoint, uint64_t flags,
		    const struct fi_cq_err_entry *result);

#endif
