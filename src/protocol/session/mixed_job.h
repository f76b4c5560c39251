/*
 * Under weft-run, ends a rank whose job includes a process on another libfabric. Such a process
 * tries to connect for ever, while we wait for its message, so no operation would ever fail. Anyone
 * can connect to us, so a stranger (a connection that does not speak our protocol) never ends a job
 * that has a key. It only makes us connect to the peers in our AV, whose answers decide.
 */
#ifndef WEFT_PROTOCOL_SESSION_MIXED_JOB_H
#define WEFT_PROTOCOL_SESSION_MIXED_JOB_H

#include <stddef.h>
#include <stdint.h>

struct peer;
struct transport;

/* A transport's latest series of connections that did not speak our protocol. */
struct strangers {
	uint64_t first_at;
	uint64_t last_at;
	size_t count;
	size_t next_index; /* in the AV, of the next peer to call */
};

/* A connection to us has been refused before its handshake. Not for use inside a link's upcall. */
void mixed_job_note_stranger(struct transport *transport);

/* The attempts to connect to a peer have ended with this error. */
void mixed_job_note_failure(const struct peer *peer, int error);

#endif
