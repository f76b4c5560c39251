/*
 * Extensions: options of single providers, and objects that a program lends to the library.
 * See fi_provider(3).
 */
#ifndef RDMA_FI_EXT_H
#define RDMA_FI_EXT_H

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

struct fid_mem_monitor;

/* A provider's own options are the negative numbers from its code up. */
#define FI_PROV_SPECIFIC_EFA (0xefa << 16)
#define FI_PROV_SPECIFIC_TCP (0x7cb << 16)

/* Endpoint options of the EFA provider, which is not part of this library. */
enum {
	FI_OPT_EFA_RNR_RETRY = -FI_PROV_SPECIFIC_EFA,
	FI_OPT_EFA_EMULATED_READ,
	FI_OPT_EFA_EMULATED_WRITE,
	FI_OPT_EFA_EMULATED_ATOMICS,
	FI_OPT_EFA_USE_DEVICE_RDMA,
	FI_OPT_EFA_SENDRECV_IN_ORDER_ALIGNED_128_BYTES,
	FI_OPT_EFA_WRITE_IN_ORDER_ALIGNED_128_BYTES,
	FI_OPT_EFA_HOMOGENEOUS_PEERS,
	FI_OPT_EFA_USE_UNSOLICITED_WRITE_RECV,
};

/* The argument of FI_EXPORT_FID. */
struct fi_fid_export {
	struct fid **fid;
	uint64_t flags;
	void *context;
};

/* Gets a handle through which another provider can use the object. */
static inline int fi_export_fid(struct fid *fid, uint64_t flags, struct fid **expfid, void *context)
{
	struct fi_fid_export request = { expfid, flags, context };

	return fi_control(fid, FI_EXPORT_FID, &request);
}

/* Makes an object use an exported one. */
static inline int fi_import_fid(struct fid *fid, struct fid *expfid, uint64_t flags)
{
	return fid->ops->bind(fid, expfid, flags);
}

/* What the library asks of a program's memory monitor. */
struct fi_ops_mem_monitor {
	size_t size;
	int (*start)(struct fid_mem_monitor *monitor);
	void (*stop)(struct fid_mem_monitor *monitor);
	int (*subscribe)(struct fid_mem_monitor *monitor, const void *addr, size_t len);
	void (*unsubscribe)(struct fid_mem_monitor *monitor, const void *addr, size_t len);
	bool (*valid)(struct fid_mem_monitor *monitor, const void *addr, size_t len);
};

/* How a monitor reports that a range's mapping changed. */
struct fi_ops_mem_notify {
	size_t size;
	void (*notify)(struct fid_mem_monitor *monitor, const void *addr, size_t len);
};

/* A program's watch on its address space, imported into "mr_cache". */
struct fid_mem_monitor {
	struct fid fid;
	struct fi_ops_mem_monitor *export_ops;
	struct fi_ops_mem_notify *import_ops;
};

/* Tells a logger that FI_LOG_PROV leaves out the provider. */
#define FI_LOG_PROV_FILTERED (1ULL << 0)

/* A program's replacement for the library's log. */
struct fi_ops_log {
	size_t size;
	int (*enabled)(const struct fi_provider *prov, enum fi_log_level level,
		       enum fi_log_subsys subsys, uint64_t flags);
	int (*ready)(const struct fi_provider *prov, enum fi_log_level level,
		     enum fi_log_subsys subsys, uint64_t flags, uint64_t *showtime);
	void (*log)(const struct fi_provider *prov, enum fi_log_level level,
		    enum fi_log_subsys subsys, const char *func, int line, const char *msg);
};

/* A logger, imported into "logging". */
struct fid_logging {
	struct fid fid;
	struct fi_ops_log *ops;
};

/* Lends an object to the library's service of that name. */
static inline int fi_import(uint32_t version, const char *name, void *attr, size_t attr_len,
			    uint64_t flags, struct fid *fid, void *context)
{
	struct fid *service;
	int error = fi_open(version, name, attr, attr_len, flags, &service, context);

	if (error)
		return error;
	error = fi_import_fid(service, fid, flags);
	fi_close(service);
	return error;
}

/* Sends the library's log to the program, until it closes the logger. */
static inline int fi_import_log(uint32_t version, uint64_t flags, struct fid_logging *log_fid)
{
	log_fid->ops->size = sizeof(*log_fid->ops);
	log_fid->fid.fclass = FI_CLASS_LOG;
	return fi_import(version, "logging", NULL, 0, flags, &log_fid->fid, log_fid);
}

#ifdef __cplusplus
}
#endif

#endif
