/*
 * Each type's constants are written once. The compiler makes an array of their values and one
 * string of their names, which spares the loader a relocation for every name at start-up.
 */
#include <rdma/fi_trigger.h>

#include "base/compiler.h"
#include "core/constants.h"
#include "core/export.h"

struct constants {
	const char *names; /* with commas between them */
	const uint64_t *values;
	uint8_t size;
	bool flags;
};

#define ENUM(...)                                                                                  \
	{                                                                                          \
#__VA_ARGS__, (const uint64_t[]){ __VA_ARGS__ }, sizeof(int), false                \
	}
#define FLAGS(...)                                                                                 \
	{                                                                                          \
#__VA_ARGS__, (const uint64_t[]){ __VA_ARGS__ }, sizeof(uint64_t), true            \
	}
#define INT_FLAGS(...)                                                                             \
	{                                                                                          \
#__VA_ARGS__, (const uint64_t[]){ __VA_ARGS__ }, sizeof(int), true                 \
	}

/* Flags are printed in the order in which they stand here. */
static const struct constants types[] = {
	[FI_TYPE_CAPS] =
		FLAGS(FI_MSG, FI_RMA, FI_TAGGED, FI_ATOMIC, FI_MULTICAST, FI_COLLECTIVE, FI_READ,
		      FI_WRITE, FI_RECV, FI_SEND, FI_REMOTE_READ, FI_REMOTE_WRITE, FI_MULTI_RECV,
		      FI_REMOTE_CQ_DATA, FI_TRIGGER, FI_FENCE, FI_RMA_PMEM, FI_SOURCE_ERR,
		      FI_LOCAL_COMM, FI_REMOTE_COMM, FI_SHARED_AV, FI_RMA_EVENT, FI_SOURCE,
		      FI_NAMED_RX_CTX, FI_DIRECTED_RECV, FI_AV_USER_ID, FI_PEER, FI_HMEM,
		      FI_TAGGED_DIRECTED_RECV, FI_TAGGED_MULTI_RECV, FI_EXACT_DIRECTED_RECV),
	[FI_TYPE_OP_FLAGS] =
		FLAGS(FI_MULTICAST, FI_MULTI_RECV, FI_REMOTE_CQ_DATA, FI_MORE, FI_PEEK, FI_TRIGGER,
		      FI_FENCE, FI_COMPLETION, FI_INJECT, FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE,
		      FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE, FI_AFFINITY, FI_CLAIM, FI_DISCARD,
		      FI_COMMIT_COMPLETE),
	[FI_TYPE_MSG_ORDER] =
		FLAGS(FI_ORDER_RAR, FI_ORDER_RAW, FI_ORDER_RAS, FI_ORDER_WAR, FI_ORDER_WAW,
		      FI_ORDER_WAS, FI_ORDER_SAR, FI_ORDER_SAW, FI_ORDER_SAS, FI_ORDER_RMA_RAR,
		      FI_ORDER_RMA_RAW, FI_ORDER_RMA_WAR, FI_ORDER_RMA_WAW, FI_ORDER_ATOMIC_RAR,
		      FI_ORDER_ATOMIC_RAW, FI_ORDER_ATOMIC_WAR, FI_ORDER_ATOMIC_WAW),
	[FI_TYPE_MODE] = FLAGS(FI_CONTEXT, FI_MSG_PREFIX, FI_ASYNC_IOV, FI_RX_CQ_DATA, FI_LOCAL_MR,
			       FI_CONTEXT2),
	[FI_TYPE_CQ_EVENT_FLAGS] = FLAGS(FI_SEND, FI_RECV, FI_RMA, FI_ATOMIC, FI_MSG, FI_TAGGED,
					 FI_READ, FI_WRITE, FI_REMOTE_READ, FI_REMOTE_WRITE,
					 FI_REMOTE_CQ_DATA, FI_MULTI_RECV, FI_MORE, FI_CLAIM),
	[FI_TYPE_MR_MODE] =
		INT_FLAGS(FI_MR_BASIC, FI_MR_SCALABLE, FI_MR_LOCAL, FI_MR_RAW, FI_MR_VIRT_ADDR,
			  FI_MR_ALLOCATED, FI_MR_PROV_KEY, FI_MR_MMU_NOTIFY, FI_MR_RMA_EVENT,
			  FI_MR_ENDPOINT, FI_MR_HMEM, FI_MR_COLLECTIVE),
	[TYPE_AV_FLAGS] = FLAGS(FI_EVENT, FI_READ, FI_SYMMETRIC),
	[TYPE_CQ_FLAGS] = FLAGS(FI_AFFINITY),
	[TYPE_MR_ACCESS] = FLAGS(FI_RECV, FI_SEND, FI_READ, FI_WRITE, FI_REMOTE_READ,
				 FI_REMOTE_WRITE, FI_COLLECTIVE),
	[FI_TYPE_EP_TYPE] = ENUM(FI_EP_UNSPEC, FI_EP_MSG, FI_EP_DGRAM, FI_EP_RDM),
	[FI_TYPE_ADDR_FORMAT] =
		ENUM(FI_FORMAT_UNSPEC, FI_SOCKADDR, FI_SOCKADDR_IN, FI_SOCKADDR_IN6, FI_SOCKADDR_IB,
		     FI_SOCKADDR_IP, FI_ADDR_PSMX, FI_ADDR_GNI, FI_ADDR_BGQ, FI_ADDR_MLX,
		     FI_ADDR_STR, FI_ADDR_PSMX2, FI_ADDR_IB_UD, FI_ADDR_EFA, FI_ADDR_PSMX3,
		     FI_ADDR_OPX, FI_ADDR_CXI, FI_ADDR_UCX),
	[FI_TYPE_THREADING] = ENUM(FI_THREAD_UNSPEC, FI_THREAD_SAFE, FI_THREAD_FID,
				   FI_THREAD_DOMAIN, FI_THREAD_COMPLETION, FI_THREAD_ENDPOINT),
	[FI_TYPE_PROGRESS] = ENUM(FI_PROGRESS_UNSPEC, FI_PROGRESS_AUTO, FI_PROGRESS_MANUAL,
				  FI_PROGRESS_CONTROL_UNIFIED),
	[FI_TYPE_PROTOCOL] = ENUM(
		FI_PROTO_UNSPEC, FI_PROTO_RDMA_CM_IB_RC, FI_PROTO_IWARP, FI_PROTO_IB_UD,
		FI_PROTO_PSMX, FI_PROTO_UDP, FI_PROTO_SOCK_TCP, FI_PROTO_MXM, FI_PROTO_IWARP_RDM,
		FI_PROTO_IB_RDM, FI_PROTO_GNI, FI_PROTO_RXM, FI_PROTO_RXD, FI_PROTO_MLX,
		FI_PROTO_NETWORKDIRECT, FI_PROTO_PSMX2, FI_PROTO_SHM, FI_PROTO_MRAIL,
		FI_PROTO_RSTREAM, FI_PROTO_RDMA_CM_IB_XRC, FI_PROTO_EFA, FI_PROTO_PSMX3,
		FI_PROTO_RXM_TCP, FI_PROTO_OPX, FI_PROTO_CXI, FI_PROTO_XNET, FI_PROTO_COLL,
		FI_PROTO_UCX, FI_PROTO_SM2, FI_PROTO_CXI_RNR, FI_PROTO_LPP, FI_PROTO_LNX),
	[FI_TYPE_AV_TYPE] = ENUM(FI_AV_UNSPEC, FI_AV_MAP, FI_AV_TABLE),
	[FI_TYPE_ATOMIC_TYPE] =
		ENUM(FI_INT8, FI_UINT8, FI_INT16, FI_UINT16, FI_INT32, FI_UINT32, FI_INT64,
		     FI_UINT64, FI_FLOAT, FI_DOUBLE, FI_FLOAT_COMPLEX, FI_DOUBLE_COMPLEX,
		     FI_LONG_DOUBLE, FI_LONG_DOUBLE_COMPLEX, FI_INT128, FI_UINT128, FI_FLOAT16,
		     FI_BFLOAT16, FI_FLOAT8_E4M3, FI_FLOAT8_E5M2, FI_VOID),
	[FI_TYPE_ATOMIC_OP] =
		ENUM(FI_MIN, FI_MAX, FI_SUM, FI_PROD, FI_LOR, FI_LAND, FI_BOR, FI_BAND, FI_LXOR,
		     FI_BXOR, FI_ATOMIC_READ, FI_ATOMIC_WRITE, FI_CSWAP, FI_CSWAP_NE, FI_CSWAP_LE,
		     FI_CSWAP_LT, FI_CSWAP_GE, FI_CSWAP_GT, FI_MSWAP, FI_DIFF, FI_NOOP),
	[FI_TYPE_EQ_EVENT] = ENUM(FI_NOTIFY, FI_CONNREQ, FI_CONNECTED, FI_SHUTDOWN, FI_MR_COMPLETE,
				  FI_AV_COMPLETE, FI_JOIN_COMPLETE),
	[FI_TYPE_OP_TYPE] = ENUM(FI_OP_RECV, FI_OP_SEND, FI_OP_TRECV, FI_OP_TSEND, FI_OP_READ,
				 FI_OP_WRITE, FI_OP_ATOMIC, FI_OP_FETCH_ATOMIC,
				 FI_OP_COMPARE_ATOMIC, FI_OP_CNTR_SET, FI_OP_CNTR_ADD),
	[FI_TYPE_COLLECTIVE_OP] =
		ENUM(FI_BARRIER, FI_BROADCAST, FI_ALLTOALL, FI_ALLREDUCE, FI_ALLGATHER,
		     FI_REDUCE_SCATTER, FI_REDUCE, FI_SCATTER, FI_GATHER),
	[FI_TYPE_HMEM_IFACE] = ENUM(FI_HMEM_SYSTEM, FI_HMEM_CUDA, FI_HMEM_ROCR, FI_HMEM_ZE,
				    FI_HMEM_NEURON, FI_HMEM_SYNAPSEAI),
	[FI_TYPE_CQ_FORMAT] = ENUM(FI_CQ_FORMAT_UNSPEC, FI_CQ_FORMAT_CONTEXT, FI_CQ_FORMAT_MSG,
				   FI_CQ_FORMAT_DATA, FI_CQ_FORMAT_TAGGED),
	[FI_TYPE_CQ_WAIT_COND] = ENUM(FI_CQ_COND_NONE, FI_CQ_COND_THRESHOLD),
	[FI_TYPE_WAIT_OBJ] = ENUM(FI_WAIT_NONE, FI_WAIT_UNSPEC, FI_WAIT_SET, FI_WAIT_FD,
				  FI_WAIT_MUTEX_COND, FI_WAIT_YIELD, FI_WAIT_POLLFD),
	[TYPE_RESOURCE_MGMT] = ENUM(FI_RM_UNSPEC, FI_RM_DISABLED, FI_RM_ENABLED),
	[TYPE_CNTR_EVENTS] = ENUM(FI_CNTR_EVENTS_COMP, FI_CNTR_EVENTS_BYTES),
	[TYPE_BUS] = ENUM(FI_BUS_UNKNOWN, FI_BUS_PCI),
	[TYPE_LINK_STATE] = ENUM(FI_LINK_UNKNOWN, FI_LINK_DOWN, FI_LINK_UP),
};

size_t core_constant_size(unsigned int type)
{
	return type < ARRAY_SIZE(types) ? types[type].size : 0;
}

bool core_constant_is_flags(unsigned int type)
{
	return types[type].flags;
}

void core_constant_print(struct text *text, unsigned int type, uint64_t value)
{
	const struct constants *constants = &types[type];
	struct word names = word_of(constants->names), name;
	bool found = false;

	for (const uint64_t *known = constants->values; word_next(&names, ',', &name); known++) {
		if (constants->flags ? (value & *known) != 0 : value == *known) {
			text_add(text, "%s%.*s", found ? ", " : "", WORD_FORMAT(name));
			found = true;
		}
	}
	if (!found && !constants->flags)
		text_add(text, "Unknown");
}
