/* Wait sets, poll sets and fi_trywait. */
#include "object/sets.h"

#include <stdlib.h>

#include "object/counter.h"
#include "object/cq.h"
#include "object/eq.h"
#include "object/unsupported.h"

struct poll_member {
	struct list entry;
	struct fid *fid;
};

struct poll_set {
	struct fid_poll fid;
	struct domain *domain;
	struct lock lock;
	struct list members;
};

static struct waitable *waitable_of(struct fid *fid)
{
	switch (fid ? fid->fclass : FI_CLASS_UNSPEC) {
	case FI_CLASS_CQ:
		return &container_of(fid, struct cq, fid.fid)->wait;
	case FI_CLASS_EQ:
		return &container_of(fid, struct eq, fid.fid)->wait;
	case FI_CLASS_CNTR:
		return &container_of(fid, struct counter, fid.fid)->wait;
	case FI_CLASS_WAIT:
		return &container_of(fid, struct wait_set, fid.fid)->wait;
	default:
		return NULL;
	}
}

int fabric_trywait(struct fid_fabric *fabric, struct fid **fids, int count)
{
	for (int i = 0; i < count; i++) {
		struct waitable *waitable = fids ? waitable_of(fids[i]) : NULL;
		int error;

		if (!waitable)
			return refuse(container_of(fabric, struct fabric, fid)->provider,
				      FI_LOG_FABRIC, -FI_EINVAL,
				      "fids[%d] is no CQ, EQ, counter or wait set\n", i);
		error = waitable_arm(waitable);
		if (error)
			return error;
	}
	return 0;
}

static bool wait_set_pending(struct waitable *set)
{
	bool pending = false;

	lock_take(&set->lock);
	list_for_each(&set->members, struct waitable, member, set_entry)
		pending = pending || member->pending(member);
	lock_release(&set->lock);
	return pending;
}

static bool wait_set_ready(void *set)
{
	return wait_set_pending(set);
}

static int wait_set_wait(struct fid_wait *fid, int timeout)
{
	struct waitable *set = waitable_of(&fid->fid);

	return waitable_wait(set, wait_set_ready, set, timeout);
}

static int wait_set_control(struct fid *fid, int command, void *argument)
{
	return waitable_control(waitable_of(fid), command, argument);
}

static int wait_set_close(struct fid *fid)
{
	struct waitable *set = waitable_of(fid);

	if (fabric_inherited(set->fabric))
		return 0;
	if (!list_empty(&set->members))
		return refuse(set->fabric->provider, FI_LOG_FABRIC, -FI_EBUSY,
			      "the wait set still has members; close them first\n");
	waitable_destroy(set);
	set->fabric->references--;
	free(container_of(set, struct wait_set, wait));
	return 0;
}

int wait_set_open(struct fid_fabric *fabric_fid, struct fi_wait_attr *attr,
		  struct fid_wait **result)
{
	static struct fi_ops fid_ops = { FID_OPS_BASE, .close = wait_set_close,
					 .control = wait_set_control, UNSUPPORTED(fi_ops, bind) };
	static struct fi_ops_wait ops = { .size = sizeof(ops), .wait = wait_set_wait };
	struct fabric *fabric = container_of(fabric_fid, struct fabric, fid);
	struct wait_set *set;
	int error;

	if (!attr || !result || attr->flags || attr->wait_obj == FI_WAIT_NONE ||
	    attr->wait_obj == FI_WAIT_SET)
		return refuse(fabric->provider, FI_LOG_FABRIC, -FI_EINVAL,
			      "a wait set needs attributes with a wait object and no flags\n");
	set = calloc(1, sizeof(*set));
	if (!set)
		return -FI_ENOMEM;
	error = waitable_init(&set->wait, fabric, attr->wait_obj, NULL, true, wait_set_pending);
	if (error) {
		free(set);
		return error;
	}
	set->fid = (struct fid_wait){ { FI_CLASS_WAIT, NULL, &fid_ops }, &ops };
	fabric->references++;
	*result = &set->fid;
	return 0;
}

