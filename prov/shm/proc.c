/* What /proc shows of a peer: its memory, and whether a thread is inside a cross-memory call. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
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
	while (link && shm_spend_spare(link, fd));
	got = fd < 0 ? fd : read(fd, text, size - 1);
	if (fd >= 0 && got < 0)
		got = -errno;
	descriptor_close(fd);
	if (link)
		shm_restore_spare(link);
	text[got < 0 ? 0 : got] = '\0';
	return got < 0 ? (int)got : 0;
}

/* /proc may belong to another pid namespace, whose process ids are not ours. */
static bool proc_is_ours(void)
{
	char self[16] = "";

	return readlink("/proc/self", self, sizeof(self) - 1) > 0 &&
	       strtol(self, NULL, 10) == getpid();
}

uint64_t shm_pid_space(void)
{
	struct stat status;

	return proc_is_ours() && !stat("/proc/self/ns/pid", &status) ? status.st_ino : 0;
}

bool shm_is_in_proc(pid_t pid)
{
	char path[PATH_SIZE];

	snprintf(path, sizeof(path), "/proc/%d/syscall", (int)pid);
	return proc_is_ours() && !access(path, R_OK);
}

static bool is_memory(int folder, const char *name, const char *label)
{
	char text[TEXT_SIZE] = "", wanted[TEXT_SIZE];

	snprintf(wanted, sizeof(wanted), "/memfd:%s (deleted)", label);
	return readlinkat(folder, name, text, sizeof(text) - 1) > 0 && !strcmp(text, wanted);
}

/* The peer may reuse the number at any time, so the file is pinned, checked, and only then opened.
 */
static int open_if_memory(int folder, const char *name, const char *label)
{
	char path[PATH_SIZE];
	int pinned, fd = -ENOENT;

	if (!is_memory(folder, name, label))
		return -ENOENT;
	pinned = descriptor_adopt(openat(folder, name, O_PATH | O_CLOEXEC));
	snprintf(path, sizeof(path), "/proc/self/fd/%d", pinned);
	if (pinned >= 0 && is_memory(AT_FDCWD, path, label))
		fd = descriptor_adopt(open(path, O_RDWR | O_CLOEXEC));
	descriptor_close(pinned);
	return fd;
}

int shm_open_memory_of(pid_t pid, const char *label)
{
	char path[PATH_SIZE];
	int fd = -ENOENT;
	DIR *folder;

	snprintf(path, sizeof(path), "/proc/%d/fd", (int)pid);
	folder = opendir(path);
	if (!folder)
		return -errno;
	for (struct dirent *entry; fd < 0 && (entry = readdir(folder));)
		fd = open_if_memory(dirfd(folder), entry->d_name, label);
	closedir(folder);
	return fd;
}

/* Each line starts as "7f00-7f80 rw-p", and the lines are in the order of their addresses. */
int shm_check_mapping(pid_t pid, const struct iovec *range, bool writing)
{
	uintptr_t next = (uintptr_t)range->iov_base;
	size_t left = range->iov_len, room = 0;
	char path[PATH_SIZE], *line = NULL;
	bool readable = false;
	FILE *maps;

	snprintf(path, sizeof(path), "/proc/%d/maps", (int)pid);
	maps = fopen(path, "re");
	if (!maps)
		return -FI_EIO;
	while (left && getline(&line, &room, maps) > 0) {
		char *rest;
		uintptr_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, &rest, 16);

		readable = true;
		if (end <= next)
			continue;
		if (start > next || rest[1 + writing] == '-')
			break;
		left -= min_size(left, end - next);
		next = end;
	}
	readable = readable && !ferror(maps);
	free(line);
	fclose(maps);
	return !left ? 0 : readable ? -FI_EACCES : -FI_EIO;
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

/* It has ended, or its id in shared memory is corrupt. */
bool shm_thread_is_gone(pid_t pid, pid_t thread)
{
	return syscall(SYS_tgkill, pid, thread, 0) && (errno == ESRCH || errno == EINVAL);
}

bool shm_thread_is_outside(struct shm_link *link, pid_t pid, pid_t thread, long call)
{
	return shm_thread_is_gone(pid, thread) || sleeps_elsewhere(link, pid, thread, call) ||
	       is_halted(link, pid, thread);
}
