/* The fabric and the domain, and which workers each waitable of a domain drives. */
#include "object/fabric.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "base/descriptor.h"
#include "base/library.h"
#include "hook/hook.h"
#include "object/default_key.h"
#include "object/eq.h"
#include "object/info.h"
#include "object/mr.h"
#include "object/unsupported.h"

bool fabric_inherited(const struct fabric *fabric)
{
	return fabric->generation != descriptor_generation();
}

int refuse_if_used(const struct fi_provider *provider, const char *what, atomic_uint *references)
{
	unsigned int users = atomic_load(references);

	if (!users)
		return 0;
	return refuse(provider, FI_LOG_DOMAIN, -FI_EBUSY,
		      "the %s is still used by %u object(s); close them first\n", what, users);
}

static void fabric_free(struct fabric *fabric)
{
	explicit_bzero(fabric->settings.key, sizeof(fabric->settings.key));
	if (fabric->holds_hooks)
		hooks_release();
	free(fabric->composite);
	free(fabric);
}

static int fabric_close(struct fid *fid)
{
	struct fabric *fabric = container_of(fid, struct fabric, fid.fid);
	int error;

	if (fabric_inherited(fabric))
		return 0;
	error = refuse_if_used(fabric->provider, "fabric", &fabric->references);
	if (!error)
		fabric_free(fabric);
	return error;
}

int fabric_open(const struct transport_class *transport_class, struct composite *composite,
		struct fi_ops_fabric *ops, struct fid_fabric **result, void *context)
{
	static struct fi_ops fid_ops = { FID_OPS_BASE, .close = fabric_close,
					 UNSUPPORTED(fi_ops, bind), UNSUPPORTED(fi_ops, control) };
	struct fabric *fabric = calloc(1, sizeof(*fabric));
	int error;

	if (!fabric)
		return -FI_ENOMEM;
	fabric->fid.fid = (struct fid){ FI_CLASS_FABRIC, context, &fid_ops };
	fabric->fid.ops = ops;
	fabric->transport_class = transport_class;
	fabric->provider = composite ? composite->provider : transport_class->provider;
	fabric->generation = descriptor_generation();
	lock_init(&fabric->inventory_lock);
	settings_read(&fabric->settings);
	error = default_key_read(fabric->provider, &fabric->settings);
	if (error) {
		fabric_free(fabric);
		return error;
	}
	fabric->holds_hooks = hooks_hold(setting_string(NULL, "weft_trace_dir"),
					 setting_size(NULL, "weft_trace_size", (size_t)64 << 20));
	fabric->composite = composite;
	*result = &fabric->fid;
	return 0;
}

static int mr_mode_bits(int mode)
{
	if (mode & FI_MR_BASIC)
		return FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	return mode & FI_MR_SCALABLE ? 0 : mode;
}

static void domain_free(struct domain *domain)
{
	if (domain->library)
		dlclose(domain->library);
	waitable_destroy(&domain->all);
	worker_release(domain->worker);
	region_table_destroy(&domain->regions);
	multimap_destroy(&domain->triggers_by_name);
	info_free(domain->info);
	free(domain);
}

static int domain_start(struct domain *domain, const struct fi_info *info)
{
	const struct transport_class *transport_class = domain->transport_class;
	int error;

	domain->info = info_copy(info);
	if (!domain->info)
		return -FI_ENOMEM;
	if ((info->caps & FI_HMEM) && info->ep_attr && info->ep_attr->type != FI_EP_UNSPEC &&
	    !domain_has_link_for(domain, info->ep_attr->type))
		return refuse(domain->provider, FI_LOG_DOMAIN, -FI_ENOSYS,
			      "FI_HMEM is not offered with this type of endpoint\n");
	if (domain->automatic)
		domain->library = library_hold();
	hmem_init(&domain->hmem, domain->provider, info->caps & FI_HMEM);
	error = transport_class->open_domain ? transport_class->open_domain(domain) : 0;
	domain->uses_descriptors |= domain->hmem.active;
	return error;
}

