/*
 * A worker is the unit of progress and of locking: the pollers, descriptors, timers and deferred
 * tasks of some endpoints, under one lock. Everything here is called, and calls back, between
 * worker_enter() and worker_leave(), except async_task_schedule(). Never wait for a second worker
 * while inside one.
 *
 * Whenever a thread sleeps on a worker that nobody is inside, every poller is armed or the
 * worker's descriptor is readable. worker_leave() keeps that true.
 */
#ifndef WEFT_LINK_WORKER_H
#define WEFT_LINK_WORKER_H

#include <sys/epoll.h>

#include "base/clock.h"
#include "base/heap.h"
#include "base/list.h"
#include "base/lock.h"
#include "link/standby.h"

/* Something that is looked at on every pass. It may remove itself, but no other, as it runs. */
struct poller {
	struct list entry;
	/* Does a bounded amount of work, and returns nonzero if there was any. */
	int (*poll)(struct poller *poller);
	/*
	 * Makes sure that new work will make a watched descriptor readable, looks once more, and
	 * returns true if there is none. May be called again while armed; poll() may disarm.
	 */
	bool (*arm)(struct poller *poller);
};

/* A descriptor in the worker's level-triggered epoll set. Zero it, then set fd and ready. */
struct watch {
	int fd;
	uint32_t events;
	void (*ready)(struct watch *watch, uint32_t events);
};

/* Runs once at the end of the current pass, or of the next one. Nobody sleeps before it has. */
struct task {
	struct list entry;
	void (*run)(struct task *task);
};

/* Work that any thread may ask for without entering the worker. It runs as promptly as a timer. */
struct async_task {
	struct list entry;
	struct worker *worker;
	atomic_bool due;		      /* pairs as the worker's `async_due` does */
	void (*run)(struct async_task *task); /* may remove its own task, but no other */
};

/*
 * Fires once. It wakes a sleeper on time; a busy worker may be a scheduler tick late. Timers with
 * one deadline fire in the order of their starts. A running timer must not be moved or copied.
 */
struct timer {
	struct heap_node node;
	uint64_t deadline;
	void (*expire)(struct timer *timer);
};

/* A link may read `clock`, `passes`, `more`, `pollers` and `sleepers`, and writes nothing. */
struct worker {
	struct lock lock;
	bool deferred_work;	/* worker_leave() has more to do than leave by the bias */
	unsigned int countdown; /* passes until the next look at the clock */
	uint64_t passes;	/* unchanged between two sends: they are part of one burst */
	struct list pollers;
	struct list tasks;

	uint64_t own_passes;	 /* of `passes`, those that a long run of sends made unasked */
	uint64_t passes_at_peek; /* `passes` at the last FI_PEEK */
	bool more;		 /* the call in hand has FI_MORE, so another follows at once */
	bool batched;		 /* a task waits for the end of a batch of such calls */
	unsigned int idle_passes;
	unsigned int sleepers;
	unsigned int blocked; /* waitables on which a thread is inside a blocking call */
	bool behind;	      /* for timers: this pass found work, so more input may be unread */
	uint64_t serviced;    /* the coarse time at which epoll was last asked */
	struct heap timers;
	uint64_t (*clock)(void);
	int epoll_fd;
	struct watch alarm; /* a timerfd, made only if somebody may sleep */
	uint64_t alarm_deadline;
	struct list async_tasks;
	/* Sequentially consistent: async_task_schedule() sets the first, then reads the second. */
	atomic_bool async_due;
	atomic_bool has_alarm;
	struct epoll_event *batch; /* the events being handled, so that a watch can leave them */
	int batch_size;
	void (*after)(void *argument); /* runs once, outside the worker, when it is next left */
	void *after_argument;
	atomic_uint references;
	struct standby_state standby;
};

/* ---- For links ---- */

/* Changes whenever the program polls, so sends that see one value are one burst. */
static inline uint64_t worker_burst(const struct worker *worker)
{
	return worker->passes - worker->own_passes;
}

/* Whether the only sleeper is the standby thread, which leaves as soon as the program polls. */
static inline bool worker_is_unattended(const struct worker *worker)
{
	return worker->standby.duty == STANDBY_SERVING && worker->sleepers == 1;
}

static inline void worker_ask_epoll_next(struct worker *worker)
{
	worker->serviced = 0;
	worker->countdown = 1;
}

static inline void worker_add_poller(struct worker *worker, struct poller *poller)
{
	list_append(&worker->pollers, &poller->entry);
}

static inline void worker_remove_poller(struct poller *poller)
{
	list_remove(&poller->entry);
}

