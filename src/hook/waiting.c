/*
 * Finding a thread's waits. Most programs wait by reading a CQ until something comes, so a run of
 * reads that find nothing is a wait, unless the thread computes between them.
 */
#include "hook/waiting.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "hook/event.h"
#include "hook/summary.h"

/* Shorter waits are counted, but would only crowd the timeline. */
#define SHORTEST_DRAWN (2 * MICROSECOND)
/* After a longer gap between two reads, the thread's processor time tells what it was doing. */
#define SHORT_GAP (50 * MICROSECOND)
/* A longer gap ends the wait even if the thread was not running. */
#define LONGEST_GAP (50 * MILLISECOND)

struct thread_record {
	int id;
	bool drawn;	/* the timeline has the beginning of the wait */
	uint64_t reads; /* 0 outside a wait */
	uint64_t since;
	uint64_t last_read;
	uint64_t sampled_at;
	uint64_t processor_time; /* at sampled_at; 0 until the wait is drawn */
};

/* A key, because a thread-local variable would make the library depend on ld.so as well as libc. */
static pthread_key_t key;
static bool has_key;

static struct thread_record *existing_record(void)
{
	return has_key ? pthread_getspecific(key) : NULL;
}

/* NULL without memory. */
static struct thread_record *own_record(void)
{
	struct thread_record *record = existing_record();

	if (record || !has_key)
		return record;
	record = calloc(1, sizeof(*record));
	if (!record || pthread_setspecific(key, record)) {
		free(record);
		return NULL;
	}
	record->id = (int)syscall(SYS_gettid);
	return record;
}

/* Only a thread that polls gets a record, since the library's own threads may outlive the key. */
struct moment hook_now(void)
{
	const struct thread_record *record = existing_record();

	return (struct moment){ clock_now(), record ? record->id : (int)syscall(SYS_gettid) };
}

static void draw(enum event_phase phase, const char *name, struct moment at)
{
	struct event event;

	if (event_start(&event, phase, name, at, 0))
		event_write(&event);
}

static void end_polling(struct thread_record *record)
{
	if (!record->reads)
		return;
	if (record->drawn)
		draw(EVENT_LEAVE, "polling", (struct moment){ record->last_read, record->id });
	summary_count_polling(record->last_read - record->since, record->reads);
	*record = (struct thread_record){ .id = record->id };
}

static bool did_other_work(const struct thread_record *record, uint64_t now)
{
	uint64_t gap = now - record->last_read;

	if (gap < SHORT_GAP)
		return false;
	if (gap > LONGEST_GAP || !record->processor_time)
		return true;
	/* The reads since the sample account for up to one SHORT_GAP of this. */
	return clock_read(CLOCK_THREAD_CPUTIME_ID) - record->processor_time > 2 * SHORT_GAP;
}

void hook_poll(bool found)
{
	struct thread_record *record = own_record();
	uint64_t now = clock_now();

	if (!record)
		return;
	if (record->reads && did_other_work(record, now))
		end_polling(record);
	if (record->reads++ == 0)
		record->since = now;
	record->last_read = now;
	if (!record->drawn && now - record->since >= SHORTEST_DRAWN) {
		draw(EVENT_ENTER, "polling", (struct moment){ record->since, record->id });
		record->drawn = true;
	}
	if (found) {
		end_polling(record);
	} else if (record->drawn && now - record->sampled_at >= SHORT_GAP) {
		record->sampled_at = now;
		record->processor_time = clock_read(CLOCK_THREAD_CPUTIME_ID);
	}
}

uint64_t hook_block(void)
{
	struct moment now = hook_now();

	waiting_end();
	draw(EVENT_ENTER, "blocked", now);
	return now.time;
}

void hook_unblock(uint64_t since)
{
	struct moment now = hook_now();

	draw(EVENT_LEAVE, "blocked", now);
	summary_count_blocking(now.time - since);
}

void waiting_end(void)
{
	struct thread_record *record = existing_record();

	if (record)
		end_polling(record);
}

static void end_thread(void *record)
{
	end_polling(record);
	free(record);
}

void waiting_prepare(void)
{
	has_key = pthread_key_create(&key, end_thread) == 0;
}

void waiting_forget(void)
{
	free(existing_record());
	if (has_key)
		pthread_setspecific(key, NULL);
}

/* A thread that ends after a plug-in is unloaded must not call end_thread(). */
void waiting_finish(void)
{
	waiting_forget();
	if (has_key)
		pthread_key_delete(key);
}
