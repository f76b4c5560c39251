/* The fabric and the domain: what the objects opened from them share. */
#ifndef WEFT_OBJECT_FABRIC_H
#define WEFT_OBJECT_FABRIC_H

#include <rdma/fi_domain.h>

#include "base/log.h"
#include "base/multimap.h"
#include "link/settings.h"
#include "link/transport_class.h"
#include "memory/hmem.h"
#include "object/wait.h"

struct fabric {
	struct fid_fabric fid;
	const struct transport_class *transport_class;
	struct composite *composite; /* or NULL; such a fabric has only FI_EP_RDM */
	struct fi_provider *provider;
	struct settings settings;
	unsigned int generation; /* of descriptors: see fabric_inherited() */
	bool holds_hooks;
	atomic_uint references;
	struct lock inventory_lock;
	struct inventory *inventory; /* see protocol/inspect/inventory.h */
};

struct domain {
	struct fid_domain fid;
	struct fabric *fabric;
	const struct transport_class *transport_class;
	struct fi_provider *provider;
	struct fi_info *info; /* a copy of what it was opened with */
	void *device;	      /* the transport's */
	bool shared;	      /* the threading model allows several threads */
	bool automatic;	      /* its workers get the standby thread; under followers_lock */
	int mr_mode;	      /* as bits, also for programs older than API 1.5 */
	struct eq *eq;
	const struct fid_ep *data_calls; /* the tables of src/api, which every endpoint gets */
	bool mr_events;			 /* registrations are reported to the EQ */
	atomic_uint references;
	struct region_table regions;
	/*
	 * Set by the open_domain of a provider that requires descriptors, and where buffers may be
	 * on a device. Elsewhere a call's `desc` is not read, since programs leave it
	 * uninitialised.
	 */
	bool uses_descriptors;
	atomic_bool
		has_shortcuts; /* an endpoint has been enabled that takes all memory as host's */
	struct hmem hmem;

	struct worker *worker;	    /* under FI_THREAD_DOMAIN, the only one; under followers_lock */
	struct waitable all;	    /* drives every worker */
	struct list followers;	    /* waitables that do the same, under followers_lock */
	struct list av_watchers;    /* under the same lock */
	struct lock followers_lock; /* comes before every other lock */
	struct standby standby;
	void *library; /* from dlopen, or NULL: keeps the code of that thread loaded */

	struct lock lock;     /* guards what follows, and takes no other lock but a counter's */
	struct list triggers; /* operations that wait on counters */
	struct multimap triggers_by_name;
	uint64_t triggers_added;
	struct list due_counters; /* those that may have reached a trigger's threshold */
	bool triggers_running;
	void (*run_triggers)(void *domain); /* set by the first of those operations */
};

/* In a forked child, an ancestor's objects have no descriptors, and closing them does nothing. */
bool fabric_inherited(const struct fabric *fabric);

int fabric_open(const struct transport_class *transport_class, struct composite *composite,
		struct fi_ops_fabric *ops, struct fid_fabric **result, void *context);

/* The caller's tables may come from the layers above. Their close and bind are these two. */
int domain_open(struct fabric *fabric, const struct fi_info *info, struct fi_ops *fid_ops,
		struct fi_ops_domain *ops, struct fid_domain **result, void *context);
int domain_close(struct fid *fid);
int domain_bind(struct fid *fid, struct fid *bound, uint64_t flags);

/* fi_set_ops */
int domain_set_ops(struct fid *fid, const char *name, uint64_t flags, void *ops, void *context);

/* Whether endpoints of this type are the engine's own, over the transport's link. */
static inline bool domain_has_link_for(const struct domain *domain, enum fi_ep_type type)
{
	return domain->transport_class->open_link &&
	       (type == FI_EP_RDM || (type == FI_EP_MSG && domain->transport_class->connected &&
				      !domain->fabric->composite));
}

/* A reference to the domain's only worker, or to a new one. Called outside any worker. */
int domain_get_worker(struct domain *domain, struct worker **worker);

/*
 * An object with FI_PEER is being opened, whose owner's callbacks expect no other thread. A domain
 * without that capability then does without the standby thread, unless it has started.
 */
void domain_expect_owner(struct domain *domain);

/* An endpoint's worker joins and leaves `all`, its followers and the standby thread. Called outside
 * any worker. */
int domain_attach(struct domain *domain, struct worker *worker);
void domain_detach(struct domain *domain, struct worker *worker);

/* Makes a waitable drive all the domain's workers, present and future. */
int domain_follow(struct domain *domain, struct waitable *follower);
void domain_unfollow(struct domain *domain, struct waitable *follower);

/* Refuses to close an object that others still use. */
int refuse_if_used(const struct fi_provider *provider, const char *what, atomic_uint *references);

#endif
