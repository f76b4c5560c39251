/* The text of the profile, whose length does not grow with the job. */
#include "hook/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hook/reporter.h"

#define PEERS_SHOWN 8
#define BAR_WIDTH 20

struct cell {
	char text[24];
};

static const struct {
	const char *what;
	const char *cure;
} slow_paths[SLOW_PATHS] = {
	[SLOW_CROSS_MEMORY] = { "were copied twice, because cross-memory calls are denied",
				"allow process_vm_readv: kernel.yama.ptrace_scope=0, or in "
				"containers\n"
				"          CAP_SYS_PTRACE and one pid namespace; leave FI_SHM_CMA "
				"unset" },
	[SLOW_REGISTRATION] = { "registered memory anew, because there is no registration cache",
				"allow userfaultfd, and leave FI_MR_CACHE_MAX_COUNT and\n"
				"          FI_MR_CACHE_MONITOR unset; FI_LOG_LEVEL=warn says what "
				"failed" },
	[SLOW_NEIGHBOUR] = { "went to a process on this host, without shared memory",
			     "set FI_PROVIDER=lnx, or leave it unset under weft-run;\n"
			     "          containers also need the same FI_SHM_SOCKET_DIR" },
	[SLOW_THROTTLED] = { "were held back, because the peer had too many unexpected messages",
			     "post its receives earlier, or raise FI_WEFT_UNEXPECTED_SIZE" },
};

static struct cell bytes_cell(uint64_t bytes)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	struct cell cell;
	size_t unit = 0;
	uint64_t whole, rest;

	while (unit < ARRAY_SIZE(units) - 1 && bytes >> 10 * unit >= 1024)
		unit++;
	whole = bytes >> 10 * unit;
	rest = bytes - (whole << 10 * unit);
	/* Not %f, whose decimal point follows the program's locale. */
	if (rest)
		snprintf(cell.text, sizeof(cell.text), "%u.%u %s", (unsigned int)whole,
			 (unsigned int)(rest * 10 >> 10 * unit), units[unit]);
	else
		snprintf(cell.text, sizeof(cell.text), "%u %s", (unsigned int)whole, units[unit]);
	return cell;
}

static struct cell time_cell(uint64_t nanoseconds)
{
	uint64_t unit = nanoseconds < 1000000000 ? 1000000 : 1000000000;
	struct cell cell;

	snprintf(cell.text, sizeof(cell.text), "%u.%02u %s", (unsigned int)(nanoseconds / unit),
		 (unsigned int)(nanoseconds % unit / (unit / 100)), unit == 1000000 ? "ms" : "s");
	return cell;
}

/* The part's share of the whole, rounded, on a scale that ends at `full`. */
static unsigned int share(uint64_t part, uint64_t whole, unsigned int full)
{
	return whole ? (unsigned int)((double)part / (double)whole * full + 0.5) : 0;
}

static void add_calls(struct text *text, const struct counts *counts)
{
	text_add(text, "\n  %-18s %10s %11s", "CALL", "COUNT", "BYTES");
	for (const struct call_row *row = counts->calls; row->name; row++) {
		text_add(text, "\n  %-18s %10" PRIu64, row->name, row->accepted.count);
		if (row->accepted.bytes)
			text_add(text, " %11s", bytes_cell(row->accepted.bytes).text);
		if (row->again)
			text_add(text, "  and %" PRIu64 " that returned FI_EAGAIN", row->again);
		if (row->failed)
			text_add(text, "  and %" PRIu64 " that failed", row->failed);
	}
	if (counts->reads)
		text_add(text, "\n  %-18s %10" PRIu64, "CQ or counter read", counts->reads);
	if (counts->blocking_waits)
		text_add(text, "\n  %-18s %10" PRIu64, "blocking wait", counts->blocking_waits);
}

static uint64_t operations_of(const struct flow *flow)
{
	return flow->sent.count + flow->received.count;
}

static void add_sizes(struct text *text, const struct counts *counts)
{
	uint64_t most = 0;

	for (size_t i = 0; i < SIZE_ROWS; i++)
		most = max_size(most, operations_of(&counts->sizes[i]));
	if (most)
		text_add(text, "\n  %-18s %10s %11s", "SIZE", "SENT", "RECEIVED");
	for (size_t i = 0; i < SIZE_ROWS; i++) {
		const struct flow *row = &counts->sizes[i];
		bool last = i == SIZE_ROWS - 1;

		if (operations_of(row))
			text_add(text, "\n  %-5s %-12s %10" PRIu64 " %11" PRIu64 "  %.*s",
				 last ? "over" : "up to",
				 bytes_cell((uint64_t)FIRST_SIZE << 2 * (i - last)).text,
				 row->sent.count, row->received.count,
				 (int)max_size(1, share(operations_of(row), most, BAR_WIDTH)),
				 "####################");
	}
}

static void add_up(struct flow *sum, const struct flow *flow)
{
	sum->sent.count += flow->sent.count;
	sum->sent.bytes += flow->sent.bytes;
	sum->received.count += flow->received.count;
	sum->received.bytes += flow->received.bytes;
}

