/* Shared memory without a name. It cannot outlive its users, and its seals rule out SIGBUS. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "shm/channel.h"

#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

static int map(int fd, size_t size, void **memory)
{
	void *mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (mapping == MAP_FAILED)
		return -errno;
	madvise(mapping, size, MADV_DONTFORK);
	*memory = mapping;
	return 0;
}

int shm_make_memory(const char *label, size_t size, void **memory)
{
	int fd = descriptor_adopt(memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING));
	int error;

	if (fd < 0)
		return fd;
	if (ftruncate(fd, (off_t)size) || fcntl(fd, F_ADD_SEALS, SEALS))
		error = -errno;
	else
		error = map(fd, size, memory);
	if (error)
		descriptor_close(fd);
	return error ? error : fd;
}

ssize_t shm_map_memory(int fd, size_t size, size_t other_size, void **memory)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct stat status;
	int error;

	if (seals < 0 || (seals & SEALS) != SEALS || fstat(fd, &status) ||
	    ((size_t)status.st_size != size && (size_t)status.st_size != other_size))
		return -FI_EPROTO;
	error = map(fd, (size_t)status.st_size, memory);
	return error ? error : status.st_size;
}
