/* A provider's statistics and events, for profilers. See fi_profile(3). */
#ifndef RDMA_FI_PROFILE_H
#define RDMA_FI_PROFILE_H

#include <stdbool.h>
#include <stdlib.h>

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fid_profile;

/* Variables that mean the same in every provider. */
enum {
	FI_VAR_UNEXP_MSG_CNT,
	FI_VAR_UNEXP_MSG_QUEUE,
	FI_VAR_MSG_QUEUE_CNT,
	FI_VAR_CONNECTION_CNT,
	FI_VAR_CONN_REQUEST,
	FI_VAR_CONN_ACCEPT,
	FI_VAR_CONN_REJECT,
	FI_VAR_OFI_MEM,
};

/* Events that mean the same in every provider. */
enum {
	FI_EVENT_UNEXP_MSG_RECVD,
	FI_EVENT_UNEXP_MSG_MATCHED,
};

/* Which member of fi_profile_desc.datatype is valid. */
enum fi_profile_type {
	fi_primitive_type,
	fi_defined_type,
};

/* Describes a variable or an event. */
struct fi_profile_desc {
	uint32_t id;
	enum fi_profile_type datatype_sel;
	union {
		enum fi_datatype primitive;
		enum fi_type defined;
	} datatype;
	uint64_t flags;
	size_t size;
	const char *name;
	const char *desc;
};

/* The operations of a profile. */
struct fi_profile_ops {
	size_t size;
	void (*reset)(struct fid_profile *prof_fid, uint64_t flags);
	ssize_t (*query_vars)(struct fid_profile *prof_fid, struct fi_profile_desc *varlist,
			      size_t *count);
	ssize_t (*query_events)(struct fid_profile *prof_fid, struct fi_profile_desc *eventlist,
				size_t *count);
	ssize_t (*read_var)(struct fid_profile *prof_fid, uint32_t var_id, void *data,
			    size_t *size);
	int (*reg_callback)(struct fid_profile *prof_fid, uint32_t event_id,
			    int (*callback)(struct fid_profile *, struct fi_profile_desc *, void *,
					    size_t, void *),
			    void *context);
	void (*start_reads)(struct fid_profile *prof_fid, uint64_t flags);
	void (*end_reads)(struct fid_profile *prof_fid, uint64_t flags);
};

/* The profile of one object. */
struct fid_profile {
	struct fid fid;
	struct fi_profile_ops *ops;
};

/* Starts the variables afresh. */
static inline void fi_profile_reset(struct fid_profile *prof_fid, uint64_t flags)
{
	prof_fid->ops->reset(prof_fid, flags);
}

/* Describes up to *count variables, and sets *count to how many exist. */
static inline ssize_t fi_profile_query_vars(struct fid_profile *prof_fid,
					    struct fi_profile_desc *varlist, size_t *count)
{
	return prof_fid->ops->query_vars(prof_fid, varlist, count);
}

/* The same for events. */
static inline ssize_t fi_profile_query_events(struct fid_profile *prof_fid,
					      struct fi_profile_desc *eventlist, size_t *count)
{
	return prof_fid->ops->query_events(prof_fid, eventlist, count);
}

/* Reads an integer variable. */
static inline ssize_t fi_profile_read_u64(struct fid_profile *prof_fid, uint32_t var_id,
					  uint64_t *data)
{
	size_t size = sizeof(*data);

	return prof_fid->ops->read_var(prof_fid, var_id, data, &size);
}

/* Has a function called at each occurrence of an event. */
static inline int fi_profile_register_callback(struct fid_profile *prof_fid, uint32_t event_id,
					       int (*callback)(struct fid_profile *,
							       struct fi_profile_desc *, void *,
							       size_t, void *),
					       void *context)
{
	return prof_fid->ops->reg_callback(prof_fid, event_id, callback, context);
}

/* Begins a series of reads that see one moment. */
static inline void fi_profile_start_reads(struct fid_profile *prof_fid, uint64_t flags)
{
	prof_fid->ops->start_reads(prof_fid, flags);
}

/* Ends that series. */
static inline void fi_profile_end_reads(struct fid_profile *prof_fid, uint64_t flags)
{
	prof_fid->ops->end_reads(prof_fid, flags);
}

/* Opens an object's profile. The provider answers with the address of its `ops` member. */
static inline int fi_profile_open(struct fid *fid, uint64_t flags, struct fid_profile **prof_fid,
				  void *context)
{
	void *member;
	int error = fi_open_ops(fid, "fi_profile_ops", flags, &member, context);

	if (!error)
		*prof_fid = container_of(member, struct fid_profile, ops);
	return error;
}

/* Ends the use of a profile. One without operations of its own is freed with its object. */
static inline int fi_profile_close(struct fid_profile *prof_fid)
{
	return prof_fid->fid.ops ? fi_close(&prof_fid->fid) : 0;
}

#ifdef __cplusplus
}
#endif

#endif