static int by_path_and_rank(const void *one, const void *other)
{
	const struct peer_row *a = one, *b = other;
	int order = strcmp(a->path, b->path);

	return order ? order : (a->rank > b->rank) - (a->rank < b->rank);
}

static int by_bytes(const void *one, const void *other)
{
	const struct peer_row *a = one, *b = other;
	uint64_t x = a->flow.sent.bytes + a->flow.received.bytes;
	uint64_t y = b->flow.sent.bytes + b->flow.received.bytes;

	return x == y ? by_path_and_rank(a, b) : x < y ? 1 : -1;
}

/* A rank with several endpoints gets one row for each path. The rows are sorted by path. */
static void join_ranks(struct counts *counts)
{
	struct peer_row *rows = counts->peers;
	size_t kept = 0;

	qsort(rows, counts->peer_count, sizeof(*rows), by_path_and_rank);
	for (size_t i = 0; i < counts->peer_count; i++) {
		if (kept && rows[i].rank != NO_RANK && !by_path_and_rank(&rows[kept - 1], &rows[i]))
			add_up(&rows[kept - 1].flow, &rows[i].flow);
		else
			rows[kept++] = rows[i];
	}
	counts->peer_count = kept;
}

/* The peer is the last column, since addresses have any length. */
static void add_flow(struct text *text, const char *path, const struct flow *flow)
{
	text_add(text, "\n  %-6s %10" PRIu64 " %11s %10" PRIu64 " %11s  ", path, flow->sent.count,
		 bytes_cell(flow->sent.bytes).text, flow->received.count,
		 bytes_cell(flow->received.bytes).text);
}

static void add_paths(struct text *text, const struct counts *counts)
{
	const struct peer_row *rows = counts->peers;

	for (size_t first = 0, end = 0; first < counts->peer_count; first = end) {
		struct flow sum = { 0 };

		for (; end < counts->peer_count && !strcmp(rows[end].path, rows[first].path); end++)
			add_up(&sum, &rows[end].flow);
		if (end - first == 1 && counts->peer_count <= PEERS_SHOWN)
			continue;
		add_flow(text, rows[first].path, &sum);
		text_add(text, "total of %zu", end - first);
	}
}

static void add_peers(struct text *text, struct counts *counts)
{
	struct peer_row *rows = counts->peers;
	struct flow others = { 0 };

	if (!counts->peer_count)
		return;
	text_add(text, "\n  %-6s %10s %11s %10s %11s  PEER", "PATH", "SENT", "BYTES", "RECEIVED",
		 "BYTES");
	join_ranks(counts);
	add_paths(text, counts);
	qsort(rows, counts->peer_count, sizeof(*rows), by_bytes);
	for (size_t i = 0; i < min_size(counts->peer_count, PEERS_SHOWN); i++) {
		add_flow(text, rows[i].path, &rows[i].flow);
		if (rows[i].rank == NO_RANK)
			text_add(text, "%s", rows[i].address);
		else
			text_add(text, "rank %d", rows[i].rank);
	}
	for (size_t i = PEERS_SHOWN; i < counts->peer_count; i++)
		add_up(&others, &rows[i].flow);
	if (counts->peer_count > PEERS_SHOWN) {
		add_flow(text, "", &others);
		text_add(text, "the other %zu", counts->peer_count - PEERS_SHOWN);
	}
	if (operations_of(&counts->unlisted)) {
		add_flow(text, "", &counts->unlisted);
		text_add(text, "beyond the first %d, and in no total", PEER_ROWS);
	}
}

static void add_slow_paths(struct text *text, const struct counts *counts)
{
	size_t before = text->length;

	for (size_t i = 0; i < SLOW_PATHS; i++) {
		if (counts->slow[i].count)
			text_add(text, "\n  slow path: %" PRIu64 " over %s %s\n    cure: %s",
				 counts->slow[i].count, counts->slow[i].link, slow_paths[i].what,
				 slow_paths[i].cure);
	}
	if (text->length == before)
		text_add(text, "\n  slow paths: none");
}

void report_print(struct counts *counts, uint64_t now)
{
	uint64_t elapsed = now - counts->started_at, waited = counts->polling + counts->blocked;
	char buffer[8192];
	struct text text = text_in(buffer, sizeof(buffer));

	text_add(&text, "profile of %s", time_cell(elapsed).text);
	add_calls(&text, counts);
	add_sizes(&text, counts);
	add_peers(&text, counts);
	text_add(&text, "\n  unexpected: %" PRIu64 " of %" PRIu64 " messages (%u%%)",
		 counts->unexpected, counts->messages,
		 share(counts->unexpected, counts->messages, 100));
	text_add(&text, "\n  waiting: %s (%u%%): %s polling, %s blocked", time_cell(waited).text,
		 share(waited, elapsed, 100), time_cell(counts->polling).text,
		 time_cell(counts->blocked).text);
	add_slow_paths(&text, counts);
	reporter_tell("%s", buffer);
}
