/* The standby thread, and the handing of a worker between it and the program. */
#include "link/standby.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "base/descriptor.h"
#include "link/worker.h"

/*
 * The timer is set this far ahead, and pushed back only just before it fires: in a virtual machine
 * each push can take 20 us.
 */
#define ABSENCE (1250 * MICROSECOND)
#define LEAST_MARGIN (150 * MICROSECOND)
/* The program reads the clock about this often, and never skips more passes than the stride. */
#define LOOK_INTERVAL (50 * MICROSECOND)
#define LONGEST_STRIDE 256
/*
 * A program that only starts an operation or two will go on computing, so the thread stays. More
 * calls are a burst, which is cheaper without a sleeper to arm the worker for after each.
 */
#define CALLS_BEFORE_DISMISSAL 4
/* After this long in one worker, the thread lets in the program's calls and its other workers. */
#define TURN (200 * MICROSECOND)
/*
 * More work often follows at once, and polling for it spares a wake-up. A thread without priority
 * does not: it would use up its share of the core, and then wait for a scheduler tick.
 */
#define SPIN (30 * MICROSECOND)
#define EVENT_BATCH 16

static uint64_t away_until(const struct standby_state *state)
{
	return atomic_load_explicit(&state->away_until, memory_order_relaxed);
}

static void keep_away_until(struct standby_state *state, uint64_t time)
{
	atomic_store_explicit(&state->away_until, time, memory_order_relaxed);
}

/* Two threads may do this at once. Either time is then soon enough, and visit() corrects it. */
static void visit_at(const struct standby_state *state, uint64_t time)
{
	struct itimerspec when = { .it_value = { (time_t)(time / SECOND), (long)(time % SECOND) } };

	timerfd_settime(state->timer_fd, TFD_TIMER_ABSTIME, &when, NULL);
}

static void push_timer(struct standby_state *state, uint64_t now)
{
	keep_away_until(state, now + ABSENCE);
	visit_at(state, now + ABSENCE);
}

/* One event at a time, so that a thread that cannot enter the worker does not spin on it. */
static int watch_worker(struct worker *worker, int change, uint32_t events)
{
	struct epoll_event event = { .events = events | EPOLLONESHOT, .data.ptr = worker };

	return epoll_ctl(worker->standby.epoll_fd, change, worker->epoll_fd, &event) ? -errno : 0;
}

static void set_duty(struct worker *worker, enum standby_duty duty)
{
	struct standby_state *state = &worker->standby;

	if (state->duty == duty)
		return;
	if (state->duty == STANDBY_SERVING) {
		worker_remove_sleeper(worker);
		watch_worker(worker, EPOLL_CTL_MOD, 0);
	}
	/* This cannot fail, since the worker is prepared to sleep. */
	if (duty == STANDBY_SERVING)
		worker_add_sleeper(worker);
	state->duty = duty;
	state->next_look = duty == STANDBY_ASIDE ? 0 : NEVER;
	if (duty == STANDBY_ASIDE) {
		state->stride = 1;
		state->looked_at = clock_now();
		push_timer(state, state->looked_at);
	}
}

/* ---- The program's side ---- */

void standby_note_poll(struct worker *worker)
{
	struct standby_state *state = &worker->standby;
	uint64_t now = clock_now(), interval = now - state->looked_at;

	if (interval > LOOK_INTERVAL)
		state->stride = 1;
	else if (interval < LOOK_INTERVAL / 2 && state->stride < LONGEST_STRIDE)
		state->stride *= 2;
	state->looked_at = now;
	state->next_look = worker->passes + state->stride;
	if (worker->countdown > state->stride)
		worker->countdown = state->stride;
	/* The next look may be as far off as the last one was. */
	if (now + interval + LEAST_MARGIN >= away_until(state))
		push_timer(state, now);
}

void standby_note_call(struct worker *worker)
{
	struct standby_state *state = &worker->standby;

	if (state->duty == STANDBY_RESTING) {
		if (!worker->blocked)
			set_duty(worker, STANDBY_ASIDE);
	} else if (state->thread != this_thread() &&
		   (state->duty == STANDBY_PAUSED || worker->passes != state->passes ||
		    worker->blocked || ++state->calls > CALLS_BEFORE_DISMISSAL)) {
		set_duty(worker, STANDBY_ASIDE);
	}
}

/* The program may have preempted the thread, and would poll in vain for a whole time slice. */
void standby_make_way(struct worker *worker)
{
	if (!atomic_load_explicit(&worker->standby.inside, memory_order_relaxed))
		return;
	keep_away_until(&worker->standby, clock_now() + ABSENCE);
	sched_yield();
}

void standby_pause(struct worker *worker)
{
	if (worker->standby.duty == STANDBY_NONE)
		return;
	set_duty(worker, STANDBY_PAUSED);
	/* So that even a call that enters by the bias is noted. */
	worker->deferred_work = true;
}

/* ---- The thread's side ---- */

static bool has_full_queue(const struct standby_state *state)
{
	list_for_each(&state->queues, struct standby_queue, queue, entry) {
		if (queue->is_full(queue))
			return true;
	}
	return state->overfilled;
}

