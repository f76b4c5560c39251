/* Event queues. They belong to the fabric, so any thread may use one at any time. */
#ifndef WEFT_OBJECT_EQ_H
#define WEFT_OBJECT_EQ_H

#include "object/fabric.h"

/* The largest event that an application may write. */
#define EQ_EVENT_LIMIT (1 << 20)

struct eq {
	struct fid_eq fid;
	struct fabric *fabric;
	struct waitable wait;
	atomic_uint references;

	struct lock lock;
	struct list events;
	struct multimap by_fid;	     /* the same events */
	uint64_t requests;	     /* FI_CONNREQ events, ever */
	uint64_t settled;	     /* how many of those have their final place in the list */
	struct eq_event *last_error; /* holds the err_data that the application was last shown */
};

int eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **result,
	    void *context);

/* These return 0 or -FI_ENOMEM. */

/* An event with a struct fi_eq_entry. */
int eq_write_event(struct eq *eq, uint32_t event, struct fid *fid, void *context, uint64_t data);

/* FI_CONNREQ, FI_CONNECTED or FI_SHUTDOWN. On success `info`, if any, passes to the reader. */
int eq_write_connection(struct eq *eq, uint32_t event, struct fid *fid, struct fi_info *info,
			const void *data, size_t size);

/* `err` is positive. err_data is copied. */
int eq_write_error(struct eq *eq, const struct fi_eq_err_entry *error);

/* Drops the unread events of an object that is closing, and closes their connection requests. */
void eq_forget(struct eq *eq, const struct fid *fid);

#endif
