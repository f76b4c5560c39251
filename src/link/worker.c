/* The worker's slow side: epoll, timers, tasks, and arming for those who sleep on it. */
#include "link/worker.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/timerfd.h>

#include "base/descriptor.h"

#define EVENT_BATCH 64
#define PASSES_PER_CLOCK_READ 16
/* These take several microseconds, so one epoll call among them costs little. */
#define IDLE_PASSES_PER_SERVICE 1024

/* A deadline long past, which makes the worker's descriptor readable at once. */
#define AT_ONCE 1

static void write_alarm(const struct worker *worker, uint64_t deadline)
{
	struct itimerspec when = { 0 };

	if (deadline != NEVER) {
		when.it_value.tv_sec = (time_t)(deadline / SECOND);
		when.it_value.tv_nsec = (long)(deadline % SECOND);
	}
	timerfd_settime(worker->alarm.fd, TFD_TIMER_ABSTIME, &when, NULL);
}

static void set_alarm(struct worker *worker, uint64_t deadline)
{
	write_alarm(worker, deadline);
	worker->alarm_deadline = deadline;
}

static void alarm_ready(struct watch *watch, uint32_t events)
{
	set_alarm(container_of(watch, struct worker, alarm), NEVER);
}

int worker_create(uint64_t (*clock)(void), struct worker **result)
{
	struct worker *worker = aligned_alloc(CACHE_LINE, align_up(sizeof(*worker), CACHE_LINE));
	int fd;

	if (!worker)
		return -ENOMEM;
	fd = descriptor_adopt(epoll_create1(EPOLL_CLOEXEC));
	if (fd < 0) {
		free(worker);
		return fd;
	}
	*worker = (struct worker){ .countdown = 1,
				   .clock = clock,
				   .epoll_fd = fd,
				   .alarm = { .fd = -1, .ready = alarm_ready },
				   .alarm_deadline = NEVER,
				   .references = 1,
				   .standby.next_look = NEVER };
	lock_init(&worker->lock);
	list_init(&worker->pollers);
	list_init(&worker->tasks);
	list_init(&worker->async_tasks);
	list_init(&worker->standby.queues);
	*result = worker;
	return 0;
}

void worker_hold(struct worker *worker)
{
	atomic_fetch_add(&worker->references, 1);
}

void worker_release(struct worker *worker)
{
	if (!worker || atomic_fetch_sub(&worker->references, 1) != 1)
		return;
	assert(list_empty(&worker->pollers) && heap_empty(&worker->timers));
	descriptor_close(worker->alarm.fd);
	descriptor_close(worker->epoll_fd);
	free(worker);
}

void worker_enter_slowly(struct worker *worker)
{
	lock_take_by_mutex(&worker->lock);
	worker->deferred_work = true;
}

bool worker_try_enter_slowly(struct worker *worker)
{
	if (!lock_try_by_mutex(&worker->lock)) {
		standby_make_way(worker);
		return false;
	}
	worker->deferred_work = true;
	return true;
}

int worker_watch(struct worker *worker, struct watch *watch, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };
	int change = !events ? EPOLL_CTL_DEL : watch->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;

	if (events == watch->events)
		return 0;
	if (epoll_ctl(worker->epoll_fd, change, watch->fd, &event) && events)
		return -errno;
	watch->events = events;
	for (int i = 0; !events && i < worker->batch_size; i++) {
		if (worker->batch[i].data.ptr == watch)
			worker->batch[i].data.ptr = NULL;
	}
	return 0;
}

static int handle_events(struct worker *worker)
{
	struct epoll_event batch[EVENT_BATCH];
	int count = epoll_wait(worker->epoll_fd, batch, EVENT_BATCH, 0);

	worker->batch = batch;
	worker->batch_size = count;
	for (int i = 0; i < count; i++) {
		struct watch *watch = batch[i].data.ptr;

		if (watch)
			watch->ready(watch, batch[i].events);
	}
	worker->batch = NULL;
	worker->batch_size = 0;
	return count > 0;
}

static uint64_t first_deadline(const struct worker *worker)
{
	return heap_empty(&worker->timers) ? NEVER : worker->timers.first->key;
}

void timer_start(struct worker *worker, struct timer *timer, uint64_t delay)
{
	timer_stop(timer);
	timer->deadline = worker->clock() + delay + 1;
	heap_add(&worker->timers, &timer->node, timer->deadline);
}

static int expire_timers(struct worker *worker)
{
	uint64_t now;
	int expired = 0;

	if (heap_empty(&worker->timers))
		return 0;
	for (now = worker->clock(); first_deadline(worker) <= now; expired = 1) {
		struct timer *timer = container_of(worker->timers.first, struct timer, node);

		timer_stop(timer);
		timer->expire(timer);
	}
	return expired;
}

