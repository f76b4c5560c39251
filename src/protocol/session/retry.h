/* When to try again to connect, and when to give up: for a new peer and for a session alike. */
#ifndef WEFT_PROTOCOL_SESSION_RETRY_H
#define WEFT_PROTOCOL_SESSION_RETRY_H

#include "protocol/session/state.h"

/* The least time for which a listener waits for a new channel's handshake. */
#define HANDSHAKE_TIMEOUT_MIN SECOND

/* For how long each outcome of an attempt is followed by another. NEVER is no limit. */
struct retry_timeouts {
	uint64_t refusal; /* nothing listens there */
	uint64_t silence;
	uint64_t no_answer; /* the host is up, and the endpoint does not answer */
	uint64_t error;	    /* any other */
};

struct retry {
	struct timer timer; /* its owner makes the next attempt when this expires */
	struct retry_timeouts timeouts;
	uint64_t begun_at;
	uint64_t attempt_at;
	unsigned int attempts;
	uint8_t late_attempts;
	bool overdue;
};

void retry_begin(struct retry *retry, const struct transport *transport,
		 struct retry_timeouts timeouts);
void retry_note_attempt(struct retry *retry, const struct transport *transport);

/* An attempt has failed. Returns true if the timer has been started for another. */
bool retry_after(struct retry *retry, struct transport *transport, int error);

/* True once, when the attempts have gone on for longer than the grace period. */
bool retry_is_overdue(struct retry *retry, const struct transport *transport);

#endif
