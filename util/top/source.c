/* Getting snapshots from an inventory, in the two ways that protocol/inspect/inventory.h describes.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <rdma/fi_errno.h>

#include "../common/address.h"
#include "top.h"

#define WALK_ATTEMPTS 4

struct remote_reader {
	struct snapshot_reader reader;
	pid_t pid;
	int error;
};

static bool read_remote(struct snapshot_reader *reader, void *to, const void *from, size_t size)
{
	struct remote_reader *remote = container_of(reader, struct remote_reader, reader);
	ssize_t got = process_vm_readv(remote->pid, &(struct iovec){ to, size }, 1,
				       &(struct iovec){ (void *)from, size }, 1, 0);

	if (got < 0)
		remote->error = errno;
	return got == (ssize_t)size;
}

/* Replaces the address by its text. */
static bool check_address(struct snapshot_address *address, uint32_t format)
{
	char *text;

	if (address->size > sizeof(address->bytes) || address->rank < NO_RANK)
		return false;
	text = address->size ? address_text(format, address->bytes, address->size) : NULL;
	address_set_text(address, text);
	free(text);
	return true;
}

/* Gives the snapshot what `struct view` promises, or returns false. */
static bool check(struct snapshot *snapshot)
{
	struct snapshot_endpoint *endpoint = &snapshot->endpoint;
	uint32_t format = endpoint->address_format;
	bool sound = check_address(&endpoint->address, format);

	make_printable(endpoint->provider, sizeof(endpoint->provider));
	make_printable(endpoint->domain, sizeof(endpoint->domain));
	for (size_t i = 0; i < endpoint->peer_count; i++) {
		struct snapshot_peer *peer = &snapshot->peers[i];

		sound = sound && check_address(&peer->address, format);
		make_printable(peer->path, sizeof(peer->path));
		make_printable(peer->state, sizeof(peer->state));
	}
	for (size_t i = 0; i < endpoint->operation_count; i++) {
		struct snapshot_operation *operation = &snapshot->operations[i];

		sound = sound && check_address(&operation->peer, format) &&
			operation->role < SNAPSHOT_ROLES;
		make_printable(operation->state, sizeof(operation->state));
	}
	return sound;
}

/* Takes the snapshot over. Returns false for a second one of an endpoint, which it drops. */
static bool add_view(struct process *process, struct snapshot *snapshot, bool asked)
{
	struct view *view;

	for (size_t i = 0; i < process->view_count; i++) {
		if (process->views[i].snapshot.endpoint.address.identity ==
		    snapshot->endpoint.address.identity) {
			snapshot_free(snapshot);
			return false;
		}
	}
	view = process_add_view(process);
	*view = (struct view){ .snapshot = *snapshot, .time = seconds_now(), .asked = asked };
	view->layout = tag_layout_of(snapshot, process->has_open_mpi);
	if (snapshot->endpoint.last_error)
		copy_printable(view->last_error, sizeof(view->last_error),
			       fi_strerror((int)snapshot->endpoint.last_error));
	return true;
}

static void read_endpoint(struct process *process, struct snapshot_reader *reader,
			  const struct inventory_entry *entry)
{
	for (int attempt = 1; attempt <= WALK_ATTEMPTS; attempt++) {
		struct snapshot snapshot;

		if (snapshot_take(reader, entry, &snapshot) && check(&snapshot) &&
		    (!snapshot.partial || attempt == WALK_ATTEMPTS)) {
			add_view(process, &snapshot, false);
			return;
		}
		snapshot_free(&snapshot);
	}
}

/* Returns NULL, or why the process must be asked instead. An inventory that has just closed has no
 * endpoints.
 */
static const char *walk_inventory(struct process *process, const struct remote_inventory *source)
{
	struct remote_reader remote = { { read_remote }, process->pid, 0 };
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): an address in the other process */
	const struct inventory *inventory = (const struct inventory *)(uintptr_t)source->address;
	const struct inventory_entry **entries;
	ssize_t count;

	if (source->build_id != snapshot_build_id())
		return "It runs another build of the library, whose own fi_top could read it";
	entries = allocate(SNAPSHOT_ENDPOINT_LIMIT, sizeof(const struct inventory_entry *));
	count = snapshot_list(&remote.reader, inventory, entries);
	for (ssize_t i = 0; i < count; i++)
		read_endpoint(process, &remote.reader, entries[i]);
	free(entries);
	if (count >= 0 || (remote.error != EPERM && remote.error != ENOSYS))
		return NULL;
	return "Reading its memory is not allowed here: run fi_top with sudo, or after "
	       "`sudo sysctl kernel.yama.ptrace_scope=0`, or in a container that has SYS_PTRACE";
}

