/*
 * Address vectors. An fi_addr_t is an index for both AV types, and the lowest free one is used.
 * Addresses are kept in canonical form. The functions here take the AV's lock themselves.
 */
#ifndef WEFT_OBJECT_AV_H
#define WEFT_OBJECT_AV_H

#include "object/av_table.h"
#include "object/fabric.h"

/* A removal, or a new user id. */
struct av_change {
	size_t index; /* AV_TABLE_NONE stands for any number of changes, to any entries */
	bool removed;
	size_t size;
	_Alignas(8) uint8_t address[ADDRESS_MAX];
};

/*
 * Lets an endpoint cache what it knows of indexes without a lock. A change makes the view stale and
 * sets `limit` to 0; the endpoint then brings its cache up to date and calls av_refresh().
 */
struct av_view {
	atomic_size_t limit; /* relaxed: the application orders a change and its next use */
	atomic_bool stale;
	/* Optional. A view with a task is told of each change, and must call av_take_change(). */
	struct async_task *task;

	/* Under the AV's lock. */
	struct list entry;
	struct av_record *unread; /* the oldest change that it has not taken */
	size_t unread_count;
	bool overflowed; /* it has missed changes */
};

/* Called outside any worker when an address in a domain's AVs gets a new index or user id. */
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
	bool *firewalled; /* the same, for FI_FIREWALL_ADDR */
	atomic_size_t firewalled_count;
	struct list views;
	struct av_record *newest_record; /* NULL once every view has taken it */
};

int av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **result,
	    void *context);

/* Copies the address, of at most ADDRESS_MAX bytes. Returns its size, or 0 if there is none. */
size_t av_address(struct av *av, fi_addr_t index, void *address);

/* What a completion shows for this address: its index, its user id, or FI_ADDR_NOTAVAIL. */
fi_addr_t av_source(struct av *av, const void *address, size_t size);

/* AV_TABLE_NONE if the AV lacks the address. */
size_t av_index(struct av *av, const void *address, size_t size);

/* Whether any address has ever been inserted with FI_FIREWALL_ADDR, and whether this one is. */
static inline bool av_has_firewalled(const struct av *av)
{
	/* Relaxed: the application orders an insertion and its first use. */
	return atomic_load_explicit(&av->firewalled_count, memory_order_relaxed);
}

bool av_is_firewalled(struct av *av, const void *address, size_t size);

void av_watch(struct domain *domain, struct av_watcher *watcher);
void av_unwatch(struct domain *domain, struct av_watcher *watcher);

void av_add_view(struct av *av, struct av_view *view);
void av_remove_view(struct av *av, struct av_view *view);

/* For av.c, under the AV's lock: tells the views that this entry is changing. */
void av_announce(struct av *av, size_t index, const void *address, size_t size, bool removed);

/* Takes the oldest change that the view has not seen. Returns false if there is none. */
bool av_take_change(struct av *av, struct av_view *view, struct av_change *change);

/* Ends the view's staleness and sets its limit, unless it has changes left to take. */
void av_refresh(struct av *av, struct av_view *view, size_t limit);

#endif
