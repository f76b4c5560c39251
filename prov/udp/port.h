/*
 * A UDP socket as the packet port of the reliable link. Both directions go in batches, and a run of
 * equal packets to one peer crosses the kernel as one (UDP_SEGMENT and UDP_GRO).
 */
#ifndef WEFT_UDP_PORT_H
#define WEFT_UDP_PORT_H

#include "inet/socket.h"
#include "reliable/port.h"
#include "udp/ping.h"
#include "udp/udp.h"

#define RECEIVE_BATCH 16
#define RECEIVE_BUFFER_SIZE ((size_t)65536)

/* Room for a local address, and a segment size or an extended error with its offender. */
struct udp_control {
	_Alignas(struct cmsghdr) char bytes[128];
};

struct udp_port {
	struct packet_port port;
	struct fi_provider *provider;
	struct worker *worker;
	struct udp_socket socket;
	struct watch watch;
	struct pings pings;
	int liveness_fd;
	bool wildcard;
	bool segmenting;
	bool errors_pending;
	unsigned int errors_deferred;
	int last_send_error;

	/* The last batch, and how far it has been handed out. */
	unsigned int received;
	unsigned int current;
	size_t offset;
	struct mmsghdr messages[RECEIVE_BATCH];
	struct iovec iov[RECEIVE_BATCH];
	union inet_address senders[RECEIVE_BATCH];
	union inet_address locals[RECEIVE_BATCH];
	struct udp_control controls[RECEIVE_BATCH];
	uint8_t *buffers;
	uint64_t runts;
};

static inline struct udp_port *udp_of(struct packet_port *port)
{
	return container_of(port, struct udp_port, port);
}

size_t udp_port_send(struct packet_port *port, const struct outgoing_packet *packets, size_t count);
int udp_port_receive(struct packet_port *port, struct incoming_packet *packets, size_t count);
/* Makes an element of `messages` ready for the kernel to fill. */
void udp_prepare_message(struct udp_port *udp, unsigned int i);

#endif
