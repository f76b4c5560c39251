/*
 * Opening and closing a channel, and handling the events of its socket. The connector may send at
 * once: frames go by the socket until setup.c has passed the shared memory.
 */
#include "shm/channel.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/descriptor.h"
#include "base/hash.h"

/*
 * An eager message needs no RTS, and its sender need not wait. But the pool serves all peers, and
 * holds only eight messages of this size.
 */
#define EAGER_SIZE (POOL_SIZE / 8)
#define WAKE_UPS_PER_TURN 16

void shm_channel_announce(struct shm_channel *channel)
{
	if (channel->announced)
		return;
	channel->announced = true;
	link_channel_accepted(&channel->base);
}

void shm_channel_fail(struct shm_channel *channel, int error)
{
	/* Only the engine logs a channel's end and closes it, so it must know of the channel. */
	shm_channel_announce(channel);
	channel->failed = true;
	channel->limit = 0;
	link_channel_down(&channel->base, error);
}

void shm_channel_lose(struct shm_channel *channel)
{
	if (channel->closed) {
		shm_channel_free(channel);
		return;
	}
	shm_channel_announce(channel);
	/* It may have died in the middle of a recall. */
	if (channel->rings)
		atomic_store(&channel->ours->gate, 0);
	shm_receive(channel, channel->in.capacity);
	shm_reclaim(channel, true);
	shm_end_relay(channel, true);
	shm_channel_fail(channel, -FI_ECONNRESET);
}

int shm_watch_socket(struct shm_channel *channel)
{
	bool wants_room = channel->socket_blocked && !channel->waits_for_peer;

	if (channel->socket.fd < 0)
		return 0;
	return worker_watch(channel->base.link->worker, &channel->socket,
			    channel->starved ? 0 : EPOLLIN | (wants_room ? EPOLLOUT : 0));
}

/* Returns true at the end of the stream. */
static bool discard_wake_ups(int fd)
{
	int error = 0;

	for (int i = 0; i < WAKE_UPS_PER_TURN && !error; i++)
		error = shm_socket_skip(fd);
	return error && error != -EAGAIN;
}

static void socket_ready(struct watch *watch, uint32_t events)
{
	struct shm_channel *channel = container_of(watch, struct shm_channel, socket);

	/* Our descriptors go first, or a steady stream of frames would never leave room for them.
	 */
	if ((events & EPOLLOUT) && channel->socket_blocked) {
		shm_share(channel);
		shm_unblock_socket(channel);
	}
	if (!channel->their_segment && !channel->closed)
		shm_read_socket(channel);
	if (!channel->their_segment && !channel->closed)
		return;
	if (!discard_wake_ups(watch->fd))
		shm_schedule_poll(channel); /* a peer without our segment has no doorbell */
	else if (!shm_follow_parking(channel))
		shm_channel_lose(channel);
}

void shm_channel_free(struct shm_channel *channel)
{
	struct shm_link *link = shm_link(channel->base.link);

	shm_reclaim(channel, true);
	shm_end_relay(channel, true);
	shm_end_setup(channel);
	shm_forget_parked(channel);
	shm_forget_target(channel);
	task_cancel(&channel->wake_up);
	worker_watch(link->base.worker, &channel->socket, 0);
	descriptor_close(channel->socket.fd);
	if (channel->rings)
		munmap(channel->rings, channel->rings_size);
	if (channel->their_segment)
		shm_unmap_segment(channel);
	link->large_count -= channel->rings_size == LARGE_RINGS;
	link->channels[channel->number] = NULL;
	link->first_gap = min_size(link->first_gap, channel->number);
	free(channel->stale);
	free(channel);
}

