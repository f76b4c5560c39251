/* See rig.h. The Makefile has the linker wrap the calls that are simulated here. */
#include "rig.h"

#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <rdma/providers/fi_log.h>

#include "base/hash.h"

#define OFFSETS 4096
/* A simulated cross-memory call can be stopped after each so many bytes. */
#define CHUNK 1024

struct rig rig;
struct rig_counts rig_counts;
struct rig_direct rig_direct;

/* Payloads are windows on this. A frame's data word has its window's offset and length. */
static char noise[FRAME_SIZE + OFFSETS];
static char sources[COPY_LIMIT][COPY_SIZE];
/* The sockets are files here, so that a corrupt socket id can name nobody else's. */
static char folder[] = "/tmp/weft-shm-XXXXXX";
static struct end *accepting;

void rig_fail(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: with seed %" PRIu64 ", this is false: %s\n", file, line, rig.seed,
		condition);
	abort();
}

/* The core. */

uint32_t fi_version(void)
{
	return FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION);
}

const char *fi_strerror(int error)
{
	return strerror(error);
}

int fi_log_enabled(const struct fi_provider *provider, enum fi_log_level level,
		   enum fi_log_subsys subsystem)
{
	return false;
}

void fi_log(const struct fi_provider *provider, enum fi_log_level level,
	    enum fi_log_subsys subsystem, const char *function, int line, const char *format, ...)
{
}

int fi_param_define(const struct fi_provider *provider, const char *name, enum fi_param_type type,
		    const char *help, ...)
{
	return 0;
}

int fi_param_get(struct fi_provider *provider, const char *name, void *value)
{
	if (strcmp(name, "socket_dir") != 0)
		return -FI_ENODATA;
	*(const char **)value = folder;
	return 0;
}

/* The engine. */

static struct end *end_of(const struct channel *channel)
{
	struct end *end = rig.ends;

	for (; end->channel != channel; end++)
		require(end + 1 < rig.ends + rig.end_count);
	return end;
}

static bool is_within(const void *start, size_t length, const void *region, size_t size)
{
	size_t offset = (uintptr_t)start - (uintptr_t)region;

	return offset <= size && length <= size - offset;
}

void link_channel_accepted(struct channel *channel)
{
	require(accepting && !accepting->channel);
	accepting->channel = channel;
}

void link_note_descriptor(struct link *link, int fd)
{
}

struct exposure link_exposure(const struct link *link)
{
	return (struct exposure){ .regions = rig_direct.regions };
}

void link_channel_writable(struct channel *channel)
{
	end_of(channel)->blocked = false;
}

void link_channel_down(struct channel *channel, int error)
{
	struct end *end = end_of(channel);

	require(error < 0 && (end->corrupt || !end->peer->channel || end->peer->error));
	end->error = error;
}

void link_transfer_done(struct channel *channel, struct transfer *transfer)
{
	struct end *end = end_of(channel);

	require(end->lent && transfer == &end->transfer);
	end->lent = false;
}

static void begin_frame(struct end *end, uint64_t control, uint64_t tag, uint64_t data)
{
	require(!end->buffer.address);
	require(end->corrupt || (tag == end->received && data / OFFSETS == frame_length(control)));
	end->data = data;
}

static void end_frame(struct end *end, const void *payload, size_t length)
{
	require(end->corrupt || !memcmp(payload, noise + end->data % OFFSETS, length));
	end->received++;
}

void link_receive(struct channel *channel, uint64_t control, uint64_t tag, uint64_t data,
		  const void *payload)
{
	const struct shm_channel *shm = shm_channel(channel);
	size_t length = frame_length(control);

	require(!shm->their_segment || is_within(payload, length, shm->their_pool, POOL_SIZE) ||
		is_within(payload, length, shm->in.lines, shm->in.capacity * sizeof(struct line)));
	begin_frame(end_of(channel), control, tag, data);
	/* The sender must leave the payload alone for as long as this call takes. */
	if (rig.yield)
		rig.yield();
	end_frame(end_of(channel), payload, length);
}

