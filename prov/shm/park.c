/*
 * Channels without a socket. Once both sides have sent their segments, the socket only carries
 * wake-ups and reports a death, so the engine may have it closed to free a descriptor. The rings
 * work as before, and the peer's program need not take part.
 *
 * Each link has one datagram socket, the wake socket, which takes over both jobs. A wake-up is a
 * datagram to it. Its name lasts exactly as long as the link, so about once a second we connect to
 * it, which queues nothing there, to see whether the peer still lives.
 */
#include <errno.h>
#include <poll.h>

#include "base/descriptor.h"
#include "shm/channel.h"

/* Each parked channel's peer is probed once in this time, in batches. */
#define CHECK_PERIOD SECOND
#define CHECKS_PER_TURN 256
#define WAKE_UPS_PER_TURN 16

/* The one byte of a wake-up. */
enum wake_up {
	WAKE_UP_DOORBELL, /* the doorbell says where to look */
	WAKE_UP_SCAN,	  /* from a peer that lacks our segment, and so our doorbell */
};

static void plan_check(struct shm_link *link)
{
	size_t turns = (link->parked_count + CHECKS_PER_TURN - 1) / CHECKS_PER_TURN;

	if (turns && !timer_running(&link->check))
		timer_start(link->base.worker, &link->check, CHECK_PERIOD / turns);
}

static void drop_socket(struct shm_channel *channel)
{
	struct shm_link *link = shm_link(channel->base.link);

	worker_watch(link->base.worker, &channel->socket, 0);
	/* A child between fork and exec may hold the socket open, and would swallow wake-ups. */
	shutdown(channel->socket.fd, SHUT_RDWR);
	descriptor_close(channel->socket.fd);
	channel->socket.fd = -1;
	list_append(&link->parked, &channel->parked_entry);
	link->parked_count++;
	plan_check(link);
	/* Poll the ring, since closing the socket has discarded any unread wake-ups. */
	shm_schedule_poll(channel);
}

bool shm_park(struct channel *base)
{
	struct shm_channel *channel = shm_channel(base);

	if (channel->socket.fd < 0 || !channel->shared || !channel->their_segment ||
	    channel->failed)
		return false;
	/* Pairs with the load in peer_state(). */
	atomic_store(&channel->ours->state, SIDE_PARKED);
	drop_socket(channel);
	return true;
}

static enum side_state peer_state(const struct shm_channel *channel)
{
	/* Pairs with the stores in shm_park() and close_channel(). */
	return (enum side_state)atomic_load(&channel->theirs->state);
}

bool shm_follow_parking(struct shm_channel *channel)
{
	if (!channel->shared || peer_state(channel) != SIDE_PARKED)
		return false;
	drop_socket(channel);
	return true;
}

void shm_forget_parked(struct shm_channel *channel)
{
	shm_link(channel->base.link)->parked_count -= !list_empty(&channel->parked_entry);
	list_remove(&channel->parked_entry);
}

/* Finds the peer's wake socket. Returns a datagram socket to reach it with, or an error. */
static int locate_peer(struct shm_channel *channel, struct unix_address *target)
{
	struct shm_link *link = shm_link(channel->base.link);
	/* Pairs with the store in attach_rings(). */
	int error = shm_locate_wake_socket(link, atomic_load(&channel->theirs->wake_id), target);

	shm_restore_spare(link);
	return error ? error : link->spare_fd;
}

static bool send_datagram(struct shm_channel *channel, char reason)
{
	struct unix_address target;
	int fd = locate_peer(channel, &target);

	return fd < 0 ||
	       sendto(fd, &reason, 1, MSG_NOSIGNAL, (struct sockaddr *)&target.address,
		      target.size) == 1 ||
	       errno != EAGAIN;
}

/* If a datagram is lost despite the second try, the peer finds the frame at its next check(). */
void shm_wake_peer(struct shm_channel *channel)
{
	char reason = channel->their_segment ? WAKE_UP_DOORBELL : WAKE_UP_SCAN;

	if (channel->socket.fd >= 0 && (send(channel->socket.fd, &reason, 1, MSG_NOSIGNAL) == 1 ||
					peer_state(channel) != SIDE_PARKED))
		return;
	/*
	 * EAGAIN means that either the peer's queue is full, which wakes it anyway, or our send
	 * buffer is: datagrams count against that until they are read, and stopped peers read none.
	 * So try again with a new socket, which has an empty buffer.
	 */
	if (!send_datagram(channel, reason) &&
	    shm_spend_spare(shm_link(channel->base.link), -EMFILE))
		send_datagram(channel, reason);
}

static void wake_socket_ready(struct watch *watch, uint32_t events)
{
	struct shm_link *link = container_of(watch, struct shm_link, wake_socket);
	bool scan = false;
	char reason = 0;

	for (int i = 0; i < WAKE_UPS_PER_TURN && recv(watch->fd, &reason, 1, 0) >= 0; i++)
		scan |= reason == WAKE_UP_SCAN;
	if (!scan)
		return;
	list_for_each(&link->parked, struct shm_channel, channel, parked_entry) {
		if (shm_has_input(channel))
			shm_schedule_poll(channel);
	}
}

static bool is_hung_up(int fd)
{
	struct pollfd peer = { .fd = fd, .events = POLLRDHUP };

	return poll(&peer, 1, 0) > 0;
}

bool shm_peer_is_gone(struct shm_channel *channel)
{
	struct unix_address target;
	int fd;

	if (channel->socket.fd >= 0) {
		if (!is_hung_up(channel->socket.fd))
			return false;
		if (peer_state(channel) != SIDE_PARKED)
			return true;
	}
	if (peer_state(channel) == SIDE_CLOSED)
		return true;
	fd = locate_peer(channel, &target);
	return fd >= 0 && connect(fd, (struct sockaddr *)&target.address, target.size) &&
	       (errno == ECONNREFUSED || errno == ENOENT);
}

static void check_channel(struct shm_channel *channel)
{
	if ((channel->closed && !shm_peer_still_reads(channel)) || shm_peer_is_gone(channel))
		shm_channel_lose(channel);
	else if (shm_has_input(channel))
		shm_schedule_poll(channel);
}

static void check(struct timer *timer)
{
	struct shm_link *link = container_of(timer, struct shm_link, check);

	shm_restore_spare(link);
	if (link->spare_fd < 0)
		link_note_descriptor(&link->base, link->spare_fd);
	for (size_t left = min_size(link->parked_count, CHECKS_PER_TURN); left; left--) {
		struct shm_channel *channel =
			list_first(&link->parked, struct shm_channel, parked_entry);

		list_remove(&channel->parked_entry);
		list_append(&link->parked, &channel->parked_entry);
		check_channel(channel);
	}
	plan_check(link);
}

void shm_park_init(struct shm_link *link)
{
	link->wake_socket = (struct watch){ .fd = -1, .ready = wake_socket_ready };
	list_init(&link->parked);
	timer_init(&link->check, check);
}
