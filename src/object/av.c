/* The calls of an address vector. */
#include "object/av.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "object/av_set.h"
#include "object/eq.h"
#include "object/unsupported.h"

#define INSERT_FLAGS (FI_MORE | FI_SYNC_ERR | FI_AV_USER_ID | FI_FIREWALL_ADDR)
#define OPEN_FLAGS (FI_EVENT | FI_READ | FI_SYMMETRIC | FI_AV_USER_ID)
#define CONTEXT_BITS_LIMIT 16

/* One of the three calls that insert, as it goes through its addresses. */
struct insertion {
	struct av *av;
	fi_addr_t *results;
	uint64_t flags;
	void *context;
	size_t tried;
	int inserted;
};

static struct av *av_of(struct fid_av *fid)
{
	return container_of(fid, struct av, fid);
}

static const struct address_ops *addresses(const struct av *av)
{
	return av->domain->transport_class->addresses;
}

/* An fi_addr_t without its receive context. */
static size_t index_of(const struct av *av, fi_addr_t address)
{
	return address & (UINT64_MAX >> av->context_bits);
}

size_t av_address(struct av *av, fi_addr_t index, void *address)
{
	size_t size;

	lock_take(&av->lock);
	size = av_table_get(&av->table, index, address);
	lock_release(&av->lock);
	return size;
}

static fi_addr_t default_id(const struct av *av, size_t index)
{
	return av->flags & FI_AV_USER_ID ? FI_ADDR_NOTAVAIL : index;
}

fi_addr_t av_source(struct av *av, const void *address, size_t size)
{
	fi_addr_t source = FI_ADDR_NOTAVAIL;
	size_t index;

	lock_take(&av->lock);
	index = av_table_find(&av->table, address, size);
	if (index != AV_TABLE_NONE)
		source = index < av->user_id_count ? av->user_ids[index] : default_id(av, index);
	lock_release(&av->lock);
	return source;
}

size_t av_index(struct av *av, const void *address, size_t size)
{
	size_t index;

	lock_take(&av->lock);
	index = av_table_find(&av->table, address, size);
	lock_release(&av->lock);
	return index;
}

bool av_is_firewalled(struct av *av, const void *address, size_t size)
{
	bool firewalled;
	size_t index;

	lock_take(&av->lock);
	index = av_table_find(&av->table, address, size);
	firewalled = index < av->firewalled_count && av->firewalled[index];
	lock_release(&av->lock);
	return firewalled;
}

void av_watch(struct domain *domain, struct av_watcher *watcher)
{
	lock_take(&domain->followers_lock);
	list_append(&domain->av_watchers, &watcher->entry);
	lock_release(&domain->followers_lock);
}

void av_unwatch(struct domain *domain, struct av_watcher *watcher)
{
	lock_take(&domain->followers_lock);
	list_remove(&watcher->entry);
	lock_release(&domain->followers_lock);
}

static void tell_watchers(struct domain *domain)
{
	lock_take(&domain->followers_lock);
	list_for_each(&domain->av_watchers, struct av_watcher, watcher, entry)
		watcher->changed(watcher);
	lock_release(&domain->followers_lock);
}

static int store_user_id(struct av *av, size_t index, fi_addr_t id)
{
	if (index >= av->user_id_count) {
		size_t count = max_size(2 * av->user_id_count, index + 1);
		fi_addr_t *ids = reallocarray(av->user_ids, count, sizeof(*ids));

		if (!ids)
			return -FI_ENOMEM;
		for (size_t i = av->user_id_count; i < count; i++)
			ids[i] = default_id(av, i);
		av->user_ids = ids;
		av->user_id_count = count;
	}
	av->user_ids[index] = id;
	return 0;
}

static int mark_firewalled(struct av *av, size_t index)
{
	size_t old = av->firewalled_count;

	if (index >= old) {
		size_t count = max_size(2 * old, index + 1);
		bool *marks = realloc(av->firewalled, count);

		if (!marks)
			return -FI_ENOMEM;
		memset(marks + old, 0, count - old);
		av->firewalled = marks;
		av->firewalled_count = count;
	}
	av->firewalled[index] = true;
	return 0;
}

static void clear_marks(struct av *av, size_t index)
{
	if (index < av->user_id_count)
		av->user_ids[index] = default_id(av, index);
	if (index < av->firewalled_count)
		av->firewalled[index] = false;
}

/* Stores what the call's flags say of a new entry, or else removes it again. */
static int mark_entry(const struct insertion *insertion, size_t position, size_t index)
{
	struct av *av = insertion->av;
	int error = insertion->flags & FI_FIREWALL_ADDR ? mark_firewalled(av, index) : 0;

	if (!error && (insertion->flags & FI_AV_USER_ID))
		error = store_user_id(av, index, insertion->results[position]);
	if (error) {
		clear_marks(av, index);
		av_table_remove(&av->table, index);
	}
	return error;
}

