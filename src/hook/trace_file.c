/* Creating the trace file, and moving a window over it as it grows. */
#include "hook/trace_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/escape.h"
#include "hook/reporter.h"

#define WINDOW_SIZE ((size_t)256 << 10)
#define LEAST_SIZE ((size_t)16 << 10)
/* The window always has this much left, for the event that counts those that were dropped. */
#define RESERVE 1024
#define COUNT_WIDTH 20
#define HOST_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"

enum file_state {
	FILE_UNMADE,
	FILE_OPEN,
	FILE_FULL,
	FILE_ENDED,
};

static struct {
	struct hook_mutex mutex;
	enum file_state state;
	int pid;
	int fd;
	size_t limit;
	size_t length; /* of the JSON, with its closing bracket and line end */
	size_t size;   /* with the spaces that follow; the window ends there */
	char *window;
	size_t window_offset;
	uint64_t dropped;
	char *dropped_digits; /* in the window */
	int drop_error;
	char path[PATH_MAX]; /* the folder, until the file is made */
} file = { .mutex = HOOK_MUTEX_INITIALIZER };

void trace_file_configure(const char *folder, size_t size_limit)
{
	struct text path = text_in(file.path, sizeof(file.path));
	struct rlimit most;

	hook_trace_folder(&path, folder);
	file.pid = getpid();
	file.limit = max_size(size_limit, LEAST_SIZE);
	/* Writing past `ulimit -f` would raise SIGXFSZ. */
	if (!getrlimit(RLIMIT_FSIZE, &most) && most.rlim_cur < file.limit)
		file.limit = most.rlim_cur;
}

int trace_file_pid(void)
{
	return file.pid;
}

/* Writing first makes a full disk an error here, and not a SIGBUS in the mapping. */
static int fill_with_spaces(size_t from, size_t to)
{
	char spaces[8192];

	memset(spaces, ' ', sizeof(spaces));
	while (from < to) {
		ssize_t written =
			pwrite(file.fd, spaces, min_size(sizeof(spaces), to - from), (off_t)from);

		if (written < 0 && errno != EINTR)
			return errno;
		from += written < 0 ? 0 : (size_t)written;
	}
	return 0;
}

static void unmap_window(void)
{
	if (file.window)
		munmap(file.window, file.size - file.window_offset);
	file.window = NULL;
}

/* Returns 0 or an errno, after which the old window is still there. */
static int make_room(size_t length)
{
	size_t needed = file.length + length + RESERVE, offset, size;
	char *window;
	int error;

	if (needed <= file.size)
		return 0;
	if (needed > file.limit)
		return EFBIG;
	/* The closing bracket must be inside. */
	offset = (max_size(file.length, 2) - 2) & ~((size_t)sysconf(_SC_PAGESIZE) - 1);
	size = min_size(offset + WINDOW_SIZE, file.limit);
	error = fill_with_spaces(file.size, size);
	if (error)
		return error;
	window = mmap(NULL, size - offset, PROT_READ | PROT_WRITE, MAP_SHARED, file.fd,
		      (off_t)offset);
	if (window == MAP_FAILED)
		return errno;
	madvise(window, size - offset, MADV_DONTFORK);
	unmap_window();
	file.window = window;
	file.window_offset = offset;
	file.size = size;
	return 0;
}

/* Returns where the event ends. */
static char *place(const struct event *event)
{
	char *start = file.window + (file.length - file.window_offset), *at = start;

	if (!file.length)
		*at++ = '[';
	at = mempcpy(at, event->text, event->length);
	at[0] = ']';
	at[1] = '\n';
	/* The event is in memory before the comma, in the eyes of a signal that kills us. */
	atomic_signal_fence(memory_order_seq_cst);
	if (file.length)
		start[-2] = ',';
	file.length += (size_t)(at + 2 - start);
	return at;
}

/* Processes have the same monotonic clock if they have the same boot and time namespace. */
static void describe_clock(struct text *text, const char *host)
{
	int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
	char boot[37] = "", namespace[64] = "";

	if (fd >= 0) {
		(void)!read(fd, boot, sizeof(boot) - 1);
		close(fd);
	}
	(void)!readlink("/proc/self/ns/time", namespace, sizeof(namespace) - 1);
	text_add(text, "%s %s", *boot ? boot : host, namespace);
}