struct sink *link_receive_begin(struct channel *channel, uint64_t control, uint64_t tag,
				uint64_t data)
{
	struct end *end = end_of(channel);
	size_t length = frame_length(control);

	begin_frame(end, control, tag, data);
	end->buffer = host_buffer(malloc(length + 1), length);
	require(end->buffer.address);
	end->sink = (struct sink){ .left = length, .iov = &end->buffer, .count = 1 };
	return &end->sink;
}

void link_receive_end(struct channel *channel)
{
	struct end *end = end_of(channel);

	require(end->buffer.address && !end->sink.left);
	end_frame(end, end->buffer.address, end->buffer.length);
	free(end->buffer.address);
	end->buffer.address = NULL;
}

bool link_may_use_device(const struct channel *channel)
{
	return false;
}

void link_zcopy_done(struct channel *channel, struct zcopy *zcopy, int result)
{
	struct copy *copy = container_of(zcopy, struct copy, zcopy);
	bool declined = result == LINK_DECLINED;

	require(copy->state == COPY_GETTING && (!result || declined));
	/* A declined copy may have gaps, but nothing that was written after the revocation. */
	for (size_t i = 0; i < zcopy->length && !copy->sender->corrupt; i++)
		require(copy->target[i] == copy->contents[i] || (declined && !copy->target[i]));
	copy->state = declined ? COPY_DECLINED : COPY_DONE;
	rig_counts.declined_gets += declined;
	rig_counts.relayed_gets += !declined && !copy->read_directly;
}

/* The kernel. */

__typeof__(process_vm_readv) __wrap_process_vm_readv, __wrap_process_vm_writev;
__typeof__(poll) __wrap_poll, __real_poll;
__typeof__(clock_now) __wrap_clock_now;
__typeof__(shm_is_in_proc) __wrap_shm_is_in_proc;
__typeof__(shm_thread_is_outside) __wrap_shm_thread_is_outside;

static bool is_guard(const void *start, size_t length)
{
	for (struct end *end = rig.ends; end < rig.ends + rig.end_count; end++) {
		if (end->channel && start == &shm_channel(end->channel)->guard)
			return length == sizeof(struct guard);
	}
	return false;
}

static bool is_source(const void *start, size_t length)
{
	for (struct copy *copy = rig.copies; copy < rig.copies + COPY_LIMIT; copy++) {
		if (copy->handle && is_within(start, length, copy->source, copy->zcopy.length))
			return true;
	}
	return false;
}

static bool claim_target(const void *start, size_t length)
{
	for (struct copy *copy = rig.copies; copy < rig.copies + COPY_LIMIT; copy++) {
		if (copy->state == COPY_GETTING &&
		    is_within(start, length, copy->target, copy->zcopy.length)) {
			rig_counts.partly_relayed_gets +=
				!copy->read_directly && start != copy->target;
			copy->read_directly = true;
			return true;
		}
	}
	return false;
}

/*
 * The caller's own ranges must always be ones that it may touch. So must the peer's, unless they
 * came from corrupt memory, or are the guard of a channel that has been freed. Those are a fault.
 */
static bool read_chunk(char *local, const char *remote, size_t length, bool guard)
{
	bool valid = guard ? is_guard(remote, length) : is_source(remote, length);

	require(guard || claim_target(local, length));
	require(valid || guard || rig.ends[0].corrupt);
	if (valid)
		memcpy(local, remote, length);
	return valid;
}

/* Like the kernel, it reads the remote list once, at its start, and stops at the first fault. */
static ssize_t read_across(const struct iovec *local, const struct iovec *shared, size_t count)
{
	struct iovec remote[COPY_IOV_LIMIT + 1];
	bool going = true;
	size_t done = 0;

	require(count <= ARRAY_SIZE(remote));
	if (rig.yield)
		rig.stall();
	memcpy(remote, shared, count * sizeof(*remote));
	if (iov_length(remote, count) > SSIZE_MAX) {
		rig_counts.cancelled_reads++;
		errno = EINVAL;
		return -1;
	}
	rig.current->call = SYS_process_vm_readv;
	for (size_t i = 0; i < count && going; i++) {
		size_t length = min_size(local[i].iov_len, remote[i].iov_len);

		for (size_t at = 0, size; at < length && going; at += size) {
			if (rig.yield)
				rig.yield();
			size = min_size(length - at, CHUNK);
			going = read_chunk((char *)local[i].iov_base + at,
					   (char *)remote[i].iov_base + at, size, i == count - 1);
			done += going ? size : 0;
		}
		going = going && local[i].iov_len == remote[i].iov_len;
	}
	rig.current->call = 0;
	return (ssize_t)done;
}

