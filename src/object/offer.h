/*
 * What the engine can do, for each endpoint type. An offer is a struct fi_info that states the most
 * that can be granted; hints_select() cuts it down to an entry for the program. In an offer:
 *
 *   caps            is the one list of capabilities: those of tx, rx and domain follow from it
 *   tx and rx size  are the largest requests, not the defaults
 *   auth_key_size   is the longest key, and 0 refuses keys
 *   mode, mr_mode   are requirements
 *   threading, progress and av_type are defaults, and every other value is granted too
 */
#ifndef WEFT_OBJECT_OFFER_H
#define WEFT_OBJECT_OFFER_H

#include <rdma/fabric.h>

#define OFFER_INJECT_SIZE 4096
#define OFFER_IOV_LIMIT 4  /* local, remote and registered vectors alike */
#define OFFER_TX_SIZE 1024 /* unless another size is asked for */
#define OFFER_RX_SIZE 4096 /* likewise */
#define OFFER_QUEUE_LIMIT (1 << 20)
#define OFFER_CONTEXT_LIMIT 256 /* of one scalable endpoint, in each direction */
#define OFFER_AUTH_KEY_LIMIT 64
#define OFFER_ERROR_DATA_SIZE 256

/*
 * A full offer, or NULL without memory. The provider then sets the names, addresses, addr_format
 * and protocol, adds FI_LOCAL_COMM or FI_REMOTE_COMM to caps, and lowers what its link cannot meet.
 * For FI_EP_DGRAM it also sets max_msg_size, and inject_size if that is less.
 */
struct fi_info *offer_new(enum fi_ep_type type);

#endif
