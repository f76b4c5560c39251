/* Tells a job that mixes libraries, or keys, from one that is merely slow. */
#include "protocol/session/mixed_job.h"

#include "base/launch.h"
#include "protocol/session/channel.h"
#include "protocol/session/transport.h"

/* Another libfabric retries many times a second. A longer pause begins a new series. */
#define LONGEST_PAUSE (2 * SECOND)
#define SERIES_TO_CONNECT 4
#define SERIES_TO_GIVE_UP 64

#define CURE                                                                                       \
	"every rank must run on the same Weft. Put weft-run in front of the launcher, and "        \
	"install Weft at the same path on every host"

/* Connects to one peer for each foreign connection, so that those cannot multiply our work. */
static void connect_to_next_peer(struct transport *transport)
{
	_Alignas(8) uint8_t name[ADDRESS_MAX];
	size_t index = transport->strangers.next_index++, context;
	struct peer *peer;

	if (!av_address(transport->av, index, name))
		transport->strangers.next_index = 0;
	else if (!transport_route(transport, index, &peer, &context) && !peer->was_up &&
		 !peer->identity->died)
		peer_connect(peer);
}

void mixed_job_note_stranger(struct transport *transport)
{
	struct strangers *strangers = &transport->strangers;
	uint64_t now = transport->worker->clock();

	if (!transport->av || transport->closing || transport->exiting || !launch_is_mpi_rank())
		return;
	if (!strangers->count || now - strangers->last_at > LONGEST_PAUSE) {
		strangers->first_at = now;
		strangers->count = 0;
	}
	strangers->last_at = now;
	if (++strangers->count >= SERIES_TO_CONNECT)
		connect_to_next_peer(transport);
	/* A spawned child is not in our AV yet, so without a key strangers alone decide. */
	if (!transport->has_key && strangers->count >= SERIES_TO_GIVE_UP &&
	    now - strangers->first_at >= transport->settings->connect_timeout) {
		launch_tell("a process that is not on Weft keeps trying to connect; " CURE);
		launch_end_job();
	}
}

void mixed_job_note_failure(const struct peer *peer, int error)
{
	const struct transport *transport = peer->transport;
	char address[ADDRESS_MAX];

	if (!transport->av || transport->exiting || peer->was_up || peer->identity->died ||
	    !launch_is_mpi_rank())
		return;
	peer_describe(peer, address, sizeof(address));
	if (error == -FI_EACCES) {
		launch_tell("the peer at %s refuses us: it has another key or another user; every "
			    "host needs a copy of the same key file",
			    address);
		launch_end_job();
	}
	/* A dead peer would refuse. This one accepts, and closes at the handshake. */
	if (error == -FI_ECONNRESET || error == -FI_EPROTO) {
		launch_tell("the peer at %s does not answer as Weft does; " CURE, address);
		launch_end_job();
	}
}
