/*
 * A program may exit without closing its endpoints, a moment after its last send has completed.
 * Where such data still needs the process, to resume a session or to repeat a lost packet, the exit
 * waits for it as fi_close would.
 */
#ifndef WEFT_PROTOCOL_SESSION_EXIT_H
#define WEFT_PROTOCOL_SESSION_EXIT_H

#include "protocol/session/transport.h"

/* For a transport that has started, and one that stops. */
void exit_register(struct transport *transport);
void exit_unregister(struct transport *transport);

/* The first step of that wait: from here on the transport leaves the program's memory alone. */
void exit_stop_using_memory(struct transport *transport);

#endif
