/*
 * The Unix sockets by which links find each other. A channel's socket carries the introductions,
 * then only wake-up calls, and reports the peer's death as a hang-up.
 */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/hash.h"
#include "shm/channel.h"

#define MOST_DESCRIPTORS 2

struct place {
	struct sockaddr_un address;
	socklen_t size;
};

union rights {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(MOST_DESCRIPTORS * sizeof(int))];
};

/* Containers may number one user differently, so only abstract names have the user in them. */
static int locate(const char *folder, const char *name, struct place *place)
{
	const size_t room = sizeof(place->address.sun_path);
	uint64_t hash = hash_bytes(name, strlen(name));
	char *path = place->address.sun_path;
	int length = folder ? snprintf(path, room, "%s/weft-shm-%016" PRIx64, folder, hash)
			    : snprintf(path, room, "%cweft-shm-%u-%016" PRIx64, '\0',
				       (unsigned int)geteuid(), hash);

	place->address.sun_family = AF_UNIX;
	place->size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + (size_t)length);
	return (size_t)length < room ? 0 : -ENAMETOOLONG;
}

static int new_socket(void)
{
	return descriptor_adopt(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

int shm_dial(const char *folder, const char *name)
{
	struct place place;
	int error = locate(folder, name, &place);
	int fd = error ? error : new_socket();

	if (fd < 0 || !connect(fd, (struct sockaddr *)&place.address, place.size))
		return fd;
	error = errno == ENOENT ? -ECONNREFUSED : -errno;
	descriptor_close(fd);
	return error;
}

void shm_unlisten(const char *folder, const char *name)
{
	struct place place;

	if (folder && !locate(folder, name, &place))
		unlink(place.address.sun_path);
}

/* A socket in a folder outlives a process that is killed. */
static bool remove_abandoned(const char *folder, const char *name)
{
	int fd = shm_dial(folder, name);

	descriptor_close(fd);
	if (fd == -ECONNREFUSED)
		shm_unlisten(folder, name);
	return fd == -ECONNREFUSED;
}

static int take_place(int fd, const struct place *place)
{
	if (bind(fd, (const struct sockaddr *)&place->address, place->size) ||
	    listen(fd, SOMAXCONN))
		return -errno;
	return 0;
}

int shm_listen(const char *folder, const char *name)
{
	struct place place;
	int error = locate(folder, name, &place);
	int fd = error ? error : new_socket();

	if (fd < 0)
		return fd;
	error = take_place(fd, &place);
	if (error == -EADDRINUSE && folder && remove_abandoned(folder, name))
		error = take_place(fd, &place);
	if (error)
		descriptor_close(fd);
	return error ? error : fd;
}

int shm_send_introduction(int fd, const struct introduction *introduction, const int *fds,
			  size_t count)
{
	union rights rights = { .bytes = { 0 } };
	struct iovec iov = { (void *)introduction, sizeof(*introduction) };
	struct msghdr message = { .msg_iov = &iov,
				  .msg_iovlen = 1,
				  .msg_control = &rights,
				  .msg_controllen = CMSG_SPACE(count * sizeof(int)) };

	rights.header.cmsg_level = SOL_SOCKET;
	rights.header.cmsg_type = SCM_RIGHTS;
	rights.header.cmsg_len = CMSG_LEN(count * sizeof(int));
	memcpy(CMSG_DATA(&rights.header), fds, count * sizeof(int));
	if (sendmsg(fd, &message, MSG_NOSIGNAL) >= 0)
		return 0;
	return errno == EPIPE || errno == ECONNRESET ? -ENOTCONN : -errno;
}

/* Adopts all that came, and returns how many. */
static size_t take_rights(struct msghdr *message, int fds[MOST_DESCRIPTORS])
{
	struct cmsghdr *header = CMSG_FIRSTHDR(message);
	size_t count;

	if (!header || header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
		return 0;
	count = min_size((header->cmsg_len - CMSG_LEN(0)) / sizeof(int), MOST_DESCRIPTORS);
	memcpy(fds, CMSG_DATA(header), count * sizeof(int));
	for (size_t i = 0; i < count; i++)
		fds[i] = descriptor_adopt(fds[i]);
	return count;
}

int shm_receive_introduction(int fd, struct introduction *introduction, int *fds, size_t count)
{
	union rights rights;
	struct iovec iov = { introduction, sizeof(*introduction) };
	struct msghdr message = { .msg_iov = &iov,
				  .msg_iovlen = 1,
				  .msg_control = &rights,
				  .msg_controllen = sizeof(rights) };
	ssize_t size = recvmsg(fd, &message, MSG_CMSG_CLOEXEC);
	int came[MOST_DESCRIPTORS];
	size_t came_count;

	/* A peer that left without reading is reported once, ahead of what it had sent. */
	if (size < 0 && errno == ECONNRESET)
		size = recvmsg(fd, &message, MSG_CMSG_CLOEXEC);
	if (size < 0)
		return -errno;
	came_count = take_rights(&message, came);
	if (size == sizeof(*introduction) && came_count == count) {
		memcpy(fds, came, count * sizeof(int));
		return 0;
	}
	for (size_t i = 0; i < came_count; i++)
		descriptor_close(came[i]);
	if (!size)
		return -ENOTCONN;
	return (message.msg_flags & MSG_CTRUNC) && came_count < count ? -EMFILE : -EPROTO;
}
