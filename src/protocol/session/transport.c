/* A transport's life: taking an address, starting, and closing without losing what was accepted. */
#include "protocol/session/transport.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/activity.h"
#include "base/sha256.h"
#include "protocol/session/channel.h"
#include "protocol/session/exit.h"
#include "protocol/session/handshake.h"
#include "protocol/session/identity.h"
#include "protocol/session/loss.h"
#include "protocol/session/parking.h"
#include "protocol/session/transmit.h"

/*
 * tx_attr->size is a minimum: with a hard limit there, one more send than that, received in reverse
 * order, would deadlock. This limit bounds the envelopes that a sender can make its peers keep.
 */
#define LEAST_REQUEST_LIMIT ((size_t)1 << 18)
#define LONGEST_DRAIN_PAUSE MILLISECOND

static void take_key(struct transport *transport, const struct fi_info *info)
{
	struct iovec key = endpoint_key(
		info->ep_attr,
		(transport->owner ? transport->owner->domain->info : info)->domain_attr);

	transport->has_key = key.iov_len || transport->settings->has_key;
	if (key.iov_len)
		sha256(key.iov_base, key.iov_len, transport->key);
	else
		memcpy(transport->key, transport->settings->key, sizeof(transport->key));
}

/* The time of day, which also runs on across a reboot. No two in one process are the same. */
static uint64_t new_incarnation(void)
{
	static _Atomic uint64_t opened;

	return clock_read(CLOCK_REALTIME) + opened++;
}

static int want_name(struct transport *transport, const void *name, size_t size)
{
	_Alignas(8) uint8_t padded[ADDRESS_MAX + 1] = { 0 };
	const struct address_ops *addresses = transport->class->addresses;
	uint32_t format = transport->config.info->addr_format;
	int found = -FI_EINVAL;

	if (name && size) {
		memcpy(padded, name, min_size(size, ADDRESS_MAX));
		found = addresses->canonical(format, padded, transport->wanted_name);
	}
	/* A string may come without its terminator. */
	if (found < 0 || (size_t)found > size + !addresses->size(format))
		return refuse(
			transport->provider, FI_LOG_EP_CTRL, -FI_EINVAL,
			"the endpoint's own address, of %zu bytes, is not valid in its format\n",
			size);
	transport->config.name = transport->wanted_name;
	return 0;
}

int transport_init(struct transport *transport, const struct transport_role *role,
		   const struct transport_upcalls *upcalls, struct fabric *fabric,
		   struct endpoint *owner, const struct fi_info *info)
{
	transport->role = role;
	transport->upcalls = upcalls;
	transport->owner = owner;
	transport->class = fabric->transport_class;
	transport->open_link = fabric->composite ? fabric->composite->open_link
						 : fabric->transport_class->open_link;
	transport->provider = fabric->provider;
	transport->settings = &fabric->settings;
	transport->config = (struct link_config){ .provider = fabric->provider,
						  .settings = &fabric->settings,
						  .domain = owner ? owner->domain : NULL,
						  .info = info,
						  .listen = role->type == FI_EP_RDM || !owner };
	transport->route_mask = role->type == FI_EP_RDM ? UINT64_MAX : 0;
	transport->request_limit = max_size(LEAST_REQUEST_LIMIT, owner ? info->tx_attr->size : 0);
	transport->rank = launch_rank_number();
	transport->order = owner ? gate_simplify_order(info->tx_attr->msg_order) : 0;
	recall_init(&transport->recaller);
	take_key(transport, info);
	hash_init(&transport->sessions);
	hash_init(&transport->unmatched_rts);
	hash_init(&transport->rail_sets);
	op_table_init(&transport->ops);
	if (owner)
		region_reader_open(&transport->regions, &owner->domain->regions, owner);
	directory_init(&transport->directory);
	list_init(&transport->channels);
	parking_init(transport);
	return info->src_addr ? want_name(transport, info->src_addr, info->src_addrlen) : 0;
}

void transport_close_link(struct transport *transport)
{
	if (transport->link)
		transport->link->ops->close(transport->link);
	transport->link = NULL;
}

