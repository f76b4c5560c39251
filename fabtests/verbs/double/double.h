/*
 * A strict double of libibverbs and librdmacm, for one process. It has one device at 127.0.0.1,
 * which enforces what hardware does and soft devices forgive, and fails the case at the first
 * breach. A program that links it takes the place of both libraries for the provider.
 *
 * DOUBLE_DEVICE chooses the device; a case may change `device` further before its first call of
 * the library.
 *
 *   usual        RoCE with generous limits (the default)
 *   tiny         RoCE with the smallest limits that work
 *   mlx5         InfiniBand
 *   mlx5-no-ip   the same with no IPoIB, at the GID fe80::7
 *   irdma        Intel's E810 on RoCE: no shared receive queue
 *   irdma-iwarp  the same on iWARP
 *   hns          RoCE, with 32 bytes of inline data
 */
#ifndef VERBS_DOUBLE_H
#define VERBS_DOUBLE_H

#include <stdbool.h>

#include <infiniband/verbs.h>

extern struct double_device {
	struct ibv_device_attr limits;
	uint32_t inline_size;
	bool clamps_inline; /* a request for more gets that much, and no error */
	size_t (*rings)(const struct ibv_qp_init_attr *pair); /* the bytes that a queue pair pins */
	uint32_t max_message;
	unsigned backlog; /* the kernel's limit on a listener's unread requests */
	bool has_no_ip;
	bool answers_no_request; /* the peer's host is down */
	size_t memlock;		 /* covers the rings of queue pairs too */
	bool iwarp;
	bool infiniband;     /* with LIDs, and as a limited member of its partition */
	bool huge_pages;     /* the program's memory is in them */
	bool places_late;    /* a write is acknowledged, and placed when the next request comes */
	bool demands_fences; /* a write has one if a read is outstanding */
	bool has_dmabuf;
	/* If set, device memory can be registered by address, and this says where its bytes are. */
	void *(*peer_memory)(const void *address);
	bool slow;    /* a poll carries out one request of each queue pair */
	bool removed; /* asynchronous events cannot be read */
	bool absent;
	bool has_second; /* a like adapter, "double1", at 127.0.0.2 */
	bool port_down;
	unsigned failing_routes;    /* so many route queries time out */
	unsigned failing_addresses; /* and so many address queries */
	bool loses_confirmation; /* the accepting side learns of a connection only from its data */
} device;

extern struct double_counts {
	size_t sends, reads, writes; /* work requests with a payload */
	size_t empty;		     /* and those without */
	size_t inlined, signalled;
	size_t doorbells;	      /* calls that post them */
	size_t bytes_sent;	      /* by sends, so through a receive buffer */
	const void *last_rdma_buffer; /* the local one of the last read or write with a payload */
	size_t reads_by_second;	      /* of the two adapters */
	size_t not_ready;	      /* sends that had to wait for a receive */
	size_t registrations, refused_registrations;
	size_t refused_accesses; /* by the target's NIC */
	size_t too_early; /* accesses that found the peer unready, which costs an ACK timeout */
	size_t pairs_opened_to_peers; /* connected ones that came to allow RDMA */
	size_t dmabufs;		      /* of the registrations */
	size_t connections;
	size_t dropped_requests; /* by a full backlog */
	size_t most_pinned;	 /* by a context that has a memlock limit of its own */
	size_t refused_pins;	 /* to such a context */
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
/* Holds the requests of the queue pairs that exist now, and of no later one, or lets them go. */
void stall_connections(bool stalled);
/* Gives every open context an asynchronous event about the device, its port or its last CQ. */
void raise_event(enum ibv_event_type type);
/* Tells every connection of rdma_cm that its device is going. */
void announce_removal(void);
/* rdma_cm's patience ends, as it does after 70 s: whatever has had no answer is unreachable. */
void time_out_requests(void);
/* The confirmations that `loses_confirmation` has dropped are sent again, and arrive. */
void repeat_confirmations(void);
/*
 * A context that is opened from now on stands for a process with this memlock limit, which
 * getrlimit reports as well. SIZE_MAX ends that.
 */
void set_process_memlock(size_t limit);

#endif
