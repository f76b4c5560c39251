/*
 * A ping is a TCP SYN to the peer's address and port number. The host answers with a reset, or with
 * SYN-ACK if something listens there; the handshake is never finished. Unlike an ICMP error the
 * answer is not rate-limited, and unlike an ICMP echo it takes no privilege.
 */
#include "udp/ping.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>

#include "base/descriptor.h"
#include "inet/socket.h"

/* Each takes a descriptor. Beyond this, a new ping replaces one that has had time for an answer. */
#define PINGS_MAX 32
#define ANSWER_TIME (200 * MILLISECOND)

struct ping {
	struct list entry;
	struct watch watch;
	struct pings *pings;
	struct worker *worker;
	uint64_t sent_at;
	union inet_address peer;
};

void pings_init(struct pings *pings)
{
	*pings = (struct pings){ 0 };
	list_init(&pings->waiting);
	list_init(&pings->answered);
}

static void end_ping(struct ping *ping, bool answered)
{
	worker_watch(ping->worker, &ping->watch, 0);
	descriptor_close(ping->watch.fd);
	list_remove(&ping->entry);
	ping->pings->waiting_count--;
	if (answered)
		list_append(&ping->pings->answered, &ping->entry);
	else
		free(ping);
}

void pings_destroy(struct pings *pings)
{
	list_for_each_safe(&pings->waiting, struct ping, ping, entry)
		end_ping(ping, false);
	list_for_each_safe(&pings->answered, struct ping, ping, entry)
		free(ping);
}

/* A firewall's ICMP error is also ECONNREFUSED, but unlike a reset it is in the error queue. */
static bool host_has_answered(int fd)
{
	socklen_t size = sizeof(int);
	struct msghdr message = { 0 };
	int error;

	return !getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) &&
	       (!error || error == ECONNREFUSED) && recvmsg(fd, &message, MSG_ERRQUEUE) < 0;
}

static void ping_ready(struct watch *watch, uint32_t events)
{
	end_ping(container_of(watch, struct ping, watch), host_has_answered(watch->fd));
}

/* Returns the socket, or a negative number. */
static int send_syn(union inet_address local, const union inet_address *peer)
{
	const struct linger reset_at_close = { .l_onoff = 1 };
	int fd = inet_socket(peer->any.sa_family, SOCK_STREAM);

	if (fd < 0)
		return fd;
	if (inet_is_v6(peer))
		inet_set_option(fd, SOL_IPV6, IPV6_RECVERR, 1);
	else
		inet_set_option(fd, SOL_IP, IP_RECVERR, 1);
	inet_set_option(fd, SOL_IP, IP_BIND_ADDRESS_NO_PORT, 1);
	inet_set_option(fd, SOL_TCP, TCP_SYNCNT, 1);
	/* The kernel then delays the handshake's last ACK, and our reset goes in its place. */
	inet_set_option(fd, SOL_TCP, TCP_QUICKACK, 0);
	setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset_at_close, sizeof(reset_at_close));
	inet_set_port(&local, 0);
	if (!bind(fd, &local.any, inet_size(&local)) &&
	    (!connect(fd, &peer->any, inet_size(peer)) || errno == EINPROGRESS))
		return fd;
	descriptor_close(fd);
	return -1;
}

bool pings_send(struct pings *pings, struct worker *worker, const union inet_address *local,
		const union inet_address *peer)
{
	uint64_t now = worker->clock();
	struct ping *ping;

	if (pings->waiting_count == PINGS_MAX) {
		ping = list_first(&pings->waiting, struct ping, entry);
		if (now - ping->sent_at < ANSWER_TIME)
			return false;
		end_ping(ping, false);
	}
	ping = malloc(sizeof(*ping));
	if (!ping)
		return false;
	*ping = (struct ping){ .watch = { .fd = send_syn(*local, peer), .ready = ping_ready },
			       .pings = pings,
			       .worker = worker,
			       .sent_at = now,
			       .peer = *peer };
	if (ping->watch.fd < 0 || worker_watch(worker, &ping->watch, EPOLLOUT)) {
		descriptor_close(ping->watch.fd);
		free(ping);
		return false;
	}
	list_append(&pings->waiting, &ping->entry);
	pings->waiting_count++;
	return true;
}

void pings_take_answer(struct pings *pings, union inet_address *peer)
{
	struct ping *ping = list_first(&pings->answered, struct ping, entry);

	*peer = ping->peer;
	list_remove(&ping->entry);
	free(ping);
}
