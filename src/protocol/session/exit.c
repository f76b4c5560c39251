/*
 * The list of started transports, and the destructor that serves them. By then main() may have
 * returned and the program's buffers may be gone, so nothing is received and no new operation is
 * sent. For the same reason, an exit handler pauses the standby thread well before that.
 */
#include "protocol/session/exit.h"

#include <stdlib.h>

#include "protocol/session/channel.h"
#include "protocol/session/transmit.h"

#define PAUSE (200 * MICROSECOND)

static struct {
	pthread_once_t once;
	pthread_mutex_t mutex;
	struct list transports;
} process = { PTHREAD_ONCE_INIT,
	      PTHREAD_MUTEX_INITIALIZER,
	      { &process.transports, &process.transports } };

static void forget_transports(void)
{
	pthread_mutex_init(&process.mutex, NULL);
	list_init(&process.transports);
}

/* Fails at once if exit() was called from inside the worker, by a signal handler or a callback. */
static bool try_to_enter(struct worker *worker)
{
	struct timespec deadline;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec++;
	return lock_take_by(&worker->lock, &deadline);
}

/* The standby thread would have sent the injects that a link is holding back. */
static void flush_injects(struct transport *transport)
{
	for_each_channel(&transport->channels, channel, transport_entry) {
		if (channel->ops->flush && channel_owes_delivery(channel))
			channel->ops->flush(channel);
	}
}

/* Only a pause, since a later handler of the program's may still communicate. */
static void pause_standby_threads(void)
{
	if (pthread_mutex_trylock(&process.mutex))
		return;
	list_for_each(&process.transports, struct transport, transport, process_entry) {
		if (transport->worker->clock != clock_now || !try_to_enter(transport->worker))
			continue;
		standby_pause(transport->worker);
		flush_injects(transport);
		lock_release(&transport->worker->lock);
	}
	pthread_mutex_unlock(&process.mutex);
}

static void install_handlers(void)
{
	atexit(pause_standby_threads);
	pthread_atfork(NULL, NULL, forget_transports);
}

void exit_register(struct transport *transport)
{
	pthread_once(&process.once, install_handlers);
	pthread_mutex_lock(&process.mutex);
	list_append(&process.transports, &transport->process_entry);
	pthread_mutex_unlock(&process.mutex);
}

void exit_unregister(struct transport *transport)
{
	pthread_mutex_lock(&process.mutex);
	list_remove(&transport->process_entry);
	pthread_mutex_unlock(&process.mutex);
}

/* A peer in this process is exiting too, and would never take the data. */
static bool peer_is_in_process(const struct channel *channel)
{
	const struct peer *peer = state_of(channel)->peer;

	list_for_each(&process.transports, struct transport, transport, process_entry) {
		if (transport->link->name_size == peer->name_size &&
		    !memcmp(transport->link->name, peer->name, peer->name_size))
			return true;
	}
	return false;
}

static bool is_awaited(struct channel *channel)
{
	return channel_owes_delivery(channel) && !peer_is_in_process(channel);
}

static bool owes_delivery(const struct transport *transport)
{
	for_each_channel(&transport->channels, channel, transport_entry) {
		if (is_awaited(channel))
			return true;
	}
	return false;
}

/* Cancels all but injects. An operation that has more to send then ends with ABORT. */
static void leave_channel(struct channel *channel)
{
	struct channel_state *state = state_of(channel);

	/* The rest of a payload is dropped, but a frame that is being collected may be needed. */
	if (state->sink_op)
		state->sink.count = 0;
	state->sink_op = NULL;
	list_for_each(&state->ops, struct op, op, channel_entry)
		op->cancelled |= !(op->flags & REQUEST_SILENT);
	if (!state->resumes && !is_awaited(channel))
		channel_drop(channel, -FI_ECANCELED);
	else if (state->phase == PHASE_OPEN)
		state->phase = PHASE_LEAVING;
	transmit_held_injects(channel);
}

void exit_stop_using_memory(struct transport *transport)
{
	transport->exiting = transport->stopping = true;
	list_for_each(&transport->directory.peers, struct peer, peer, entry) {
		list_for_each_safe(&peer->backlog, struct op, op, entry) {
			/* Its last reference would free the peer under this loop. */
			if (op->stage <= STAGE_FIRST && !(op->flags & REQUEST_SILENT) &&
			    peer->references > 1)
				op_discard(op);
		}
	}
	for_each_channel(&transport->channels, channel, transport_entry)
		leave_channel(channel);
}

static void deliver(struct transport *transport)
{
	struct worker *worker = transport->worker;
	uint64_t deadline = clock_now() + transport->settings->delivery_linger;

	list_for_each(&process.transports, struct transport, other, process_entry) {
		if (other->worker == worker && !other->exiting)
			exit_stop_using_memory(other);
	}
	worker_run_tasks(worker);
	while (owes_delivery(transport) && clock_now() < deadline) {
		if (!worker_progress_fully(worker))
			nanosleep(&(struct timespec){ 0, PAUSE }, NULL);
	}
}

__attribute__((destructor)) static void deliver_at_exit(void)
{
	if (pthread_mutex_trylock(&process.mutex))
		return;
	list_for_each(&process.transports, struct transport, transport, process_entry) {
		if (transport->worker->clock != clock_now || !try_to_enter(transport->worker))
			continue;
		if (owes_delivery(transport))
			deliver(transport);
		lock_release(&transport->worker->lock);
	}
	pthread_mutex_unlock(&process.mutex);
}
