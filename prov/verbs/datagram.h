/* FI_EP_DGRAM on an unreliable datagram queue pair. */
#ifndef WEFT_VERBS_DATAGRAM_H
#define WEFT_VERBS_DATAGRAM_H

#include "object/fabric.h"

int verbs_open_datagram(struct domain *domain, struct fi_info *info, struct fid_ep **endpoint,
			void *context);

#endif
