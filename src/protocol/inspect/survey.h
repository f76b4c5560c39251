/*
 * A survey describes a transport at one moment: its counters, its peers and its oldest operations.
 *
 * Nothing is kept up to date for it. It is made on demand, by walking the transport's own
 * structures through a reader: inside the worker with plain copies, or by fi_top from another
 * process while they change. So the walk trusts nothing that it reads, and every list in it has a
 * bound.
 *
 * The records pass between builds on one host. Any change to them needs a new SURVEY_VERSION.
 */
#ifndef WEFT_PROTOCOL_INSPECT_SURVEY_H
#define WEFT_PROTOCOL_INSPECT_SURVEY_H

#include "link/transport_class.h"

#define SURVEY_VERSION 1
#define SURVEY_OLDEST 32 /* operations from each queue, and from each peer */
#define SURVEY_OPERATION_LIMIT 4096
#define SURVEY_PEER_LIMIT 65536
#define SURVEY_ENDPOINT_LIMIT 65536

enum survey_counter {
	SURVEY_SENT,
	SURVEY_BYTES_SENT,
	SURVEY_RECEIVED,
	SURVEY_BYTES_RECEIVED,
	SURVEY_ERRORS,
	SURVEY_POLLS,
	SURVEY_TOTALS, /* those before only grow; the others are levels */
	SURVEY_TRANSMITS = SURVEY_TOTALS,
	SURVEY_POSTED,
	SURVEY_UNEXPECTED,
	SURVEY_UNEXPECTED_BYTES,
	SURVEY_COMPLETIONS,
	SURVEY_PEERS,
	SURVEY_CONNECTIONS,
	SURVEY_COUNTERS
};

/* The traffic counters, which a peer has too. */
#define SURVEY_TRAFFIC SURVEY_ERRORS

enum survey_role {
	SURVEY_RECEIVE,
	SURVEY_MESSAGE, /* that nothing has matched */
	SURVEY_TRANSMIT,
	SURVEY_ROLES
};

struct survey_label {
	const char *name;
	const char *meaning;
};

extern const struct survey_label survey_labels[SURVEY_COUNTERS];

struct survey_address {
	uint64_t index; /* its fi_addr_t, or FI_ADDR_NOTAVAIL */
	uint64_t size;	/* 0: any source */
	uint8_t bytes[ADDRESS_MAX];
};

struct survey_peer {
	struct survey_address address;
	uint64_t traffic[SURVEY_TRAFFIC]; /* of its open channels */
	uint64_t in_flight;
	char path[16];
	char state[16];
};

struct survey_operation {
	struct survey_address peer;
	uint64_t role;
	uint64_t flags; /* as in its completion */
	uint64_t tag;
	uint64_t ignore;
	uint64_t length;
	uint64_t context;
	char state[32];
};

struct survey_endpoint {
	uint32_t version;
	uint32_t roster_count; /* how many endpoints its fabric has, and so how many answers come */
	uint32_t peer_count;
	uint32_t operation_count;
	uint64_t identity;
	uint32_t type;
	uint32_t address_format;
	uint32_t last_error;
	uint32_t sleepers;
	uint64_t counters[SURVEY_COUNTERS];
	struct survey_address address;
	char provider[32];
	char domain[64];
};

_Static_assert(sizeof(struct survey_endpoint) == 512 && sizeof(struct survey_peer) == 344 &&
		       sizeof(struct survey_operation) == 352,
	       "the records are those of SURVEY_VERSION");

/* An answer is these three, one after another. */
struct survey {
	struct survey_endpoint endpoint;
	struct survey_peer *peers;
	struct survey_operation *operations;
	bool partial; /* a list changed under the walk, or memory ran out */
};

/* Copies all of the bytes, or returns false. NULL stands for this process, inside the worker. */
struct survey_reader {
	bool (*read)(struct survey_reader *reader, void *to, const void *from, size_t size);
};

struct transport;
struct roster;

/* Another process can be walked only if its engine gives the same number. */
uint64_t survey_layout(void);

/* Returns false if the transport cannot be read at all. Free the survey in either case. */
bool survey_take(struct survey_reader *reader, const struct transport *transport,
		 struct survey *survey);
void survey_free(struct survey *survey);

/* The counters alone, of a transport in this process. */
void survey_count(const struct transport *transport, uint64_t counters[SURVEY_COUNTERS]);

/* Lists up to `room` of a roster's transports. Returns how many it has, or -1 if it cannot be read.
 */
ssize_t survey_transports(struct survey_reader *reader, const struct roster *roster,
			  const struct transport **transports, size_t room);

#endif