static bool wants_thread(const struct transport_class *transport_class, const struct fi_info *info)
{
	bool datagram = info->ep_attr && info->ep_attr->type == FI_EP_DGRAM;

	if (info->domain_attr->data_progress == FI_PROGRESS_AUTO)
		return true;
	/* With FI_PEER the owner drives us, and its callbacks expect no other thread. */
	return !(info->caps & FI_PEER) &&
	       setting_progress_thread(transport_class->provider,
				       transport_class->needs_thread && !datagram);
}

void domain_expect_owner(struct domain *domain)
{
	lock_take(&domain->followers_lock);
	if (!(domain->info->caps & FI_PEER) && !domain->standby.running)
		domain->automatic = false;
	lock_release(&domain->followers_lock);
}

int domain_open(struct fabric *fabric, const struct fi_info *info, struct fi_ops *fid_ops,
		struct fi_ops_domain *ops, struct fid_domain **result, void *context)
{
	struct domain *domain;
	int error;

	if (!info || !info->domain_attr || !result)
		return refuse(
			fabric->provider, FI_LOG_DOMAIN, -FI_EINVAL,
			"fi_domain needs an info from fi_getinfo and a place for the result\n");
	domain = calloc(1, sizeof(*domain));
	if (!domain)
		return -FI_ENOMEM;
	domain->fid = (struct fid_domain){ { FI_CLASS_DOMAIN, context, fid_ops }, ops, &mr_ops };
	domain->fabric = fabric;
	domain->transport_class = fabric->transport_class;
	domain->provider = fabric->provider;
	domain->automatic = wants_thread(fabric->transport_class, info);
	domain->shared = info->domain_attr->threading != FI_THREAD_DOMAIN;
	domain->mr_mode = mr_mode_bits(info->domain_attr->mr_mode);
	lock_init(&domain->lock);
	lock_init(&domain->followers_lock);
	standby_init(&domain->standby);
	list_init(&domain->followers);
	list_init(&domain->av_watchers);
	region_table_init(&domain->regions);
	list_init(&domain->triggers);
	multimap_init(&domain->triggers_by_name);
	list_init(&domain->due_counters);
	error = waitable_init(&domain->all, fabric, FI_WAIT_YIELD, NULL, domain->shared, NULL);
	if (error) {
		free(domain);
		return error;
	}
	list_append(&domain->followers, &domain->all.follower_entry);
	error = domain_start(domain, info);
	if (error) {
		domain_free(domain);
		return error;
	}
	fabric->references++;
	*result = &domain->fid;
	return 0;
}

int domain_close(struct fid *fid)
{
	struct domain *domain = container_of(fid, struct domain, fid.fid);
	int error;

	if (fabric_inherited(domain->fabric))
		return 0;
	error = refuse_if_used(domain->provider, "domain", &domain->references);
	if (error)
		return error;
	standby_stop(&domain->standby);
	if (domain->transport_class->close_domain)
		domain->transport_class->close_domain(domain);
	if (domain->eq)
		domain->eq->references--;
	domain->fabric->references--;
	domain_free(domain);
	return 0;
}

int domain_bind(struct fid *fid, struct fid *bound, uint64_t flags)
{
	struct domain *domain = container_of(fid, struct domain, fid.fid);

	if (!bound || bound->fclass != FI_CLASS_EQ || domain->eq)
		return refuse(domain->provider, FI_LOG_DOMAIN, -FI_EINVAL,
			      "a domain can be bound to one EQ and to nothing else\n");
	if (flags & ~FI_REG_MR)
		return refuse(domain->provider, FI_LOG_DOMAIN, -FI_EBADFLAGS,
			      "the only flag of fi_domain_bind is FI_REG_MR\n");
	domain->eq = container_of(bound, struct eq, fid.fid);
	domain->eq->references++;
	domain->mr_events = flags & FI_REG_MR;
	return 0;
}

