/*
 * Named address tables, which leave no file behind. The table is a memfd. Its maker also listens
 * on an abstract socket named after it, and never accepts: connecting merely tells the maker's
 * process id, under whose /proc entry the memfd can be opened. So the name lasts until the maker
 * closes the table, and the table until the last user does.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/hash.h"
#include "link/transport_class.h"
#include "object/av_table.h"

#define TABLE_VERSION 3
/* Pages are paid for only when touched, so there is always room for this many. */
#define LEAST_CAPACITY ((size_t)1 << 16)
#define HEADER_BYTES align_up(sizeof(struct av_table_header), CACHE_LINE)
#define ATTEMPTS 1000
#define PAUSE_MICROSECONDS 1000

static int map(struct av_table *table, size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, table->memory_fd, 0);

	if (memory == MAP_FAILED)
		return -errno;
	table->header = memory;
	table->mapped_size = size;
	return 0;
}

static int make_table(struct av_table *table, const char *label, size_t slot_size, size_t count)
{
	pthread_mutexattr_t sharing;
	size_t capacity = LEAST_CAPACITY;
	size_t size;
	int error;

	while (capacity < min_size(count, AV_TABLE_LIMIT))
		capacity *= 2;
	size = HEADER_BYTES + capacity * sizeof(*table->handles) +
	       av_table_bytes(slot_size, capacity);
	table->memory_fd = descriptor_adopt(memfd_create(label, MFD_CLOEXEC));
	if (table->memory_fd < 0)
		return table->memory_fd;
	error = descriptor_resize(table->memory_fd, size);
	if (!error)
		error = map(table, size);
	if (error)
		return error;
	*table->header = (struct av_table_header){ .version = TABLE_VERSION,
						   .slot_size = slot_size,
						   .capacity = capacity };
	pthread_mutexattr_init(&sharing);
	pthread_mutexattr_setpshared(&sharing, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&sharing, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&table->header->mutex, &sharing);
	return listen(table->name_fd, SOMAXCONN) ? -errno : 0;
}

static int open_memfd_of(pid_t maker, const char *label)
{
	char path[64], wanted[128], target[128];
	struct dirent *entry;
	int fd = -ENOENT;
	DIR *folder;

	snprintf(path, sizeof(path), "/proc/%d/fd", (int)maker);
	snprintf(wanted, sizeof(wanted), "/memfd:%s (deleted)", label);
	folder = opendir(path);
	if (!folder)
		return -errno;
	while (fd < 0 && (entry = readdir(folder))) {
		ssize_t size = readlinkat(dirfd(folder), entry->d_name, target, sizeof(target));

		if (size == (ssize_t)strlen(wanted) && !memcmp(target, wanted, (size_t)size))
			fd = descriptor_adopt(
				openat(dirfd(folder), entry->d_name, O_RDWR | O_CLOEXEC));
	}
	closedir(folder);
	return fd;
}

static int join_table(struct av_table *table, const char *label, size_t slot_size)
{
	struct ucred maker;
	socklen_t size = sizeof(maker);
	struct stat status;
	int error;

	if (getsockopt(table->name_fd, SOL_SOCKET, SO_PEERCRED, &maker, &size))
		return -errno;
	if (maker.uid != geteuid())
		return -EACCES;
	table->memory_fd = open_memfd_of(maker.pid, label);
	if (table->memory_fd < 0)
		return table->memory_fd;
	error = fstat(table->memory_fd, &status) ? -errno : map(table, (size_t)status.st_size);
	if (error)
		return error;
	if (table->header->version != TABLE_VERSION || table->header->slot_size != slot_size)
		return -EINVAL;
	return 0;
}

static int find_or_make(struct av_table *table, const char *label, size_t slot_size, size_t count,
			bool create)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	const struct sockaddr *name = (const struct sockaddr *)&address;

	snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "%s", label);
	/* Between another maker's bind and its listen, neither connecting nor binding works. */
	for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
		if (!connect(table->name_fd, name, sizeof(address)))
			return join_table(table, label, slot_size);
		if (errno != ECONNREFUSED)
			return -errno;
		if (!create)
			return -ENOENT;
		if (!bind(table->name_fd, name, sizeof(address)))
			return make_table(table, label, slot_size, count);
		usleep(PAUSE_MICROSECONDS);
	}
	return -EADDRINUSE;
}

int av_table_open_named(struct av_table *table, size_t address_size, const char *name, size_t count,
			bool create)
{
	size_t slot_size = address_size ? address_size : ADDRESS_MAX;
	char label[64];
	int error;

	av_table_init(table, slot_size);
	snprintf(label, sizeof(label), "weft-av-%u-%016" PRIx64, (unsigned int)geteuid(),
		 hash_bytes(name, strlen(name)));
	table->name_fd =
		descriptor_adopt(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
	error = table->name_fd < 0 ? table->name_fd
				   : find_or_make(table, label, slot_size, count, create);
	if (error) {
		av_table_destroy(table);
		return error;
	}
	table->handles = (uint64_t *)((char *)table->header + HEADER_BYTES);
	av_table_lay_out(table, table->handles + table->header->capacity, table->header->capacity);
	return 0;
}
