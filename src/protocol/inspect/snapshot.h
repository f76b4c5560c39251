/*
 * A snapshot describes a transport at one moment: its counters, its peers and its oldest
 * operations.
 *
 * Nothing is kept up to date for it. It is made on demand, by walking the transport's own
 * structures through a reader: inside the worker with plain copies, or by fi_top from another
 * process while they change. So the walk trusts nothing that it reads, and every list in it has a
 * bound.
 *
 * The records pass between builds on one host. Any change to them needs a new SNAPSHOT_VERSION.
 */
#ifndef WEFT_PROTOCOL_INSPECT_SNAPSHOT_H
#define WEFT_PROTOCOL_INSPECT_SNAPSHOT_H

#include "link/transport_class.h"

#define SNAPSHOT_VERSION 2
#define SNAPSHOT_OLDEST 32 /* operations from each queue, and from each peer */
#define SNAPSHOT_OPERATION_LIMIT 4096
#define SNAPSHOT_PEER_LIMIT 65536
#define SNAPSHOT_ENDPOINT_LIMIT 65536

enum snapshot_counter {
	SNAPSHOT_SENT,
	SNAPSHOT_BYTES_SENT,
	SNAPSHOT_RECEIVED,
	SNAPSHOT_BYTES_RECEIVED,
	SNAPSHOT_ERRORS,
	SNAPSHOT_POLLS,
	SNAPSHOT_TOTALS, /* those before only grow; the others are levels */
	SNAPSHOT_TRANSMITS = SNAPSHOT_TOTALS,
	SNAPSHOT_POSTED,
	SNAPSHOT_UNEXPECTED,
	SNAPSHOT_UNEXPECTED_BYTES,
	SNAPSHOT_COMPLETIONS,
	SNAPSHOT_PEERS,
	SNAPSHOT_CONNECTIONS,
	SNAPSHOT_COUNTERS
};

/* The traffic counters, which a peer has too. */
#define SNAPSHOT_TRAFFIC SNAPSHOT_ERRORS

enum snapshot_role {
	SNAPSHOT_RECEIVE,
	SNAPSHOT_MESSAGE, /* unexpected */
	SNAPSHOT_TRANSMIT,
	SNAPSHOT_ROLES
};

/* The states of an operation that only another call by some program can end. */
#define SNAPSHOT_AWAITS_MESSAGE "waits for a message"
#define SNAPSHOT_AWAITS_RECEIVE "waits for the peer's receive"

struct snapshot_label {
	const char *name;
	const char *meaning;
};

extern const struct snapshot_label snapshot_labels[SNAPSHOT_COUNTERS];

struct snapshot_address {
	uint64_t index;	   /* its fi_addr_t, or FI_ADDR_NOTAVAIL */
	uint64_t identity; /* its incarnation, or 0 before a handshake */
	int32_t rank;	   /* or NO_RANK */
	uint32_t size;	   /* 0: any source */
	uint8_t bytes[ADDRESS_MAX];
};

struct snapshot_peer {
	struct snapshot_address address;
	uint64_t traffic[SNAPSHOT_TRAFFIC]; /* of its open channels */
	uint64_t in_flight;
	char path[16];
	char state[16];
};

struct snapshot_operation {
	struct snapshot_address peer;
	uint64_t role;
	uint64_t flags; /* as in its completion */
	uint64_t tag;
	uint64_t ignore;
	uint64_t length;
	uint64_t context;
	char state[32];
};

struct snapshot_endpoint {
	uint32_t version;
	uint32_t inventory_count; /* how many endpoints its fabric has, and so how many answers come
				   */
	uint32_t peer_count;
	uint32_t operation_count;
	uint32_t type;
	uint32_t address_format;
	uint32_t last_error;
	uint32_t sleepers;   /* the program's */
	uint64_t attendance; /* changes while the program itself polls */
	uint64_t caps;
	uint64_t tag_format;
	uint64_t untagged_receives;
	uint64_t counters[SNAPSHOT_COUNTERS];
	struct snapshot_address address;
	char provider[32];
	char domain[64];
};

_Static_assert(sizeof(struct snapshot_endpoint) == 544 && sizeof(struct snapshot_peer) == 352 &&
		       sizeof(struct snapshot_operation) == 360,
	       "the records are those of SNAPSHOT_VERSION");

/* In the memfd, the endpoint is followed by its peers and then its operations. */
struct snapshot {
	struct snapshot_endpoint endpoint;
	struct snapshot_peer *peers;
	struct snapshot_operation *operations;
	bool partial; /* a list changed under the walk, or memory ran out */
};

/* Copies all of the bytes, or returns false. NULL stands for this process, inside the worker. */
struct snapshot_reader {
	bool (*read)(struct snapshot_reader *reader, void *to, const void *from, size_t size);
};

struct inventory;
struct inventory_entry;
struct transport;

/*
 * A checksum of the engine's headers and of the walk, which the build computes. The walk is
 * compiled for one layout of the engine's structures, so it can read another process only if that
 * has the same number. Any other process is asked for its snapshots.
 */
uint64_t snapshot_build_id(void);

/* Returns false if the entry's transport cannot be read at all. Free the snapshot in either case.
 */
bool snapshot_take(struct snapshot_reader *reader, const struct inventory_entry *entry,
		   struct snapshot *snapshot);
void snapshot_free(struct snapshot *snapshot);

/* The counters alone, of a transport in this process. */
void snapshot_count(const struct transport *transport, uint64_t counters[SNAPSHOT_COUNTERS]);

/* Fills up to SNAPSHOT_ENDPOINT_LIMIT entries. Returns their count, or -1 if it cannot be read. */
ssize_t snapshot_list(struct snapshot_reader *reader, const struct inventory *inventory,
		      const struct inventory_entry **entries);

#endif
