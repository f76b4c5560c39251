/*
 * Asks the host of a silent peer whether it is up, once for all of our channels to that host.
 *
 * The port's ping_host comes first. If that gets no answer, as behind a firewall, a probe goes to
 * the peer's liveness port, where the host refuses every packet. That comes second because a host
 * sends only about one refusal a second to each other host, for all its processes together.
 */
#include <stdlib.h>

#include "reliable/channel.h"

/* In parts of the timeout: the silence after which we ask, and the time between two questions. */
#define PING_AFTER(timeout) ((timeout) / 4)
#define PROBE_AFTER(timeout) ((timeout)*3 / 8)
#define ASK_INTERVAL(timeout) ((timeout) / 16)

/* hash_word() is a bijection, so equal hashes mean equal hosts. */
static struct remote_host *find_host(struct reliable_link *link, uint64_t hash)
{
	struct hash_node *node = hash_find(&link->hosts, hash);

	return node ? container_of(node, struct remote_host, node) : NULL;
}

static uint64_t hash_host(struct reliable_link *link, const void *address)
{
	return hash_word(link->port->ops->host_id(link->port, address));
}

/* NULL for want of memory; the next round tries again. */
static struct remote_host *hold_host(struct reliable_link *link, const void *address)
{
	uint64_t hash = hash_host(link, address);
	struct remote_host *host = find_host(link, hash);

	if (!host) {
		host = calloc(1, sizeof(*host));
		if (!host)
			return NULL;
		hash_insert(&link->hosts, &host->node, hash);
	}
	host->references++;
	return host;
}

void host_release(struct reliable_channel *channel)
{
	struct remote_host *host = channel->host;

	channel->host = NULL;
	if (host && !--host->references) {
		hash_remove(&reliable_link(channel)->hosts, &host->node);
		free(host);
	}
}

void host_answered(struct reliable_link *link, const void *address)
{
	struct remote_host *host = find_host(link, hash_host(link, address));

	if (host)
		host->answered = link->watched_time;
}

static bool is_due(const struct reliable_link *link, uint64_t asked, uint64_t timeout)
{
	return !asked || link->watched_time - asked >= ASK_INTERVAL(timeout);
}

void host_watch(struct reliable_channel *channel, uint64_t timeout)
{
	struct reliable_link *link = reliable_link(channel);
	struct packet_port *port = link->port;
	struct probe_state *probing = &channel->probing;
	struct remote_host *host;

	/* A NAT would answer for a host that has gone. */
	if (!port->ops->host_id || channel->behind_nat || probing->silence < PING_AFTER(timeout)) {
		host_release(channel);
		return;
	}
	if (!channel->host)
		channel->host = hold_host(link, channel->address);
	host = channel->host;
	if (!host)
		return;
	if (host->answered && link->watched_time - host->answered < probing->host_silence)
		probing->host_silence = link->watched_time - host->answered;
	if (port->ops->ping_host && probing->host_silence >= PING_AFTER(timeout) &&
	    is_due(link, host->pinged, timeout) && port->ops->ping_host(port, channel->address))
		host->pinged = link->watched_time;
	if (channel->liveness_port && probing->host_silence >= PROBE_AFTER(timeout) &&
	    is_due(link, host->probed, timeout)) {
		host->probed = link->watched_time;
		reliable_queue_control(channel, PACKET_HOST_PROBE);
	}
}
