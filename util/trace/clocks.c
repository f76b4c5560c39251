/*
 * Putting all events on one clock, in two steps.
 *
 * Each host's clock first gets an offset, at which the quickest messages to and from the hosts
 * before it take equally long. Clocks also drift, so some message may still arrive before it was
 * sent. Such an arrival is moved forward, and takes the later events of its process along, by a
 * shift that fades. No event of a process passes another.
 */
#include <stdlib.h>
#include <string.h>

#include "trace.h"

/* A shift loses a nanosecond in this many, which is faster than any clock drifts. */
#define FADE 1024

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

static int64_t larger(int64_t a, int64_t b)
{
	return a > b ? a : b;
}

/* At equal times a send comes first, so that it never waits for an arrival that it caused. */
static int by_time(const void *one, const void *other)
{
	const struct mark *a = one, *b = other;

	if (a->time != b->time)
		return ORDER(a->time, b->time);
	return a->is_tail != b->is_tail ? b->is_tail - a->is_tail : ORDER(a->line, b->line);
}

static int by_arrow(const void *one, const void *other)
{
	const struct mark *a = *(struct mark *const *)one, *b = *(struct mark *const *)other;

	return ORDER(a->arrow, b->arrow);
}

static void join_arrows(struct job *job)
{
	struct mark **marks;
	size_t count = 0;

	for (size_t i = 0; i < job->count; i++)
		count += job->timelines[i].mark_count;
	marks = allocate(count, sizeof(struct mark *));
	count = 0;
	for (struct timeline *each = job->timelines; each < job->timelines + job->count; each++) {
		if (each->marks)
			qsort(each->marks, each->mark_count, sizeof(struct mark), by_time);
		for (size_t i = 0; each->marks && i < each->mark_count; i++) {
			each->marks[i].timeline = each;
			marks[count++] = &each->marks[i];
		}
	}
	qsort(marks, count, sizeof(struct mark *), by_arrow);
	for (size_t i = 1; i < count; i++) {
		struct mark *a = marks[i - 1], *b = marks[i];

		if (a->arrow == b->arrow && a->is_tail != b->is_tail && !a->other_end) {
			a->other_end = b;
			b->other_end = a;
			job->arrows++;
		}
	}
	job->loose_ends = count - 2 * job->arrows;
	free(marks);
}

/* Each starts at the time of day. */
static void find_clocks(struct job *job)
{
	job->clocks = allocate(job->count, sizeof(struct clock));
	for (struct timeline *each = job->timelines; each < job->timelines + job->count; each++) {
		struct clock *clock = job->clocks;

		while (clock->name && strcmp(clock->name, each->clock_name) != 0)
			clock++;
		if (!clock->name) {
			*clock = (struct clock){ .name = each->clock_name,
						 .offset = each->clock_start };
			job->clock_count++;
		}
		each->clock = clock;
	}
}

struct clock_queue {
	struct clock **items;
	size_t count;
};

static void enqueue(struct clock_queue *queue, struct clock *clock)
{
	if (!clock->is_queued)
		queue->items[queue->count++] = clock;
	clock->is_queued = true;
}

/* Fits a clock to those that are set, and queues the others that it exchanged messages with. */
static void set_clock(const struct job *job, struct clock *clock, struct clock_queue *queue)
{
	int64_t least = INT64_MIN, most = INT64_MAX;

	for (struct timeline *each = job->timelines; each < job->timelines + job->count; each++) {
		for (size_t i = 0; each->clock == clock && i < each->mark_count; i++) {
			const struct mark *ours = &each->marks[i], *theirs = ours->other_end;
			int64_t bound;

			if (!theirs)
				continue;
			enqueue(queue, theirs->timeline->clock);
			if (!theirs->timeline->clock->is_set)
				continue;
			bound = theirs->time + theirs->timeline->clock->offset - ours->time;
			if (ours->is_tail)
				most = bound < most ? bound : most;
			else
				least = larger(least, bound);
		}
	}
	if (least != INT64_MIN && most != INT64_MAX)
		clock->offset = least / 2 + most / 2;
	else
		clock->offset = larger(least, clock->offset < most ? clock->offset : most);
	clock->is_set = true;
}

static void set_clocks(struct job *job)
{
	struct clock_queue queue = { allocate(job->clock_count, sizeof(struct clock *)), 0 };
	size_t done = 0;

	for (size_t i = 0; i < job->clock_count; i++) {
		enqueue(&queue, &job->clocks[i]);
		while (done < queue.count)
			set_clock(job, queue.items[done++], &queue);
	}
	free(queue.items);
}

/* `previous` is the timeline's last mark before that time, or NULL. */
static int64_t follow(const struct timeline *timeline, const struct mark *previous, int64_t time)
{
	int64_t plain = time + timeline->clock->offset, since;

	if (!previous)
		return plain;
	since = time - previous->time;
	return larger(plain, previous->corrected + since - since / FADE);
}

/* Corrects marks up to an arrival whose send has no time yet. `forced` passes one such. */
static bool advance(struct job *job, struct timeline *timeline, bool forced)
{
	size_t before = timeline->corrected_count;

	for (; timeline->corrected_count < timeline->mark_count; timeline->corrected_count++) {
		struct mark *mark = &timeline->marks[timeline->corrected_count];
		const struct mark *send = mark->is_tail ? NULL : mark->other_end;

		if (send && !send->is_corrected && !forced)
			break;
		forced = false;
		mark->corrected =
			follow(timeline, timeline->corrected_count ? mark - 1 : NULL, mark->time);
		if (send && send->is_corrected)
			mark->corrected = larger(mark->corrected, send->corrected + 1);
		mark->is_corrected = true;
		job->largest_shift = larger(job->largest_shift,
					    mark->corrected - mark->time - timeline->clock->offset);
	}
	return timeline->corrected_count > before;
}

void clocks_align(struct job *job)
{
	bool moved = true;

	join_arrows(job);
	find_clocks(job);
	set_clocks(job);
	while (moved) {
		moved = false;
		for (size_t i = 0; i < job->count; i++)
			moved = advance(job, &job->timelines[i], false) || moved;
		/* Only files that were altered can have arrivals that wait for each other. */
		for (size_t i = 0; !moved && i < job->count; i++)
			moved = advance(job, &job->timelines[i], true);
	}
}

int64_t clocks_correct(const struct timeline *timeline, int64_t time, size_t line)
{
	const struct mark *marks = timeline->marks;
	size_t low = 0, high = timeline->mark_count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (marks[middle].time <= time)
			low = middle + 1;
		else
			high = middle;
	}
	for (size_t i = low; i && marks[i - 1].time == time; i--) {
		if (marks[i - 1].line == line)
			return marks[i - 1].corrected;
	}
	return follow(timeline, low ? &marks[low - 1] : NULL, time);
}
