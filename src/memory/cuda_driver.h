/*
 * The part of the CUDA driver API that we call, declared here so that building needs no toolkit.
 * fabtests/cuda/test_declarations holds all of it against the toolkit's cuda.h.
 */
#ifndef WEFT_MEMORY_CUDA_DRIVER_H
#define WEFT_MEMORY_CUDA_DRIVER_H

#include <stddef.h>

#define CUDA_LIBRARY "libcuda.so.1"

typedef unsigned CUresult;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef unsigned CUpointer_attribute;
typedef unsigned CUstreamCaptureMode;
typedef unsigned CUmemRangeHandleType;
typedef struct {
	char reserved[64];
} CUipcMemHandle;

enum {
	CUDA_SUCCESS = 0,
	CUDA_ERROR_INVALID_VALUE = 1,
	CUDA_ERROR_OUT_OF_MEMORY = 2,
	CUDA_ERROR_STUB_LIBRARY = 34,
	CUDA_ERROR_INVALID_CONTEXT = 201,
	CUDA_ERROR_NOT_READY = 600,
	CUDA_ERROR_NOT_SUPPORTED = 801,

	CU_POINTER_ATTRIBUTE_CONTEXT = 1,
	CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
	CU_POINTER_ATTRIBUTE_SYNC_MEMOPS = 6,
	CU_POINTER_ATTRIBUTE_BUFFER_ID = 7,
	CU_POINTER_ATTRIBUTE_IS_MANAGED = 8,
	CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
	CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE = 10,
	CU_POINTER_ATTRIBUTE_RANGE_START_ADDR = 11,
	CU_POINTER_ATTRIBUTE_RANGE_SIZE = 12,

	CU_MEMORYTYPE_DEVICE = 2,
	CU_STREAM_NON_BLOCKING = 1,
	CU_STREAM_CAPTURE_MODE_RELAXED = 2,
	CU_EVENT_DISABLE_TIMING = 2,
	CU_MEMHOSTREGISTER_PORTABLE = 1,
	CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS = 1,
	CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD = 1,
};

/* Each entry is a call's name, the suffix of its symbol, and its parameters. */
#define CUDA_LIBRARY_CALLS(X)                                                                      \
	X(cuCtxGetCurrent, , CUcontext *)                                                          \
	X(cuCtxGetId, , CUcontext, unsigned long long *)                                           \
	X(cuCtxPopCurrent, _v2, CUcontext *)                                                       \
	X(cuCtxPushCurrent, _v2, CUcontext)                                                        \
	X(cuDeviceGet, , CUdevice *, int)                                                          \
	X(cuDeviceGetCount, , int *)                                                               \
	X(cuDevicePrimaryCtxGetState, , CUdevice, unsigned *, int *)                               \
	X(cuDevicePrimaryCtxRelease, _v2, CUdevice)                                                \
	X(cuDevicePrimaryCtxRetain, , CUcontext *, CUdevice)                                       \
	X(cuDriverGetVersion, , int *)                                                             \
	X(cuEventCreate, , CUevent *, unsigned)                                                    \
	X(cuEventQuery, , CUevent)                                                                 \
	X(cuEventRecord, , CUevent, CUstream)                                                      \
	X(cuEventSynchronize, , CUevent)                                                           \
	X(cuGetErrorString, , CUresult, const char **)                                             \
	X(cuIpcCloseMemHandle, , CUdeviceptr)                                                      \
	X(cuIpcGetMemHandle, , CUipcMemHandle *, CUdeviceptr)                                      \
	X(cuIpcOpenMemHandle, _v2, CUdeviceptr *, CUipcMemHandle, unsigned)                        \
	X(cuMemGetHandleForAddressRange, , void *, CUdeviceptr, size_t, CUmemRangeHandleType,      \
	  unsigned long long)                                                                      \
	X(cuMemHostRegister, _v2, void *, size_t, unsigned)                                        \
	X(cuMemHostUnregister, , void *)                                                           \
	X(cuMemcpyAsync, , CUdeviceptr, CUdeviceptr, size_t, CUstream)                             \
	X(cuPointerGetAttributes, , unsigned, CUpointer_attribute *, void **, CUdeviceptr)         \
	X(cuPointerSetAttribute, , const void *, CUpointer_attribute, CUdeviceptr)                 \
	X(cuStreamCreate, , CUstream *, unsigned)                                                  \
	X(cuStreamDestroy, _v2, CUstream)                                                          \
	X(cuStreamSynchronize, , CUstream)                                                         \
	X(cuThreadExchangeStreamCaptureMode, , CUstreamCaptureMode *)

/* What the tools call besides. The library leaves these to the program. */
#define CUDA_PROGRAM_CALLS(X)                                                                      \
	X(cuDeviceGetName, , char *, int, CUdevice)                                                \
	X(cuInit, , unsigned)                                                                      \
	X(cuMemAlloc, _v2, CUdeviceptr *, size_t)                                                  \
	X(cuMemFree, _v2, CUdeviceptr)

/* For those lists: the members of a struct of calls, and each one's symbol and place in `cuda`. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name */
#define CUDA_MEMBER(name, suffix, ...) CUresult (*name)(__VA_ARGS__);
#define CUDA_SYMBOL(name, suffix, ...) { #name #suffix, (void **)&cuda.name },

struct cuda_symbol {
	const char *name;
	void **address;
};

#endif
