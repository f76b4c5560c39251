/*
 * A domain's device memory: telling it from the host's, and the copies that take either kind. The
 * CPU never touches device memory. The program's override copies it if there is one, and otherwise
 * the runtime that owns the address.
 *
 * A function that can fail returns 0 or a negative error. It has then filled in `error` and logged.
 */
#ifndef WEFT_MEMORY_HMEM_H
#define WEFT_MEMORY_HMEM_H

#include "base/arithmetic.h"
#include "memory/device.h"
#include "memory/region.h"

/* The most bytes that hmem_atomic() takes. */
#define HMEM_ATOMIC_LIMIT ((size_t)16 * 1024)

struct hmem {
	const struct fi_provider *provider;
	bool wanted; /* the domain has FI_HMEM */
	/* It also has a runtime or an override. Otherwise all memory is the host's, at no cost. */
	bool active;
	bool has_override;
	struct fi_hmem_override_ops override;
	struct region unregistered; /* the region of device buffers that have no descriptor */
};

/* With `wanted`, this loads the runtimes. */
void hmem_init(struct hmem *hmem, const struct fi_provider *provider, bool wanted);

/* Sets the kind of a new region, from fi_mr_regattr's arguments and from where it lies. */
int hmem_classify_region(const struct hmem *hmem, struct region *region,
			 const struct fi_mr_attr *attr, uint64_t flags);

/*
 * Gives a region to each device buffer that has none, if `may_ask` lets it call the runtimes.
 * Returns FI_HMEM if the list has device memory, and otherwise 0.
 */
uint64_t hmem_classify(const struct hmem *hmem, struct buffer *iov, size_t count, bool may_ask);

/* The allocation of a device buffer, for a domain with no override. */
int hmem_locate(const struct buffer *buffer, struct device_memory *memory,
		struct device_error *error);

/* Logs a runtime's failed copy, and returns `status`, which may be 0. */
int hmem_check_copy(const struct hmem *hmem, int status, enum device_direction direction,
		    const struct device_error *error);

/* buffer_gather() and buffer_scatter() for lists of any kinds. */
int hmem_gather(void *to, const struct buffer *iov, size_t count, size_t offset, size_t length,
		struct device_error *error);
int hmem_scatter(const struct buffer *iov, size_t count, size_t offset, const void *from,
		 size_t length, struct device_error *error);

/*
 * arithmetic_atomic() on a copy of the target, which is then written back. So it is atomic only
 * with respect to this function.
 */
int hmem_atomic(enum fi_datatype datatype, enum fi_op op, const struct buffer *target,
		const void *operand, const void *compare, void *result, struct device_error *error);

/* Reduces one buffer into another, or with FI_NOOP, copies it as memmove does. */
int hmem_combine(enum fi_datatype datatype, enum fi_op op, const struct buffer *to,
		 const struct buffer *from, struct device_error *error);

#endif