static void place_header(const struct reporter *self)
{
	char buffer[256];
	struct text clock = text_in(buffer, sizeof(buffer));
	struct event event;

	describe_clock(&clock, self->host);
	event_start(&event, EVENT_METADATA, "process_name", (struct moment){ 0, file.pid }, 0);
	event_text(&event, "name", self->title);
	event_number(&event, "weft_trace", TRACE_VERSION);
	if (self->rank != NO_RANK)
		event_number(&event, "rank", (uint64_t)self->rank);
	event_text(&event, "host", self->host);
	event_text(&event, "clock", buffer);
	/* In nanoseconds: the time of day at which that clock read 0. */
	event_number(&event, "clock_start", clock_read(CLOCK_REALTIME) - clock_now());
	event_finish(&event);
	place(&event);
}

/* Failures show when the file is made. Many ranks may be making the same folders. */
static void make_folders(char *path)
{
	for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(path, 0777);
		*slash = '/';
	}
}

/* The name is new and unpredictable, so a link that another user has planted is never followed. */
static int create(const struct reporter *self)
{
	struct text path = { file.path, sizeof(file.path), strlen(file.path) };
	size_t name_start = path.length + 1;

	text_add(&path, "/");
	if (self->rank == NO_RANK)
		text_add(&path, "process-");
	else
		text_add(&path, "rank%d-", self->rank);
	/* A host's name may hold anything. This leaves out its domain, too. */
	text_add(&path, "%.*s-%d-XXXXXX" TRACE_SUFFIX, (int)strspn(self->host, HOST_LETTERS),
		 self->host, file.pid);
	if (path.length == path.size - 1)
		return ENAMETOOLONG;
	make_folders(file.path);
	file.fd = descriptor_adopt(mkostemps(file.path, strlen(TRACE_SUFFIX), O_CLOEXEC));
	if (file.fd >= 0)
		return 0;
	file.path[name_start - 1] = '\0';
	return -file.fd;
}

static void open_file(void)
{
	char shown[512];
	struct reporter self;
	int error;

	reporter_identify(&self);
	error = create(&self);
	if (!error && (error = make_room(EVENT_LIMIT))) {
		unlink(file.path);
		descriptor_close(file.fd);
	}
	file.state = error ? FILE_ENDED : FILE_OPEN;
	if (error)
		reporter_tell("writes no trace: %s: %s; set FI_WEFT_TRACE_DIR to a folder that it "
			      "can write to",
			      escape_json(shown, sizeof(shown), file.path), strerror(error));
	else
		place_header(&self);
}

static const char *drop_reason(void)
{
	return file.drop_error == EFBIG ? "the file reached FI_WEFT_TRACE_SIZE, or ulimit -f"
					: strerror(file.drop_error);
}

static void start_dropping(int error)
{
	struct event event;

	file.state = FILE_FULL;
	file.drop_error = error;
	event_start(&event, EVENT_MARK, "dropped from here on", hook_now(), 0);
	event_text(&event, "reason", drop_reason());
	event_number(&event, "events", 0);
	memset(event.text + event.length, ' ', COUNT_WIDTH - 1);
	event.length += COUNT_WIDTH - 1;
	event_finish(&event);
	file.dropped_digits = place(&event) - strlen("}}") - COUNT_WIDTH;
}

static void append(const struct event *event)
{
	char digits[COUNT_WIDTH + 1];
	int error;

	if (file.state == FILE_UNMADE)
		open_file();
	if (file.state == FILE_OPEN && (error = make_room(event->length + 2)))
		start_dropping(error);
	if (file.state == FILE_OPEN)
		place(event);
	else if (file.state == FILE_FULL)
		memcpy(file.dropped_digits, digits,
		       (size_t)snprintf(digits, sizeof(digits), "%" PRIu64, ++file.dropped));
}

void trace_file_append(const struct event *event)
{
	/* Links read errno after some of their upcalls. */
	int saved_errno = errno;

	if (hook_mutex_take(&file.mutex)) {
		append(event);
		hook_mutex_release(&file.mutex);
	}
	errno = saved_errno;
}

void trace_file_conclude(void)
{
	struct event event;

	if (!event_start(&event, EVENT_MARK, "closed", hook_now(), 0) ||
	    !hook_mutex_take(&file.mutex))
		return;
	event_finish(&event);
	if (file.state == FILE_OPEN)
		append(&event);
	if (file.state == FILE_FULL)
		reporter_tell("dropped the last %" PRIu64 " events of its trace: %s", file.dropped,
			      drop_reason());
	hook_mutex_release(&file.mutex);
}

void trace_file_close(void)
{
	if (!hook_mutex_take(&file.mutex))
		return;
	if (file.window) {
		unmap_window();
		(void)!ftruncate(file.fd, (off_t)file.length);
		descriptor_close(file.fd);
	}
	file.state = FILE_ENDED;
	hook_mutex_release(&file.mutex);
}

/* The child has neither the window nor the descriptor. */
void trace_file_forget(void)
{
	memset(&file, 0, sizeof(file));
	hook_mutex_init(&file.mutex);
}
