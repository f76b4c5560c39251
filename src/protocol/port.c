/* A port's life: taking an address, starting, and closing without losing what was accepted. */
#include "protocol/port.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/activity.h"
#include "base/sha256.h"
#include "protocol/channel.h"
#include "protocol/exit.h"
#include "protocol/handshake.h"
#include "protocol/identity.h"
#include "protocol/loss.h"
#include "protocol/parking.h"
#include "protocol/rendezvous.h"

/*
 * tx_attr->size is a minimum: with a hard limit there, one more send than that, received in reverse
 * order, would deadlock. This limit bounds the envelopes that a sender can make its peers keep.
 */
#define LEAST_REQUEST_LIMIT ((size_t)1 << 18)
#define LONGEST_DRAIN_PAUSE MILLISECOND

static void take_key(struct port *port, const struct fi_info *info)
{
	struct iovec key = endpoint_key(
		info->ep_attr, (port->owner ? port->owner->domain->info : info)->domain_attr);

	port->has_key = key.iov_len || port->settings->has_key;
	if (key.iov_len)
		sha256(key.iov_base, key.iov_len, port->key);
	else
		memcpy(port->key, port->settings->key, sizeof(port->key));
}

/* The time of day, which also runs on across a reboot. No two in one process are the same. */
static uint64_t new_incarnation(void)
{
	static _Atomic uint64_t opened;

	return clock_read(CLOCK_REALTIME) + opened++;
}

static int want_name(struct port *port, const void *name, size_t size)
{
	_Alignas(8) uint8_t padded[ADDRESS_MAX + 1] = { 0 };
	const struct address_ops *addresses = port->transport->addresses;
	uint32_t format = port->config.info->addr_format;
	int found = -FI_EINVAL;

	if (name && size) {
		memcpy(padded, name, min_size(size, ADDRESS_MAX));
		found = addresses->canonical(format, padded, port->wanted_name);
	}
	/* A string may come without its terminator. */
	if (found < 0 || (size_t)found > size + !addresses->size(format))
		return refuse(
			port->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			"the endpoint's own address, of %zu bytes, is not valid in its format\n",
			size);
	port->config.name = port->wanted_name;
	return 0;
}

int port_init(struct port *port, const struct port_role *role, struct fabric *fabric,
	      struct endpoint *owner, const struct fi_info *info)
{
	port->role = role;
	port->owner = owner;
	port->transport = fabric->transport;
	port->provider = fabric->provider;
	port->settings = &fabric->settings;
	port->config = (struct link_config){ .provider = fabric->provider,
					     .settings = &fabric->settings,
					     .domain = owner ? owner->domain : NULL,
					     .info = info,
					     .listen = role->type == FI_EP_RDM || !owner };
	port->route_mask = role->type == FI_EP_RDM ? UINT64_MAX : 0;
	port->request_limit = max_size(LEAST_REQUEST_LIMIT, owner ? info->tx_attr->size : 0);
	port->order = owner ? info->tx_attr->msg_order : 0;
	take_key(port, info);
	hash_init(&port->sessions);
	hash_init(&port->offers);
	hash_init(&port->bundles);
	op_table_init(&port->ops);
	directory_init(&port->directory);
	list_init(&port->channels);
	parking_init(port);
	return info->src_addr ? want_name(port, info->src_addr, info->src_addrlen) : 0;
}

void port_close_link(struct port *port)
{
	if (port->link)
		port->link->ops->close(port->link);
	port->link = NULL;
}

void port_destroy(struct port *port)
{
	port_close_link(port);
	op_table_destroy(&port->ops);
	hash_destroy(&port->directory.table);
	hash_destroy(&port->sessions);
	hash_destroy(&port->offers);
	hash_destroy(&port->bundles);
	free(port->aliases);
	free(port->graveyard);
	explicit_bzero(port->key, sizeof(port->key));
	free(port->routes);
	free(port->profile);
}

