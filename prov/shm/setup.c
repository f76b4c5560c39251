/*
 * Setting up a channel's shared memory. On the socket each side sends its preamble, then any
 * frames, and at last its segment, after which its frames go through the ring. The connector
 * creates the rings, and sends them just before its segment. The acceptor sends its segment in
 * reply.
 *
 * Memory is passed as descriptors, and the kernel refuses to pass one while the user has more in
 * flight than the sender's RLIMIT_NOFILE. Descriptors stay in flight for as long as their receiver
 * does not poll. So a link sends them to only a few peers that it has not heard from, and when they
 * are refused, the socket goes on carrying the frames.
 *
 * The peer may have exited by the time that we read its packets, and cannot send them again. So a
 * packet for which we lack a descriptor or memory stays in the socket. The engine, which would time
 * out the handshake meanwhile, learns of an accepted channel only when a frame can be delivered.
 */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "shm/channel.h"

/* A link connects with large rings until it has this many, which bounds memory in large jobs. */
#define LARGE_LIMIT 4
#define LARGE_SEND_SIZE ((size_t)8 * 1024)
/* The peers to which a link may have sent descriptors without having heard from them. */
#define EARLY_LIMIT 8
#define PACKETS_PER_TURN 64

_Static_assert(LARGE_SEND_SIZE <= PACKET_PAYLOAD, "any send fits in a packet");

union socket_message {
	struct preamble preamble;
	struct {
		struct packet packet;
		char payload[PACKET_PAYLOAD];
	};
};

static void retry_later(struct shm_channel *channel)
{
	struct shm_link *link = shm_link(channel->base.link);

	if (list_empty(&channel->setup_entry))
		list_append(&link->setup, &channel->setup_entry);
	shm_retry_soon(link);
}

static uint32_t ring_capacity(size_t rings_size)
{
	return (uint32_t)((rings_size - sizeof(struct rings)) / sizeof(struct line) / 2);
}

/* Called before attach_rings(), which must not fail. */
static int prepare_for_rings(struct shm_channel *channel, size_t size)
{
	free(channel->stale);
	channel->stale = calloc(ring_capacity(size) + 1, 1);
	return channel->stale ? 0 : -FI_ENOMEM;
}

static void attach_rings(struct shm_channel *channel, struct rings *rings, size_t size)
{
	struct shm_link *link = shm_link(channel->base.link);
	uint32_t capacity = ring_capacity(size);
	struct ring_cursor first = { rings->lines, 0, capacity, ENTRY_LAP, 0 };
	struct ring_cursor second = { rings->lines + capacity, 0, capacity, ENTRY_LAP, 0 };
	bool connector = channel->connector;

	channel->rings = rings;
	channel->rings_size = size;
	channel->out = connector ? first : second;
	channel->in = connector ? second : first;
	channel->ours = &rings->sides[!connector];
	channel->theirs = &rings->sides[connector];
	/* Pairs with the load in pull.c. */
	atomic_store(&channel->ours->epoch, channel->guard.epoch);
	/* Pairs with the load in park.c. */
	atomic_store(&channel->ours->wake_id, link->wake_id);
	if (size == LARGE_RINGS) {
		channel->base.send_size = LARGE_SEND_SIZE;
		link->large_count++;
	}
}

static int send_descriptor(struct shm_channel *channel, enum packet_kind kind, int fd)
{
	struct packet packet = { .kind = kind };

	return shm_socket_send(channel->socket.fd, &(struct iovec){ &packet, sizeof(packet) }, 1,
			       fd);
}

/* Rings that cannot be sent are freed, since keeping them would take a second descriptor. */
static int send_rings(struct shm_channel *channel)
{
	struct shm_link *link = shm_link(channel->base.link);
	size_t size = link->large_count < LARGE_LIMIT ? LARGE_RINGS : SMALL_RINGS;
	int fd, error = prepare_for_rings(channel, size);
	struct rings *rings;

	if (error)
		return error;
	do
		fd = shm_make_memory("weft-rings", size, (void **)&rings);
	while (shm_spend_spare(link, fd));
	if (fd >= 0) {
		atomic_init(&rings->sides[0].notify_mode, NOTIFY_DOORBELL);
		atomic_init(&rings->sides[1].notify_mode, NOTIFY_DOORBELL);
		error = send_descriptor(channel, PACKET_RINGS, fd);
		descriptor_close(fd);
		if (error)
			munmap(rings, size);
		else
			attach_rings(channel, rings, size);
	}
	shm_restore_spare(link);
	return fd < 0 ? fd : error;
}

