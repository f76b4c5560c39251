/* The set of descriptors to close after a fork. It is per process because fork is. */
#include "base/descriptor.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/compiler.h"

static struct {
	pthread_once_t once;
	pthread_mutex_t mutex;
	bool *adopted;
	size_t capacity;
	size_t count;
	unsigned int generation;
} table = { .once = PTHREAD_ONCE_INIT, .mutex = PTHREAD_MUTEX_INITIALIZER };

static void lock_table(void)
{
	pthread_mutex_lock(&table.mutex);
}

static void unlock_table(void)
{
	pthread_mutex_unlock(&table.mutex);
}

static void close_all_in_child(void)
{
	for (size_t fd = 0; fd < table.capacity; fd++) {
		if (table.adopted[fd])
			close((int)fd);
		table.adopted[fd] = false;
	}
	table.count = 0;
	table.generation++;
	unlock_table();
}

/* A fork during this makes the child run it again; the handlers must not be installed twice. */
static void watch_forks(void)
{
	if (!table.generation)
		pthread_atfork(lock_table, unlock_table, close_all_in_child);
}

void descriptor_watch_forks(void)
{
	pthread_once(&table.once, watch_forks);
}

static bool make_room(size_t fd)
{
	size_t capacity = 2 * fd + 64;
	bool *adopted;

	if (fd < table.capacity)
		return true;
	adopted = realloc(table.adopted, capacity);
	if (!adopted)
		return false;
	memset(adopted + table.capacity, 0, capacity - table.capacity);
	table.adopted = adopted;
	table.capacity = capacity;
	return true;
}

int descriptor_adopt(int fd)
{
	if (fd < 0)
		return -errno;
	descriptor_watch_forks();
	lock_table();
	if (make_room((size_t)fd)) {
		table.adopted[fd] = true;
		table.count++;
	} else {
		close(fd);
		fd = -ENOMEM;
	}
	unlock_table();
	return fd;
}

void descriptor_close(int fd)
{
	if (fd < 0)
		return;
	lock_table();
	/* An ancestor's descriptor is closed already, and its number may have a new owner. */
	if ((size_t)fd < table.capacity && table.adopted[fd]) {
		table.adopted[fd] = false;
		close(fd);
		/* A plug-in has no destructor in which to free the table. */
		if (--table.count == 0) {
			free(table.adopted);
			table.adopted = NULL;
			table.capacity = 0;
		}
	}
	unlock_table();
}

int descriptor_resize(int fd, size_t size)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_FSIZE, &limit) && size > limit.rlim_cur)
		return -EFBIG;
	return ftruncate(fd, (off_t)size) ? -errno : 0;
}

unsigned int descriptor_generation(void)
{
	return table.generation;
}
