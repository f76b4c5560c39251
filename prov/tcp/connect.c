/*
 * Connecting. A host whose listener's queue is full drops a SYN silently, just as if the host were
 * down. So an attempt that times out is followed by a probe: a connection to port 0, where nothing
 * can listen. A refusal from there shows that the host is up.
 */
#include <errno.h>
#include <poll.h>

#include "base/descriptor.h"
#include "inet/socket.h"
#include "tcp/channel.h"

/* Time for three or four SYNs. After those the kernel's pauses grow too long. */
#define ATTEMPT_MAX (3500 * MILLISECOND)
#define ATTEMPT_MIN (500 * MILLISECOND)

/* Connects from the link's own address, which is how routing rules tell interfaces apart. */
static int bind_source(int fd, const union inet_address *source, const union inet_address *remote)
{
	if (source->any.sa_family != remote->any.sa_family)
		return 0;
	/* A loopback or link-local source can reach only addresses of its own kind. */
	if (!inet_port(source) && ((inet_is_loopback(source) && !inet_is_loopback(remote)) ||
				   inet_is_link_local(source) != inet_is_link_local(remote)))
		return 0;
	/* Also lets a listener take this port while the connection lingers after its close. */
	inet_set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	/* A port that is chosen by connect() can serve many destinations. */
	inet_set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
	return bind(fd, &source->any, inet_size(source)) ? -errno : 0;
}

static int connect_socket(int fd, const union inet_address *remote)
{
	union inet_address local;
	int error;

	if (connect(fd, &remote->any, inet_size(remote)) && errno != EINPROGRESS && errno != EINTR)
		return -errno;
	/* When nobody listens at a local port, the kernel may pick it, and connect it to itself. */
	error = inet_socket_name(fd, &local);
	if (!error && inet_same_host(&local, remote) && inet_port(&local) == inet_port(remote))
		return -FI_ECONNREFUSED;
	return error;
}

int tcp_start_connect(union inet_address source, const union inet_address *remote)
{
	int fd = inet_socket(remote->any.sa_family, SOCK_STREAM);
	int error = fd < 0 ? fd : bind_source(fd, &source, remote);

	if (!error)
		error = connect_socket(fd, remote);
	if (error)
		descriptor_close(fd);
	return error ? error : fd;
}

static uint64_t attempt_time(const struct tcp_channel *channel)
{
	return max_size(min_size(channel->poller->peer_timeout / 8, ATTEMPT_MAX), ATTEMPT_MIN);
}

void tcp_limit_connecting(struct tcp_channel *channel)
{
	timer_start(channel->poller->worker, &channel->timer, attempt_time(channel));
}

static void probe_host(struct tcp_channel *channel)
{
	union inet_address source = channel->local, closed_port = channel->remote;

	tcp_poller_forget(channel);
	descriptor_close(channel->watch.fd);
	inet_set_port(&source, 0);
	inet_set_port(&closed_port, 0);
	channel->watch.fd = tcp_start_connect(source, &closed_port);
	if (channel->watch.fd < 0) {
		tcp_channel_break(channel, channel->watch.fd == -ECONNREFUSED ? LINK_NO_ANSWER
									      : -FI_ETIMEDOUT);
		return;
	}
	timer_start(channel->poller->worker, &channel->timer, attempt_time(channel) / 3);
	tcp_channel_set_phase(channel, TCP_PHASE_PROBING);
}

void tcp_connecting_expired(struct tcp_channel *channel)
{
	struct pollfd result = { .fd = channel->watch.fd, .events = POLLOUT };

	/* The result may be there, and epoll may not have reported it yet. */
	if (poll(&result, 1, 0) > 0)
		return;
	if (channel->phase == TCP_PHASE_CONNECTING)
		probe_host(channel);
	else
		tcp_channel_break(channel, -FI_ETIMEDOUT);
}

void tcp_finish_connecting(struct tcp_channel *channel, uint32_t events)
{
	int error = 0;
	socklen_t size = sizeof(error);

	timer_stop(&channel->timer);
	if (getsockopt(channel->watch.fd, SOL_SOCKET, SO_ERROR, &error, &size))
		error = errno;
	if (channel->phase == TCP_PHASE_PROBING)
		error = error == ECONNREFUSED ? -LINK_NO_ANSWER : ETIMEDOUT;
	/* The listener gave up on our handshake. Nothing is sent yet, so the engine can retry. */
	if (!error && (events & EPOLLRDHUP))
		error = ECONNRESET;
	if (error)
		tcp_channel_break(channel, -error);
	else
		tcp_channel_set_phase(channel, TCP_PHASE_OPEN);
}