static bool should_share(const struct shm_channel *channel)
{
	if (channel->shared || channel->failed)
		return false;
	return channel->connector ? channel->has_preamble || channel->shared_early
				  : channel->their_segment != NULL;
}

bool shm_share(struct shm_channel *channel)
{
	struct shm_link *link = shm_link(channel->base.link);
	int error;

	if (!should_share(channel))
		return false;
	error = channel->rings ? 0 : send_rings(channel);
	if (!error)
		error = send_descriptor(channel, PACKET_SEGMENT, link->segment_fd);
	if (!error) {
		channel->shared = true;
		shm_unblock_socket(channel);
	}
	if (!error || error == -ENOTCONN)
		return false;
	retry_later(channel);
	return true;
}

static int send_preamble(struct shm_channel *channel)
{
	struct preamble ours = { WIRE_MAGIC, SHM_VERSION,
				 (uint32_t)(channel->number % DOORBELL_BITS), channel->guard.cookie,
				 &channel->guard };
	int error =
		shm_socket_send(channel->socket.fd, &(struct iovec){ &ours, sizeof(ours) }, 1, -1);

	/* A hang-up is handled when we read it, after any frames that the peer left. */
	return error == -ENOTCONN ? 0 : error;
}

static void stop_counting_as_early(struct shm_channel *channel)
{
	shm_link(channel->base.link)->early_count -= channel->shared_early;
	channel->shared_early = false;
}

static int take_preamble(struct shm_channel *channel, const struct preamble *theirs, size_t size)
{
	if (size < offsetof(struct preamble, doorbell_bit) || theirs->magic != WIRE_MAGIC)
		return -FI_EPROTO;
	if (theirs->version != SHM_VERSION)
		return refuse(shm_link(channel->base.link)->provider, FI_LOG_EP_CTRL, -FI_EPROTO,
			      "a peer has shared-memory version %u, and ours is %u; run one "
			      "release of Weft throughout the job\n",
			      theirs->version, SHM_VERSION);
	if (size != sizeof(*theirs) || theirs->doorbell_bit >= DOORBELL_BITS)
		return -FI_EPROTO;
	if (!channel->connector) {
		int error = send_preamble(channel);

		if (error)
			return error;
	}
	channel->their_preamble = *theirs;
	channel->has_preamble = true;
	channel->waits_for_peer = false;
	stop_counting_as_early(channel);
	return 0;
}

static int take_rings(struct shm_channel *channel, int fd)
{
	void *rings;
	ssize_t size = shm_map_rings(fd, &rings);
	int error;

	if (size < 0)
		return (int)size;
	error = prepare_for_rings(channel, (size_t)size);
	if (error)
		munmap(rings, (size_t)size);
	else
		attach_rings(channel, rings, (size_t)size);
	return error;
}

static int take_segment(struct shm_channel *channel, int fd)
{
	int error = shm_map_segment(channel, fd);

	if (error)
		return error;
	/* Pairs with the load in has_read(). */
	atomic_store(&channel->ours->cursor, &channel->in);
	shm_schedule_poll(channel);
	return 0;
}

/* After an error the channel is as it was, so that the same message can be taken later. */
static int take_message(struct shm_channel *channel, const union socket_message *message,
			size_t size, int fd)
{
	uint64_t kind;

	if (!channel->has_preamble)
		return take_preamble(channel, &message->preamble, size);
	/* A single byte is a wake-up, and needs no handling. */
	if (size == 1)
		return 0;
	kind = size < sizeof(message->packet) ? 0 : message->packet.kind;
	if (kind == PACKET_RINGS && !channel->connector && !channel->rings)
		return take_rings(channel, fd);
	if (kind == PACKET_SEGMENT && (channel->connector ? channel->shared : !!channel->rings))
		return take_segment(channel, fd);
	if (kind != PACKET_FRAME)
		return -FI_EPROTO;
	shm_channel_announce(channel);
	return shm_receive_packet(channel, &message->packet, message->payload,
				  size - sizeof(message->packet))
		       ? 0
		       : -FI_EPROTO;
}

