/*
 * A stand-in for the engine, to test the TCP link alone. Each end of a channel sends a numbered
 * series of frames whose sizes, hints and bytes follow from their numbers, and checks what arrives.
 */
#ifndef FABTESTS_TCP_ENGINE_H
#define FABTESTS_TCP_ENGINE_H

#include "rig.h"
#include "tcp/channel.h"

#define END_TRANSFERS 8

struct end {
	struct channel *channel;
	size_t largest; /* payload that this end sends */
	uint64_t goal;	/* frames to send */
	uint64_t sent;
	uint64_t received;
	bool refused;
	bool parked;
	int error; /* once the channel is down */

	struct transfer transfers[END_TRANSFERS];
	uint64_t lent;
	uint64_t returned;
	struct sink sink;
	struct buffer pieces[2];
	uint64_t data;
};

struct world {
	struct settings settings;
	struct worker *worker;
	struct link *links[4];
	size_t link_count;
	struct end ends[16];
	size_t end_count;
	struct end *accepted; /* the latest */
};

extern struct world world;

/* cmocka's set-up and tear-down. The worker must be left clean. */
int world_open(void **state);
int world_close(void **state);

/* A started link at an address such as "127.0.0.1", in the world's worker. */
struct link *world_link(const char *address, bool listen);
struct end *world_connect(struct link *link, const void *address);
/* Connects to a new link, and returns the near end. The far one is world.accepted. */
struct end *world_pair(const char *address);

/* One pass, after which the test fails if it has been running for very long. */
void world_pass(void);

#define world_until(condition)                                                                     \
	while (!(condition))                                                                       \
	world_pass()

/* Sends the series up to `count` further frames, as far as the link takes them, and then on. */
void end_send(struct end *end, uint64_t count);
void end_close(struct end *end);

/* The wire form of the series' next frame. Returns its size. */
size_t end_encode(struct end *end, char *bytes);

#endif
