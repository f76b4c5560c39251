/*
 * An inventory lets fi_top find a fabric's transports, with no thread, signal or file. It has two
 * parts that only the process's own user can reach, through /proc/PID/fd:
 *
 * - A memfd, whose name says where the inventory is. A tool that may read the process's memory
 * needs no more, and the process takes no part.
 * - A pipe, the query pipe, for a tool that may not. Each worker that hears a byte written there
 * appends snapshots of its transports to the memfd. The tool empties both, and holds a flock on the
 * memfd meanwhile. The query pipe is edge-triggered and never read here, so that every worker hears
 * it.
 */
#ifndef WEFT_PROTOCOL_INSPECT_INVENTORY_H
#define WEFT_PROTOCOL_INSPECT_INVENTORY_H

#include "link/worker.h"

/*
 * The memfd's name is this and five hexadecimal numbers, with colons between: SNAPSHOT_VERSION,
 * snapshot_layout(), the inventory's address, the query pipe's descriptor and the query pipe's
 * inode.
 */
#define INVENTORY_PREFIX "weft-roster:"

/* All under the fabric's inventory_lock, which takes no other lock but that of the descriptors. */
struct inventory {
	const struct inventory *self;
	struct list entries;
	size_t count;
	int answers;
	int query_pipe[2];
};

struct inventory_entry {
	struct list entry;
	struct inventory *inventory; /* NULL while it is on none */
	struct watch watch;	     /* in use for one of each worker's transports */
};

struct transport;

/* Inside the transport's worker. A transport that cannot join is only hidden from fi_top. */
void inventory_add(struct transport *transport);
void inventory_remove(struct transport *transport);

#endif
