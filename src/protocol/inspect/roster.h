/*
 * A roster lets fi_top find a fabric's transports, with no thread, signal or file. It has two parts
 * that only the process's own user can reach, through /proc/PID/fd:
 *
 * - A memfd, whose name says where the roster is. A tool that may read the process's memory needs
 *   no more, and the process takes no part.
 * - A pipe, the bell, for a tool that may not. Each worker that hears a byte written there appends
 *   surveys of its transports to the memfd. The tool empties both, and holds a flock on the memfd
 *   meanwhile. The bell is edge-triggered and never read here, so that every worker hears it.
 */
#ifndef WEFT_PROTOCOL_INSPECT_ROSTER_H
#define WEFT_PROTOCOL_INSPECT_ROSTER_H

#include "link/worker.h"

/*
 * The memfd's name is this and five hexadecimal numbers, with colons between: SURVEY_VERSION,
 * survey_layout(), the roster's address, the bell's descriptor and the bell's inode.
 */
#define ROSTER_PREFIX "weft-roster:"

/* All under the fabric's roster_lock, which takes no other lock but that of the descriptors. */
struct roster {
	const struct roster *self;
	struct list seats;
	size_t count;
	int answers;
	int bell[2];
};

struct seat {
	struct list entry;
	struct roster *roster; /* NULL while it is on none */
	struct watch bell;     /* in use for one of each worker's transports */
};

struct transport;

/* Inside the transport's worker. A transport that cannot join is only hidden from fi_top. */
void roster_join(struct transport *transport);
void roster_leave(struct transport *transport);

#endif
