/*
 * A strict double of libibverbs and librdmacm, for one process. It has one device at 127.0.0.1,
 * which enforces what hardware does and soft devices forgive, and fails the case at the first
 * breach. A program that links it takes the place of both libraries for the provider.
 *
 * DOUBLE_DEVICE chooses the limits: "usual" (the default), "tiny", "iwarp" or "infiniband". A case
 * may change `device` further before its first call of the library.
 */
#ifndef VERBS_DOUBLE_H
#define VERBS_DOUBLE_H

#include <stdbool.h>

#include <infiniband/verbs.h>

extern struct double_device {
	struct ibv_device_attr limits;
	uint32_t inline_size;
	uint32_t max_message;
	size_t memlock; /* covers the rings of queue pairs too */
	bool iwarp;
	bool infiniband;  /* with LIDs, and as a limited member of its partition */
	bool huge_pages;  /* the program's memory is in them */
	bool places_late; /* a write is acknowledged, and placed when the next request comes */
	bool slow;	  /* a poll carries out one request of each queue pair */
	bool removed;	  /* asynchronous events cannot be read */
	bool absent;
	bool port_down;
	unsigned failing_routes;    /* so many route queries time out */
	unsigned failing_addresses; /* and so many address queries */
	bool loses_confirmation; /* the accepting side learns of a connection only from its data */
} device;

extern struct double_counts {
	size_t sends, reads, writes; /* work requests with a payload */
	size_t empty;		     /* and those without */
	size_t inlined, signalled;
	size_t doorbells;  /* calls that post them */
	size_t bytes_sent; /* by sends, so through a receive buffer */
	size_t not_ready;  /* sends that had to wait for a receive */
	size_t registrations, refused_registrations;
	size_t connections;
	/* These go down again. */
	size_t regions, pinned, queue_pairs, paths;
} counts;

/* What the last connection was given. */
extern struct double_path {
	uint8_t traffic_class, rnr_timer, ack_timeout, retry_count;
} last_path;

enum wire {
	WIRE_OPEN,
	WIRE_HELD,  /* requests stay in their queues */
	WIRE_CUT,   /* they run out of retries */
	WIRE_DYING, /* the peer's regions are gone, and its queue pair is not yet */
	WIRE_BARE,  /* likewise, and its receive buffers too */
};

void set_wire(enum wire state);
/* Gives every open context an asynchronous event about the device, its port or its last CQ. */
void raise_event(enum ibv_event_type type);
/* Tells every connection of rdma_cm that its device is going. */
void announce_removal(void);

#endif
