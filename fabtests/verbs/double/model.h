/* What the parts of the double share. One lock covers all of it. */
#ifndef VERBS_DOUBLE_MODEL_H
#define VERBS_DOUBLE_MODEL_H

#include <errno.h>

/* The definitions of these calls must be visible to the plug-in. */
#pragma GCC visibility push(default)
#include <rdma/rdma_cma.h>
#pragma GCC visibility pop

#include "../../suite/harness.h"
#include "base/compiler.h"
#include "base/list.h"
#include "double.h"

#define DEMAND(condition, breach) ((condition) ? (void)0 : FAIL("the device's rule: %s", breach))

/* Holds the lock until the end of the block. */
#define LOCKED __attribute__((cleanup(unlock_model), unused)) int locked = lock_model()
int lock_model(void);
/* How often the lock has been taken. */
extern uint64_t model_calls;
void unlock_model(int *unused);

#define PORT 1
#define LID 7
#define FULL_MEMBER 0x8000
/* IPoIB names its partition so, whatever the port's membership. */
#define PARTITION (device.infiniband ? FULL_MEMBER | 5 : 0xffff)
#define PARTITION_INDEX (device.infiniband ? 1 : 0)
/* The table has gaps, and RoCE v1 comes first. Only this entry reaches anyone. */
#define ROUTABLE_GID 5

#define MAX_REGIONS 65536
#define PAGE_BYTES 4096

extern union ibv_gid port_gid;
/* The context that librdmacm opens for itself. */
struct ibv_context *manager_context(size_t adapter);

static inline int failing(int error)
{
	errno = error;
	return -1;
}

void *zeroed(size_t size);
/* Makes an eventfd readable, or not. */
void set_readable(int fd, bool readable);
/* Counts what hangs on a protection domain, which cannot go before them. */
void count_user(struct ibv_pd *pd, int change);

/* Charges whole pages to the memlock limits. False, with errno set, if they have no room. */
bool pin(struct ibv_context *context, size_t size);
void unpin(struct ibv_context *context, size_t size);
/* What a completion queue or a shared receive queue pins. */
size_t queue_bytes(size_t entries);

/* Whether a key gives those rights to those bytes. */
bool permits(struct ibv_pd *pd, uint32_t key, uint64_t address, size_t length, unsigned access);

/* Where the bytes are that a key which permits it has at an address. */
uint64_t translate(uint32_t key, uint64_t address);

/* Polling the completion of a send sets *freed to `count`. */
struct entry {
	struct ibv_wc completion;
	uint64_t *freed;
	uint64_t count;
};

void complete(struct ibv_cq *cq, struct entry entry);
/* Drops a queue pair's completions, and returns how many were of receives. */
size_t purge(struct ibv_cq *cq, uint32_t queue_pair);
void note_cq(struct ibv_cq *cq);
void count_cq_user(struct ibv_cq *cq, int change);
bool anyone_sleeps(void);
int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *completions);
int request_notice(struct ibv_cq *cq, int solicited_only);

/* Carries out the requests that can be. Until a poll calls it, their memory is the device's. */
void run_wire(void);
int post_send(struct ibv_qp *qp, struct ibv_send_wr *request, struct ibv_send_wr **refused);
int post_receive(struct ibv_qp *qp, struct ibv_recv_wr *request, struct ibv_recv_wr **refused);
int post_shared(struct ibv_srq *srq, struct ibv_recv_wr *request, struct ibv_recv_wr **refused);
/* iWARP's connection manager brings up the queue pairs by itself. */
void join_queue_pairs(uint32_t connecting, uint32_t accepting);

#endif
