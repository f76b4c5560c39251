/*
 * Whether the process at the other end of a socket belongs to our user.
 *
 * The kernel translates the peer's user id into our user namespace, so equal ids are one user,
 * whatever the peer calls itself. There is one exception: every user whom our namespace does not
 * map appears as the overflow id, usually 65534, and that may be our own id too.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "shm/channel.h"

#define USUAL_OVERFLOW_USER 65534

/* From Linux 6.5 and 5.1, which the headers may predate. */
#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77
#endif
#ifndef SYS_pidfd_send_signal
#define SYS_pidfd_send_signal 424
#endif

uid_t shm_overflow_user(struct shm_link *link)
{
	char text[16];

	if (shm_read_text(link, "/proc/sys/kernel/overflowuid", text, sizeof(text)))
		return USUAL_OVERFLOW_USER;
	return (uid_t)strtoul(text, NULL, 10);
}

bool shm_user_is_ambiguous(struct shm_link *link)
{
	char map[64];

	/* A namespace that maps every user, as the host's does, has one range of this length. */
	return geteuid() == link->overflow_user &&
	       (shm_read_text(link, "/proc/self/uid_map", map, sizeof(map)) ||
		!strstr(map, " 4294967295\n"));
}

static int open_peer_process(int fd)
{
	socklen_t size = sizeof(int);
	int process;

	return getsockopt(fd, SOL_SOCKET, SO_PEERPIDFD, &process, &size)
		       ? -errno
		       : descriptor_adopt(process);
}

/*
 * The kernel permits a signal by comparing untranslated user ids, and signal 0 only makes that
 * check. The peer is named by a pidfd, since its process id may have passed to one of our user's.
 */
static bool may_signal_peer(struct shm_link *link, int fd)
{
	bool allowed;
	int process;

	do
		process = open_peer_process(fd);
	while (shm_spend_spare(link, process));
	allowed = process >= 0 && !syscall(SYS_pidfd_send_signal, process, 0, NULL, 0);
	descriptor_close(process);
	shm_restore_spare(link);
	return allowed;
}

int shm_check_user(struct shm_link *link, int fd, pid_t *pid)
{
	struct ucred peer = { 0 };
	socklen_t size = sizeof(peer);
	int error = getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) ? -errno : 0;

	*pid = peer.pid;
	if (!error &&
	    (peer.uid != geteuid() || (shm_user_is_ambiguous(link) && !may_signal_peer(link, fd))))
		return -FI_EACCES;
	return error;
}

int shm_refuse_user(struct shm_link *link, pid_t pid)
{
	return refuse(link->provider, FI_LOG_EP_CTRL, -FI_EACCES,
		      "connection between %s and process %d dropped: %s\n", link->base.name,
		      (int)pid,
		      shm_user_is_ambiguous(link)
			      ? "it cannot be shown to run as our user, whose id here is the one "
				"that all unmapped users have; map our user to another id"
			      : "that runs as another user, and shm accepts the same user only");
}
