/*
 * The memory monitor. A thread that unmaps watched memory sleeps until our thread has read the
 * event, and it may be inside free(), under any lock. So our thread allocates nothing, and its one
 * lock is never held across a call that could allocate or unmap. Ranges are registered for write
 * protection and never protected, which yields the events of munmap, mremap, brk and madvise, and
 * no page faults.
 */
#include "memory/monitor.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/thread.h"

/* From Linux 5.11 and 5.7, which the headers may predate. */
#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif
#ifndef UFFDIO_WRITEPROTECT
struct uffdio_writeprotect {
	struct uffdio_range range;
	uint64_t mode;
};
#define UFFDIO_WRITEPROTECT _IOWR(UFFDIO, 0x06, struct uffdio_writeprotect)
#endif

#define MAPPINGS "/proc/self/maps"
#define HISTORY 1024
#define FEATURES                                                                                   \
	(UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP |         \
	 UFFD_FEATURE_PAGEFAULT_FLAG_WP)

struct monitor {
	int faults;
	int stop;
	struct thread thread;
	unsigned int users; /* under shared.mutex */

	pthread_mutex_t mutex; /* held from before an event is read until it is in the history */
	uint64_t count;
	struct page_range history[HISTORY];
};

static struct {
	pthread_once_t once;
	pthread_mutex_t mutex;
	struct monitor *monitor;
} shared = { .once = PTHREAD_ONCE_INIT, .mutex = PTHREAD_MUTEX_INITIALIZER };

static void record(struct monitor *monitor, uint64_t start, uint64_t end)
{
	monitor->history[monitor->count++ % HISTORY] = (struct page_range){ start, end };
}

static void read_event(struct monitor *monitor)
{
	struct uffd_msg event;

	pthread_mutex_lock(&monitor->mutex);
	if (read(monitor->faults, &event, sizeof(event)) == sizeof(event)) {
		if (event.event == UFFD_EVENT_REMAP)
			record(monitor, event.arg.remap.from,
			       event.arg.remap.from + event.arg.remap.len);
		else
			record(monitor, event.arg.remove.start, event.arg.remove.end);
	}
	pthread_mutex_unlock(&monitor->mutex);
}

static void run_thread(void *argument)
{
	struct monitor *monitor = argument;
	struct pollfd waits[] = { { monitor->faults, POLLIN, 0 }, { monitor->stop, POLLIN, 0 } };

	while (!waits[1].revents) {
		if (poll(waits, ARRAY_SIZE(waits), -1) > 0 && waits[0].revents)
			read_event(monitor);
	}
	/*
	 * Ending a thread may unmap memory that is still watched, which would block for ever with
	 * nobody to read the event. This ends every watch, and keeps the descriptor's number for
	 * destroy() to close.
	 */
	dup3(monitor->stop, monitor->faults, O_CLOEXEC);
}

/* Asking for faults in user mode alone needs no privilege. Kernels before 5.11 lack the flag. */
static int open_faults(void)
{
	const int flags = O_CLOEXEC | O_NONBLOCK;
	long fd = syscall(SYS_userfaultfd, flags | UFFD_USER_MODE_ONLY);

	if (fd < 0 && errno == EINVAL)
		fd = syscall(SYS_userfaultfd, flags);
	return descriptor_adopt((int)fd);
}

static int start(struct monitor *monitor)
{
	struct uffdio_api api = { .api = UFFD_API, .features = FEATURES };

	monitor->faults = open_faults();
	monitor->stop = descriptor_adopt(eventfd(0, EFD_CLOEXEC));
	if (monitor->faults < 0)
		return monitor->faults;
	if (monitor->stop < 0)
		return monitor->stop;
	if (access(MAPPINGS, R_OK))
		return -errno;
	if (ioctl(monitor->faults, UFFDIO_API, &api) || (api.features & FEATURES) != FEATURES)
		return -EOPNOTSUPP;
	monitor->thread = (struct thread){ .run = run_thread, .argument = monitor };
	return thread_start(&monitor->thread);
}

static void destroy(struct monitor *monitor)
{
	descriptor_close(monitor->faults);
	descriptor_close(monitor->stop);
	free(monitor);
}

