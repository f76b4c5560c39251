/*
 * The contract between the reliable link and a device that carries packets. The device may lose,
 * repeat and reorder them, but not damage them.
 *
 * A packet is a header of PACKET_HEADER_SIZE bytes, opaque to the port, and a payload of exactly
 * the length that was sent. Every call is made inside the link's worker, and a port makes no
 * upcalls.
 */
#ifndef WEFT_RELIABLE_PORT_H
#define WEFT_RELIABLE_PORT_H

#include "link/link.h"

#define PACKET_HEADER_SIZE 24
#define PACKET_PAYLOAD_MIN 256
#define PACKET_PAYLOAD_MAX 65535
#define PACKET_ADDRESS_MAX 32
#define PACKET_IOV_MAX (IOV_LIMIT + 1)
/* The most packets in one call of send or receive. */
#define PACKET_BURST 64

struct packet_port;

struct outgoing_packet {
	const void *address;
	const void *local; /* the `local` of an earlier incoming packet, to leave from; or NULL */
	uint8_t header[PACKET_HEADER_SIZE];
	struct iovec iov[PACKET_IOV_MAX];
	size_t count;
	size_t length; /* of the payload; may be 0 */
	/*
	 * The payload's memory (not this list) stays as it is until the peer has had the packet or
	 * the channel has closed, so a device may read it after send returns. A copy that leaves
	 * later than that may hold any bytes: the peer drops it by its header alone.
	 */
	bool stable;
};

/* All of it is lent until the next call of receive, and may be unaligned. */
struct incoming_packet {
	const void *address; /* the sender's, canonical */
	const void *header;
	const void *payload;
	size_t length;
	/* One of our own packets, returned because nothing listens at `address`; no payload. */
	bool refused;
	/* No packet, and no header: the host of `address` has answered ping_host. */
	bool host_is_up;
	/* The address of ours that it was sent to. NULL if the port has only one. */
	const void *local;
};

struct packet_port_ops {
	/* Optional: adds the watches that wake a sleeper. close removes them. */
	int (*start)(struct packet_port *port, struct worker *worker);
	/*
	 * Takes packets in order and returns how many. The link offers the rest again on its next
	 * pass, and sleeps only briefly meanwhile. A packet that cannot be delivered counts as
	 * taken.
	 */
	size_t (*send)(struct packet_port *port, const struct outgoing_packet *packets,
		       size_t count);
	/*
	 * Called on every pass. Returns up to `count` packets, or a negative error once the device
	 * is beyond recovery, which fails every channel.
	 */
	int (*receive)(struct packet_port *port, struct incoming_packet *packets, size_t count);
	/* Optional: as a poller's arm (link/worker.h). Without it, the link may always sleep. */
	bool (*arm)(struct packet_port *port);
	/*
	 * Optional: a number for an address's host, the same for all its ports and on every host.
	 */
	uint64_t (*host_id)(struct packet_port *port, const void *address);
	/* Optional, with host_id: our address on the way to a peer, if we have several. */
	void (*route)(struct packet_port *port, const void *address, void *local);
	/*
	 * Optional, with host_id: asks the host of `address` for a sign of life that needs no
	 * process there and is not rate-limited. False if it cannot ask just now.
	 */
	bool (*ping_host)(struct packet_port *port, const void *address);
	/* Optional: the address of a peer's liveness port. */
	void (*liveness_address)(struct packet_port *port, const void *address,
				 uint32_t liveness_port, void *result);
	/* Like snprintf. */
	int (*print)(struct packet_port *port, const void *address, char *text, size_t size);
	/* Frees the port, started or not. */
	void (*close)(struct packet_port *port);
};

/* Embedded in the device's own port, which sets all of it. */
struct packet_port {
	const struct packet_port_ops *ops;
	const char *kind; /* "udp", "opx" */
	/* Our address, which is also the link's name. Peers' addresses have the same size. */
	size_t address_size;
	_Alignas(8) uint8_t address[PACKET_ADDRESS_MAX];
	/* The largest payload, from PACKET_PAYLOAD_MIN to _MAX. Two peers use the smaller. */
	size_t mtu;
	/* How many full packets can wait to be received. It limits the window of each peer. */
	size_t capacity;
	/* Optional: a larger eager size, for a network on which a round trip can take long. */
	size_t eager_size;
	/* The longest time between two calls of receive, in nanoseconds; 0 for no limit. */
	uint64_t longest_sleep;
	/*
	 * The port reports `refused` packets. A silent peer is then probed often enough to find a
	 * dead process soon.
	 */
	bool reports_refusal;
	/*
	 * Names a second address of ours at which the host refuses every packet, or is 0. A refusal
	 * from there tells a peer that the host is up while this process is not polling.
	 */
	uint32_t liveness_port;
	/*
	 * How many nanoseconds a closing link waits for its peers to confirm the close. For a
	 * network without refusals, where a peer that has missed it would have to time out.
	 */
	uint64_t close_timeout;
	/* The device may read a `stable` payload after send has returned. */
	bool reads_later;
};

/* For the entry point of a provider whose transport has needs_thread, as this link's should. */
static inline void reliable_define_parameters(struct fi_provider *provider)
{
	fi_param_define(provider, "progress_thread", FI_PARAM_BOOL,
			"Repeat lost packets and answer peers from a thread while the program does "
			"not poll, also under manual progress (default: FI_WEFT_PROGRESS_THREAD, "
			"or else yes)");
}

/*
 * Makes the link of a transport's open_link. It owns the port from this call on, and closes it on
 * failure too. An outage shorter than settings->peer_timeout costs only time.
 */
int reliable_open_link(const struct link_config *config, struct packet_port *port,
		       struct link **link);

#endif
