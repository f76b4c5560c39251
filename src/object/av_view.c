/*
 * Telling an AV's views what has changed, so that an endpoint pays for each change and not for the
 * size of its cache. The views share one list of records, which each reads at its own pace.
 */
#include <stdlib.h>
#include <string.h>

#include "object/av.h"

/*
 * A view may fall behind by this many records more than the AV has entries. Beyond that it gives
 * them up: checking its whole cache then costs no more than reading them would.
 */
#define SPARE_RECORDS 64

struct av_record {
	struct av_record *next;
	size_t readers; /* the views that have yet to take it */
	size_t index;
	bool removed;
	uint16_t size;
	uint8_t address[];
};

static void pass_record(struct av *av, struct av_view *view)
{
	struct av_record *record = view->unread;

	view->unread = record->next;
	view->unread_count--;
	if (--record->readers)
		return;
	if (av->newest_record == record)
		av->newest_record = NULL;
	free(record);
}

static void pass_all_records(struct av *av, struct av_view *view)
{
	while (view->unread)
		pass_record(av, view);
}

void av_add_view(struct av *av, struct av_view *view)
{
	lock_take(&av->lock);
	list_append(&av->views, &view->entry);
	lock_release(&av->lock);
}

void av_remove_view(struct av *av, struct av_view *view)
{
	lock_take(&av->lock);
	pass_all_records(av, view);
	list_remove(&view->entry);
	lock_release(&av->lock);
}

/* `record` is NULL if there was no memory for it. */
static void give_record(struct av *av, struct av_view *view, struct av_record *record)
{
	if (!record || view->unread_count >= av->table.header->end + SPARE_RECORDS) {
		pass_all_records(av, view);
		view->overflowed = true;
	}
	if (view->overflowed)
		return;
	record->readers++;
	if (view->unread_count++ == 0)
		view->unread = record;
}

void av_announce(struct av *av, size_t index, const void *address, size_t size, bool removed)
{
	struct av_record *record = malloc(sizeof(*record) + size);

	if (record) {
		*record = (struct av_record){ .index = index,
					      .removed = removed,
					      .size = (uint16_t)size };
		memcpy(record->address, address, size);
	}
	list_for_each(&av->views, struct av_view, view, entry) {
		atomic_store_explicit(&view->stale, true, memory_order_relaxed);
		atomic_store_explicit(&view->limit, 0, memory_order_relaxed);
		if (view->task) {
			give_record(av, view, record);
			async_task_schedule(view->task);
		}
	}
	if (!record || !record->readers) {
		free(record);
		return;
	}
	if (av->newest_record)
		av->newest_record->next = record;
	av->newest_record = record;
}

bool av_take_change(struct av *av, struct av_view *view, struct av_change *change)
{
	bool found;

	lock_take(&av->lock);
	found = view->unread || view->overflowed;
	change->index = AV_TABLE_NONE;
	view->overflowed = false;
	if (view->unread) {
		change->index = view->unread->index;
		change->removed = view->unread->removed;
		change->size = view->unread->size;
		memcpy(change->address, view->unread->address, change->size);
		pass_record(av, view);
	}
	lock_release(&av->lock);
	return found;
}

void av_refresh(struct av *av, struct av_view *view, size_t limit)
{
	lock_take(&av->lock);
	if (!view->unread && !view->overflowed) {
		atomic_store_explicit(&view->stale, false, memory_order_relaxed);
		atomic_store_explicit(&view->limit, limit, memory_order_relaxed);
	}
	lock_release(&av->lock);
}