static int open_link(struct port *port)
{
	struct link *link;
	int error;

	if (port->link)
		return 0;
	port->config.shared_memory = !port->owner || port->owner->shared_memory;
	error = port->transport->open_link(&port->config, &link);
	if (!error)
		port->link = link;
	return error;
}

int port_set_name(struct port *port, const void *name, size_t size)
{
	int error;

	if (port->worker)
		return refuse(port->provider, FI_LOG_EP_CTRL, -FI_EOPBADSTATE,
			      "an address can be set only before the endpoint is enabled\n");
	error = want_name(port, name, size);
	if (error)
		return error;
	port_close_link(port);
	return open_link(port);
}

int port_get_name(struct port *port, void *name, size_t *size)
{
	int error = open_link(port);

	return error ? error
		     : endpoint_copy_name(port->link->name, port->link->name_size, name, size);
}

int port_start(struct port *port, struct worker *worker)
{
	int error = open_link(port);

	if (error)
		return error;
	/* Now that it holds the address, since a standby may have been opened long before. */
	port->incarnation = new_incarnation();
	port->link->worker = worker;
	port->link->port = port;
	error = port->link->ops->start(port->link);
	if (error) {
		port_close_link(port);
		return error;
	}
	port->worker = worker;
	if (port->owner)
		roster_join(port);
	exit_enlist(port);
	identity_start(port);
	process_activity.endpoints++;
	if (port->av)
		port_follow_av(port);
	return 0;
}

/* Whether the operation still needs this process for its data to arrive. */
static bool owes_data(const struct op *op)
{
	return !op->cancelled &&
	       (op->stage != STAGE_SENT || (op->expects & EXPECT_CLEAR) || op->lent);
}

static bool has_op(const struct channel *channel, const struct endpoint *endpoint, bool owing)
{
	list_for_each(&channel->state.ops, struct op, op, channel_entry) {
		if ((!endpoint || op->endpoint == endpoint) && (!owing || owes_data(op)))
			return true;
	}
	return false;
}

static bool is_drained(struct port *port, const struct endpoint *endpoint)
{
	list_for_each(&port->directory.peers, struct peer, peer, entry) {
		list_for_each(&peer->backlog, struct op, op, entry) {
			if (op->endpoint && (!endpoint || op->endpoint == endpoint))
				return false;
		}
	}
	list_for_each(&port->channels, struct channel, channel, state.port_entry) {
		if (channel->state.phase == PHASE_DOWN)
			continue;
		/* A context's operations must end altogether, since the channel outlives it. */
		if (endpoint ? has_op(channel, endpoint, false)
			     : channel->state.greeted && (has_op(channel, NULL, true) ||
							  !channel->ops->drained(channel)))
			return false;
	}
	return true;
}

static bool has_delivered(struct port *port)
{
	list_for_each(&port->channels, struct channel, channel, state.port_entry) {
		if (channel_owes_delivery(channel))
			return false;
	}
	return true;
}

static bool may_stop_waiting(struct port *port, const struct endpoint *endpoint, uint64_t waited)
{
	const struct settings *settings = port->settings;

	if (is_drained(port, endpoint))
		return true;
	if (waited < settings->linger ||
	    (!endpoint && waited < settings->delivery_linger && !has_delivered(port)))
		return false;
	log_warn(port->provider, FI_LOG_EP_CTRL,
		 "closing with transfers that a peer has not taken in %" PRIu64
		 " ms; wait for their completions, or raise FI_WEFT_LINGER_MS\n",
		 waited / MILLISECOND);
	return true;
}

