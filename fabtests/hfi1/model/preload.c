/*
 * The libc calls that the model takes over. A call that concerns neither an hfi1 path nor an hfi1
 * descriptor goes on to libc without taking the lock, so the model can use these calls itself.
 */
#undef _FORTIFY_SOURCE /* it would define some of these functions inline */

#include "model.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <glob.h>
#include <poll.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define DEVICE_PREFIX "/dev/hfi1_"
#define SYSFS_PREFIX "/sys/class/infiniband/hfi1_"

/* The function that a call would have reached without the model */
#define NEXT(name)                                                                                 \
	(__extension__({                                                                           \
		static void *_Atomic next;                                                         \
		if (!next)                                                                         \
			next = dlsym(RTLD_NEXT, #name);                                            \
		(__typeof__(name) *)next;                                                          \
	}))

#pragma GCC visibility push(default)

/* What programs built with _FORTIFY_SOURCE call */
int __open_2(const char *path, int flags);
int __open64_2(const char *path, int flags);
int __poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t size);

static void lock(void)
{
	pthread_mutex_lock(&host.lock);
}

static void unlock(void)
{
	pthread_mutex_unlock(&host.lock);
}

static int unlock_with(ssize_t result)
{
	unlock();
	if (result >= 0)
		return (int)result;
	errno = (int)-result;
	return -1;
}

static void prepare_fork(void)
{
	lock();
	host_settle();
}

static void start_child(void)
{
	host_forget();
	unlock();
}

static void finish(int status, void *unused)
{
	lock();
	host_abandon();
	if (host.number) {
		host_step();
		wire_leave();
	}
	unlock();
}

__attribute__((constructor)) static void start(void)
{
	pthread_atfork(prepare_fork, unlock, start_child);
	/* Registered this early, it runs after all destructors, which may still use the device. */
	on_exit(finish, NULL);
}

uint64_t clock_read(clockid_t clock)
{
	struct timespec now;

	NEXT(clock_gettime)(clock, &now);
	return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

uint64_t clock_now(void)
{
	return clock_read(CLOCK_MONOTONIC);
}

static bool starts_with(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

static bool is_modelled(const char *path)
{
	return starts_with(path, DEVICE_PREFIX) || starts_with(path, SYSFS_PREFIX);
}

/* Returns the unit that a modelled path belongs to, and what follows the unit's name. */
static int find_unit(const char *path, const char **rest)
{
	const char *digit = strchr(path, '_') + 1;

	host_join();
	if (*digit < '0' || *digit >= '0' + (int)host.unit_count)
		return -ENOENT;
	if (digit[1] && (digit[1] != '/' || starts_with(path, DEVICE_PREFIX)))
		return -ENOENT;
	*rest = digit + 1 + strspn(digit + 1, "/");
	return *digit - '0';
}

static int open_attribute(unsigned unit, const char *name)
{
	char text[128];
	int length = sysfs_read(unit, name, text, sizeof(text)), fd;

	if (length < 0)
		return length;
	fd = memfd_create("hfi1-sysfs", MFD_CLOEXEC);
	if (fd < 0)
		return -errno;
	if (pwrite(fd, text, length, 0) != length)
		host_fail("cannot write a sysfs file");
	return fd;
}

static int open_modelled(const char *path)
{
	const char *rest;
	int unit;

	lock();
	unit = find_unit(path, &rest);
	if (unit < 0)
		return unlock_with(unit);
	return unlock_with(starts_with(path, DEVICE_PREFIX) ? driver_open(unit)
							    : open_attribute(unit, rest));
}

int open(const char *path, int flags, ...)
{
	mode_t mode = 0;

	if (is_modelled(path))
		return open_modelled(path);
	if (flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE) {
		va_list arguments;

		va_start(arguments, flags);
		mode = va_arg(arguments, mode_t);
		va_end(arguments);
	}
	return NEXT(open)(path, flags, mode);
}

int __open_2(const char *path, int flags)
{
	return is_modelled(path) ? open_modelled(path) : NEXT(__open_2)(path, flags);
}

FILE *fopen(const char *path, const char *mode)
{
	int fd;

	if (!is_modelled(path))
		return NEXT(fopen)(path, mode);
	fd = open_modelled(path);
	return fd < 0 ? NULL : fdopen(fd, mode);
}

int stat(const char *path, struct stat *status)
{
	const char *rest;
	char text[128];
	int unit, length;

	if (!is_modelled(path))
		return NEXT(stat)(path, status);
	lock();
	unit = find_unit(path, &rest);
	length = unit < 0 ? unit : sysfs_read(unit, rest, text, sizeof(text));
	*status = (struct stat){ .st_mode = S_IFREG | 0444, .st_nlink = 1, .st_size = PAGE };
	if (length == -EISDIR)
		status->st_mode =
			starts_with(path, DEVICE_PREFIX) ? S_IFCHR | 0666 : S_IFDIR | 0755;
	return unlock_with(length == -ENOENT ? length : 0);
}

int access(const char *path, int mode)
{
	struct stat status;

	return is_modelled(path) ? stat(path, &status) : NEXT(access)(path, mode);
}

/* With GLOB_NOCHECK, libc adds a name to the results although no such file exists. */
int glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found)
{
	int result = NEXT(glob)(pattern, flags, on_error, found);

	for (int unit = 0; unit < MAX_UNITS && starts_with(pattern, "/dev/hfi"); unit++) {
		char name[sizeof(DEVICE_PREFIX) + 1] = DEVICE_PREFIX;

		name[strlen(name)] = (char)('0' + unit);
		if (!fnmatch(pattern, name, FNM_PATHNAME) && !access(name, F_OK))
			result = NEXT(glob)(name, flags | GLOB_NOCHECK | GLOB_APPEND, NULL, found);
	}
	return result;
}

int close(int fd)
{
	struct context *context = driver_find(fd);

	if (context) {
		lock();
		driver_close(context);
		unlock();
	}
	return NEXT(close)(fd);
}

int ioctl(int fd, unsigned long command, ...)
{
	struct context *context = driver_find(fd);
	va_list arguments;
	void *argument;

	va_start(arguments, command);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	if (!context)
		return NEXT(ioctl)(fd, command, argument);
	lock();
	return unlock_with(driver_ioctl(context, (unsigned)command, argument));
}

void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
	struct context *context = flags & MAP_ANONYMOUS ? NULL : driver_find(fd);

	if (!context)
		return NEXT(mmap)(address, length, protection, flags, fd, offset);
	lock();
	if (unlock_with(driver_mmap(context, &address, length, protection, flags, offset)))
		return MAP_FAILED;
	return address;
}

