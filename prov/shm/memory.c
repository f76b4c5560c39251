/*
 * Creating and mapping shared memory. A memfd has no name, so it cannot outlive its users, and it
 * is sealed, so a peer cannot shrink it and make us take SIGBUS.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "shm/channel.h"

#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

/* Peers' pools are mapped this far below our segment, where other mappings seldom reach. */
#define POOL_DISTANCE ((size_t)16 << 30)

static int map_part(int fd, size_t offset, size_t size, int protection, void *hint, void **memory)
{
	void *mapping = mmap(hint, size, protection, MAP_SHARED, fd, (off_t)offset);

	if (mapping == MAP_FAILED)
		return -errno;
	madvise(mapping, size, MADV_DONTFORK);
	*memory = mapping;
	return 0;
}

static int map(int fd, size_t size, void **memory)
{
	return map_part(fd, 0, size, PROT_READ | PROT_WRITE, NULL, memory);
}

/* Returns the memfd's size, or 0 if it is not sealed against resizing. */
static size_t sealed_size(int fd)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct stat status;

	if (seals < 0 || (seals & SEALS) != SEALS || fstat(fd, &status))
		return 0;
	return (size_t)status.st_size;
}

int shm_make_memory(const char *label, size_t size, void **memory)
{
	int fd = descriptor_adopt(memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING));
	int error;

	if (fd < 0)
		return fd;
	error = descriptor_resize(fd, size);
	if (!error)
		error = fcntl(fd, F_ADD_SEALS, SEALS) ? -errno : map(fd, size, memory);
	if (error)
		descriptor_close(fd);
	return error ? error : fd;
}

ssize_t shm_map_rings(int fd, void **rings)
{
	size_t size = sealed_size(fd);
	int error;

	if (size != SMALL_RINGS && size != LARGE_RINGS)
		return -FI_EPROTO;
	error = map(fd, size, rings);
	return error ? error : (ssize_t)size;
}

/*
 * The pool is mapped read-only, so that a wild pointer of ours cannot corrupt what the peer sends
 * to others. It is also mapped far from the small mappings: with a pool between them, each peer's
 * rings would need page tables of their own.
 */
int shm_map_segment(struct shm_channel *channel, int fd)
{
	char *hint = (char *)shm_link(channel->base.link)->segment - POOL_DISTANCE -
		     channel->number * (POOL_SIZE + LARGEST_PAGE);
	void *segment = NULL, *pool = NULL;
	int error;

	if (sealed_size(fd) != sizeof(struct segment))
		return -FI_EPROTO;
	error = map_part(fd, SEGMENT_HEAD, SEGMENT_TAIL, PROT_READ, hint, &pool);
	if (error)
		return error;
	error = map(fd, SEGMENT_HEAD, &segment);
	if (error) {
		munmap(pool, SEGMENT_TAIL);
		return error;
	}
	channel->their_segment = segment;
	channel->their_pool = (char *)pool + POOL_SHIFT;
	return 0;
}

void shm_unmap_segment(struct shm_channel *channel)
{
	munmap(channel->their_segment, SEGMENT_HEAD);
	munmap(channel->their_pool - POOL_SHIFT, SEGMENT_TAIL);
}

const char *shm_segment_label(uint64_t name_hash, char label[SEGMENT_LABEL_SIZE])
{
	snprintf(label, SEGMENT_LABEL_SIZE, "weft-segment-%016" PRIx64, name_hash);
	return label;
}

struct segment *shm_find_segment(const struct shm_channel *channel)
{
	char label[SEGMENT_LABEL_SIZE];
	int fd = shm_open_memory_of(channel->pid, shm_segment_label(channel->name_hash, label));
	void *segment = NULL;

	if (fd >= 0 && sealed_size(fd) == sizeof(struct segment))
		map(fd, SEGMENT_HEAD, &segment);
	descriptor_close(fd);
	return segment;
}