void transport_destroy(struct transport *transport)
{
	transport_close_link(transport);
	op_table_destroy(&transport->ops);
	chunk_pool_destroy(&transport->pipeline.chunks);
	region_reader_close(&transport->regions);
	hash_destroy(&transport->directory.table);
	hash_destroy(&transport->sessions);
	hash_destroy(&transport->unmatched_rts);
	hash_destroy(&transport->rail_sets);
	free(transport->aliases);
	free(transport->ended_sessions);
	explicit_bzero(transport->key, sizeof(transport->key));
	free(transport->routes);
	free(transport->profile);
}

static int open_link(struct transport *transport)
{
	struct link *link;
	int error;

	if (transport->link)
		return 0;
	transport->config.shared_memory = !transport->owner || transport->owner->shared_memory;
	error = transport->open_link(&transport->config, &link);
	if (!error)
		transport->link = link;
	return error;
}

int transport_set_name(struct transport *transport, const void *name, size_t size)
{
	int error;

	if (transport->worker)
		return refuse(transport->provider, FI_LOG_EP_CTRL, -FI_EOPBADSTATE,
			      "an address can be set only before the endpoint is enabled\n");
	error = want_name(transport, name, size);
	if (error)
		return error;
	transport_close_link(transport);
	return open_link(transport);
}

int transport_get_name(struct transport *transport, void *name, size_t *size)
{
	int error = open_link(transport);

	return error ? error
		     : endpoint_copy_name(transport->link->name, transport->link->name_size, name,
					  size);
}

const char *transport_print(const struct transport *transport, const void *name, char *text,
			    size_t size)
{
	transport->class->addresses->print(transport->config.info->addr_format, name, text, size);
	return text;
}

int transport_start(struct transport *transport, struct worker *worker)
{
	int error = open_link(transport);

	if (error)
		return error;
	/* Only now, since an endpoint may be opened long before it takes over an address. */
	transport->incarnation = new_incarnation();
	transport->link->worker = worker;
	transport->link->transport = transport;
	error = transport->link->ops->start(transport->link);
	if (error) {
		transport_close_link(transport);
		return error;
	}
	transport->worker = worker;
	exit_register(transport);
	identity_start(transport);
	process_activity.endpoints++;
	if (transport->av)
		transport_follow_av(transport);
	return 0;
}

/* Whether the operation still needs this process for its data to arrive. */
static bool owes_data(const struct op *op)
{
	return !op->cancelled &&
	       (op->stage != STAGE_SENT || (op->expects & EXPECT_CTS) || op->lent ||
		op->gate == GATE_DIRECT_WRITE || op->gate == GATE_NOTICED_WRITE);
}

static bool has_op(const struct channel *channel, const struct endpoint *endpoint, bool owing)
{
	list_for_each(&state_of(channel)->ops, struct op, op, channel_entry) {
		if ((!endpoint || op->endpoint == endpoint) && (!owing || owes_data(op)))
			return true;
	}
	return false;
}

static bool is_drained(struct transport *transport, const struct endpoint *endpoint)
{
	list_for_each(&transport->directory.peers, struct peer, peer, entry) {
		list_for_each(&peer->backlog, struct op, op, entry) {
			if (op->endpoint && (!endpoint || op->endpoint == endpoint))
				return false;
		}
	}
	for_each_channel(&transport->channels, channel, transport_entry) {
		if (state_of(channel)->phase == PHASE_DOWN)
			continue;
		/* A context's operations must end altogether, since the channel outlives it. */
		if (endpoint ? has_op(channel, endpoint, false)
			     : state_of(channel)->hello_sent && (has_op(channel, NULL, true) ||
								 !channel_is_drained(channel)))
			return false;
	}
	return true;
}

static bool has_delivered(struct transport *transport)
{
	for_each_channel(&transport->channels, channel, transport_entry) {
		if (channel_owes_delivery(channel))
			return false;
	}
	return true;
}

static bool may_stop_waiting(struct transport *transport, const struct endpoint *endpoint,
			     uint64_t waited)
{
	const struct settings *settings = transport->settings;

	if (is_drained(transport, endpoint))
		return true;
	if (waited < settings->linger ||
	    (!endpoint && waited < settings->delivery_linger && !has_delivered(transport)))
		return false;
	log_warn(transport->provider, FI_LOG_EP_CTRL,
		 "closing with transfers that a peer has not taken in %" PRIu64
		 " ms; wait for their completions, or raise FI_WEFT_LINGER_MS\n",
		 waited / MILLISECOND);
	return true;
}

