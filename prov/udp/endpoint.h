/* A plain datagram endpoint, and the multicast groups that it has joined. */
#ifndef WEFT_UDP_ENDPOINT_H
#define WEFT_UDP_ENDPOINT_H

#include "object/datagram.h"
#include "udp/udp.h"

/* Marks the fi_addr_t of a group. No index of an AV has it. */
#define GROUP_ADDRESS (UINT64_C(1) << 46)

/* A socket that fills the endpoint's receives. */
struct rx_socket {
	struct list entry;
	struct watch watch;
	struct udp_endpoint *endpoint;
	unsigned int batch; /* grows while datagrams keep coming */
};

struct udp_group {
	struct fid_mc fid;
	struct list entry;
	struct udp_endpoint *endpoint;
	union inet_address address;
	uint64_t directions;
	unsigned int interface;
	int member_fd;		    /* the socket that has the membership, or -1 */
	struct rx_socket rx_socket; /* unless that is the endpoint's own */
};

struct udp_endpoint {
	struct datagram datagram;
	struct udp_socket socket; /* bound once its name is needed */
	struct rx_socket rx_socket;
	struct poller poller;
	struct list rx_sockets;
	struct list groups;
	fi_addr_t groups_joined;
};

static inline struct udp_endpoint *udp_endpoint_of(struct endpoint *endpoint)
{
	return container_of(endpoint, struct udp_endpoint, datagram.endpoint);
}

/* These three are called inside the worker. */
void udp_add_rx_socket(struct udp_endpoint *udp, struct rx_socket *rx_socket, int fd);
void udp_remove_rx_socket(struct rx_socket *rx_socket);
struct udp_group *udp_find_group(struct udp_endpoint *udp, fi_addr_t address);

int udp_join(struct fid_ep *fid, const void *address, uint64_t flags, struct fid_mc **result,
	     void *context);

#endif
