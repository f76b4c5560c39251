/*
 * A simulated packet network on a virtual clock, whose hosts run the reliable link under a stand-in
 * for the engine. The stand-in sends numbered frames with known contents and checks every one that
 * arrives. It replaces the engine's upcalls and the core's log, so link neither with it.
 */
#ifndef WEFT_UNIT_PACKET_NETWORK_H
#define WEFT_UNIT_PACKET_NETWORK_H

#include "reliable/packet.h"

#define HOSTS 4
#define FLOWS_PER_HOST 512

/* One end of a channel. Frame number n is as long as flow_length(n) says. */
struct flow {
	struct channel *channel;
	uint64_t quota; /* how many frames to send */
	uint64_t sent;
	uint64_t received;
	size_t lent; /* transfers that the link has */
	bool blocked;
	bool acknowledges; /* every whole frame that arrives, with flow_acknowledge() */
	int error;
	struct buffer arriving;
	struct sink sink;
	struct list transfers;
};

struct host {
	struct packet_port port;
	struct worker *worker;
	struct link *link; /* NULL while no process runs */
	struct list inbox; /* in order of arrival */
	size_t inbox_count;
	struct list lent;
	bool asleep; /* it does not poll */
	bool cut_off;
	bool rejects;	       /* a firewall refuses its packets, although a process is there */
	uint32_t mapping;      /* if nonzero, it is behind a NAT, which gives it this number */
	uint64_t next_refusal; /* the time from which it may send another */
	int failure;	       /* what its port's receive returns */
	size_t flow_count;
	struct flow flows[FLOWS_PER_HOST];
};

struct network {
	uint64_t now;
	uint64_t random;
	uint64_t delay;
	/* In percent of all packets. */
	unsigned int loss;
	unsigned int duplication;
	unsigned int reordering;
	unsigned int stalls;
	size_t black_hole; /* if nonzero, longer payloads vanish */
	size_t mtu;
	size_t capacity;
	uint64_t close_timeout;	   /* really slept, while the virtual clock stands still */
	bool refusals;		   /* hosts refuse packets for which no process listens */
	uint64_t refusal_interval; /* the least time between two of one host's refusals */
	bool pings;		   /* hosts answer ping_host */
	bool unchecked;		   /* frames may hold anything */
	size_t longest_frame;
	uint64_t hint; /* FRAME_MAY_WAIT or 0 */
	struct settings settings;
	struct host hosts[HOSTS];

	/* Observations. */
	uint64_t packets[PACKET_TYPES];
	uint64_t send_calls;
	uint64_t pings_sent;
	uint64_t overflows;
	uint64_t warnings;
	struct packet_header last_header;	/* of the last packet that anybody sent */
	struct packet_challenge last_challenge; /* of the last CHALLENGE or RESPONSE */
	bool recording; /* keep a copy of every packet, for network_replay() */
	struct list record;
};

extern struct network network;

/* A perfect network with no process running. */
void network_init(uint64_t seed);
void network_destroy(void);
uint64_t network_random(uint64_t limit);

/* Advances the clock, with a pass on every waking host whenever something is due. */
void network_run(uint64_t duration);
/* Runs until every flow has sent its quota and all is acknowledged. False if time runs out. */
bool network_settle(uint64_t limit);
void network_inject(int from, int to, const void *header, const void *payload, size_t length,
		    bool refused);
void network_replay(void);

void host_start(int index);
/* Closes its channels and its link. A process that is killed says nothing while it does. */
void host_stop(int index, bool killed);
struct flow *host_connect(int from, int to, uint64_t quota);

/* Sends as much of the quota as the link takes. */
void flow_pump(struct flow *flow);
/* Moves the payloads that the link has borrowed, as a cancel does, and spoils earlier copies. */
void flow_move_lent(struct flow *flow);
/* Sends a frame like the engine's acknowledgement. Needs `unchecked`. */
void flow_acknowledge(struct flow *flow);
void flow_close(struct flow *flow);

#endif
