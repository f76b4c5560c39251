/* The buffers that a sender lends to a peer for its gets: registering them, and taking them back.
 */
#include <poll.h>
#include <stdlib.h>
#include <sys/syscall.h>

#include "shm/channel.h"

/*
 * The most registrations to search for a requested range. Requests come roughly in the order of
 * registration, and the receiver copies for itself what we do not find.
 */
#define SEARCH_LIMIT 256
/* How long to wait for a read by a peer that /proc does not show, and that may be stopped. */
#define UNSEEN_READ_TIME SECOND
/* The same for a copy by a device, whose end /proc never shows. */
#define DEVICE_COPY_TIME (10 * SECOND)

struct registration {
	struct list entry;
	struct iovec buffer;	    /* empty for device memory */
	unsigned int *export_count; /* NULL for host memory */
};

int shm_register_buffer(struct channel *base, const struct buffer *buffer, enum buffer_use use,
			struct remote_buffer *key, void **handle)
{
	struct shm_channel *channel = shm_channel(base);
	struct registration *registration;
	bool on_host = buffer_is_host(buffer);

	if (on_host && use == PEER_PUTS_READ)
		return -FI_EOPNOTSUPP;
	/* Before the segment has come, the peer learns of a revoke only after it has read. */
	if ((use == PEER_GETS_WRITE || !on_host) && !channel->their_segment)
		return -FI_EAGAIN;
	registration = malloc(sizeof(*registration));
	if (!registration)
		return -FI_ENOMEM;
	*registration = (struct registration){ 0 };
	if (likely(on_host)) {
		registration->buffer =
			(struct iovec){ buffer_host_address(buffer), buffer->length };
		*key = (struct remote_buffer){ (uintptr_t)buffer->address, channel->guard.epoch };
	} else if (!(registration->export_count = shm_export(channel, buffer, key))) {
		free(registration);
		return -FI_EOPNOTSUPP;
	}
	list_append(&channel->registrations, &registration->entry);
	shm_add_to_copying(channel);
	*handle = registration;
	return 0;
}

void shm_deregister_buffer(struct link *link, void *handle)
{
	struct registration *registration = handle;

	if (registration->export_count)
		--*registration->export_count;
	list_remove(&registration->entry);
	free(registration);
}

/*
 * Returns when the peer can read no more in its current process_vm_readv. The call takes its
 * sources from the peer's segment, and refuses a negative length, so we write one there. Then only
 * a call that has already begun can read, and we wait for its end. It may wait for a processor or a
 * page for any length of time, but no signal stops it midway.
 */
static void await_reader(struct shm_channel *channel)
{
	struct shm_link *link = shm_link(channel->base.link);
	struct side *theirs = channel->theirs;
	/* These loads pair with the stores in read_peer(), and in ipc.c. */
	pid_t thread = atomic_load(&theirs->reading_thread);
	uint64_t deadline;
	bool visible;

	if (!thread)
		return;
	*(volatile size_t *)&channel->their_segment->sources[0].iov_len |= ~(SIZE_MAX >> 1);
	atomic_thread_fence(memory_order_seq_cst);
	visible = thread != DEVICE_COPYING && shm_is_in_proc(channel->pid);
	deadline = clock_now() + (thread == DEVICE_COPYING ? DEVICE_COPY_TIME : UNSEEN_READ_TIME);
	while (atomic_load(&theirs->reading_thread) == thread && !shm_peer_is_gone(channel) &&
	       (visible ? !shm_thread_is_outside(link, channel->pid, thread, SYS_process_vm_readv)
			: clock_now() < deadline))
		poll(NULL, 0, 1);
}

/* Revokes all of the channel's registrations. The data of the others then goes as frames. */
bool shm_revoke(struct channel *base, void *handle)
{
	struct shm_channel *channel = shm_channel(base);

	channel->guard.epoch++;
	/*
	 * A peer that reads the program's next writes to the buffer must then read the new epoch.
	 */
	atomic_thread_fence(memory_order_seq_cst);
	/* Pairs with the load in read_peer(). */
	if (channel->rings)
		atomic_store(&channel->ours->epoch, channel->guard.epoch);
	if (channel->their_segment)
		await_reader(channel);
	return true;
}

bool shm_is_registered(const struct shm_channel *channel, const struct iovec *iov)
{
	size_t searched = 0;

	list_for_each(&channel->registrations, struct registration, registration, entry) {
		size_t offset = (uintptr_t)iov->iov_base - (uintptr_t)registration->buffer.iov_base;
		size_t length = registration->buffer.iov_len;

		if (offset <= length && iov->iov_len <= length - offset)
			return true;
		if (++searched == SEARCH_LIMIT)
			break;
	}
	return false;
}