void worker_add_async_task(struct worker *worker, struct async_task *task,
			   void (*run)(struct async_task *))
{
	*task = (struct async_task){ .worker = worker, .run = run };
	list_append(&worker->async_tasks, &task->entry);
}

void async_task_schedule(struct async_task *task)
{
	struct worker *worker = task->worker;

	task->due = true;
	/* The worker may overwrite this alarm, so arm() checks `async_due` afterwards. */
	if (!atomic_exchange(&worker->async_due, true) && worker->has_alarm)
		write_alarm(worker, AT_ONCE);
}

static int run_async_tasks(struct worker *worker)
{
	if (!worker->async_due)
		return 0;
	worker->async_due = false;
	list_for_each_safe(&worker->async_tasks, struct async_task, task, entry) {
		if (atomic_exchange(&task->due, false))
			task->run(task);
	}
	return 1;
}

/* Decides whether this pass pays for epoll and the timers, and then does. */
int worker_service(struct worker *worker, int work)
{
	uint64_t now = clock_coarse();
	bool due = now != worker->serviced || worker->clock != clock_now;

	if (!work)
		worker->idle_passes += PASSES_PER_CLOCK_READ;
	/*
	 * After a tick, read the clock on the next pass too, so that a program that polls seldom
	 * gets epoll and timers on every pass.
	 */
	worker->countdown = due ? 1 : PASSES_PER_CLOCK_READ;
	if (unlikely(worker->passes >= worker->standby.next_look))
		standby_note_poll(worker);
	if (!due && worker->idle_passes < IDLE_PASSES_PER_SERVICE)
		return 0;
	worker->serviced = now;
	worker->idle_passes = 0;
	worker->behind = work;
	work = handle_events(worker);
	if (work) {
		worker->behind = true;
		worker_ask_epoll_next(worker);
	}
	work |= run_async_tasks(worker);
	return work | expire_timers(worker);
}

void worker_run_tasks(struct worker *worker)
{
	/* A task may schedule others. The limit on rounds bounds one that keeps doing so. */
	for (int round = 0; round < 4 && !list_empty(&worker->tasks); round++) {
		struct list due;

		list_init(&due);
		list_splice(&due, &worker->tasks);
		while (!list_empty(&due)) {
			struct task *task = list_first(&due, struct task, entry);

			task_cancel(task);
			task->run(task);
		}
	}
}

static void arm(struct worker *worker)
{
	bool quiet = true;
	uint64_t deadline;

	worker_run_tasks(worker);
	list_for_each_safe(&worker->pollers, struct poller, poller, entry)
		quiet = poller->arm(poller) && quiet;
	deadline = quiet && list_empty(&worker->tasks) ? first_deadline(worker) : AT_ONCE;
	/* An early alarm costs one wake-up, which is cheaper than moving it often. */
	if (deadline < worker->alarm_deadline)
		set_alarm(worker, deadline);
	if (worker->async_due && worker->alarm_deadline != AT_ONCE)
		set_alarm(worker, AT_ONCE);
	worker_ask_epoll_next(worker);
}

void worker_do_deferred_work(struct worker *worker)
{
	void (*after)(void *);
	void *argument;

	if (worker->batched && !worker->more) {
		worker->batched = false;
		worker_run_tasks(worker);
	}
	worker->more = false;
	if (worker->standby.duty > STANDBY_ASIDE)
		standby_note_call(worker);
	if (worker->sleepers)
		arm(worker);
	after = worker->after;
	argument = worker->after_argument;
	worker->after = NULL;
	worker->deferred_work = worker->sleepers || worker->batched;
	lock_release(&worker->lock);
	if (after)
		after(argument);
}

void worker_call_after(struct worker *worker, void (*after)(void *), void *argument)
{
	worker->after = after;
	worker->after_argument = argument;
	worker->deferred_work = true;
}

int worker_prepare_to_sleep(struct worker *worker)
{
	int fd, error;

	if (worker->alarm.fd >= 0)
		return 0;
	fd = descriptor_adopt(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC));
	if (fd < 0)
		return fd;
	worker->alarm.fd = fd;
	error = worker_watch(worker, &worker->alarm, EPOLLIN);
	if (error) {
		descriptor_close(fd);
		worker->alarm.fd = -1;
	}
	worker->has_alarm = !error;
	return error;
}

int worker_add_sleeper(struct worker *worker)
{
	int error = worker_prepare_to_sleep(worker);

	if (!error) {
		worker->sleepers++;
		worker->deferred_work = true;
	}
	return error;
}

void worker_remove_sleeper(struct worker *worker)
{
	worker->sleepers--;
}