static void serve(struct worker *worker, uint64_t start, uint64_t spin)
{
	struct standby_state *state = &worker->standby;
	uint64_t now, idle_at = 0;

	set_duty(worker, STANDBY_SERVING);
	state->overfilled = false;
	do {
		bool work = worker_progress_fully(worker);

		if (has_full_queue(state)) {
			set_duty(worker, STANDBY_PAUSED);
			return;
		}
		now = clock_now();
		if (work)
			idle_at = now + spin + 1;
	} while (now < idle_at && now < start + TURN && now >= away_until(state));
	state->passes = worker->passes;
	state->calls = 0;
	watch_worker(worker, EPOLL_CTL_MOD, EPOLLIN);
}

static void visit(struct worker *worker, uint64_t spin)
{
	struct standby_state *state = &worker->standby;
	uint64_t now = clock_now(), until = away_until(state);

	if (now < until) {
		visit_at(state, until);
		return;
	}
	/* Looking first spares the bias of a program that is in a long call. */
	if (lock_is_held_by_bias(&worker->lock) || !worker_try_enter(worker)) {
		visit_at(state, now + ABSENCE / 2);
		return;
	}
	atomic_store_explicit(&state->inside, true, memory_order_relaxed);
	state->thread = this_thread();
	if (worker->blocked)
		set_duty(worker, STANDBY_RESTING);
	else if (state->duty != STANDBY_PAUSED)
		serve(worker, now, spin);
	worker_leave(worker);
	atomic_store_explicit(&state->inside, false, memory_order_relaxed);
}

/* The events are fetched under the lock, so that none names a worker that has been removed. */
static void run(void *argument)
{
	struct standby *standby = argument;
	struct epoll_event events[EVENT_BATCH];
	uint64_t spin = thread_ask_to_preempt() ? SPIN : 0;
	bool stopping = false;

	while (!stopping) {
		int count;

		poll(&(struct pollfd){ .fd = standby->epoll_fd, .events = POLLIN }, 1, -1);
		lock_take(&standby->lock);
		stopping = standby->stopping;
		count = stopping ? 0 : epoll_wait(standby->epoll_fd, events, EVENT_BATCH, 0);
		for (int i = 0; i < count; i++)
			visit(events[i].data.ptr, spin);
		lock_release(&standby->lock);
	}
}

/* ---- Starting and stopping ---- */

void standby_init(struct standby *standby)
{
	*standby = (struct standby){
		.thread = { .name = "weft-standby",
			    .run = run,
			    .argument = standby,
			    .busy = &standby->lock },
		.epoll_fd = -1,
		.stop_fd = -1,
	};
	lock_init(&standby->lock);
}

/* Takes a new descriptor, or the failure of the call that made it, and has its events reported. */
static int add_descriptor(const struct standby *standby, int made, struct worker *worker)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLET, .data.ptr = worker };
	int fd = descriptor_adopt(made), error;

	if (fd < 0 || !epoll_ctl(standby->epoll_fd, EPOLL_CTL_ADD, fd, &event))
		return fd;
	error = -errno;
	descriptor_close(fd);
	return error;
}

/* What a failed attempt has opened serves the next one. */
static int start(struct standby *standby)
{
	int error;

	if (standby->epoll_fd < 0)
		standby->epoll_fd = descriptor_adopt(epoll_create1(EPOLL_CLOEXEC));
	if (standby->epoll_fd < 0)
		return standby->epoll_fd;
	if (standby->stop_fd < 0)
		standby->stop_fd = add_descriptor(standby, eventfd(0, EFD_CLOEXEC), NULL);
	if (standby->stop_fd < 0)
		return standby->stop_fd;
	error = thread_start(&standby->thread);
	standby->running = !error;
	return error;
}

void standby_stop(struct standby *standby)
{
	if (standby->running) {
		lock_take(&standby->lock);
		standby->stopping = true;
		lock_release(&standby->lock);
		eventfd_write(standby->stop_fd, 1);
		thread_join(&standby->thread);
	}
	descriptor_close(standby->stop_fd);
	descriptor_close(standby->epoll_fd);
}

/* A forked child may hold the timer open for a moment, so closing it would not end its events. */
static void close_timer(const struct standby_state *state)
{
	epoll_ctl(state->epoll_fd, EPOLL_CTL_DEL, state->timer_fd, NULL);
	descriptor_close(state->timer_fd);
}

static int stand_by(const struct standby *standby, struct worker *worker)
{
	struct standby_state *state = &worker->standby;
	int error = worker_prepare_to_sleep(worker);

	if (error)
		return error;
	state->epoll_fd = standby->epoll_fd;
	state->timer_fd =
		add_descriptor(standby, timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), worker);
	if (state->timer_fd < 0)
		return state->timer_fd;
	error = watch_worker(worker, EPOLL_CTL_ADD, 0);
	if (error)
		close_timer(state);
	else
		set_duty(worker, STANDBY_ASIDE);
	return error;
}

int standby_add(struct standby *standby, struct worker *worker)
{
	int error = standby->running ? 0 : start(standby);

	if (error)
		return error;
	lock_take(&standby->lock);
	if (!worker->standby.users) {
		worker_enter(worker);
		error = stand_by(standby, worker);
		worker_leave(worker);
	}
	worker->standby.users += !error;
	lock_release(&standby->lock);
	return error;
}

void standby_remove(struct standby *standby, struct worker *worker)
{
	lock_take(&standby->lock);
	if (--worker->standby.users == 0) {
		worker_enter(worker);
		set_duty(worker, STANDBY_NONE);
		watch_worker(worker, EPOLL_CTL_DEL, 0);
		close_timer(&worker->standby);
		worker_leave(worker);
	}
	lock_release(&standby->lock);
}