/*
 * Sets the EPOLL* events to watch for, and returns 0 or an error. 0 stops watching and cannot fail;
 * it must precede closing the descriptor. To save system calls, epoll is asked only after a sleep,
 * some microseconds into an idle spell, and once in each scheduler tick. A link with urgent
 * descriptors that it does not poll itself calls worker_ask_epoll_next() from its poller.
 */
int worker_watch(struct worker *worker, struct watch *watch, uint32_t events);

static inline void task_init(struct task *task, void (*run)(struct task *))
{
	list_init(&task->entry);
	task->run = run;
}

/* Harmless for a task that is already due. */
static inline void task_schedule(struct worker *worker, struct task *task)
{
	if (list_empty(&task->entry))
		list_append(&worker->tasks, &task->entry);
}

/*
 * For what a link holds back while `more` is set. The task runs at the end of the first call
 * without FI_MORE, whichever peer that is for, or in the next pass if that comes sooner.
 */
static inline void task_schedule_after_batch(struct worker *worker, struct task *task)
{
	task_schedule(worker, task);
	worker->batched = true;
}

static inline void task_cancel(struct task *task)
{
	list_remove(&task->entry);
}

void worker_add_async_task(struct worker *worker, struct async_task *task,
			   void (*run)(struct async_task *));

/* The caller has made sure that no thread will schedule it again. */
static inline void worker_remove_async_task(struct async_task *task)
{
	list_remove(&task->entry);
}

/* For any thread, under any lock. It wakes a sleeper. Harmless for a task that is already due. */
void async_task_schedule(struct async_task *task);

static inline void timer_init(struct timer *timer, void (*expire)(struct timer *))
{
	heap_node_init(&timer->node);
	timer->expire = expire;
}

/* Starts or moves the timer. It cannot fail, and is cheap enough for a timer for each peer. */
void timer_start(struct worker *worker, struct timer *timer, uint64_t delay);

static inline void timer_stop(struct timer *timer)
{
	if (heap_node_queued(&timer->node))
		heap_remove(&timer->node);
}

static inline bool timer_running(const struct timer *timer)
{
	return heap_node_queued(&timer->node);
}

/* ---- For the engine, which makes workers and drives them ---- */

/* The clock is clock_now, except in simulation. */
int worker_create(uint64_t (*clock)(void), struct worker **result);
void worker_hold(struct worker *worker);
void worker_release(struct worker *worker);

void worker_enter_slowly(struct worker *worker);
bool worker_try_enter_slowly(struct worker *worker);
void worker_do_deferred_work(struct worker *worker);
int worker_service(struct worker *worker, int work);

static inline void worker_enter(struct worker *worker)
{
	if (unlikely(!lock_take_by_bias(&worker->lock)))
		worker_enter_slowly(worker);
}

static inline bool worker_try_enter(struct worker *worker)
{
	return likely(lock_take_by_bias(&worker->lock)) || worker_try_enter_slowly(worker);
}

static inline void worker_leave(struct worker *worker)
{
	if (unlikely(worker->deferred_work))
		worker_do_deferred_work(worker);
	else
		lock_release_by_bias(&worker->lock);
}

/* Sets `more` until the worker is left. */
static inline void worker_expect_more(struct worker *worker)
{
	worker->more = worker->deferred_work = true;
}

void worker_run_tasks(struct worker *worker);

/* One pass. Returns nonzero if anything happened. */
static inline int worker_progress(struct worker *worker)
{
	int work = 0;

	worker->passes++;
	list_for_each_safe(&worker->pollers, struct poller, poller, entry)
		work |= poller->poll(poller);
	if (work)
		worker->idle_passes = 0;
	if (unlikely(--worker->countdown == 0))
		work |= worker_service(worker, work);
	if (unlikely(!list_empty(&worker->tasks))) {
		worker_run_tasks(worker);
		work = 1;
	}
	return work;
}

/* A pass that also asks epoll, for loops that pause between passes. */
static inline int worker_progress_fully(struct worker *worker)
{
	worker_ask_epoll_next(worker);
	return worker_progress(worker);
}

/* Takes now the descriptor that sleeping needs, so that a wait cannot fail for want of one. */
int worker_prepare_to_sleep(struct worker *worker);

/* A sleeper waits on epoll_fd between these two, outside the worker. */
int worker_add_sleeper(struct worker *worker);
void worker_remove_sleeper(struct worker *worker);

void worker_call_after(struct worker *worker, void (*after)(void *), void *argument);

#endif
