/* Telling device memory from the host's, and copying it in one step. */
#include "memory/hmem.h"

#include <stdlib.h>

#include "base/log.h"
#include "memory/pages.h"

/* The kind of `unregistered`, whose every copy asks the runtimes for the real one. */
#define KIND_UNKNOWN ((enum fi_hmem_iface)INT32_MAX)

/* A reduction takes this much at a time, which is a multiple of every datatype's size. */
#define COMBINE_BLOCK ((size_t)1 << 20)

#define refuse_region(hmem, error, ...) refuse((hmem)->provider, FI_LOG_MR, error, __VA_ARGS__)

void hmem_init(struct hmem *hmem, const struct fi_provider *provider, bool wanted)
{
	hmem->provider = provider;
	hmem->wanted = wanted;
	hmem->active = wanted && device_load_runtimes(provider);
	hmem->unregistered.kind = KIND_UNKNOWN;
	hmem->unregistered.hmem = hmem;
}

/* Asks the runtimes about each of the region's buffers, which must all be of one kind. */
static int locate_region(const struct hmem *hmem, struct region *region)
{
	bool first = true;

	for (size_t i = 0; i < region->count; i++) {
		struct device_memory memory = { 0 };
		struct device_error error;
		enum fi_hmem_iface kind;
		int found;

		if (!region->iov[i].length)
			continue;
		found = device_locate(region->iov[i].address, &memory, &error);
		if (found < 0)
			return refuse_region(hmem, found, "cannot tell the memory's kind: %s\n",
					     error.reason);
		kind = found ? memory.runtime->kind : FI_HMEM_SYSTEM;
		if (!first && (kind != region->kind || (uint64_t)memory.device != region->device))
			return refuse_region(
				hmem, -FI_EINVAL,
				"a region's buffers must all be on the host, or all on "
				"one device\n");
		region->kind = kind;
		region->device = (uint64_t)memory.device;
		first = false;
	}
	return 0;
}

/* A device's calls also allocate host memory, which programs register under the device's kind. */
static int check_host_region(const struct hmem *hmem, const struct region *region, const char *name,
			     uint64_t flags)
{
	for (size_t i = 0; i < region->count; i++) {
		const struct buffer *buffer = &region->iov[i];

		if (buffer->length &&
		    ((flags & FI_HMEM_DEVICE_ONLY) || !pages_accessible(buffer->address, 1, false)))
			return refuse_region(hmem, -FI_EINVAL, "%p is not in %s device memory\n",
					     buffer->address, name);
	}
	return 0;
}

int hmem_classify_region(const struct hmem *hmem, struct region *region,
			 const struct fi_mr_attr *attr, uint64_t flags)
{
	const char *name = device_kind_name(attr->iface);
	struct device_error error;
	int status;

	region->hmem = hmem;
	if (flags & FI_HMEM_HOST_ALLOC)
		return 0;
	if (attr->iface == FI_HMEM_SYSTEM)
		return hmem->active && region->mapped_length ? locate_region(hmem, region) : 0;
	if (!name)
		return refuse_region(hmem, -FI_EINVAL, "iface %d is no kind of memory\n",
				     (int)attr->iface);
	if (region->mapped_length != region->length)
		return refuse_region(
			hmem, -FI_EINVAL,
			"device memory must be registered by its address and length\n");
	if (hmem->has_override) {
		region->kind = attr->iface;
		/* Every kind's member is an int, so the rest of the union may be unset. */
		region->device = (unsigned int)attr->device.cuda;
		return 0;
	}
	if (!device_runtime_get(attr->iface, &error))
		return refuse_region(hmem, -FI_ENOSYS,
				     "cannot register %s memory: %s; a program can copy it itself, "
				     "with FI_SET_OPS_HMEM_OVERRIDE\n",
				     name, error.reason);
	status = locate_region(hmem, region);
	if (status || region->kind != FI_HMEM_SYSTEM)
		return status;
	return check_host_region(hmem, region, name, flags);
}

uint64_t hmem_classify(const struct hmem *hmem, struct buffer *iov, size_t count, bool may_ask)
{
	uint64_t flags = 0;

	for (struct buffer *buffer = iov; buffer < iov + count; buffer++) {
		struct device_memory memory;
		struct device_error error;

		/*
		 * A region that spans the address space says nothing about the kind. If a runtime
		 * cannot tell either, the copy asks again, and fails with its reason.
		 */
		if (!buffer->length)
			buffer->region = NULL;
		else if (may_ask && !(buffer->region && buffer->region->mapped_length) &&
			 device_locate(buffer->address, &memory, &error))
			buffer->region = &hmem->unregistered;
		if (!buffer_is_host(buffer))
			flags = FI_HMEM;
	}
	return flags;
}

/* The answer is not kept, since the program may have mapped other memory there since. */
int hmem_locate(const struct buffer *buffer, struct device_memory *memory,
		struct device_error *error)
{
	int found = device_locate(buffer->address, memory, error);

	if (found > 0)
		return 0;
	if (!found)
		found = device_fail(error, -FI_EFAULT, 0, "%p is no longer in device memory",
				    buffer->address);
	return refuse(buffer->region->hmem->provider, FI_LOG_EP_DATA, found,
		      "cannot use device memory: %s\n", error->reason);
}