static int begin_insertion(const struct insertion *insertion, size_t count)
{
	struct av *av = insertion->av;
	struct fi_provider *provider = av->domain->provider;
	uint64_t flags = insertion->flags;

	if (flags & ~INSERT_FLAGS)
		return refuse(provider, FI_LOG_AV, -FI_EBADFLAGS,
			      "flags %#" PRIx64 " are not offered for inserting\n",
			      (uint64_t)(flags & ~INSERT_FLAGS));
	if (av->flags & FI_READ)
		return refuse(provider, FI_LOG_AV, -FI_EACCES, "the AV was opened read-only\n");
	if ((av->flags & FI_EVENT) && !av->eq)
		return refuse(provider, FI_LOG_AV, -FI_ENOEQ, "an FI_EVENT AV needs an EQ\n");
	if ((flags & FI_SYNC_ERR) && (!insertion->context || (av->flags & FI_EVENT)))
		return refuse(provider, FI_LOG_AV, -FI_EINVAL,
			      "FI_SYNC_ERR needs a context array and a synchronous AV\n");
	if ((flags & FI_AV_USER_ID) && (!insertion->results || (av->flags & FI_AV_USER_ID)))
		return refuse(
			provider, FI_LOG_AV, -FI_EINVAL,
			"FI_AV_USER_ID needs the ids in fi_addr, and an AV opened without it\n");
	if (count > AV_TABLE_LIMIT)
		return refuse(provider, FI_LOG_AV, -FI_EINVAL,
			      "an AV holds at most %zu addresses\n", AV_TABLE_LIMIT);
	return 0;
}

/* `size` is that of the canonical address, or the reason that there is none. */
static void insert_next(struct insertion *insertion, const void *address, int size)
{
	struct av *av = insertion->av;
	size_t position = insertion->tried++;
	int error = size < 0 ? size : 0;
	size_t index = 0;

	lock_take(&av->lock);
	if (!error)
		error = av_table_insert(&av->table, address, (size_t)size, &index);
	if (!error)
		error = mark_entry(insertion, position, index);
	lock_release(&av->lock);
	insertion->inserted += !error;
	if (insertion->results)
		insertion->results[position] = error ? FI_ADDR_NOTAVAIL : index;
	if (insertion->flags & FI_SYNC_ERR)
		((int *)insertion->context)[position] = -error;
	if (!error)
		return;
	log_warn(av->domain->provider, FI_LOG_AV, "address %zu of the call was not inserted: %s\n",
		 position,
		 size < 0 ? "it is no valid address of the domain's format" : fi_strerror(-error));
	if (av->flags & FI_EVENT)
		eq_write_error(av->eq, &(struct fi_eq_err_entry){ .fid = &av->fid.fid,
								  .context = insertion->context,
								  .data = position,
								  .err = -error });
}

static int end_insertion(const struct insertion *insertion)
{
	struct av *av = insertion->av;

	tell_watchers(av->domain);
	if (!(av->flags & FI_EVENT))
		return insertion->inserted;
	return eq_write_event(av->eq, FI_AV_COMPLETE, &av->fid.fid, insertion->context,
			      (uint64_t)insertion->inserted);
}

/*
 * The manual asks for an array of pointers to strings, and many programs pass the strings
 * themselves, end to end. A pointer has a zero among its first eight bytes, and bytes that are no
 * text before it.
 */
static bool is_text(const char *bytes)
{
	size_t length = 0;

	while (length < sizeof(char *) && isprint((unsigned char)bytes[length]))
		length++;
	return length > 6 || (length && !bytes[length] && strstr(bytes, "://"));
}

static int av_insert(struct fid_av *fid, const void *array, size_t count, fi_addr_t *results,
		     uint64_t flags, void *context)
{
	struct insertion insertion = { av_of(fid), results, flags, context, 0, 0 };
	const struct av *av = insertion.av;
	size_t fixed_size = addresses(av)->size(av->format);
	const char *next = array;
	bool pointers;
	int error = begin_insertion(&insertion, count);

	if (error)
		return error;
	if (count && !array)
		return refuse(av->domain->provider, FI_LOG_AV, -FI_EINVAL, "addr is NULL\n");
	pointers = count && !fixed_size && !is_text(array);
	for (size_t i = 0; i < count; i++) {
		const char *address = pointers ? ((const char *const *)array)[i] : next;
		_Alignas(8) char canonical[ADDRESS_MAX];
		int size = address ? addresses(av)->canonical(av->format, address, canonical)
				   : -FI_EINVAL;

		insert_next(&insertion, canonical, size);
		if (!pointers)
			next += !fixed_size ? strlen(next) + 1
				: size > 0  ? (size_t)size
					    : fixed_size;
	}
	return end_insertion(&insertion);
}

