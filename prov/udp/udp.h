/* The udp provider's parts, and the reliable link over UDP for any provider that wants it. */
#ifndef WEFT_UDP_UDP_H
#define WEFT_UDP_UDP_H

#include <net/if.h>

#include "inet/address.h"
#include "link/link.h"

/* The most that IPv4 carries in one datagram; IPv6 allows a little more. */
#define UDP_PAYLOAD_MAX 65507

/* Call it from the entry point of a provider that uses udp_open_link(). */
void udp_define_parameters(struct fi_provider *provider);

/* A transport's open_link. It reads the parameters of config->provider. */
int udp_open_link(const struct link_config *config, struct link **link);

/* A transport's open_endpoint, for FI_EP_DGRAM. */
int udp_open_datagram(struct domain *domain, struct fi_info *info, struct fid_ep **result,
		      void *context);

struct udp_socket {
	int fd;
	union inet_address place; /* what it is bound to */
	union inet_address name;  /* the same, but never a wildcard */
	size_t receive_size;	  /* of the kernel's buffer, its overhead included */
};

/* Binds a socket at `name`, or where the entry says if that is NULL. Logs a failure. */
int udp_bind(struct fi_provider *provider, const struct fi_info *info, const void *name,
	     struct udp_socket *result);

/* Asks for the buffers that the parameters call for. Returns the size of the receiving one. */
size_t udp_size_buffers(struct fi_provider *provider, int fd);

/* The name of the interface that has this address, or "" if there is none. */
void udp_interface_of(struct fi_provider *provider, const union inet_address *address,
		      char name[IF_NAMESIZE]);

#endif
