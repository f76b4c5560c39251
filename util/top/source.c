/* Getting surveys from a roster, in the two ways that protocol/inspect/roster.h describes. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "top.h"

#define WALK_ATTEMPTS 4

struct remote_reader {
	struct survey_reader reader;
	pid_t pid;
	int error;
};

static bool read_remote(struct survey_reader *reader, void *to, const void *from, size_t size)
{
	struct remote_reader *remote = container_of(reader, struct remote_reader, reader);
	ssize_t got = process_vm_readv(remote->pid, &(struct iovec){ to, size }, 1,
				       &(struct iovec){ (void *)from, size }, 1, 0);

	if (got < 0)
		remote->error = errno;
	return got == (ssize_t)size;
}

static bool check_address(struct survey_address *address, uint32_t format)
{
	if (address->size > sizeof(address->bytes))
		return false;
	if (format == FI_ADDR_STR && address->size)
		make_printable((char *)address->bytes, address->size);
	return true;
}

/* Gives the survey what `struct view` promises, or returns false. */
static bool check(struct survey *survey)
{
	struct survey_endpoint *endpoint = &survey->endpoint;
	uint32_t format = endpoint->address_format;
	bool sound = check_address(&endpoint->address, format);

	make_printable(endpoint->provider, sizeof(endpoint->provider));
	make_printable(endpoint->domain, sizeof(endpoint->domain));
	for (size_t i = 0; i < endpoint->peer_count; i++) {
		struct survey_peer *peer = &survey->peers[i];

		sound = sound && check_address(&peer->address, format);
		make_printable(peer->path, sizeof(peer->path));
		make_printable(peer->state, sizeof(peer->state));
	}
	for (size_t i = 0; i < endpoint->operation_count; i++) {
		struct survey_operation *operation = &survey->operations[i];

		sound = sound && check_address(&operation->peer, format) &&
			operation->role < SURVEY_ROLES;
		make_printable(operation->state, sizeof(operation->state));
	}
	return sound;
}

/* Takes the survey over. Returns false for a second one of an endpoint, which it drops. */
static bool add_view(struct process *process, struct survey *survey, bool asked)
{
	for (size_t i = 0; i < process->view_count; i++) {
		if (process->views[i].survey.endpoint.identity == survey->endpoint.identity) {
			survey_free(survey);
			return false;
		}
	}
	process->views = enlarge(process->views, process->view_count, sizeof(*process->views));
	process->views[process->view_count++] =
		(struct view){ .survey = *survey, .time = seconds_now(), .asked = asked };
	return true;
}

static void walk_port(struct process *process, struct survey_reader *reader,
		      const struct transport *port)
{
	for (int attempt = 1; attempt <= WALK_ATTEMPTS; attempt++) {
		struct survey survey;

		if (survey_take(reader, port, &survey) && check(&survey) &&
		    (!survey.partial || attempt == WALK_ATTEMPTS)) {
			add_view(process, &survey, false);
			return;
		}
		survey_free(&survey);
	}
}

/* Returns NULL, or why its memory is of no use. A roster that has just closed has no endpoints. */
static const char *walk_roster(struct process *process, const struct source *source)
{
	struct remote_reader remote = { { read_remote }, process->pid, 0 };
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): an address in the other process */
	const struct roster *roster = (const struct roster *)(uintptr_t)source->address;
	const struct transport **ports;
	ssize_t count;

	if (source->layout != survey_layout())
		return "It runs another build of the library, whose own fi_top could read it";
	ports = allocate(SURVEY_ENDPOINT_LIMIT, sizeof(const struct transport *));
	count = survey_transports(&remote.reader, roster, ports, SURVEY_ENDPOINT_LIMIT);
	for (ssize_t i = 0; i < count; i++)
		walk_port(process, &remote.reader, ports[i]);
	free(ports);
	if (count >= 0 || (remote.error != EPERM && remote.error != ENOSYS))
		return NULL;
	return "Reading its memory is not allowed here: run fi_top with sudo, or after "
	       "`sudo sysctl kernel.yama.ptrace_scope=0`, or in a container that has SYS_PTRACE";
}