void port_drain(struct port *port, const struct endpoint *endpoint)
{
	struct worker *worker = port->worker;
	uint64_t start = worker->clock();
	struct timespec pause = { 0, MICROSECOND };

	if (!endpoint) {
		list_for_each(&port->channels, struct channel, channel, state.port_entry)
			rendezvous_unload_injects(channel);
	}
	worker_run_tasks(worker);
	while (!may_stop_waiting(port, endpoint, worker->clock() - start)) {
		if (worker_progress_fully(worker)) {
			pause.tv_nsec = MICROSECOND;
		} else {
			/* A thread that waits to enter may be the one that serves our peer. */
			worker_leave(worker);
			nanosleep(&pause, NULL);
			worker_enter(worker);
			pause.tv_nsec =
				(long)min_size(2 * (size_t)pause.tv_nsec, LONGEST_DRAIN_PAUSE);
		}
	}
}

/* What is sure to arrive, or only fetches, is dropped without a word, as the manual says. */
static void silence_delivered(struct channel *channel)
{
	bool drained = channel->state.phase != PHASE_DOWN && channel->ops->drained(channel);

	list_for_each(&channel->state.ops, struct op, op, channel_entry) {
		if (op->peer && !(op->flags & COMPLETE_BY_HOOK) &&
		    ((drained && !owes_data(op)) || (op->flags & FI_READ)))
			op->done = NULL;
	}
}

void port_disconnect(struct port *port)
{
	port_drain(port, NULL);
	port->closing = true;
	while (!list_empty(&port->channels)) {
		struct channel *channel =
			list_first(&port->channels, struct channel, state.port_entry);

		loss_note_close(channel);
		silence_delivered(channel);
		if (channel->state.greeted)
			handshake_say_goodbye(channel, GOODBYE_CLOSED, NULL, 0);
		channel_close(channel, -FI_ECANCELED);
	}
	for (struct list *entry = port->directory.peers.next; entry != &port->directory.peers;) {
		struct peer *peer = peer_hold(container_of(entry, struct peer, entry));

		timer_stop(&peer->retry.timer);
		peer_fail_backlog(peer, -FI_ECANCELED);
		entry = entry->next;
		peer_release(peer);
	}
}

void port_count_traffic(struct port *port, const struct channel *channel)
{
	const struct traffic *traffic = &channel->state.traffic;

	port->traffic.sent += traffic->sent;
	port->traffic.bytes_sent += traffic->bytes_sent;
	port->traffic.received += traffic->received;
	port->traffic.bytes_received += traffic->bytes_received;
	for (size_t i = 0; i < PORT_LINK_KINDS; i++) {
		if (!port->by_link[i].kind || !strcmp(port->by_link[i].kind, channel->link->kind)) {
			port->by_link[i].kind = channel->link->kind;
			port->by_link[i].sent += traffic->sent;
			return;
		}
	}
}

static void log_traffic(const struct port *port)
{
	char links[PORT_LINK_KINDS * 48] = "";

	for (size_t i = 0; i < PORT_LINK_KINDS && port->by_link[i].kind; i++)
		snprintf(links + strlen(links), sizeof(links) - strlen(links), " %s_sent=%" PRIu64,
			 port->by_link[i].kind, port->by_link[i].sent);
	log_info(port->provider, FI_LOG_EP_CTRL,
		 "traffic: provider=%s sent=%" PRIu64 " received=%" PRIu64 " bytes_sent=%" PRIu64
		 " bytes_received=%" PRIu64 "%s\n",
		 port->provider->name, port->traffic.sent, port->traffic.received,
		 port->traffic.bytes_sent, port->traffic.bytes_received, links);
}

void port_stop(struct port *port)
{
	exit_delist(port);
	roster_leave(port);
	timer_stop(&port->sweep);
	if (port->av)
		port_unfollow_av(port);
	port->view.limit = 0;
	for (size_t i = 0; i < port->route_count; i++) {
		if (port->routes[i])
			peer_release(port->routes[i]);
	}
	port->route_count = 0;
	assert(list_empty(&port->directory.peers));
	if (port->owner)
		log_traffic(port);
	if (!port->traffic.sent && !port->traffic.received)
		process_activity.idle_endpoints++;
	port_close_link(port);
	port->worker = NULL;
}