int hmem_check_copy(const struct hmem *hmem, int status, enum device_direction direction,
		    const struct device_error *error)
{
	if (status)
		log_warn(hmem->provider, FI_LOG_EP_DATA, "a copy %s device memory failed: %s\n",
			 direction == DEVICE_TO_HOST ? "from" : "to", error->reason);
	return status;
}

static int copy_by_override(const struct hmem *hmem, enum fi_hmem_iface kind, uint64_t device,
			    enum device_direction direction, const struct buffer *part, void *host,
			    struct device_error *error)
{
	const struct iovec iov = { part->address, part->length };
	bool reads = direction == DEVICE_TO_HOST;
	const char *call = reads ? "copy_from_hmem_iov" : "copy_to_hmem_iov";
	ssize_t copied = reads ? hmem->override.copy_from_hmem_iov(host, iov.iov_len, kind, device,
								   &iov, 1, 0)
			       : hmem->override.copy_to_hmem_iov(kind, device, &iov, 1, 0, host,
								 iov.iov_len);

	if (copied == (ssize_t)iov.iov_len)
		return 0;
	if (copied >= 0 || copied <= -FI_ERRNO_MAX)
		return device_fail(error, -FI_EIO, 0, "%s returned %zd for %zu bytes", call, copied,
				   iov.iov_len);
	/* To the caller of an inject, FI_EAGAIN would promise that a later try succeeds. */
	return device_fail(error, copied == -FI_EAGAIN ? -FI_EIO : (int)copied, 0, "%s: %s", call,
			   fi_strerror((int)-copied));
}

static int copy_part(const struct buffer *part, void *host, enum device_direction direction,
		     struct device_error *error)
{
	void *to = direction == DEVICE_TO_HOST ? host : part->address;
	const void *from = direction == DEVICE_TO_HOST ? part->address : host;
	const struct region *region = part->region;
	struct device_memory memory;
	int status;

	if (buffer_is_host(part)) {
		copy_bytes(to, from, part->length);
		return 0;
	}
	if (region->hmem->has_override && region->kind != KIND_UNKNOWN) {
		status = copy_by_override(region->hmem, region->kind, region->device, direction,
					  part, host, error);
		return hmem_check_copy(region->hmem, status, direction, error);
	}
	status = hmem_locate(part, &memory, error);
	if (status)
		return status;
	if (region->hmem->has_override)
		status = copy_by_override(region->hmem, memory.runtime->kind,
					  (uint64_t)memory.device, direction, part, host, error);
	else
		status = memory.runtime->copy(&memory, direction, to, from, part->length, error);
	return hmem_check_copy(region->hmem, status, direction, error);
}

static int copy_list(const struct buffer *iov, size_t count, size_t offset, char *host,
		     size_t length, enum device_direction direction, struct device_error *error)
{
	struct buffer parts[IOV_LIMIT];
	size_t used;

	while ((used = buffer_slice(parts, iov, count, offset, length))) {
		for (size_t i = 0; i < used; i++) {
			int status = copy_part(&parts[i], host, direction, error);

			if (status)
				return status;
			host += parts[i].length;
			offset += parts[i].length;
			length -= parts[i].length;
		}
	}
	return 0;
}

int hmem_gather(void *to, const struct buffer *iov, size_t count, size_t offset, size_t length,
		struct device_error *error)
{
	return copy_list(iov, count, offset, to, length, DEVICE_TO_HOST, error);
}

int hmem_scatter(const struct buffer *iov, size_t count, size_t offset, const void *from,
		 size_t length, struct device_error *error)
{
	return copy_list(iov, count, offset, (char *)from, length, HOST_TO_DEVICE, error);
}

int hmem_atomic(enum fi_datatype datatype, enum fi_op op, const struct buffer *target,
		const void *operand, const void *compare, void *result, struct device_error *error)
{
	/* One for the process, since several domains may have registered the same memory. */
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	static _Alignas(CACHE_LINE) char copy[HMEM_ATOMIC_LIMIT];
	int status;

	assert(target->length <= sizeof(copy));
	pthread_mutex_lock(&mutex);
	status = hmem_gather(copy, target, 1, 0, target->length, error);
	if (!status)
		arithmetic_atomic(datatype, op, copy, operand, compare, result,
				  target->length / datatype_size(datatype));
	if (!status && op != FI_ATOMIC_READ)
		status = hmem_scatter(target, 1, 0, copy, target->length, error);
	pthread_mutex_unlock(&mutex);
	return status;
}

int hmem_combine(enum fi_datatype datatype, enum fi_op op, const struct buffer *to,
		 const struct buffer *from, struct device_error *error)
{
	size_t block = min_size(to->length, COMBINE_BLOCK);
	bool backward = (uintptr_t)to->address > (uintptr_t)from->address;
	char *sum = malloc(2 * block);
	int status = 0;

	if (!sum)
		return device_fail(error, -FI_ENOMEM, 0, "no host memory to compute in");
	for (size_t done = 0; done < to->length && !status; done += block) {
		size_t length = min_size(block, to->length - done);
		size_t offset = backward ? to->length - done - length : done;

		status = hmem_gather(sum, op == FI_NOOP ? from : to, 1, offset, length, error);
		if (!status && op != FI_NOOP)
			status = hmem_gather(sum + block, from, 1, offset, length, error);
		if (!status && op != FI_NOOP)
			arithmetic_reduce(datatype, op, sum, sum + block,
					  length / datatype_size(datatype));
		if (!status)
			status = hmem_scatter(to, 1, offset, sum, length, error);
	}
	free(sum);
	return status;
}
