/* A plain datagram endpoint, and the multicast groups that it has joined. */
#ifndef WEFT_UDP_ENDPOINT_H
#define WEFT_UDP_ENDPOINT_H

#include "object/datagram.h"
#include "udp/udp.h"

/* Marks the fi_addr_t of a group. No index of an AV has it. */
#define GROUP_ADDRESS (UINT64_C(1) << 46)

/* A socket that fills the endpoint's receives. */
struct inlet {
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
	int member_fd;	    /* the socket that has the membership, or -1 */
	struct inlet inlet; /* unless that is the endpoint's own */
};

struct udp_endpoint {
	struct datagram datagram;
	struct udp_socket socket; /* bound once its name is needed */
	struct inlet inlet;
	struct poller poller;
	struct list inlets;
	struct list groups;
	fi_addr_t groups_joined;
};

static inline struct udp_endpoint *udp_endpoint_of(struct endpoint *endpoint)
{
	return container_of(endpoint, struct udp_endpoint, datagram.endpoint);
}

/* These three are called inside the worker. */
void udp_add_inlet(struct udp_endpoint *udp, struct inlet *inlet, int fd);
void udp_remove_inlet(struct inlet *inlet);
struct udp_group *udp_find_group(struct udp_endpoint *udp, fi_addr_t address);

int udp_join(struct fid_ep *fid, const void *address, uint64_t flags, struct fid_mc **result,
	     void *context);

#endif
