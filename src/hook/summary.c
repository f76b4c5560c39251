/* Counting for the profile, in a table of fixed size. */
#include "hook/summary.h"

#include <stdlib.h>

#include <rdma/fi_errno.h>

#include "base/clock.h"
#include "base/escape.h"
#include "base/hash.h"
#include "hook/report.h"
#include "hook/reporter.h"

static struct hook_mutex mutex = HOOK_MUTEX_INITIALIZER;
static struct counts *counts;

/* Returns true, with the mutex taken, if there is something to count in. */
static bool enter(void)
{
	if (!(hooks_enabled & HOOK_PROFILE) || !hook_mutex_take(&mutex))
		return false;
	if (counts)
		return true;
	hook_mutex_release(&mutex);
	return false;
}

static void leave(void)
{
	hook_mutex_release(&mutex);
}

void summary_start(void)
{
	if (!(hooks_enabled & HOOK_PROFILE) || !hook_mutex_take(&mutex))
		return;
	counts = calloc(1, sizeof(*counts));
	if (counts)
		counts->started_at = clock_now();
	else
		reporter_tell("has no memory for its profile");
	leave();
}

void summary_report(void)
{
	struct counts *final;

	if (!enter())
		return;
	final = counts;
	counts = NULL;
	leave();
	if (final->calls[0].name || final->peer_count)
		report_print(final, clock_now());
	free(final);
}

void summary_forget(void)
{
	hook_mutex_init(&mutex);
	free(counts);
	counts = NULL;
}

static void add(struct amount *amount, size_t length)
{
	amount->count++;
	amount->bytes += length;
}

void summary_count_call(const char *name, size_t length, int error)
{
	struct call_row *row;

	if (!enter())
		return;
	for (row = counts->calls; row->name && row->name != name; row++)
		assert(row + 1 < counts->calls + CALL_ROWS);
	row->name = name;
	if (!error)
		add(&row->accepted, length);
	else if (error == -FI_EAGAIN)
		row->again++;
	else
		row->failed++;
	leave();
}

/* NULL if the peer has no row, and gets none. */
static struct peer_row *find_row(const struct hook_peer *peer, bool may_add)
{
	uint64_t key = hash_word(peer->key ^ hash_bytes(peer->path, strlen(peer->path)));
	size_t slot = key % ARRAY_SIZE(counts->peer_index);
	struct peer_row *row;

	for (; counts->peer_index[slot]; slot = (slot + 1) % ARRAY_SIZE(counts->peer_index)) {
		row = &counts->peers[counts->peer_index[slot] - 1];
		if (row->key == key)
			return row;
	}
	if (!may_add || counts->peer_count == PEER_ROWS)
		return NULL;
	row = &counts->peers[counts->peer_count++];
	counts->peer_index[slot] = (uint16_t)counts->peer_count;
	row->key = key;
	row->rank = peer->rank;
	escape_json(row->path, sizeof(row->path), peer->path);
	escape_json(row->address, sizeof(row->address), peer->rank == NO_RANK ? peer->address : "");
	return row;
}

void summary_name_peer(const struct hook_peer *peer)
{
	struct peer_row *row;

	if (!enter())
		return;
	row = find_row(peer, false);
	if (row && peer->rank != NO_RANK)
		row->rank = peer->rank;
	leave();
}

static struct amount *side(struct flow *flow, bool sent)
{
	return sent ? &flow->sent : &flow->received;
}

void summary_count_transfer(const struct hook_transfer *transfer, bool sent)
{
	struct peer_row *row;
	size_t size = 0;

	if (!enter())
		return;
	while (size < SIZE_ROWS - 1 && transfer->length > (size_t)FIRST_SIZE << 2 * size)
		size++;
	row = find_row(&transfer->peer, true);
	add(side(&counts->sizes[size], sent), transfer->length);
	add(side(row ? &row->flow : &counts->unlisted, sent), transfer->length);
	counts->messages += !sent && (transfer->flags & FI_RECV);
	leave();
}

void summary_count_unexpected(void)
{
	if (!enter())
		return;
	counts->unexpected++;
	leave();
}

void summary_count_polling(uint64_t duration, uint64_t reads)
{
	if (!enter())
		return;
	counts->polling += duration;
	counts->reads += reads;
	leave();
}

void summary_count_blocking(uint64_t duration)
{
	if (!enter())
		return;
	counts->blocked += duration;
	counts->blocking_waits++;
	leave();
}

void summary_count_slow_path(enum slow_path path, const char *link)
{
	if (!enter())
		return;
	if (counts->slow[path].count++ == 0)
		escape_json(counts->slow[path].link, PATH_SIZE, link);
	leave();
}