/* Adds `step` to a numeric address, or to the number that ends a host name. */
static bool step_name(char *result, size_t size, const char *name, size_t step)
{
	int family = strchr(name, ':') ? AF_INET6 : AF_INET;
	size_t stem = strlen(name);
	unsigned char bytes[sizeof(struct in6_addr)];

	if (!step)
		return (size_t)snprintf(result, size, "%s", name) < size;
	if (inet_pton(family, name, bytes) == 1) {
		for (int i = family == AF_INET ? 3 : 15; i >= 0; i--, step >>= 8) {
			step += bytes[i];
			bytes[i] = (unsigned char)step;
		}
		return !step && inet_ntop(family, bytes, result, (socklen_t)size);
	}
	while (stem && isdigit((unsigned char)name[stem - 1]))
		stem--;
	return name[stem] && (size_t)snprintf(result, size, "%.*s%0*llu", (int)stem, name,
					      (int)strlen(name + stem),
					      strtoull(name + stem, NULL, 10) + step) < size;
}

static int av_insertsym(struct fid_av *fid, const char *node, size_t nodes, const char *service,
			size_t services, fi_addr_t *results, uint64_t flags, void *context)
{
	struct insertion insertion = { av_of(fid), results, flags, context, 0, 0 };
	const struct av *av = insertion.av;
	char host[NI_MAXHOST], port[ADDRESS_MAX];
	size_t count;
	int error = begin_insertion(
		&insertion, __builtin_mul_overflow(nodes, services, &count) ? SIZE_MAX : count);

	if (error)
		return error;
	if ((!node && !service) ||
	    (count && (node ? !step_name(host, sizeof(host), node, nodes - 1) : nodes > 1)) ||
	    (count &&
	     (service ? !step_name(port, sizeof(port), service, services - 1) : services > 1)))
		return refuse(av->domain->provider, FI_LOG_AV, -FI_EINVAL,
			      "a node or service is needed, and a range of them must start at a "
			      "numeric address or at a name that ends in a number\n");
	for (size_t i = 0; i < count; i++) {
		_Alignas(8) char address[ADDRESS_MAX];

		if (node)
			step_name(host, sizeof(host), node, i / services);
		if (service)
			step_name(port, sizeof(port), service, i % services);
		insert_next(&insertion, address,
			    addresses(av)->resolve(av->format, node ? host : NULL,
						   service ? port : NULL, address));
	}
	return end_insertion(&insertion);
}

static int av_insertsvc(struct fid_av *fid, const char *node, const char *service,
			fi_addr_t *result, uint64_t flags, void *context)
{
	return av_insertsym(fid, node, 1, service, 1, result, flags, context);
}

static int refuse_index(const struct av *av, fi_addr_t address)
{
	return refuse(av->domain->provider, FI_LOG_AV, -FI_EINVAL,
		      "fi_addr %#" PRIx64 " is not in the AV\n", address);
}

static int av_remove(struct fid_av *fid, fi_addr_t *removed, size_t count, uint64_t flags)
{
	struct av *av = av_of(fid);
	int error = 0;

	if (flags || (count && !removed) || (av->flags & FI_READ))
		return refuse(av->domain->provider, FI_LOG_AV, -FI_EINVAL,
			      "fi_av_remove needs addresses, no flags and a writable AV\n");
	lock_take(&av->lock);
	for (size_t i = 0; i < count; i++) {
		size_t index = index_of(av, removed[i]);
		char address[ADDRESS_MAX];
		size_t size = av_table_get(&av->table, index, address);

		if (!av_table_remove(&av->table, index)) {
			error = refuse_index(av, removed[i]);
			continue;
		}
		clear_marks(av, index);
		av_announce(av, index, address, size, true);
	}
	lock_release(&av->lock);
	return error;
}

static int av_lookup(struct fid_av *fid, fi_addr_t wanted, void *result, size_t *room)
{
	struct av *av = av_of(fid);
	char address[ADDRESS_MAX];
	size_t size = av_address(av, index_of(av, wanted), address);

	if (!size)
		return refuse_index(av, wanted);
	if (!room || (*room && !result))
		return -FI_EINVAL;
	if (*room)
		memcpy(result, address, min_size(*room, size));
	*room = size;
	return 0;
}

static const char *av_straddr(struct fid_av *fid, const void *address, char *text, size_t *size)
{
	const struct av *av = av_of(fid);
	int length;

	if (!address || !size)
		return NULL;
	length = addresses(av)->print(av->format, address, text, text ? *size : 0);
	if (length < 0)
		return NULL;
	*size = (size_t)length + 1;
	return text;
}

