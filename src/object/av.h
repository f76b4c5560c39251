/*
 * Address vectors. An fi_addr_t is an index for both AV types, and the lowest free one is used.
 * Addresses are kept in canonical form. The functions here take the AV's lock themselves.
 */
#ifndef WEFT_OBJECT_AV_H
#define WEFT_OBJECT_AV_H

#include "object/av_table.h"
#include "object/fabric.h"

/*
 * Lets an endpoint cache what it knows of indexes without a lock. A removal or a new user id sets
 * `limit` to 0; the endpoint then calls av_refresh() and checks its cache again.
 */
struct av_view {
	atomic_size_t limit; /* relaxed: the application orders a change and its next use */
	atomic_bool stale;
	struct list entry;
};

/* Hears, outside any worker, that an address in one of a domain's AVs has a new source. */
struct av_watcher {
	struct list entry;
	void (*changed)(struct av_watcher *watcher);
};

struct av {
	struct fid_av fid;
	struct domain *domain;
	uint32_t format;
	int context_bits; /* rx_ctx_bits */
	uint64_t flags;
	struct eq *eq;
	atomic_uint references;

	struct lock lock;
	struct av_table table;
	fi_addr_t *user_ids; /* by index; made at the first use */
	size_t user_id_count;
	struct list views;
};

int av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **result,
	    void *context);

/* Copies the address, of at most ADDRESS_MAX bytes. Returns its size, or 0 if there is none. */
size_t av_address(struct av *av, fi_addr_t index, void *address);

/* What a completion shows for this address: its index, its user id, or FI_ADDR_NOTAVAIL. */
fi_addr_t av_source(struct av *av, const void *address, size_t size);

/* AV_TABLE_NONE if the AV lacks the address. */
size_t av_index(struct av *av, const void *address, size_t size);

void av_watch(struct domain *domain, struct av_watcher *watcher);
void av_unwatch(struct domain *domain, struct av_watcher *watcher);

void av_add_view(struct av *av, struct av_view *view);
void av_remove_view(struct av *av, struct av_view *view);

/* Sets the view's limit. Returns true if it was stale. */
bool av_refresh(struct av *av, struct av_view *view, size_t limit);

#endif