int domain_set_ops(struct fid *fid, const char *name, uint64_t flags, void *ops, void *context)
{
	struct domain *domain = container_of(fid, struct domain, fid.fid);
	const struct fi_hmem_override_ops *override = ops;

	if (!name || strcmp(name, FI_SET_OPS_HMEM_OVERRIDE) != 0)
		return -FI_ENOSYS;
	if (flags)
		return refuse(domain->provider, FI_LOG_DOMAIN, -FI_EBADFLAGS,
			      "fi_set_ops takes no flags\n");
	if (!override || override->size < sizeof(*override) || !override->copy_from_hmem_iov ||
	    !override->copy_to_hmem_iov)
		return refuse(domain->provider, FI_LOG_DOMAIN, -FI_EINVAL,
			      "a struct fi_hmem_override_ops needs its size and both functions\n");
	/* Without FI_HMEM all memory is the host's, so there is nothing for them to copy. */
	if (!domain->hmem.wanted)
		return 0;
	if (domain->has_shortcuts)
		return refuse(domain->provider, FI_LOG_DOMAIN, -FI_EOPBADSTATE,
			      "set the copy functions before enabling an endpoint\n");
	domain->hmem.override = *override;
	domain->hmem.has_override = domain->hmem.active = domain->uses_descriptors = true;
	return 0;
}

int domain_get_worker(struct domain *domain, struct worker **worker)
{
	uint64_t (*clock)(void) =
		domain->transport_class->clock ? domain->transport_class->clock : clock_now;
	int error;

	lock_take(&domain->followers_lock);
	error = domain->worker ? 0 : worker_create(clock, worker);
	if (!error && domain->info->domain_attr->threading == FI_THREAD_DOMAIN) {
		if (!domain->worker)
			domain->worker = *worker;
		*worker = domain->worker;
		worker_hold(*worker);
	}
	lock_release(&domain->followers_lock);
	if (error)
		return refuse(domain->provider, FI_LOG_DOMAIN, error, "cannot make a worker: %s\n",
			      fi_strerror(-error));
	return 0;
}

static int attach_followers(struct domain *domain, struct worker *worker)
{
	struct waitable *failed = NULL;
	int error = 0;

	list_for_each(&domain->followers, struct waitable, follower, follower_entry) {
		error = waitable_attach(follower, worker);
		if (error) {
			failed = follower;
			break;
		}
	}
	list_for_each(&domain->followers, struct waitable, follower, follower_entry) {
		if (!failed || follower == failed)
			break;
		waitable_detach(follower, worker);
	}
	return error;
}

int domain_attach(struct domain *domain, struct worker *worker)
{
	int error;

	lock_take(&domain->followers_lock);
	error = domain->automatic ? standby_add(&domain->standby, worker) : 0;
	if (error)
		log_warn(domain->provider, FI_LOG_DOMAIN,
			 "cannot set up the progress thread: %s; raise ulimit -u or -n, or set "
			 "FI_WEFT_PROGRESS_THREAD=0\n",
			 fi_strerror(-error));
	else if ((error = attach_followers(domain, worker)) && domain->automatic)
		standby_remove(&domain->standby, worker);
	lock_release(&domain->followers_lock);
	return error;
}

void domain_detach(struct domain *domain, struct worker *worker)
{
	lock_take(&domain->followers_lock);
	list_for_each(&domain->followers, struct waitable, follower, follower_entry)
		waitable_detach(follower, worker);
	if (domain->automatic)
		standby_remove(&domain->standby, worker);
	lock_release(&domain->followers_lock);
}

/* Takes back the first `count` attachments that following makes. */
static void detach_follower(struct domain *domain, struct waitable *follower, size_t count)
{
	for (size_t i = 0; i < domain->all.source_count; i++) {
		for (size_t user = 0; user < domain->all.sources[i].users && count; user++, count--)
			waitable_detach(follower, domain->all.sources[i].worker);
	}
}

int domain_follow(struct domain *domain, struct waitable *follower)
{
	size_t attached = 0;
	int error = 0;

	lock_take(&domain->followers_lock);
	for (size_t i = 0; i < domain->all.source_count; i++) {
		for (size_t user = 0; user < domain->all.sources[i].users && !error; user++) {
			error = waitable_attach(follower, domain->all.sources[i].worker);
			attached += !error;
		}
	}
	if (error)
		detach_follower(domain, follower, attached);
	else
		list_append(&domain->followers, &follower->follower_entry);
	lock_release(&domain->followers_lock);
	return error;
}

void domain_unfollow(struct domain *domain, struct waitable *follower)
{
	lock_take(&domain->followers_lock);
	list_remove(&follower->follower_entry);
	detach_follower(domain, follower, SIZE_MAX);
	lock_release(&domain->followers_lock);
}