ssize_t writev(int fd, const struct iovec *vectors, int count)
{
	struct context *context = driver_find(fd);

	if (!context)
		return NEXT(writev)(fd, vectors, count);
	lock();
	return unlock_with(sdma_submit(context, vectors, count));
}

/* Any wait may include a device, through an epoll set if not directly. */
static void prepare_to_wait(bool may_sleep)
{
	if (!host.assigned)
		return;
	lock();
	if (may_sleep)
		wire_attend(0);
	host_step();
	for (struct context *context = NULL; (context = next_context(context));) {
		receive_refresh(context);
	}
	unlock();
}

int poll(struct pollfd *fds, nfds_t count, int timeout)
{
	int ready;

	prepare_to_wait(timeout);
	ready = NEXT(poll)(fds, count, timeout);
	for (nfds_t index = 0; ready > 0 && index < count; index++) {
		struct context *context = fds[index].revents ? driver_find(fds[index].fd) : NULL;

		/* An urgent packet is reported once. */
		if (context) {
			lock();
			if (context->urgent_only)
				receive_clear_signal(context);
			unlock();
		}
	}
	return ready;
}

int __poll_chk(struct pollfd *fds, nfds_t count, int timeout, size_t size)
{
	return poll(fds, count, timeout);
}

int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask)
{
	prepare_to_wait(true);
	return NEXT(ppoll)(fds, count, timeout, mask);
}

int epoll_wait(int fd, struct epoll_event *events, int count, int timeout)
{
	prepare_to_wait(timeout);
	return NEXT(epoll_wait)(fd, events, count, timeout);
}

/* An adapter works at no cost to the processor, so the process's time leaves the engine out. */
int clock_gettime(clockid_t clock, struct timespec *time)
{
	uint64_t engine_time, used;

	host_attend(false);
	if (clock != CLOCK_PROCESS_CPUTIME_ID)
		return NEXT(clock_gettime)(clock, time);
	engine_time = host.engine_time;
	used = clock_read(clock) - engine_time;
	*time = (struct timespec){ (time_t)(used / SECOND), (long)(used % SECOND) };
	return 0;
}

int sched_yield(void)
{
	host_attend(true);
	return NEXT(sched_yield)();
}

/* On a 64-bit system the large-file calls are the same calls. */
__typeof__(open64) open64 __attribute__((alias("open")));
__typeof__(__open64_2) __open64_2 __attribute__((alias("__open_2")));
__typeof__(fopen64) fopen64 __attribute__((alias("fopen")));
__typeof__(mmap64) mmap64 __attribute__((alias("mmap")));

int stat64(const char *path, struct stat64 *status)
{
	return stat(path, (struct stat *)status);
}

#pragma GCC visibility pop
