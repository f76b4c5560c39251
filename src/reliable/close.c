/*
 * Closing a channel, and making sure that its peer hears of it. A peer that misses the RESET learns
 * from its next probe: our link answers with a RESET, or our host with a refusal. Where hosts
 * refuse nothing, a link that closes waits for each peer's RESET instead.
 */
#include "reliable/channel.h"

/* RESET is sent several times: after we exit, nobody is left to send it again. */
#define CLOSE_REPEATS 3
#define FIRST_CLOSE_PAUSE (50 * MICROSECOND)

static void send_close(struct reliable_channel *channel)
{
	unsigned int kind = PACKET_RESET | (channel->failed ? PACKET_ABORTED : 0);

	for (int i = 0; i < CLOSE_REPEATS; i++)
		sender_repeat_unacked(channel);
	for (int i = 0; i < CLOSE_REPEATS; i++)
		reliable_send(channel, reliable_header(channel, kind), NULL, 0);
}

void reliable_close_channel(struct channel *base)
{
	struct reliable_channel *channel = reliable_channel(base);
	struct reliable_link *link = reliable_link(channel);
	bool has_peer = channel->acceptor && !channel->peer_gone;

	if (has_peer)
		send_close(channel);
	if (!has_peer || !link->port->close_timeout) {
		reliable_free(channel);
		return;
	}
	channel->phase = RELIABLE_DOWN;
	list_remove(&channel->entry);
	list_append(&link->closing, &channel->entry);
	task_schedule(link->link.worker, &link->flush);
}

/* A RESET confirms that the peer has closed too. Returns the result of the port's receive. */
static int take_resets(struct reliable_link *link)
{
	struct incoming_packet packets[PACKET_BURST];
	int count = link->port->ops->receive(link->port, packets, PACKET_BURST);

	for (int i = 0; i < count; i++) {
		struct packet_header header;
		struct reliable_channel *channel;

		if (packets[i].refused || packets[i].host_is_up)
			continue;
		header = packet_read(packets[i].header);
		if (packet_type(&header) != PACKET_RESET)
			continue;
		reliable_send_reset(link, &header, &packets[i]);
		channel = reliable_find(link, &header, !(header.kind & PACKET_FROM_OPENER),
					packets[i].address);
		if (channel)
			reliable_free(channel);
	}
	return count;
}

void reliable_await_closing(struct reliable_link *link)
{
	uint64_t timeout = link->port->close_timeout, pause = FIRST_CLOSE_PAUSE, slept = 0;
	uint64_t start = list_empty(&link->closing) ? 0 : link->link.worker->clock();

	/* The clock bounds this under a flood of packets, and `slept` if the clock stands still. */
	while (!list_empty(&link->closing) && slept < timeout &&
	       link->link.worker->clock() - start < timeout) {
		int count = take_resets(link);

		if (count < 0)
			break;
		if (count)
			continue;
		if (pause > FIRST_CLOSE_PAUSE) {
			list_for_each(&link->closing, struct reliable_channel, channel, entry)
				send_close(channel);
		}
		nanosleep(&(struct timespec){ .tv_nsec = (long)pause }, NULL);
		slept += pause;
		pause = min_size(2 * pause, timeout / 8);
	}
	reliable_free_all(&link->closing);
}
