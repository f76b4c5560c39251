/*
 * Checks, clocks, memory and child processes for a running case.
 *
 * Nothing here takes a lock or orders memory, so the harness hides no race from ThreadSanitizer.
 */
#include "harness.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>

#include "runner.h"

static _Thread_local struct {
	const char *file;
	int line;
	char row[160];
} place;

bool on_bare_queue_pair(void)
{
	return config.type == FI_EP_MSG && provider_is("verbs");
}

bool provider_is(const char *name)
{
	size_t len = strcspn(config.provider, ";");

	return len == strlen(name) && !strncmp(config.provider, name, len);
}

void mark(const char *file, int line)
{
	place.file = file;
	place.line = line;
}

void trying(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(place.row, sizeof(place.row), format, arguments);
	va_end(arguments);
}

static const char *base_name(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

void fail_at(const char *file, int line, const char *format, ...)
{
	va_list arguments;

	printf("  %s:%d: ", base_name(file), line);
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	if (place.file && (place.line != line || strcmp(place.file, file) != 0))
		printf(" (at or after %s:%d)", base_name(place.file), place.line);
	if (place.row[0])
		printf(" [%s]", place.row);
	printf("\n");
	fflush(stdout);
	_exit(EXIT_FAILURE);
}

void skip(const char *format, ...)
{
	va_list arguments;

	printf("skip %s: ", running_test->name);
	va_start(arguments, format);
	vprintf(format, arguments);
	va_end(arguments);
	printf("\n");
	fflush(stdout);
	_exit(EXIT_SKIPPED);
}

void check_among(const char *file, int line, const char *text, int64_t got, const int64_t *wanted,
		 size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (got == wanted[i])
			return;
	fail_at(file, line, "%s is %" PRId64 " (%s), not %" PRId64 "%s", text, got,
		got < 0 && got > -1000 ? fi_strerror((int)-got) : "a number", wanted[0],
		count > 1 ? " or its like" : "");
}

void check_equal(const char *file, int line, const char *text, int64_t got, int64_t wanted)
{
	check_among(file, line, text, got, &wanted, 1);
}

int64_t now_ms(void)
{
	struct timespec time;

	clock_gettime(CLOCK_BOOTTIME, &time);
	return (int64_t)time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

int scaled(int ms)
{
	return ms * (int)config.scale;
}

int64_t deadline_in(int ms)
{
	return now_ms() + scaled(ms);
}

void sleep_ms(int ms)
{
	struct timespec left = { ms / 1000, ms % 1000 * 1000000L };

	while (nanosleep(&left, &left) && errno == EINTR)
		continue;
}

void allow_seconds(unsigned seconds)
{
	alarm(seconds * config.scale);
}

void set_number(const char *name, long long value)
{
	char text[24];

	snprintf(text, sizeof(text), "%lld", value);
	OK(setenv(name, text, 1));
}

/* A linear congruential step. Its high half is the good one. */
uint64_t next_random(uint64_t *state)
{
	*state = *state * 6364136223846793005ULL + 1442695040888963407ULL;
	return *state >> 32;
}

/* Blocks stay on a list, so that whatever LeakSanitizer reports is the library's. */
void *allocate(size_t size)
{
	struct block {
		struct block *next;
		max_align_t data[];
	};
	static struct block *_Atomic blocks;
	struct block *block = calloc(1, sizeof(*block) + size);

	CHECK(block);
	block->next = atomic_exchange_explicit(&blocks, block, memory_order_relaxed);
	return block->data;
}

bool in_child(struct process *process)
{
	pid_t parent = getpid();
	int ends[2];

	OK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
	fflush(stdout);
	process->pid = fork();
	CHECK(process->pid >= 0);
	process->stream = ends[!process->pid];
	close(ends[!!process->pid]);
	if (process->pid)
		return false;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	/* The first process of a pid namespace sees its parent as 0. */
	if (getppid() != parent && getppid() != 0)
		_exit(EXIT_FAILURE);
	forget_nodes();
	return true;
}

void leave(void)
{
	close_nodes();
	fflush(stdout);
	_exit(EXIT_SUCCESS);
}

void tell(struct process *process, const void *data, size_t len)
{
	ssize_t sent;

	do
		sent = send(process->stream, data, len, MSG_NOSIGNAL);
	while (sent < 0 && errno == EINTR);
	EQUAL(sent, len);
}

void hear(struct process *process, void *data, size_t len)
{
	for (size_t have = 0; have < len;) {
		ssize_t got = recv(process->stream, (char *)data + have, len - have, MSG_DONTWAIT);

		if (got > 0) {
			have += (size_t)got;
		} else if (got < 0 && (errno == EAGAIN || errno == EINTR)) {
			progress();
		} else {
			if (process->pid)
				reap(process);
			FAIL("the other process ended early");
		}
	}
}

void synchronize(struct process *process)
{
	char token = 0;

	tell(process, &token, 1);
	hear(process, &token, 1);
}

void reap(struct process *process)
{
	int status = 0;

	while (waitpid(process->pid, &status, WNOHANG) == 0)
		progress();
	close(process->stream);
	if (WIFSIGNALED(status))
		FAIL("a child died: %s", strsignal(WTERMSIG(status)));
	if (WEXITSTATUS(status) == EXIT_SKIPPED)
		_exit(EXIT_SKIPPED);
	if (WEXITSTATUS(status))
		FAIL("a child failed");
}

void kill_child(struct process *process)
{
	int status = 0;

	OK(kill(process->pid, SIGKILL));
	while (waitpid(process->pid, &status, 0) < 0)
		EQUAL(errno, EINTR);
	close(process->stream);
	if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
		FAIL("a child ended before it was killed");
}
