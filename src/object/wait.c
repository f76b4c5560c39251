/*
 * Driving workers and sleeping on them. A waitable's descriptor is an epoll set of its workers'
 * descriptors and an eventfd. Only the last sleeper to wake drains the eventfd, so that none
 * misses a signal meant for all.
 */
#include "object/wait.h"

#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/descriptor.h"
#include "base/signals.h"
#include "hook/hook.h"
#include "object/fabric.h"

/* After this long the peer is probably not running, and may need our core to do so. */
#define SPIN_WITHOUT_YIELDING (2 * MICROSECOND)
#define PASSES_BEFORE_ARMING 4
#define SIGNAL_CHECK_INTERVAL MILLISECOND

/*
 * Only ppoll() can tell that a signal handler has run. So a wait that goes on blocks signals, and
 * lets them in only there. A short wait saves itself the system calls.
 */
struct signal_gate {
	uint64_t check_at; /* NEVER if signals do not end the wait */
	bool blocked;
	sigset_t caller_mask;
};

static int add_to_epoll(struct waitable *waitable, int fd)
{
	struct epoll_event event = { .events = EPOLLIN };

	return epoll_ctl(waitable->epoll_fd, EPOLL_CTL_ADD, fd, &event) ? -errno : 0;
}

static int open_descriptors(struct waitable *waitable)
{
	waitable->epoll_fd = descriptor_adopt(epoll_create1(EPOLL_CLOEXEC));
	if (waitable->epoll_fd < 0)
		return waitable->epoll_fd;
	waitable->event_fd = descriptor_adopt(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
	if (waitable->event_fd < 0)
		return waitable->event_fd;
	return add_to_epoll(waitable, waitable->event_fd);
}

int waitable_init(struct waitable *waitable, struct fabric *fabric, enum fi_wait_obj kind,
		  struct fid_wait *set, bool shared, bool (*pending)(struct waitable *))
{
	int error;

	*waitable = (struct waitable){ .can_sleep = kind != FI_WAIT_NONE && kind != FI_WAIT_YIELD,
				       .shared = shared,
				       .sole = NO_SOLE_WORKER,
				       .kind = kind,
				       .epoll_fd = -1,
				       .event_fd = -1,
				       .pending = pending,
				       .fabric = fabric };
	lock_init(&waitable->lock);
	list_init(&waitable->members);
	if (kind == FI_WAIT_MUTEX_COND)
		return refuse(fabric->provider, FI_LOG_FABRIC, -FI_ENOSYS,
			      "FI_WAIT_MUTEX_COND is not offered; use FI_WAIT_FD\n");
	if ((unsigned int)kind > FI_WAIT_POLLFD)
		return refuse(fabric->provider, FI_LOG_FABRIC, -FI_EINVAL,
			      "wait_obj %d is no kind of wait object\n", (int)kind);
	if (kind == FI_WAIT_SET) {
		if (!set || set->fid.fclass != FI_CLASS_WAIT)
			return refuse(fabric->provider, FI_LOG_FABRIC, -FI_EINVAL,
				      "FI_WAIT_SET needs a wait_set\n");
		waitable->set = &container_of(set, struct wait_set, fid)->wait;
		lock_take(&waitable->set->lock);
		list_append(&waitable->set->members, &waitable->set_entry);
		lock_release(&waitable->set->lock);
		return 0;
	}
	error = waitable->can_sleep ? open_descriptors(waitable) : 0;
	if (!error)
		return 0;
	waitable_destroy(waitable);
	return refuse(fabric->provider, FI_LOG_FABRIC, error, "cannot make a wait object: %s\n",
		      fi_strerror(-error));
}

void waitable_destroy(struct waitable *waitable)
{
	if (waitable->set) {
		lock_take(&waitable->set->lock);
		list_remove(&waitable->set_entry);
		lock_release(&waitable->set->lock);
	}
	descriptor_close(waitable->event_fd);
	descriptor_close(waitable->epoll_fd);
	free(waitable->sources);
}

static void update_sole(struct waitable *waitable)
{
	bool simple = waitable->source_count == 1 && !waitable->armed;

	atomic_store_explicit(&waitable->sole,
			      simple ? waitable->sources[0].worker : NO_SOLE_WORKER,
			      memory_order_relaxed);
}

/* Brings a worker's share of sleepers to `sleepers`. Leaving the worker then arms it. */
static int share_sleepers(const struct waitable *waitable, struct wait_source *source,
			  unsigned int sleepers)
{
	bool blocked = sleepers > waitable->armed;
	int error = 0;

	worker_enter(source->worker);
	while (source->sleepers < sleepers && !(error = worker_add_sleeper(source->worker)))
		source->sleepers++;
	for (; source->sleepers > sleepers; source->sleepers--)
		worker_remove_sleeper(source->worker);
	source->worker->blocked += blocked - source->blocked;
	source->blocked = blocked;
	worker_leave(source->worker);
	return error;
}

static void drain(struct waitable *waitable)
{
	eventfd_t ignored;

	eventfd_read(waitable->event_fd, &ignored);
}

static int change_sleepers(struct waitable *waitable, int change)
{
	unsigned int sleepers = atomic_fetch_add(&waitable->sleepers, change) + change;
	int error = 0;

	/* Pairs with the fence in waitable_wake(): it sees us, or we see what it announces. */
	atomic_thread_fence(memory_order_seq_cst);
	for (size_t i = 0; i < waitable->source_count; i++) {
		int failure = share_sleepers(waitable, &waitable->sources[i], sleepers);

		error = failure ? failure : error;
	}
	return error;
}

static struct wait_source *find_source(struct waitable *waitable, const struct worker *worker)
{
	for (size_t i = 0; i < waitable->source_count; i++) {
		if (waitable->sources[i].worker == worker)
			return &waitable->sources[i];
	}
	return NULL;
}

static void remove_source(struct waitable *waitable, struct wait_source *source)
{
	if (source->sleepers)
		share_sleepers(waitable, source, 0);
	if (waitable->epoll_fd >= 0)
		epoll_ctl(waitable->epoll_fd, EPOLL_CTL_DEL, source->worker->epoll_fd, NULL);
	*source = waitable->sources[--waitable->source_count];
}

static int watch_worker(struct waitable *waitable, struct worker *worker)
{
	int error;

	worker_enter(worker);
	error = worker_prepare_to_sleep(worker);
	worker_leave(worker);
	return error ? error : add_to_epoll(waitable, worker->epoll_fd);
}

static int add_source(struct waitable *waitable, struct worker *worker)
{
	struct wait_source *source =
		reallocarray(waitable->sources, waitable->source_count + 1, sizeof(*source));
	int error;

	if (!source)
		return -FI_ENOMEM;
	waitable->sources = source;
	source += waitable->source_count++;
	*source = (struct wait_source){ .worker = worker, .users = 1 };
	error = waitable->epoll_fd >= 0 ? watch_worker(waitable, worker) : 0;
	if (!error && atomic_load(&waitable->sleepers))
		error = share_sleepers(waitable, source, atomic_load(&waitable->sleepers));
	if (error)
		remove_source(waitable, source);
	return error;
}

static void detach(struct waitable *waitable, struct worker *worker)
{
	struct wait_source *source;

	lock_take(&waitable->lock);
	source = find_source(waitable, worker);
	if (--source->users == 0)
		remove_source(waitable, source);
	update_sole(waitable);
	lock_release(&waitable->lock);
}

int waitable_attach(struct waitable *waitable, struct worker *worker)
{
	struct wait_source *source;
	int error = waitable->set ? waitable_attach(waitable->set, worker) : 0;

	if (error)
		return error;
	lock_take(&waitable->lock);
	source = find_source(waitable, worker);
	if (source)
		source->users++;
	else
		error = add_source(waitable, worker);
	update_sole(waitable);
	lock_release(&waitable->lock);
	if (error && waitable->set)
		detach(waitable->set, worker);
	return error;
}

void waitable_detach(struct waitable *waitable, struct worker *worker)
{
	detach(waitable, worker);
	if (waitable->set)
		detach(waitable->set, worker);
}

static void disarm(struct waitable *waitable)
{
	waitable->armed = false;
	change_sleepers(waitable, -1);
	update_sole(waitable);
	/* The thread that called fi_trywait may be another, and still asleep. */
	if (waitable->shared || waitable->armed_by != this_thread())
		eventfd_write(waitable->event_fd, 1);
}

static inline int drive(struct waitable *waitable, const struct worker *skip, bool fully)
{
	int work = 0;

	if (!lock_try(&waitable->lock))
		return 0;
	if (unlikely(waitable->armed))
		disarm(waitable);
	for (size_t i = 0; i < waitable->source_count; i++) {
		struct worker *worker = waitable->sources[i].worker;

		if (worker != skip && worker_try_enter(worker)) {
			work |= fully ? worker_progress_fully(worker) : worker_progress(worker);
			worker_leave(worker);
		}
	}
	lock_release(&waitable->lock);
	return work;
}

int waitable_progress(struct waitable *waitable, const struct worker *skip)
{
	return drive(waitable, skip, false);
}

void waitable_progress_fully(struct waitable *waitable)
{
	drive(waitable, NULL, true);
}

void waitable_wake(struct waitable *waitable)
{
	if (waitable->set)
		waitable = waitable->set;
	/* Pairs with the fence in change_sleepers(). */
	atomic_thread_fence(memory_order_seq_cst);
	if (atomic_load_explicit(&waitable->sleepers, memory_order_relaxed))
		eventfd_write(waitable->event_fd, 1);
}

/* Sleeps until the descriptor, which may be -1, is readable. Returns 0 or -FI_EINTR. */
static int poll_with_signals(const struct signal_gate *gate, int fd, uint64_t duration)
{
	struct timespec limit = { (time_t)(duration / SECOND), (long)(duration % SECOND) };
	struct pollfd watched = { .fd = fd, .events = POLLIN };

	if (ppoll(&watched, 1, &limit, gate->blocked ? &gate->caller_mask : NULL) < 0 &&
	    errno == EINTR && gate->check_at != NEVER)
		return -FI_EINTR;
	return 0;
}

static int check_signals(struct signal_gate *gate, uint64_t now)
{
	sigset_t mask;

	gate->check_at = now + SIGNAL_CHECK_INTERVAL;
	if (gate->blocked)
		return poll_with_signals(gate, -1, 0);
	signals_fill_but_faults(&mask);
	gate->blocked = !pthread_sigmask(SIG_BLOCK, &mask, &gate->caller_mask);
	return 0;
}

/* Returns 1 if `ready` came true before the sleep, 0 after one, or an error. */
static int sleep_once(struct waitable *waitable, bool (*ready)(void *), void *argument,
		      const struct signal_gate *gate, uint64_t duration)
{
	int result;

	lock_take(&waitable->lock);
	result = change_sleepers(waitable, 1);
	lock_release(&waitable->lock);
	if (!result)
		result = ready(argument);
	if (!result)
		result = poll_with_signals(gate, waitable->epoll_fd, duration);
	lock_take(&waitable->lock);
	change_sleepers(waitable, -1);
	if (!atomic_load(&waitable->sleepers))
		drain(waitable);
	lock_release(&waitable->lock);
	return result;
}

static int check_can_wait(const struct waitable *waitable)
{
	if (waitable->kind != FI_WAIT_NONE && waitable->kind != FI_WAIT_SET)
		return 0;
	return refuse(waitable->fabric->provider, FI_LOG_FABRIC, -FI_EINVAL,
		      "cannot wait on an object opened with FI_WAIT_NONE or FI_WAIT_SET; open it "
		      "with FI_WAIT_UNSPEC\n");
}

static int wait_until(struct waitable *waitable, bool (*ready)(void *), void *argument, int timeout,
		      bool interruptible)
{
	uint64_t now = clock_now();
	uint64_t deadline = timeout < 0 ? NEVER : now + (uint64_t)timeout * MILLISECOND;
	uint64_t busy_at = now;
	/* Only the library waits on a whole domain, which has nothing to read. */
	uint64_t hooked_at = unlikely(hooks_enabled) && waitable->pending ? hook_block() : 0;
	struct signal_gate gate;
	int result = 0;

	gate.check_at = interruptible ? now + SIGNAL_CHECK_INTERVAL : NEVER;
	gate.blocked = false;
	while (!result && !ready(argument)) {
		int work = waitable_progress(waitable, NULL);

		if (work && ready(argument))
			break;
		now = clock_now();
		if (now >= deadline)
			result = -FI_ETIMEDOUT;
		else if (now >= gate.check_at)
			result = check_signals(&gate, now);
		if (result)
			break;
		if (work)
			busy_at = now;
		else if (waitable->can_sleep && now - busy_at >= waitable->fabric->settings.spin)
			result = sleep_once(waitable, ready, argument, &gate, deadline - now);
		else if (now - busy_at >= SPIN_WITHOUT_YIELDING)
			sched_yield();
	}
	if (unlikely(hooked_at))
		hook_unblock(hooked_at);
	if (gate.blocked)
		pthread_sigmask(SIG_SETMASK, &gate.caller_mask, NULL);
	if (result == -FI_EINTR && ready(argument))
		return 0;
	return result < 0 ? result : 0;
}

int waitable_wait_anyhow(struct waitable *waitable, bool (*ready)(void *argument), void *argument,
			 int timeout)
{
	return wait_until(waitable, ready, argument, timeout, false);
}

int waitable_wait(struct waitable *waitable, bool (*ready)(void *argument), void *argument,
		  int timeout)
{
	int error = check_can_wait(waitable);

	return error ? error : wait_until(waitable, ready, argument, timeout, true);
}

int waitable_arm(struct waitable *waitable)
{
	int error;

	if (waitable->kind == FI_WAIT_YIELD)
		return -FI_EAGAIN;
	if (waitable->set)
		return waitable_arm(waitable->set);
	error = check_can_wait(waitable);
	if (error)
		return error;
	for (int pass = 0; pass < PASSES_BEFORE_ARMING && waitable_progress(waitable, NULL); pass++)
		continue;
	if (waitable->pending(waitable))
		return -FI_EAGAIN;
	lock_take(&waitable->lock);
	if (atomic_load(&waitable->sleepers) == waitable->armed)
		drain(waitable);
	if (waitable->armed_by != this_thread())
		waitable->armed_by = waitable->armed ? 0 : this_thread();
	if (!waitable->armed) {
		waitable->armed = true;
		update_sole(waitable);
		error = change_sleepers(waitable, 1);
	}
	lock_release(&waitable->lock);
	return !error && waitable->pending(waitable) ? -FI_EAGAIN : error;
}

static int get_pollfd(const struct waitable *waitable, struct fi_wait_pollfd *result)
{
	size_t room = result->nfds;

	result->change_index = 1;
	result->nfds = 1;
	if (!room)
		return -FI_ETOOSMALL;
	result->fd[0] = (struct pollfd){ .fd = waitable->epoll_fd, .events = POLLIN };
	return 0;
}

int waitable_control(struct waitable *waitable, int command, void *argument)
{
	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return -FI_ENOSYS;
	if (!argument)
		return -FI_EINVAL;
	if (command == FI_GETWAITOBJ) {
		*(enum fi_wait_obj *)argument =
			waitable->kind == FI_WAIT_UNSPEC ? FI_WAIT_FD : waitable->kind;
		return 0;
	}
	if (waitable->set)
		waitable = waitable->set;
	if (waitable->epoll_fd < 0)
		return refuse(waitable->fabric->provider, FI_LOG_FABRIC, -FI_ENODATA,
			      "the object has no descriptor; open it with FI_WAIT_FD\n");
	if (waitable->kind == FI_WAIT_POLLFD)
		return get_pollfd(waitable, argument);
	*(int *)argument = waitable->epoll_fd;
	return 0;
}