static int create(struct monitor **result)
{
	struct monitor *monitor = calloc(1, sizeof(*monitor));
	int error;

	if (!monitor)
		return -ENOMEM;
	pthread_mutex_init(&monitor->mutex, NULL);
	error = start(monitor);
	if (error)
		destroy(monitor);
	else
		*result = monitor;
	return error;
}

/* A child has neither its parent's thread nor its watches, nor a thread that held the lock. */
static void forget_in_child(void)
{
	pthread_mutex_init(&shared.mutex, NULL);
	shared.monitor = NULL;
}

static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_in_child);
}

int monitor_hold(struct monitor **monitor)
{
	int error = 0;

	pthread_once(&shared.once, watch_forks);
	pthread_mutex_lock(&shared.mutex);
	if (!shared.monitor)
		error = create(&shared.monitor);
	if (!error) {
		shared.monitor->users++;
		*monitor = shared.monitor;
	}
	pthread_mutex_unlock(&shared.mutex);
	return error;
}

void monitor_release(struct monitor *monitor)
{
	pthread_mutex_lock(&shared.mutex);
	if (--monitor->users == 0) {
		eventfd_write(monitor->stop, 1);
		thread_join(&monitor->thread);
		destroy(monitor);
		shared.monitor = NULL;
	}
	pthread_mutex_unlock(&shared.mutex);
}

/* For what follows the addresses in a line of MAPPINGS: rights, offset, device, inode and name. */
static bool is_anonymous(const char *fields)
{
	char rights[5], inode[21];
	int name = 0;

	if (sscanf(fields, "%4s %*s %*s %20s %n", rights, inode, &name) != 2 || rights[3] != 'p')
		return false;
	/* Anonymous huge pages belong to a file that nobody has open. */
	return !strcmp(inode, "0") || !strcmp(fields + name, "/anon_hugepage (deleted)\n");
}

/*
 * The pages of a file or of shared memory can vanish with no event, by shmdt or by truncation. That
 * takes even the written pages of a private mapping, which only its line tells from anonymous ones.
 */
bool monitor_can_watch(struct page_range range)
{
	FILE *mappings = fopen(MAPPINGS, "re");
	char *line = NULL, *rest;
	size_t room = 0;

	if (!mappings)
		return false;
	while (range.start < range.end && getline(&line, &room, mappings) > 0) {
		uintptr_t start = strtoul(line, &rest, 16), end = strtoul(rest + 1, &rest, 16);

		if (end <= range.start)
			continue;
		if (start > range.start || !is_anonymous(rest))
			break;
		range.start = end;
	}
	free(line);
	fclose(mappings);
	return range.start >= range.end;
}

bool monitor_watch(struct monitor *monitor, struct page_range range)
{
	struct uffdio_register request = { .range = { range.start, range.end - range.start },
					   .mode = UFFDIO_REGISTER_MODE_WP };

	return !ioctl(monitor->faults, UFFDIO_REGISTER, &request);
}

void monitor_unwatch(struct monitor *monitor, struct page_range range)
{
	struct uffdio_range request = { range.start, range.end - range.start };

	pthread_mutex_lock(&monitor->mutex);
	ioctl(monitor->faults, UFFDIO_UNREGISTER, &request);
	record(monitor, range.start, range.end);
	pthread_mutex_unlock(&monitor->mutex);
}

/*
 * The event of an munmap comes after the pages have gone, when another thread may already have
 * mapped the addresses again. This request fails with EAGAIN from the start of the munmap until its
 * event has been read. At other times it fails because its range is empty.
 */
bool monitor_settled(struct monitor *monitor)
{
	struct uffdio_writeprotect nothing = { 0 };

	return !ioctl(monitor->faults, UFFDIO_WRITEPROTECT, &nothing) || errno != EAGAIN;
}

uint64_t monitor_count(struct monitor *monitor)
{
	uint64_t count;

	pthread_mutex_lock(&monitor->mutex);
	count = monitor->count;
	pthread_mutex_unlock(&monitor->mutex);
	return count;
}

struct page_range monitor_change(struct monitor *monitor, uint64_t *number)
{
	struct page_range range = { 0, UINTPTR_MAX };

	pthread_mutex_lock(&monitor->mutex);
	if (monitor->count - *number <= HISTORY)
		range = monitor->history[*number % HISTORY];
	else
		*number = monitor->count - HISTORY - 1;
	pthread_mutex_unlock(&monitor->mutex);
	return range;
}