static atomic_uint *references_of(struct fid *fid)
{
	if (fid->fclass == FI_CLASS_CQ)
		return &container_of(fid, struct cq, fid.fid)->references;
	return &container_of(fid, struct counter, fid.fid)->references;
}

static int poll_set_poll(struct fid_poll *fid, void **contexts, int count)
{
	struct poll_set *set = container_of(fid, struct poll_set, fid);
	int found = 0;

	lock_take(&set->lock);
	list_for_each(&set->members, struct poll_member, member, entry) {
		struct waitable *waitable = waitable_of(member->fid);

		waitable_progress(waitable, NULL);
		if (found >= count || !waitable->pending(waitable))
			continue;
		contexts[found++] = member->fid->context;
		if (member->fid->fclass == FI_CLASS_CNTR)
			counter_mark_seen(container_of(member->fid, struct counter, fid.fid));
	}
	lock_release(&set->lock);
	return found;
}

static int poll_set_add(struct fid_poll *fid, struct fid *added, uint64_t flags)
{
	struct poll_set *set = container_of(fid, struct poll_set, fid);
	struct poll_member *member;

	if (!added || (added->fclass != FI_CLASS_CQ && added->fclass != FI_CLASS_CNTR))
		return refuse(set->domain->provider, FI_LOG_DOMAIN, -FI_EINVAL,
			      "a poll set takes only CQs and counters\n");
	member = malloc(sizeof(*member));
	if (!member)
		return -FI_ENOMEM;
	member->fid = added;
	(*references_of(added))++;
	lock_take(&set->lock);
	list_append(&set->members, &member->entry);
	lock_release(&set->lock);
	return 0;
}

static int poll_set_delete(struct fid_poll *fid, struct fid *deleted, uint64_t flags)
{
	struct poll_set *set = container_of(fid, struct poll_set, fid);
	struct poll_member *found = NULL;

	lock_take(&set->lock);
	list_for_each(&set->members, struct poll_member, member, entry)
		found = member->fid == deleted ? member : found;
	if (found)
		list_remove(&found->entry);
	lock_release(&set->lock);
	if (!found)
		return refuse(set->domain->provider, FI_LOG_DOMAIN, -FI_EINVAL,
			      "the object is not in the poll set\n");
	(*references_of(deleted))--;
	free(found);
	return 0;
}

static int poll_set_close(struct fid *fid)
{
	struct poll_set *set = container_of(fid, struct poll_set, fid.fid);

	if (!list_empty(&set->members))
		return refuse(set->domain->provider, FI_LOG_DOMAIN, -FI_EBUSY,
			      "the poll set still has members; call fi_poll_del first\n");
	set->domain->references--;
	free(set);
	return 0;
}

int poll_set_open(struct fid_domain *domain_fid, struct fi_poll_attr *attr,
		  struct fid_poll **result)
{
	static struct fi_ops fid_ops = { FID_OPS_BASE, .close = poll_set_close,
					 UNSUPPORTED(fi_ops, bind), UNSUPPORTED(fi_ops, control) };
	static struct fi_ops_poll ops = { .size = sizeof(ops),
					  .poll = poll_set_poll,
					  .poll_add = poll_set_add,
					  .poll_del = poll_set_delete };
	struct domain *domain = container_of(domain_fid, struct domain, fid);
	struct poll_set *set;

	if (!result || (attr && attr->flags))
		return refuse(domain->provider, FI_LOG_DOMAIN, -FI_EINVAL,
			      "a poll set takes no flags, and needs a place for the result\n");
	set = calloc(1, sizeof(*set));
	if (!set)
		return -FI_ENOMEM;
	set->fid = (struct fid_poll){ { FI_CLASS_POLL, NULL, &fid_ops }, &ops };
	set->domain = domain;
	lock_init(&set->lock);
	list_init(&set->members);
	domain->references++;
	*result = &set->fid;
	return 0;
}
