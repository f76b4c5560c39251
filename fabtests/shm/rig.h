/*
 * Real shm links in one process, under a stand-in for the core and the engine that checks every
 * upcall. The clock is simulated. So are the cross-memory calls, which lets a test stop one midway
 * and check each range that it touches.
 */
#ifndef FABTESTS_SHM_RIG_H
#define FABTESTS_SHM_RIG_H

#include "shm/channel.h"

#define HOST_COUNT 3
#define END_LIMIT 32
#define COPY_LIMIT 12
#define COPY_SIZE ((size_t)160 * 1024)	/* more pieces than a relay holds at a time */
#define FRAME_SIZE ((size_t)600 * 1024) /* more than one peer's share of the pool */

#define require(condition) ((condition) ? (void)0 : rig_fail(__FILE__, __LINE__, #condition))

/* Stands for a process. */
struct host {
	struct link *link;
	long call; /* the cross-memory system call that it is in, or 0 */
};

/* One end of a channel. */
struct end {
	struct host *host;
	struct channel *channel; /* NULL once it is closed */
	struct end *peer;
	bool corrupt; /* the test writes to its shared memory, so contents are not checked */
	bool blocked; /* the link owes a writable upcall */
	bool lent;    /* the link has `transfer` */
	int error;
	uint64_t sent;
	uint64_t received;
	struct transfer transfer;
	struct sink sink;
	struct buffer buffer; /* of the frame that is arriving in pieces */
	uint64_t data;	      /* and its data word */
};

enum copy_state {
	COPY_UNUSED,
	COPY_OFFERED, /* the receiver has yet to call get */
	COPY_GETTING,
	COPY_DONE,
	COPY_DECLINED,
	COPY_ABANDONED, /* the receiver has closed its channel */
};

struct copy {
	enum copy_state state;
	struct end *sender;
	void *handle; /* NULL once it is deregistered */
	char *source;
	const char *contents; /* of the source, when it was registered */
	bool read_directly;
	struct zcopy zcopy;
	char target[COPY_SIZE];
};

struct rig {
	struct host hosts[HOST_COUNT];
	struct end ends[END_LIMIT];
	size_t end_count;
	struct copy copies[COPY_LIMIT];
	uint64_t now;
	uint64_t seed; /* for the report of a failure */

	/* For a test with interleavings: the host that is running, and how to let others run. */
	struct host *current;
	void (*yield)(void);
	void (*stall)(void); /* for longer */
};

/* What has happened since the program began, so that a test can tell what it has reached. */
struct rig_counts {
	size_t refused_sends;
	size_t relayed_gets; /* with no cross-memory call */
	size_t partly_relayed_gets;
	size_t declined_gets;
	size_t cancelled_reads;
};

/* For a test of direct access, which sets it before rig_open(). */
struct rig_direct {
	struct region_table *regions; /* of every host */
	/* Takes the place of the simulated cross-memory calls. */
	ssize_t (*call)(bool writing, const struct iovec *local, size_t count,
			const struct iovec *remote, size_t remote_count);
};

extern struct rig rig;
extern struct rig_direct rig_direct;
extern struct rig_counts rig_counts;

_Noreturn void rig_fail(const char *file, int line, const char *condition);

void rig_open(uint64_t seed);
void rig_close(void);

/* Returns the connector's end, once both ends use their rings. */
struct end *rig_connect(struct host *from, struct host *to);

/* One pass, after which it closes the channels that went down, as the engine would. */
void host_poll(struct host *host);
/* Prepares to sleep. Returns false if there is work. */
bool host_arm(struct host *host);

/* Returns false if the frame was not taken. */
bool end_send(struct end *end, size_t length);
void end_close(struct end *end);

/* Fills and registers a source: a new one, or that of `revoked`. NULL if all copies are in use. */
struct copy *copy_offer(struct end *sender, size_t length, const struct copy *revoked);
void copy_get(struct copy *copy);
void copy_revoke(struct copy *copy);
/* Deregisters a copy that has ended, and makes it unused. */
void copy_finish(struct copy *copy);

#endif
