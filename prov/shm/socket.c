/* Messages and descriptors over Unix sockets, and the descriptor that a link keeps spare. */
#include <errno.h>

#include "base/descriptor.h"
#include "shm/channel.h"

union rights {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(int))];
};

int shm_new_socket(int type)
{
	return descriptor_adopt(socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

int shm_socket_send(int fd, const struct iovec *iov, size_t count, int descriptor)
{
	union rights rights = { .bytes = { 0 } };
	struct msghdr message = { .msg_iov = (struct iovec *)iov, .msg_iovlen = count };

	if (descriptor >= 0) {
		message.msg_control = &rights;
		message.msg_controllen = sizeof(rights);
		rights.header.cmsg_level = SOL_SOCKET;
		rights.header.cmsg_type = SCM_RIGHTS;
		rights.header.cmsg_len = CMSG_LEN(sizeof(int));
		memcpy(CMSG_DATA(&rights.header), &descriptor, sizeof(int));
	}
	if (sendmsg(fd, &message, MSG_NOSIGNAL) >= 0)
		return 0;
	return errno == EPIPE || errno == ECONNRESET ? -ENOTCONN : -errno;
}

static ssize_t receive(int fd, struct msghdr *message, int flags)
{
	ssize_t size = recvmsg(fd, message, flags);

	/*
	 * If the peer closed with unread input, the kernel reports ECONNRESET once, before the
	 * messages that are still queued for us.
	 */
	if (size < 0 && errno == ECONNRESET)
		size = recvmsg(fd, message, flags);
	return size > 0 ? size : size ? -errno : -ENOTCONN;
}

/* A plain read would destroy a descriptor for which there is no room. A peek only duplicates it. */
ssize_t shm_socket_peek(int fd, void *bytes, size_t size, int *descriptor)
{
	union rights rights;
	struct iovec iov = { bytes, size };
	/* CMSG_LEN, since the padding of CMSG_SPACE would admit a second descriptor. */
	struct msghdr message = { .msg_iov = &iov,
				  .msg_iovlen = 1,
				  .msg_control = &rights,
				  .msg_controllen = CMSG_LEN(sizeof(int)) };
	ssize_t got;

	*descriptor = -1;
	rights.header.cmsg_len = 0;
	got = receive(fd, &message, MSG_PEEK | MSG_CMSG_CLOEXEC);
	if (rights.header.cmsg_len == CMSG_LEN(sizeof(int)) &&
	    rights.header.cmsg_type == SCM_RIGHTS) {
		memcpy(descriptor, CMSG_DATA(&rights.header), sizeof(int));
		*descriptor = descriptor_adopt(*descriptor);
		if (*descriptor < 0)
			return *descriptor;
	} else if (got > 0 && (message.msg_flags & MSG_CTRUNC)) {
		return -EMFILE;
	}
	return got > 0 && (message.msg_flags & MSG_TRUNC) ? -FI_EPROTO : got;
}

int shm_socket_skip(int fd)
{
	char byte;
	struct iovec iov = { &byte, 1 };
	ssize_t got = receive(fd, &(struct msghdr){ .msg_iov = &iov, .msg_iovlen = 1 }, 0);

	return got < 0 ? (int)got : 0;
}

bool shm_spend_spare(struct shm_link *link, ssize_t result)
{
	if (!shm_lacks_descriptors(result) || link->spare_fd < 0)
		return false;
	descriptor_close(link->spare_fd);
	link->spare_fd = -1;
	return true;
}

void shm_restore_spare(struct shm_link *link)
{
	if (link->spare_fd < 0)
		link->spare_fd = shm_new_socket(SOCK_DGRAM);
}