static int av_set_user_id(struct fid_av *fid, fi_addr_t address, fi_addr_t id, uint64_t flags)
{
	struct av *av = av_of(fid);
	size_t index = index_of(av, address), size;
	char name[ADDRESS_MAX];
	int error;

	if (flags || !(av->flags & FI_AV_USER_ID))
		return refuse(av->domain->provider, FI_LOG_AV, -FI_EINVAL,
			      "fi_av_set_user_id needs an AV opened with FI_AV_USER_ID, and no "
			      "flags\n");
	lock_take(&av->lock);
	size = av_table_get(&av->table, index, name);
	error = size ? store_user_id(av, index, id) : refuse_index(av, address);
	if (!error)
		av_announce(av, index, name, size, false);
	lock_release(&av->lock);
	tell_watchers(av->domain);
	return error;
}

static int av_bind(struct fid *fid, struct fid *bound, uint64_t flags)
{
	struct av *av = container_of(fid, struct av, fid.fid);

	if (flags || !bound || bound->fclass != FI_CLASS_EQ || av->eq)
		return refuse(av->domain->provider, FI_LOG_AV, -FI_EINVAL,
			      "an AV can be bound to one EQ, with no flags\n");
	av->eq = container_of(bound, struct eq, fid.fid);
	av->eq->references++;
	return 0;
}

static int av_close(struct fid *fid)
{
	struct av *av = container_of(fid, struct av, fid.fid);
	int error;

	if (fabric_inherited(av->domain->fabric))
		return 0;
	error = refuse_if_used(av->domain->provider, "AV", &av->references);
	if (error)
		return error;
	if (av->eq)
		av->eq->references--;
	av->domain->references--;
	av_table_destroy(&av->table);
	free(av->user_ids);
	free(av->firewalled);
	free(av);
	return 0;
}

static struct fi_ops av_fid_ops = { FID_OPS_BASE, .close = av_close, .bind = av_bind,
				    UNSUPPORTED(fi_ops, control) };

static struct fi_ops_av av_ops = {
	.size = sizeof(av_ops),
	.insert = av_insert,
	.insertsvc = av_insertsvc,
	.insertsym = av_insertsym,
	.remove = av_remove,
	.lookup = av_lookup,
	.straddr = av_straddr,
	.set_user_id = av_set_user_id,
	.av_set = av_set_open,
	UNSUPPORTED(fi_ops_av, insert_auth_key),
	UNSUPPORTED(fi_ops_av, lookup_auth_key),
};

static int check_attributes(const struct domain *domain, const struct fi_av_attr *attr)
{
	if ((unsigned int)attr->type > FI_AV_TABLE)
		return refuse(domain->provider, FI_LOG_AV, -FI_EINVAL, "type %d is no AV type\n",
			      (int)attr->type);
	if (attr->rx_ctx_bits < 0 || attr->rx_ctx_bits > CONTEXT_BITS_LIMIT)
		return refuse(domain->provider, FI_LOG_AV, -FI_EINVAL,
			      "rx_ctx_bits is %d, and can be 0 to %d\n", attr->rx_ctx_bits,
			      CONTEXT_BITS_LIMIT);
	if ((attr->flags & ~OPEN_FLAGS) || ((attr->flags & FI_READ) && !attr->name))
		return refuse(
			domain->provider, FI_LOG_AV, -FI_EINVAL,
			"an AV's flags can be FI_EVENT, FI_SYMMETRIC, FI_AV_USER_ID and, with "
			"a name, FI_READ\n");
	return 0;
}

int av_open(struct fid_domain *domain_fid, struct fi_av_attr *attr, struct fid_av **result,
	    void *context)
{
	struct domain *domain = container_of(domain_fid, struct domain, fid);
	size_t size = domain->transport_class->addresses->size(domain->info->addr_format);
	struct av *av;
	int error;

	if (!attr || !result)
		return refuse(domain->provider, FI_LOG_AV, -FI_EINVAL,
			      "fi_av_open needs attributes and a place for the result\n");
	error = check_attributes(domain, attr);
	if (error)
		return error;
	av = calloc(1, sizeof(*av));
	if (!av)
		return -FI_ENOMEM;
	av_table_init(&av->table, size);
	if (attr->name)
		error = av_table_open_named(&av->table, size, attr->name, attr->count,
					    !(attr->flags & FI_READ));
	if (error) {
		free(av);
		return refuse(domain->provider, FI_LOG_AV, error,
			      "cannot open the AV named %s: %s\n", attr->name, fi_strerror(-error));
	}
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	if (attr->name && !attr->map_addr)
		attr->map_addr = av->table.handles;
	av->fid = (struct fid_av){ { FI_CLASS_AV, context, &av_fid_ops }, &av_ops };
	av->domain = domain;
	av->format = domain->info->addr_format;
	av->context_bits = attr->rx_ctx_bits;
	av->flags = attr->flags;
	lock_init(&av->lock);
	list_init(&av->views);
	domain->references++;
	*result = &av->fid;
	return 0;
}