ssize_t __wrap_process_vm_readv(pid_t pid, const struct iovec *local, unsigned long count,
				const struct iovec *remote, unsigned long remote_count,
				unsigned long flags)
{
	if (rig_direct.call)
		return rig_direct.call(false, local, count, remote, remote_count);
	require(count == remote_count);
	return read_across(local, remote, count);
}

ssize_t __wrap_process_vm_writev(pid_t pid, const struct iovec *local, unsigned long count,
				 const struct iovec *remote, unsigned long remote_count,
				 unsigned long flags)
{
	require(rig_direct.call);
	return rig_direct.call(true, local, count, remote, remote_count);
}

/* A pause lets the others run, and takes no time. */
int __wrap_poll(struct pollfd *fds, nfds_t count, int timeout)
{
	if (count)
		return __real_poll(fds, count, timeout);
	require(rig.yield);
	rig.yield();
	return 0;
}

/* Each reading takes a little time, so that a wait for a relay ends. */
uint64_t __wrap_clock_now(void)
{
	return rig.now += MICROSECOND / 4;
}

bool __wrap_shm_is_in_proc(pid_t pid)
{
	return true;
}

bool __wrap_shm_thread_is_outside(struct shm_link *link, pid_t pid, pid_t thread, long call)
{
	for (size_t i = 0; i < HOST_COUNT; i++) {
		if (rig.hosts[i].call == call)
			return false;
	}
	return true;
}

/* The tests' side. */

static uint64_t simulated_clock(void)
{
	return rig.now;
}

static void remove_folder(void)
{
	rmdir(folder);
}

void rig_open(uint64_t seed)
{
	static struct fi_provider provider = { .name = "shm" };
	static const struct settings settings;
	struct link_config config = { .provider = &provider, .settings = &settings };

	if (!noise[0]) {
		for (size_t i = 0; i < sizeof(noise); i++)
			noise[i] = (char)(hash_word(i) % 255 + 1);
		require(mkdtemp(folder) && !atexit(remove_folder));
	}
	rig = (struct rig){ .now = SECOND, .seed = seed };
	for (struct host *host = rig.hosts; host < rig.hosts + HOST_COUNT; host++) {
		require(!shm_open_link(&config, &host->link));
		require(!worker_create(simulated_clock, &host->link->worker));
		require(!host->link->ops->start(host->link));
	}
}

void rig_close(void)
{
	for (size_t i = 0; i < rig.end_count; i++)
		end_close(&rig.ends[i]);
	for (struct host *host = rig.hosts; host < rig.hosts + HOST_COUNT; host++) {
		struct worker *worker = host->link->worker;

		/* Now that every peer has hung up, no channel may be left holding slots. */
		for (int passes = 0; shm_link(host->link)->held_slots; passes++) {
			require(passes < 10);
			rig.now += SECOND;
			host_poll(host);
		}
		host->link->ops->close(host->link);
		require(list_empty(&worker->pollers) && heap_empty(&worker->timers));
		worker_release(worker);
	}
}

struct end *rig_connect(struct host *from, struct host *to)
{
	struct end *end = &rig.ends[rig.end_count];

	require((rig.end_count += 2) <= END_LIMIT);
	accepting = end + 1;
	*end = (struct end){ .host = from, .peer = accepting };
	*accepting = (struct end){ .host = to, .peer = end };
	require(!from->link->ops->connect(from->link, to->link->name, &end->channel));
	require(end_send(end, 0));
	for (int passes = 0; !accepting->received || !shm_channel(end->channel)->their_segment;
	     passes++) {
		require(passes < 10);
		host_poll(to);
		host_poll(from);
	}
	accepting = NULL;
	return end;
}