void transport_drain(struct transport *transport, const struct endpoint *endpoint)
{
	struct worker *worker = transport->worker;
	uint64_t start = worker->clock();
	struct timespec pause = { 0, MICROSECOND };

	if (!endpoint) {
		for_each_channel(&transport->channels, channel, transport_entry)
			transmit_held_injects(channel);
	}
	worker_run_tasks(worker);
	while (!may_stop_waiting(transport, endpoint, worker->clock() - start)) {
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

/* Closing writes no error for a send that is sure to arrive, nor for a read; see fi_endpoint(3). */
static void suppress_completions(struct channel *channel)
{
	bool drained = state_of(channel)->phase != PHASE_DOWN && channel_is_drained(channel);

	list_for_each(&state_of(channel)->ops, struct op, op, channel_entry) {
		if (op->peer && !(op->flags & COMPLETE_BY_HOOK) &&
		    ((drained && !owes_data(op)) || (op->flags & FI_READ)))
			op->done = NULL;
	}
}

void transport_disconnect(struct transport *transport)
{
	transport_drain(transport, NULL);
	transport->closing = true;
	while (!list_empty(&transport->channels)) {
		struct channel *channel = channel_at(transport->channels.next, transport_entry);

		loss_note_close(channel);
		suppress_completions(channel);
		if (state_of(channel)->hello_sent)
			handshake_say_goodbye(channel, GOODBYE_CLOSED, NULL, 0);
		channel_close(channel, -FI_ECANCELED);
	}
	for (struct list *entry = transport->directory.peers.next;
	     entry != &transport->directory.peers;) {
		struct peer *peer = peer_hold(container_of(entry, struct peer, entry));

		timer_stop(&peer->retry.timer);
		peer_fail_backlog(peer, -FI_ECANCELED);
		entry = entry->next;
		peer_release(peer);
	}
}

void transport_count_traffic(struct transport *transport, const struct channel *channel)
{
	const struct traffic *traffic = &state_of(channel)->traffic;

	transport->traffic.sent += traffic->sent;
	transport->traffic.bytes_sent += traffic->bytes_sent;
	transport->traffic.received += traffic->received;
	transport->traffic.bytes_received += traffic->bytes_received;
	for (size_t i = 0; i < TRANSPORT_LINK_KINDS; i++) {
		if (!transport->by_link[i].kind ||
		    !strcmp(transport->by_link[i].kind, channel->link->kind)) {
			transport->by_link[i].kind = channel->link->kind;
			transport->by_link[i].sent += traffic->sent;
			return;
		}
	}
}

static void log_traffic(const struct transport *transport)
{
	char links[TRANSPORT_LINK_KINDS * 48] = "";

	for (size_t i = 0; i < TRANSPORT_LINK_KINDS && transport->by_link[i].kind; i++)
		snprintf(links + strlen(links), sizeof(links) - strlen(links), " %s_sent=%" PRIu64,
			 transport->by_link[i].kind, transport->by_link[i].sent);
	log_info(transport->provider, FI_LOG_EP_CTRL,
		 "traffic: provider=%s sent=%" PRIu64 " received=%" PRIu64 " bytes_sent=%" PRIu64
		 " bytes_received=%" PRIu64 "%s\n",
		 transport->provider->name, transport->traffic.sent, transport->traffic.received,
		 transport->traffic.bytes_sent, transport->traffic.bytes_received, links);
}

void transport_stop(struct transport *transport)
{
	exit_unregister(transport);
	timer_stop(&transport->sweep);
	recall_stop(&transport->recaller);
	if (transport->av)
		transport_unfollow_av(transport);
	transport->view.limit = 0;
	for (size_t i = 0; i < transport->route_count; i++) {
		if (transport->routes[i])
			peer_release(transport->routes[i]);
	}
	transport->route_count = 0;
	assert(list_empty(&transport->directory.peers));
	if (transport->owner)
		log_traffic(transport);
	if (!transport->traffic.sent && !transport->traffic.received)
		process_activity.idle_endpoints++;
	transport_close_link(transport);
	transport->worker = NULL;
}