/* The process may have reused the descriptor number, so check the file before opening it. */
static int open_theirs(pid_t pid, uint64_t number, const char *link, mode_t type)
{
	char path[64], found[sizeof(((struct remote_inventory *)NULL)->link)] = "";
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

/* Drains the query pipe, and frees the answers' memory. */
static bool empty_both(struct remote_inventory *source)
{
	char bytes[4096];

	(void)!read(source->query_pipe, bytes, sizeof(bytes));
	return !ftruncate(source->answers, 0);
}

static void stop_asking(struct remote_inventory *source)
{
	if (source->sent)
		empty_both(source);
	if (source->answers >= 0)
		close(source->answers);
	if (source->query_pipe >= 0)
		close(source->query_pipe);
	source->answers = source->query_pipe = -1;
	source->sent = false;
}

void source_read(struct process *process, struct remote_inventory *source, bool ask)
{
	char pipe[64];

	if (source->version != SNAPSHOT_VERSION) {
		note_problem(process,
			     "its library reports in format %" PRIu64 ", and this fi_top reads %d; "
			     "use the fi_top that came with that library",
			     source->version, SNAPSHOT_VERSION);
		return;
	}
	source->why_asked = ask ? "Try without --ask" : walk_inventory(process, source);
	if (!source->why_asked)
		return;
	snprintf(pipe, sizeof(pipe), "pipe:[%" PRIu64 "]", source->pipe_inode);
	source->answers =
		open_theirs(process->pid, (uint64_t)source->number, source->link, S_IFREG);
	source->query_pipe = open_theirs(process->pid, source->pipe_number, pipe, S_IFIFO);
	if (source->answers < 0 || source->query_pipe < 0) {
		note_problem(
			process, "cannot ask it: %s. %s",
			strerror(source->query_pipe < 0 ? -source->query_pipe : -source->answers),
			source->why_asked);
		stop_asking(source);
	}
}

static bool take(struct remote_inventory *source, off_t *offset, void *to, size_t size)
{
	bool whole = pread(source->answers, to, size, *offset) == (ssize_t)size;

	*offset += (off_t)size;
	return whole;
}

/* Returns 1 for an answer, 0 if the next is not all there yet, and -1 for nonsense. */
static int take_answer(struct remote_inventory *source, struct snapshot *snapshot)
{
	struct snapshot_endpoint *head = &snapshot->endpoint;
	off_t offset = source->offset;

	*snapshot = (struct snapshot){ 0 };
	if (!take(source, &offset, head, sizeof(*head)))
		return 0;
	if (head->version != SNAPSHOT_VERSION || head->peer_count > SNAPSHOT_PEER_LIMIT ||
	    head->operation_count > SNAPSHOT_OPERATION_LIMIT)
		return -1;
	snapshot->peers = allocate(head->peer_count, sizeof(*snapshot->peers));
	snapshot->operations = allocate(head->operation_count, sizeof(*snapshot->operations));
	if (!take(source, &offset, snapshot->peers, head->peer_count * sizeof(*snapshot->peers)) ||
	    !take(source, &offset, snapshot->operations,
		  head->operation_count * sizeof(*snapshot->operations)))
		return 0;
	source->offset = offset;
	return check(snapshot) ? 1 : -1;
}

bool source_listen(struct process *process, struct remote_inventory *source)
{
	struct snapshot snapshot;
	int result;

	if (source->answers < 0)
		return true;
	if (!source->sent) {
		source->sent = !flock(source->answers, LOCK_EX | LOCK_NB) && empty_both(source) &&
			       write(source->query_pipe, "?", 1) == 1;
		return false;
	}
	while ((result = take_answer(source, &snapshot)) > 0) {
		source->expected = snapshot.endpoint.inventory_count;
		source->heard += add_view(process, &snapshot, true);
	}
	snapshot_free(&snapshot);
	if (result < 0)
		note_problem(process, "its answer is malformed. %s", source->why_asked);
	else if (!source->heard || source->heard < source->expected)
		return false;
	stop_asking(source);
	return true;
}

void source_give_up(struct process *process, struct remote_inventory *source)
{
	if (source->answers < 0)
		return;
	process->silent = source->sent;
	if (!source->sent)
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
