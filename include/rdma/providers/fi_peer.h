/*
 * Objects that two providers share. The owner faces the program; the peer opens its own object
 * with FI_PEER and one of the contexts below, and works through the owner's. See fi_peer(3).
 */
#ifndef RDMA_PROVIDERS_FI_PEER_H
#define RDMA_PROVIDERS_FI_PEER_H

#include <stdbool.h>

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_eq.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fi_peer_av_set;
struct fid_peer_av;
struct fid_peer_av_set;
struct fid_peer_cntr;
struct fid_peer_cq;
struct fid_peer_srx;

/* What a peer may ask about the owner's address vector. */
struct fi_ops_av_owner {
	size_t size;
	int (*query)(struct fid_peer_av *av, struct fi_av_attr *attr);
	fi_addr_t (*ep_addr)(struct fid_peer_av *av, struct fid_ep *ep);
};

/* The owner's address vector. */
struct fid_peer_av {
	struct fid fid;
	struct fi_ops_av_owner *owner_ops;
};

/* The context of fi_av_open(). */
struct fi_peer_av_context {
	size_t size;
	struct fid_peer_av *av;
};

/* What a peer may ask about the owner's set. */
struct fi_ops_av_set_owner {
	size_t size;
	int (*members)(struct fid_peer_av_set *av_set, fi_addr_t *addr, size_t *count);
};

/* The owner's set of addresses. */
struct fid_peer_av_set {
	struct fid fid;
	struct fi_ops_av_set_owner *owner_ops;
};

/* The context of fi_av_set(). */
struct fi_peer_av_set_context {
	size_t size;
	struct fi_peer_av_set *av_set;
};

/* How a peer reports completions. */
struct fi_ops_cq_owner {
	size_t size;
	ssize_t (*write)(struct fid_peer_cq *cq, void *context, uint64_t flags, size_t len,
			 void *buf, uint64_t data, uint64_t tag, fi_addr_t src);
	ssize_t (*writeerr)(struct fid_peer_cq *cq, const struct fi_cq_err_entry *err_entry);
};

/* The owner's completion queue. */
struct fid_peer_cq {
	struct fid fid;
	struct fi_ops_cq_owner *owner_ops;
};

/* The context of fi_cq_open(). */
struct fi_peer_cq_context {
	size_t size;
	struct fid_peer_cq *cq;
};

/* How a peer counts successes and failures. */
struct fi_ops_cntr_owner {
	size_t size;
	void (*inc)(struct fid_peer_cntr *cntr);
	void (*incerr)(struct fid_peer_cntr *cntr);
};

/* The owner's counter. */
struct fid_peer_cntr {
	struct fid fid;
	struct fi_ops_cntr_owner *owner_ops;
};

/* The context of fi_cntr_open(). */
struct fi_peer_cntr_context {
	size_t size;
	struct fid_peer_cntr *cntr;
};

/* The context of fi_domain2(). */
struct fi_peer_domain_context {
	size_t size;
	struct fid_domain *domain;
};

/* The context of fi_eq_open(). */
struct fi_peer_eq_context {
	size_t size;
	struct fid_eq *eq;
};

/* A posted receive, or a message that waits for one. The owner allocates it. */
struct fi_peer_rx_entry {
	struct fid_peer_srx *srx;
	fi_addr_t addr;
	size_t msg_size;
	uint64_t tag;
	uint64_t cq_data;
	uint64_t flags;
	void *context;
	size_t count;
	void **desc;
	void *peer_context;
	void *owner_context;
	struct iovec *iov;
};

/* The arrived message for which a peer seeks a receive. */
struct fi_peer_match_attr {
	fi_addr_t addr;
	size_t msg_size;
	uint64_t tag;
};

/* The owner's side of matching. After -FI_ENOENT from a `get`, the peer queues the entry. */
struct fi_ops_srx_owner {
	size_t size;
	int (*get_msg)(struct fid_peer_srx *srx, struct fi_peer_match_attr *attr,
		       struct fi_peer_rx_entry **entry);
	int (*get_tag)(struct fid_peer_srx *srx, struct fi_peer_match_attr *attr,
		       struct fi_peer_rx_entry **entry);
	int (*queue_msg)(struct fi_peer_rx_entry *entry);
	int (*queue_tag)(struct fi_peer_rx_entry *entry);
	void (*foreach_unspec_addr)(struct fid_peer_srx *srx,
				    fi_addr_t (*get_addr)(struct fi_peer_rx_entry *));
	void (*free_entry)(struct fi_peer_rx_entry *entry);
};

/* The peer's side: deliver or drop a message that it queued. */
struct fi_ops_srx_peer {
	size_t size;
	int (*start_msg)(struct fi_peer_rx_entry *entry);
	int (*start_tag)(struct fi_peer_rx_entry *entry);
	int (*discard_msg)(struct fi_peer_rx_entry *entry);
	int (*discard_tag)(struct fi_peer_rx_entry *entry);
};

/* The owner's receive queues. */
struct fid_peer_srx {
	struct fid_ep ep_fid;
	struct fi_ops_srx_owner *owner_ops;
	struct fi_ops_srx_peer *peer_ops;
};

/* The context of fi_srx_context(). */
struct fi_peer_srx_context {
	size_t size;
	struct fid_peer_srx *srx;
};

/* How a peer hears of the transfers that it posted with FI_PEER_TRANSFER. */
struct fi_ops_transfer_peer {
	size_t size;
	ssize_t (*complete)(struct fid_ep *ep, struct fi_cq_tagged_entry *buf, fi_addr_t src_addr);
	ssize_t (*comperr)(struct fid_ep *ep, struct fi_cq_err_entry *buf);
};

/* The context of fi_endpoint(), for a peer that sends through the owner's endpoint. */
struct fi_peer_transfer_context {
	size_t size;
	struct fi_info *info;
	struct fid_ep *ep;
	struct fi_ops_transfer_peer *peer_ops;
};

#ifdef __cplusplus
}
#endif

#endif
