/*
 * An inventory lists a fabric's enabled endpoints for fi_top, with no thread, signal or file.
 * fi_top reaches it through two descriptors in /proc/PID/fd, which only the process's own user can
 * open:
 *
 * - A memfd, whose name holds the inventory's address. That is enough for a tool that may read the
 *   process's memory, and the process takes no part.
 * - The query pipe, for a tool that may not. When a byte arrives there, each worker appends
 * snapshots of its transports to the memfd. The tool empties both, and holds a flock on the memfd
 * meanwhile. Workers watch the pipe edge-triggered and never read it, so that each of them sees the
 * byte.
 */
#ifndef WEFT_PROTOCOL_INSPECT_INVENTORY_H
#define WEFT_PROTOCOL_INSPECT_INVENTORY_H

#include "link/worker.h"

/*
 * The memfd's name is this and seven hexadecimal numbers, with colons between: SNAPSHOT_VERSION,
 * snapshot_build_id(), the inventory's address, the query pipe's descriptor and inode, one more
 * than the process's rank, and the number of ranks. So even a process that does not answer has a
 * rank.
 */
#define INVENTORY_PREFIX "weft-roster:"

/* All under the fabric's inventory_lock. Only the descriptor table's lock is taken under it. */
struct inventory {
	const struct inventory *self; /* tells fi_top that the address still holds an inventory */
	struct list entries;
	size_t count;
	int answers;
	int query_pipe[2];
};

struct inventory_entry {
	struct list entry;
	const struct transport *transport; /* NULL while it is not listed */
	struct watch watch;		   /* of the query pipe; one entry of each worker uses it */
};

/* Inside the transport's worker. If adding fails, the endpoint works and fi_top cannot see it. */
void inventory_add(struct inventory_entry *entry, const struct transport *transport);
void inventory_remove(struct inventory_entry *entry);

#endif
