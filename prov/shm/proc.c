/* Finding out from /proc whether a peer's thread is inside a cross-memory system call. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "shm/channel.h"

#define PATH_SIZE 64
#define TEXT_SIZE 128

int shm_read_text(struct shm_link *link, const char *path, char *text, size_t size)
{
	ssize_t got;
	int fd;

	do
		fd = descriptor_adopt(open(path, O_RDONLY | O_CLOEXEC));
	while (shm_spend_spare(link, fd));
	got = fd < 0 ? fd : read(fd, text, size - 1);
	if (fd >= 0 && got < 0)
		got = -errno;
	descriptor_close(fd);
	shm_restore_spare(link);
	text[got < 0 ? 0 : got] = '\0';
	return got < 0 ? (int)got : 0;
}

bool shm_is_in_proc(pid_t pid)
{
	char path[PATH_SIZE], self[16] = "";

	/* /proc may belong to another pid namespace, whose process ids are not ours. */
	if (readlink("/proc/self", self, sizeof(self) - 1) < 0 ||
	    strtol(self, NULL, 10) != getpid())
		return false;
	snprintf(path, sizeof(path), "/proc/%d/syscall", (int)pid);
	return !access(path, R_OK);
}

static bool read_thread_file(struct shm_link *link, pid_t pid, pid_t thread, const char *name,
			     char text[TEXT_SIZE])
{
	char path[PATH_SIZE];

	snprintf(path, sizeof(path), "/proc/%d/task/%d/%s", (int)pid, (int)thread, name);
	return !shm_read_text(link, path, text, TEXT_SIZE);
}

/* The file says "running", or gives the number of the call in which it sleeps, or -1 for none. */
static bool sleeps_elsewhere(struct shm_link *link, pid_t pid, pid_t thread, long call)
{
	char text[TEXT_SIZE], *end;

	return read_thread_file(link, pid, thread, "syscall", text) &&
	       strtol(text, &end, 10) != call && end != text;
}

/*
 * A signal, a debugger or a cgroup's freezer halts a thread only on its way into or out of the
 * kernel. It then still shows the number of its last call.
 */
static bool is_halted(struct shm_link *link, pid_t pid, pid_t thread)
{
	char text[TEXT_SIZE];
	/* The state follows the program's name, which may contain anything. */
	const char *name_end =
		read_thread_file(link, pid, thread, "stat", text) ? strrchr(text, ')') : NULL;

	if (name_end && name_end[1] && name_end[2] && strchr("TtZX", name_end[2]))
		return true;
	/* A frozen thread has the state of a sleeping one, and differs in where it sleeps. */
	return read_thread_file(link, pid, thread, "wchan", text) &&
	       (!strcmp(text, "do_freezer_trap") || !strcmp(text, "get_signal"));
}

bool shm_thread_is_outside(struct shm_link *link, pid_t pid, pid_t thread, long call)
{
	/* No such thread: it has ended, or its id in shared memory is corrupt. */
	if (syscall(SYS_tgkill, pid, thread, 0) && (errno == ESRCH || errno == EINVAL))
		return true;
	return sleeps_elsewhere(link, pid, thread, call) || is_halted(link, pid, thread);
}