static int read_message(struct shm_channel *channel)
{
	struct shm_link *link = shm_link(channel->base.link);
	union socket_message message;
	int fd, error;
	ssize_t size;

	do
		size = shm_socket_peek(channel->socket.fd, &message, sizeof(message), &fd);
	while (shm_spend_spare(link, size));
	error = size < 0 ? (int)size : take_message(channel, &message, (size_t)size, fd);
	descriptor_close(fd);
	shm_restore_spare(link);
	return error ? error : shm_socket_skip(channel->socket.fd);
}

static void starve(struct shm_channel *channel, int error)
{
	struct shm_link *link = shm_link(channel->base.link);

	if (!channel->starved)
		log_warn(link->provider, FI_LOG_EP_CTRL,
			 "cannot map the memory of a peer of %s for now: %s; raise %s\n",
			 link->base.name, fi_strerror(-error),
			 error == -FI_ENOMEM ? "the memory limit or vm.max_map_count"
					     : "ulimit -n");
	link_note_descriptor(&link->base, error);
	channel->starved = true;
	shm_watch_socket(channel);
	retry_later(channel);
}

void shm_read_socket(struct shm_channel *channel)
{
	bool tried_before = should_share(channel);
	int error = 0;

	for (int i = 0;
	     i < PACKETS_PER_TURN && !error && !channel->their_segment && !channel->failed; i++)
		error = read_message(channel);
	if (!shm_lacks_descriptors(error) && error != -FI_ENOMEM) {
		channel->starved = false;
		if (!error || error == -EAGAIN)
			error = shm_watch_socket(channel);
	}
	if (shm_lacks_descriptors(error) || error == -FI_ENOMEM)
		starve(channel, error);
	else if (error)
		shm_channel_fail(channel, error == -ENOTCONN ? -FI_ECONNRESET : error);
	/* An attempt that has failed before is repeated by the timer, not for every packet. */
	if (!tried_before)
		shm_share(channel);
}

int shm_begin_setup(struct shm_channel *channel)
{
	struct shm_link *link = shm_link(channel->base.link);
	int error;

	channel->opened_at = link->base.worker->clock();
	if (!channel->connector) {
		shm_read_socket(channel);
		if (!channel->has_preamble)
			retry_later(channel);
		return 0;
	}
	error = shm_watch_socket(channel);
	if (!error)
		error = send_preamble(channel);
	/*
	 * The peer can check an ambiguous user only while we live (see user.c), so send no frame
	 * until it has.
	 */
	channel->waits_for_peer = shm_user_is_ambiguous(link);
	if (!error && !channel->waits_for_peer && link->early_count < EARLY_LIMIT) {
		link->early_count++;
		channel->shared_early = true;
		shm_share(channel);
	}
	return error;
}

/*
 * A connector sends its preamble in the call that connects, so one that is this late is not Weft.
 */
static void check_preamble_timeout(struct shm_channel *channel)
{
	const struct shm_link *link = shm_link(channel->base.link);

	if (link->base.worker->clock() - channel->opened_at < link->preamble_timeout) {
		retry_later(channel);
		return;
	}
	shm_read_socket(channel);
	if (!channel->has_preamble && !channel->starved)
		shm_channel_fail(channel, -FI_ETIMEDOUT);
}

void shm_retry_setup(struct shm_link *link)
{
	bool refused = false;
	struct list due, behind;

	list_init(&due);
	list_init(&behind);
	list_splice(&due, &link->setup);
	while (!list_empty(&due)) {
		struct shm_channel *channel = list_first(&due, struct shm_channel, setup_entry);

		list_remove(&channel->setup_entry);
		if (channel->starved)
			shm_read_socket(channel);
		if (!channel->connector && !channel->has_preamble && !channel->failed)
			check_preamble_timeout(channel);
		/*
		 * After one refusal the rest would probably be refused too, so skip them. They come
		 * first in the next round.
		 */
		if (refused && should_share(channel)) {
			retry_later(channel);
		} else if (shm_share(channel)) {
			refused = true;
			list_remove(&channel->setup_entry);
			list_append(&behind, &channel->setup_entry);
		}
	}
	list_splice(&link->setup, &behind);
}

void shm_end_setup(struct shm_channel *channel)
{
	stop_counting_as_early(channel);
	list_remove(&channel->setup_entry);
	channel->starved = channel->socket_blocked = false;
}