void host_poll(struct host *host)
{
	rig.current = host;
	worker_progress_fully(host->link->worker);
	for (struct end *end = rig.ends; end < rig.ends + rig.end_count; end++) {
		require(end->sink.left <= end->buffer.length);
		if (end->host == host && end->error)
			end_close(end);
	}
}

bool host_arm(struct host *host)
{
	struct poller *poller = &shm_link(host->link)->poller;

	return poller->arm(poller);
}

bool end_send(struct end *end, size_t length)
{
	struct channel *channel = end->channel;
	uint64_t control = frame_with_length(0, length);
	uint64_t data = length * OFFSETS + hash_word(end->sent) % OFFSETS;
	char *payload = noise + data % OFFSETS;
	size_t cut = end->sent % 4 ? 0 : length / 3;
	int result;

	if (!channel || end->blocked || end->lent)
		return false;
	end->transfer = (struct transfer){
		.control = control,
		.tag = end->sent,
		.data = data,
		.iov = { host_buffer(payload, cut), host_buffer(payload + cut, length - cut) },
		.count = 2,
	};
	result = length <= channel->send_size
			 ? channel->ops->send(channel, control, end->sent, data, payload, length)
			 : channel->ops->post(channel, &end->transfer);
	require(!result || result == LINK_PENDING || result == -FI_EAGAIN);
	end->lent = result == LINK_PENDING;
	end->blocked = result == -FI_EAGAIN;
	end->sent += !end->blocked;
	rig_counts.refused_sends += end->blocked;
	return !end->blocked;
}

static void deregister(struct copy *copy)
{
	if (copy->handle)
		shm_deregister_buffer(copy->sender->host->link, copy->handle);
	copy->handle = NULL;
}

void end_close(struct end *end)
{
	if (!end->channel)
		return;
	/* The peer may see the end before close returns. */
	end->error = -FI_ECANCELED;
	end->channel->ops->close(end->channel);
	end->channel = NULL;
	free(end->buffer.address);
	for (struct copy *copy = rig.copies; copy < rig.copies + COPY_LIMIT; copy++) {
		if (copy->sender == end)
			deregister(copy);
		else if (copy->sender == end->peer &&
			 (copy->state == COPY_OFFERED || copy->state == COPY_GETTING))
			copy->state = COPY_ABANDONED;
	}
}

/* A source has the index of the copy that first used it, so finish all copies at one time. */
struct copy *copy_offer(struct end *sender, size_t length, const struct copy *revoked)
{
	struct channel *channel = sender->channel;
	struct copy *copy = rig.copies;
	size_t index, cut = length / 4;
	struct buffer source;

	while (copy->state != COPY_UNUSED) {
		if (++copy == rig.copies + COPY_LIMIT)
			return NULL;
	}
	index = (size_t)(copy - rig.copies);
	*copy = (struct copy){
		.state = sender->peer->channel ? COPY_OFFERED : COPY_ABANDONED,
		.sender = sender,
		.source = revoked ? revoked->source : sources[index],
		.contents = noise + index,
		.zcopy = { .iov = { host_buffer(copy->target, cut),
				    host_buffer(copy->target + cut, length - cut) },
			   .count = 2,
			   .length = length },
	};
	memcpy(copy->source, copy->contents, length);
	source = host_buffer(copy->source, length);
	require(!channel->ops->register_buffer(channel, &source, false, &copy->zcopy.remote,
					       &copy->handle));
	return copy;
}

void copy_get(struct copy *copy)
{
	struct channel *channel = copy->sender->peer->channel;

	copy->state = COPY_GETTING;
	require(channel->ops->get(channel, &copy->zcopy) == LINK_PENDING);
}

void copy_revoke(struct copy *copy)
{
	struct channel *channel = copy->sender->channel;

	require(channel->ops->revoke(channel, copy->handle));
	deregister(copy);
}

void copy_finish(struct copy *copy)
{
	require(copy->state != COPY_OFFERED && copy->state != COPY_GETTING);
	deregister(copy);
	copy->state = COPY_UNUSED;
	copy->sender = NULL;
}