static void close_channel(struct channel *base)
{
	struct shm_channel *channel = shm_channel(base);

	if (!list_empty(&channel->registrations))
		shm_revoke(base, NULL);
	/* Any copy that the peer makes from our memory from now on fails its check of the guard. */
	explicit_bzero(&channel->guard, sizeof(channel->guard));
	channel->closed = channel->failed = true;
	list_remove(&channel->blocked_entry);
	list_remove(&channel->copying_entry);
	list_remove(&channel->registrations); /* they are deregistered later */
	shm_end_setup(channel);
	shm_close_imports(channel);
	shm_make_cold(channel);
	/* Pairs with the load in park.c. */
	if (channel->rings)
		atomic_store(&channel->ours->state, SIDE_CLOSED);
	/* Slots that the peer has yet to read stay held, and the channel with them. */
	if (!shm_peer_still_reads(channel)) {
		shm_channel_free(channel);
	} else if (channel->socket.fd >= 0) {
		shutdown(channel->socket.fd, SHUT_WR);
		shm_watch_socket(channel);
	}
}

static bool drained(struct channel *base)
{
	return !shm_channel(base)->pending;
}

static int describe(struct channel *base, char *text, size_t size)
{
	pid_t pid = shm_channel(base)->pid;

	if (!pid)
		return snprintf(text, size, "%s to another pid namespace", base->link->name);
	return snprintf(text, size, "%s to process %d", base->link->name, (int)pid);
}

static const struct channel_ops channel_ops = {
	.send = shm_send,
	.post = shm_post,
	.drained = drained,
	.close = close_channel,
	.describe = describe,
	.park = shm_park,
	.register_buffer = shm_register_buffer,
	.deregister_buffer = shm_deregister_buffer,
	.revoke = shm_revoke,
	.get = shm_get,
	.put = shm_put,
	.takes_device = shm_takes_device,
	.get_at_once = shm_get_at_once,
	.direct = &shm_direct_ops,
};

static int find_number(struct shm_link *link, size_t *number)
{
	size_t old = link->channel_capacity, capacity = max_size(2 * old, 8);
	struct shm_channel **channels;

	while (link->first_gap < old && link->channels[link->first_gap])
		link->first_gap++;
	*number = link->first_gap;
	if (*number < old)
		return 0;
	channels = reallocarray(link->channels, capacity, sizeof(void *));
	if (!channels)
		return -FI_ENOMEM;
	memset(channels + old, 0, (capacity - old) * sizeof(void *));
	link->channels = channels;
	link->channel_capacity = capacity;
	return 0;
}

int shm_channel_open(struct shm_link *link, int fd, pid_t pid, bool connector,
		     struct shm_channel **result)
{
	struct shm_channel *channel = calloc(1, sizeof(*channel));
	int error = channel ? find_number(link, &channel->number) : -FI_ENOMEM;

	if (error) {
		descriptor_close(fd);
		free(channel);
		return error;
	}
	link->channels[channel->number] = channel;
	channel->base = (struct channel){ .ops = &channel_ops,
					  .link = &link->base,
					  .send_size = CHANNEL_SEND_MIN,
					  .frame_size = FRAME_LENGTH_MAX & ~(SLOT_SIZE - 1),
					  .eager_size = EAGER_SIZE,
					  .zcopy_size = link->pull_size,
					  .safety = ARRIVED_WHEN_ACCEPTED };
	channel->socket = (struct watch){ .fd = fd, .ready = socket_ready };
	channel->connector = channel->announced = connector;
	channel->pid = pid;
	channel->guard = (struct guard){ hash_word(clock_now() ^ (uintptr_t)channel) | 1, 1 };
	channel->may_not_read = !channel->pid || link->pull_size == SIZE_MAX;
	list_init(&channel->registrations);
	list_init(&channel->pulls);
	list_init(&channel->device_copies);
	list_init(&channel->copying_entry);
	list_init(&channel->blocked_entry);
	list_init(&channel->setup_entry);
	list_init(&channel->parked_entry);
	task_init(&channel->wake_up, shm_wake_after_batch);
	error = shm_begin_setup(channel);
	if (error)
		shm_channel_free(channel);
	else
		*result = channel;
	return error;
}
