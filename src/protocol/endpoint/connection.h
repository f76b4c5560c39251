/* FI_EP_MSG: the same protocol with one peer, and a handshake that the application answers. */
#ifndef WEFT_PROTOCOL_ENDPOINT_CONNECTION_H
#define WEFT_PROTOCOL_ENDPOINT_CONNECTION_H

#include "object/connreq.h"
#include "protocol/session/transport.h"

/* The handle of FI_CONNREQ. Its channel belongs to no link until it is accepted or rejected. */
struct connection_request {
	struct connreq handle;
	struct channel *channel;
	struct task task;
	uint8_t key[SHA256_SIZE]; /* the listener's, which the peer has proved; zeros if none */
	size_t name_size;
	_Alignas(8) uint8_t name[ADDRESS_MAX];
	size_t private_size;
	uint8_t private_data[PRIVATE_DATA_LIMIT];
};

int connected_open(struct domain *domain, struct fi_info *info, struct fid_ep **result,
		   void *context);
int passive_open(struct fabric *fabric, struct fi_info *info, struct fid_pep **result,
		 void *context);

/* NULL for a handle that is not one of these. */
struct connection_request *connection_request_of(struct fid *handle);

/* For a claimed request. Its channel becomes the transport's, or is closed if that fails. */
int connection_request_take(struct connection_request *request, struct transport *transport,
			    struct channel **channel);

/* Closes a passive endpoint's link, and gives its address to another transport. */
int passive_yield_name(struct fid *passive, struct transport *heir);

#endif