/* The number may have a new owner by now, so the file is checked before it is really opened. */
static int open_theirs(pid_t pid, uint64_t number, const char *link, mode_t type)
{
	char path[64], found[sizeof(((struct source *)NULL)->link)] = "";
	struct stat status;
	int handle, fd = -1, error = ENOENT;

	snprintf(path, sizeof(path), "/proc/%d/fd/%" PRIu64, pid, number);
	handle = open(path, O_PATH | O_CLOEXEC);
	if (handle < 0)
		return -errno;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", handle);
	if (readlink(path, found, sizeof(found) - 1) > 0 && !strcmp(found, link) &&
	    !fstat(handle, &status) && (status.st_mode & S_IFMT) == type) {
		fd = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
		error = errno;
	}
	close(handle);
	return fd < 0 ? -error : fd;
}

/* Withdraws the question, and gives the answers' memory back. */
static bool empty_both(struct source *source)
{
	char bytes[4096];

	(void)!read(source->bell, bytes, sizeof(bytes));
	return !ftruncate(source->answers, 0);
}

static void stop_asking(struct source *source)
{
	if (source->rung)
		empty_both(source);
	if (source->answers >= 0)
		close(source->answers);
	if (source->bell >= 0)
		close(source->bell);
	source->answers = source->bell = -1;
	source->rung = false;
}

void source_read(struct process *process, struct source *source, bool ask)
{
	char pipe[64];

	if (source->version != SURVEY_VERSION) {
		note_problem(process,
			     "its library reports in format %" PRIu64 ", and this fi_top reads %d; "
			     "use the fi_top that came with that library",
			     source->version, SURVEY_VERSION);
		return;
	}
	source->why_asked = ask ? "Try without --ask" : walk_roster(process, source);
	if (!source->why_asked)
		return;
	snprintf(pipe, sizeof(pipe), "pipe:[%" PRIu64 "]", source->bell_inode);
	source->answers =
		open_theirs(process->pid, (uint64_t)source->number, source->link, S_IFREG);
	source->bell = open_theirs(process->pid, source->bell_number, pipe, S_IFIFO);
	if (source->answers < 0 || source->bell < 0) {
		note_problem(process, "cannot ask it: %s. %s",
			     strerror(source->bell < 0 ? -source->bell : -source->answers),
			     source->why_asked);
		stop_asking(source);
	}
}

static bool take(struct source *source, off_t *offset, void *to, size_t size)
{
	bool whole = pread(source->answers, to, size, *offset) == (ssize_t)size;

	*offset += (off_t)size;
	return whole;
}

/* Returns 1 for an answer, 0 if the next is not all there yet, and -1 for nonsense. */
static int take_answer(struct source *source, struct survey *survey)
{
	struct survey_endpoint *head = &survey->endpoint;
	off_t offset = source->offset;

	*survey = (struct survey){ 0 };
	if (!take(source, &offset, head, sizeof(*head)))
		return 0;
	if (head->version != SURVEY_VERSION || head->peer_count > SURVEY_PEER_LIMIT ||
	    head->operation_count > SURVEY_OPERATION_LIMIT)
		return -1;
	survey->peers = allocate(head->peer_count, sizeof(*survey->peers));
	survey->operations = allocate(head->operation_count, sizeof(*survey->operations));
	if (!take(source, &offset, survey->peers, head->peer_count * sizeof(*survey->peers)) ||
	    !take(source, &offset, survey->operations,
		  head->operation_count * sizeof(*survey->operations)))
		return 0;
	source->offset = offset;
	return check(survey) ? 1 : -1;
}

bool source_listen(struct process *process, struct source *source)
{
	struct survey survey;
	int result;

	if (source->answers < 0)
		return true;
	if (!source->rung) {
		source->rung = !flock(source->answers, LOCK_EX | LOCK_NB) && empty_both(source) &&
			       write(source->bell, "?", 1) == 1;
		return false;
	}
	while ((result = take_answer(source, &survey)) > 0) {
		source->expected = survey.endpoint.roster_count;
		source->heard += add_view(process, &survey, true);
	}
	survey_free(&survey);
	if (result < 0)
		note_problem(process, "its answer is malformed. %s", source->why_asked);
	else if (!source->heard || source->heard < source->expected)
		return false;
	stop_asking(source);
	return true;
}

void source_give_up(struct process *process, struct source *source)
{
	if (source->answers < 0)
		return;
	if (!source->rung)
		note_problem(process, "another fi_top is asking it, and has not finished");
	else if (source->heard)
		note_problem(process,
			     "%zu of %zu endpoints did not answer, so nothing polls them. %s",
			     source->expected - source->heard, source->expected, source->why_asked);
	else
		note_problem(process,
			     "it did not answer, so it is neither polling nor waiting in the "
			     "library. %s",
			     source->why_asked);
	stop_asking(source);
}
