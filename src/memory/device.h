/*
 * What the engine asks of the runtime of an accelerator, such as CUDA. A runtime is one file that
 * fills in a struct device_runtime, and one line in the table in device.c.
 *
 * Any thread may make any of these calls, the progress thread too, and several at once. So a call
 * sets up the thread's state that it needs, such as the current context, and restores it. No call
 * may wait for the program's own work on the device. A call that can fail returns 0 or a negative
 * FI_E* code, and then fills in `error`; the caller logs it.
 */
#ifndef WEFT_MEMORY_DEVICE_H
#define WEFT_MEMORY_DEVICE_H

#include <rdma/fi_domain.h>

#include "base/compiler.h"

struct fi_provider;

struct device_error {
	int code;	  /* the driver's own number, or 0 */
	char reason[124]; /* the call that failed, and the driver's words */
};

/* The allocation that an address lies in. */
struct device_memory {
	const struct device_runtime *runtime;
	void *context; /* the runtime's: whatever a copy needs */
	void *base;
	size_t size;
	uint64_t id;  /* differs from that of any earlier allocation at this address */
	int device;   /* the ordinal */
	bool managed; /* the CPU may touch it too, and its pages move */
};

enum device_direction {
	DEVICE_TO_HOST,
	HOST_TO_DEVICE,
	DEVICE_TO_DEVICE
};

/* A copy that has been started. The runtime's own. */
struct device_copy;

/* Names an allocation to another process of this host. */
struct device_handle {
	unsigned char bytes[64];
};

struct device_runtime {
	enum fi_hmem_iface kind;
	const char *name; /* as the variable FI_HMEM spells it: "cuda" */

	/* Loads the driver. Called once, before all others, which follow only a success. */
	int (*load)(struct device_error *error);

	/*
	 * Returns 1 and fills in `memory` for the runtime's device or managed memory, and 0 for
	 * any other address, pinned host memory included.
	 */
	int (*locate)(const void *address, struct device_memory *memory,
		      struct device_error *error);

	/* Returns once the bytes have arrived. The host's side may be any memory. */
	int (*copy)(const struct device_memory *memory, enum device_direction direction, void *to,
		    const void *from, size_t length, struct device_error *error);

	/*
	 * The same in two steps, for pipelines; the host's side comes from host_alloc. Copies may
	 * end in any order. copy_finish returns -FI_EAGAIN if the copy is under way and `wait` is
	 * false. Any other return frees the copy, and the device has then done with both sides.
	 */
	int (*copy_start)(const struct device_memory *memory, enum device_direction direction,
			  void *to, const void *from, size_t length, struct device_copy **copy,
			  struct device_error *error);
	int (*copy_finish)(struct device_copy *copy, bool wait, struct device_error *error);

	/*
	 * Host memory, page-aligned, that the device of `memory` copies at full speed. Copies for
	 * any other device or context must work with it too. It must stay valid for the CPU until
	 * host_free, even if the program destroys its context first.
	 */
	int (*host_alloc)(const struct device_memory *memory, size_t size, void **address,
			  struct device_error *error);
	void (*host_free)(void *address, size_t size);

	/*
	 * Optional: access to another process's allocation. handle_export gives -FI_EOPNOTSUPP for
	 * memory that can have no handle. handle_open maps the allocation where copies that use
	 * `local` can reach it, and describes the mapping in `mapped`.
	 */
	int (*handle_export)(const struct device_memory *memory, struct device_handle *handle,
			     struct device_error *error);
	int (*handle_open)(const struct device_handle *handle, const struct device_memory *local,
			   struct device_memory *mapped, struct device_error *error);
	void (*handle_close)(const struct device_memory *mapped);
	/* With those: a `local` for host memory, in any context that the program already has. */
	int (*any_context)(struct device_memory *local, struct device_error *error);

	/*
	 * Optional: a dmabuf that covers the range, for a network adapter. `offset` is where
	 * `address` lies in it. The caller closes the descriptor.
	 */
	int (*dmabuf_export)(const struct device_memory *memory, const void *address, size_t length,
			     int *descriptor, uint64_t *offset, struct device_error *error);
};

/*
 * The runtime of that kind, loaded on the first call. NULL if there is none, if the variable
 * FI_HMEM leaves it out, or if it did not load; `error` then says which.
 */
const struct device_runtime *device_runtime_get(enum fi_hmem_iface kind,
						struct device_error *error);

/* Asks each runtime that loads. Returns as `locate` does. */
int device_locate(const void *address, struct device_memory *memory, struct device_error *error);

/* Loads every runtime, and logs why one is missing. Returns true if any is there. */
bool device_load_runtimes(const struct fi_provider *provider);

/* As the variable FI_HMEM spells it, or NULL for a number that is no kind. */
const char *device_kind_name(enum fi_hmem_iface kind);

/* False under FI_HMEM=none, which sends programs back to their own copies. */
bool device_memory_is_offered(void);

/* FI_HMEM and FI_HMEM_DISABLE_P2P */
void device_define_parameters(void);

/* Fills in `error`, and returns `status`. */
int device_fail(struct device_error *error, int status, int code, const char *format, ...)
	__attribute__((format(printf, 4, 5)));

#endif
