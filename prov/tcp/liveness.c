/*
 * What the peer's host has acknowledged: whether it is still there, and whether closing is safe.
 *
 * Keepalive probes find a host that vanishes while the channel is idle. The kernel suspends them
 * while data is outstanding, and its remedy, TCP_USER_TIMEOUT, also kills the connection to a live
 * program that is too busy to read. So a watchdog covers that time. It gives a host up only when
 * data or window probes go unanswered, and a kernel answers both whatever its program is doing.
 */
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include "inet/socket.h"
#include "tcp/channel.h"

/* Since Linux 6.15. Without it, probes of a closed window drift up to two minutes apart. */
#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44
#endif

#define CHECKS_PER_TIMEOUT 16
/* One check to suspect, one to confirm, and one to spare for timers that run late. */
#define SILENT_CHECKS (CHECKS_PER_TIMEOUT - 3)
/* With more, the kernel would run out of retransmissions before the timeout. */
#define PROBES_PER_TIMEOUT 8
#define KERNEL_RTO_MAX_MS 120000

/* The kernel counts keepalive in seconds, and needs one before a probe and one after it. */
#define SHORTEST_TIMEOUT (2 * SECOND)
/* An outage counts from the last answer, so a longer idle time would make it fatal sooner. */
#define KEEPALIVE_IDLE_MAX 8
#define KEEPALIVE_SECONDS_MAX 32767
#define KEEPALIVE_PROBES_MAX 127

static int clamp(uint64_t value, int low, int high)
{
	return value < (uint64_t)low ? low : value > (uint64_t)high ? high : (int)value;
}

static uint64_t timeout(const struct tcp_poller *poller)
{
	return poller->peer_timeout > SHORTEST_TIMEOUT ? poller->peer_timeout : SHORTEST_TIMEOUT;
}

static uint64_t check_period(const struct tcp_poller *poller)
{
	return timeout(poller) / CHECKS_PER_TIMEOUT;
}

void tcp_keep_alive(struct tcp_channel *channel)
{
	/* The kernel's long timers fire up to an eighth late. */
	uint64_t seconds = (timeout(channel->poller) - timeout(channel->poller) / 8) / SECOND;
	int idle = clamp(seconds / 3, 1, KEEPALIVE_IDLE_MAX);
	int interval = clamp(seconds / 40, 1, KEEPALIVE_SECONDS_MAX);
	int fd = channel->watch.fd;

	inet_set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, idle);
	inet_set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, interval);
	inet_set_option(fd, IPPROTO_TCP, TCP_KEEPCNT,
			clamp((seconds - idle) / interval, 1, KEEPALIVE_PROBES_MAX));
	inet_set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
	inet_set_option(fd, IPPROTO_TCP, TCP_RTO_MAX_MS,
			clamp(timeout(channel->poller) / PROBES_PER_TIMEOUT / MILLISECOND, 1000,
			      KERNEL_RTO_MAX_MS));
}

void tcp_prepare_to_close(struct tcp_channel *channel)
{
	inet_set_option(channel->watch.fd, IPPROTO_TCP, TCP_RTO_MAX_MS, KERNEL_RTO_MAX_MS);
}

void tcp_watch_acks(struct tcp_channel *channel)
{
	struct tcp_poller *poller = channel->poller;

	channel->suspect = false;
	list_append(&poller->unacked, &channel->unacked_entry);
	if (!timer_running(&poller->watchdog))
		timer_start(poller->worker, &poller->watchdog, check_period(poller));
}

/* SIOCOUTQ counts the bytes that are not acknowledged, and SIOCOUTQNSD those not even sent. */
static size_t queued(const struct tcp_channel *channel, unsigned long request)
{
	int bytes = 0;

	return ioctl(channel->watch.fd, request, &bytes) ? 0 : (size_t)bytes;
}

static struct tcp_info socket_state(const struct tcp_channel *channel)
{
	struct tcp_info state = { 0 };
	socklen_t size = sizeof(state);

	getsockopt(channel->watch.fd, IPPROTO_TCP, TCP_INFO, &state, &size);
	return state;
}

static bool seems_gone(const struct tcp_channel *channel)
{
	struct tcp_info state = socket_state(channel);
	bool answer_due =
		state.tcpi_probes ||
		(state.tcpi_unacked && state.tcpi_last_data_sent <= state.tcpi_last_ack_recv);

	return answer_due && state.tcpi_last_ack_recv * MILLISECOND >=
				     SILENT_CHECKS * check_period(channel->poller);
}

void tcp_watchdog_expired(struct timer *timer)
{
	struct tcp_poller *poller = container_of(timer, struct tcp_poller, watchdog);

	list_for_each_safe(&poller->unacked, struct tcp_channel, channel, unacked_entry) {
		bool suspected = channel->suspect;

		if (!queued(channel, SIOCOUTQ)) {
			list_remove(&channel->unacked_entry);
			continue;
		}
		/* Check twice: the answer to a window probe may just be on its way. */
		channel->suspect = seems_gone(channel);
		if (suspected && channel->suspect)
			tcp_channel_break(channel, -FI_ETIMEDOUT);
	}
	if (!list_empty(&poller->unacked))
		timer_start(poller->worker, timer, check_period(poller));
}

uint64_t tcp_idle_time(const struct tcp_channel *channel)
{
	return socket_state(channel).tcpi_last_data_recv * MILLISECOND;
}

/* The peer reads a socket to its end before closing it, so its kernel's ACK means delivery. */
uint64_t tcp_delivered(const struct tcp_channel *channel)
{
	const struct tcp_output *output = &channel->output;

	if (channel->phase == TCP_PHASE_DOWN)
		return channel->delivered;
	return output->written -
	       min_size(queued(channel, SIOCOUTQ), output->written - output->confirmed);
}

/*
 * Anything that the peer sends to a closed socket resets it, and what the kernel would have had to
 * send again is lost. So across a network, data must be acknowledged. Within a host, once the peer
 * has accepted the connection, data that has been sent has arrived, and there is no need to sit out
 * the delay of its acknowledgement.
 */
bool tcp_drained(struct channel *base)
{
	struct tcp_channel *channel = tcp_channel(base);
	uint64_t completed = channel->completed, written = channel->output.written;

	if (channel->output.confirmed >= completed || tcp_delivered(channel) >= completed)
		return true;
	return channel->phase < TCP_PHASE_BROKEN && tcp_within_host(channel) && channel->taken &&
	       completed + queued(channel, SIOCOUTQNSD) <= written &&
	       !socket_state(channel).tcpi_retransmits;
}
