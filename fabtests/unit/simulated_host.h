/*
 * Endpoints on the simulated link, used through the public API, and the record of each operation.
 * Host N has the address N + 1, and is fi_addr_t N to all. An operation that completes twice, or a
 * completion that names none, fails the test.
 */
#ifndef WEFT_SIMULATED_HOST_H
#define WEFT_SIMULATED_HOST_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "protocol/session/state.h"
#include "protocol/session/wire.h"
#include "simulated_link.h"

#define HOSTS 3
#define RAW_PEER HOSTS /* the fi_addr_t of SIM_RAW_ADDRESS */
#define REGION_KEY 7
#define JOB_SIZE_LIMIT ((size_t)1 << 20)

struct job {
	struct list entry;
	size_t number; /* in the order of posting */
	int host;
	fi_addr_t peer;
	uint64_t flags;
	char *buffer; /* of its exact size; an outgoing one is spoilt and freed on completion */
	size_t size;
	bool done;
	struct fi_cq_err_entry result;
};

struct host {
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep; /* NULL while it is closed */
	struct fid_mr *mr;
	struct settings *settings;
	char *region;
	bool asleep;	       /* it makes no passes */
	size_t inject_errors;  /* error entries without a context */
	size_t receive_errors; /* of those, the ones with FI_RECV */
	char error_text[256];  /* of the last error entry */
	size_t remote_events;  /* writes that came with CQ data */
};

struct cluster {
	struct host hosts[HOSTS];
	size_t region_size;
	bool whole_buffers;	 /* jobs do not cut theirs into lists */
	const char *keys[HOSTS]; /* auth keys, for the hosts that are opened from now on */
	struct token raw_token;	 /* in the last hello of the raw end */
	struct list jobs;
	size_t job_count;
	void (*observe)(struct job *job); /* sees every completion */
};

extern struct cluster cluster;

/* Resets the simulation too. No host is open yet. */
void cluster_start(uint64_t seed, size_t region_size);
/* Kills the hosts that are open, and frees everything. */
void cluster_stop(void);
/* One pass of every host that is open and awake. */
void cluster_step(void);
/* Steps until nothing more happens, with the clock standing still. */
void cluster_settle(void);
/* Lets that much time pass. */
void cluster_wait(uint64_t duration);

/* For endpoints other than the usual one. The caller frees it with fi_freeinfo. */
struct fi_info *host_info(int host, enum fi_ep_type type);
void host_open(int host);
/* Binds and enables an endpoint of the host's domain, as its usual one. */
void host_enable(int host, struct fid_ep *ep);
void host_poll(int host);
/* The others go on, and time passes, for as long as closing takes. */
void host_close(int host);
void host_kill(int host);

/* JOB_SIZE_LIMIT bytes, which differ with the number. */
const char *pattern(uint64_t number);

/* Each of these posts one operation, with its buffer cut into a random list. */

/* Its payload is the pattern, and its CQ data the number, of the job. */
struct job *job_send(int host, fi_addr_t to, uint64_t tag, size_t size, uint64_t flags);
/* NULL if the call said -FI_EAGAIN. It is done at once, with the call's error if any. */
struct job *job_inject(int host, fi_addr_t to, uint64_t tag, size_t size);
struct job *job_receive(int host, fi_addr_t from, uint64_t tag, uint64_t ignore, size_t size,
			uint64_t flags);
/* Receives, or discards, what a job with FI_PEEK | FI_CLAIM found. The job is then open again. */
void job_take_claimed(struct job *job, uint64_t flags);
struct job *job_write(int host, fi_addr_t to, uint64_t key, size_t offset, size_t size,
		      uint64_t flags);
struct job *job_read(int host, fi_addr_t from, uint64_t key, size_t offset, size_t size);
/* FI_BXOR of the job's pattern on bytes; `flags` has FI_READ to fetch. */
struct job *job_xor(int host, fi_addr_t to, uint64_t key, size_t offset, size_t size,
		    uint64_t flags);

/* Sends a hello on the raw end, from the oldest possible endpoint at an address. */
void raw_greet(enum fi_ep_type type, uint32_t name);
/* The same with cluster.raw_token as it stands. */
void raw_greet_again(enum fi_ep_type type, uint32_t name);
/* Asks to resume the session with cluster.raw_token. */
void raw_resume(uint64_t position, uint32_t generation, uint32_t flags);
/* The proof of `key` by "opener" or "acceptor", computed as protocol/session/proof.h describes it.
 */
void raw_compute_proof(const char *key, const char *role,
		       const uint8_t nonces[2 * PROOF_NONCE_SIZE], uint8_t proof[SHA256_SIZE]);

#endif
