/*
 * A transport in one thread, with a virtual clock. A connection is two byte streams, and a seeded
 * scheduler takes every liberty that link/link.h leaves to a link: it refuses frames, keeps
 * transfers, pads, delivers in pieces, stalls, and puts off or declines zcopies. It also checks
 * the engine's side of that contract. An address is a nonzero uint32_t, whose low byte is its host
 * and whose next two are its port.
 */
#ifndef WEFT_SIMULATED_LINK_H
#define WEFT_SIMULATED_LINK_H

#include "link/direct.h"

/* Whoever connects here gets a raw end, which the test reads and writes itself. */
#define SIM_RAW_ADDRESS 99

/* In the header of an empty frame: SIM_PADDING bytes follow, and are read in later turns. */
#define SIM_PADDED (UINT64_C(1) << FRAME_LINK_SHIFT)
#define SIM_PADDING 8

/* How new channels reach the peer's regions. */
enum sim_direct {
	SIM_NO_DIRECT,
	SIM_DIRECT,	    /* accesses may be kept for later, and end in any order */
	SIM_DIRECT_ORDERED, /* they end in order, and a decline takes the later ones with it */
	SIM_DIRECT_OFFERS,  /* they end at once, and frames can be recalled */
	SIM_DIRECT_KINDS
};

/* Chances are in percent. */
struct weather {
	size_t capacity;   /* unread bytes at which a stream is full */
	size_t piece;	   /* the most that one turn moves on one channel */
	size_t eager_size; /* of new channels, as are the next three */
	size_t zcopy_size; /* SIZE_MAX: the link has no zcopies */
	size_t burst_size;
	enum sim_direct direct; /* only with zcopies */
	unsigned int absence;	/* the link takes a target for one that is not polling */
	bool resumes;		/* new channels outlive their connections, and have no zcopies */
	bool needs_acks;	/* new channels are SAFE_WHEN_ACKED */
	bool unregistrable;	/* no buffer can be registered */
	bool instant;		/* connecting takes no turn, as in shared memory */
	unsigned int stalls;	/* a channel misses its turn */
	unsigned int refusals;	/* of a frame, a registration or a zcopy, for no reason */
	unsigned int lending;	/* a transfer or a zcopy is kept for later */
	unsigned int padding;	/* an empty frame is padded */
};

struct simulation {
	uint64_t seed;
	uint64_t random;
	uint64_t now;
	struct weather weather;
	bool registers_regions;	 /* new domains use descriptors, and get their keys from the link */
	void (*meanwhile)(void); /* runs in every pass, for calls that block */
	/* Sees every byte that an engine sends to an address. */
	void (*tap)(uint32_t to, const void *bytes, size_t size);

	uint64_t events; /* stands still when nothing is left to happen but timers */
	size_t channels; /* that engines have, now */
	size_t registrations;
	size_t zcopies;
	size_t accesses;     /* direct ones that have succeeded */
	size_t repeats;	     /* of those, reads that the target had begun */
	size_t recalls;	     /* of those, in place of an offer */
	size_t region_bytes; /* sent, received, registered or copied, in buffers with a region */
	size_t resumptions;  /* of one end */
	size_t parkings;
	uint32_t raw_seen_as; /* if not 0, the address that raw ends seem to come from */
	uint32_t unreachable; /* connecting to or from this address meets silence */
	size_t padded_frames; /* whose headers have been delivered */
	size_t lost_paddings; /* of those, how many never ended because their channel went down */
	size_t frames[32];    /* accepted so far, by opcode */
	size_t continued[32]; /* of those, with FRAME_CONTINUES */
	size_t completed;     /* of all those, with FRAME_COMPLETED */
	struct sim_end *raw;  /* the newest raw end */
};

extern struct simulation sim;
extern const struct transport_class sim_transport;

/* Starts afresh, in calm weather. Every link must have been closed. */
void sim_reset(uint64_t seed);
void sim_choose_weather(void);
uint64_t sim_random(uint64_t bound);
bool sim_chance(unsigned int percent);

/* Breaks the connections between two addresses. Some of what is in flight is lost. */
void sim_cut(uint32_t one, uint32_t other);
/* Has the engine at an address park the channels that are idle. */
void sim_run_short_of_descriptors(uint32_t address);
/* Breaks all of an address's connections, and it makes and takes no more. */
void sim_kill(uint32_t address);

/* Opens sim.raw to an address that listens. */
void sim_raw_connect(uint32_t address);
void sim_raw_write(const void *bytes, size_t size);
void sim_raw_frame(uint64_t control, uint64_t tag, uint64_t data, const void *payload, size_t size);
/* Takes the next frame: its three words, and what fits of its payload. False if there is none. */
bool sim_raw_read(uint64_t words[3], void *payload, size_t room);
/* Whether the engine has closed its end. */
bool sim_raw_dropped(void);
void sim_raw_close(void);

_Noreturn void sim_fail(const char *file, int line, const char *condition);

/* For checks far from a test's own frame, and in fuzz targets. A failure names the seed. */
#define require(condition) ((condition) ? (void)0 : sim_fail(__FILE__, __LINE__, #condition))

#endif
