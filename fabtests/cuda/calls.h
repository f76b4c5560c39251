/* The CUDA driver's declarations that only the tests and the double need. */
#ifndef CUDA_CALLS_H
#define CUDA_CALLS_H

#include "memory/cuda_driver.h"

typedef struct CUgraph_st *CUgraph;
typedef unsigned long long CUmemGenericAllocationHandle;
typedef unsigned CUmemAllocationGranularity_flags;
typedef struct {
	unsigned type;
	int id;
} CUmemLocation;
typedef struct {
	unsigned type;
	unsigned requestedHandleTypes;
	CUmemLocation location;
	void *win32HandleMetaData;
	unsigned char allocFlags[8];
} CUmemAllocationProp;
typedef struct {
	CUmemLocation location;
	unsigned flags;
} CUmemAccessDesc;

enum {
	CUDA_ERROR_NOT_INITIALIZED = 3,
	CUDA_ERROR_NO_DEVICE = 100,
	CUDA_ERROR_INVALID_DEVICE = 101,
	CUDA_ERROR_MAP_FAILED = 205,
	CUDA_ERROR_ALREADY_MAPPED = 208,
	CUDA_ERROR_INVALID_HANDLE = 400,
	CUDA_ERROR_ILLEGAL_ADDRESS = 700,
	CUDA_ERROR_CONTEXT_IS_DESTROYED = 709,
	CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED = 712,
	CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED = 713,
	CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED = 900,
	CUDA_ERROR_STREAM_CAPTURE_INVALIDATED = 901,

	CU_MEMORYTYPE_HOST = 1,
	CU_MEMHOSTREGISTER_DEVICEMAP = 2,
	CU_MEM_ACCESS_FLAGS_PROT_READWRITE = 3,
	CU_MEM_ALLOCATION_TYPE_PINNED = 1,
	CU_MEM_ALLOC_GRANULARITY_MINIMUM = 0,
	CU_MEM_ATTACH_GLOBAL = 1,
	CU_MEM_LOCATION_TYPE_DEVICE = 1,
	CU_STREAM_CAPTURE_MODE_GLOBAL = 0,
	CU_STREAM_WAIT_VALUE_GEQ = 0,
};

#define CUDA_TEST_CALLS(X)                                                                         \
	X(cuDevicePrimaryCtxReset, _v2, CUdevice)                                                  \
	X(cuMemAddressFree, , CUdeviceptr, size_t)                                                 \
	X(cuMemAddressReserve, , CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long)   \
	X(cuMemAllocManaged, , CUdeviceptr *, size_t, unsigned)                                    \
	X(cuMemCreate, , CUmemGenericAllocationHandle *, size_t, const CUmemAllocationProp *,      \
	  unsigned long long)                                                                      \
	X(cuMemGetAllocationGranularity, , size_t *, const CUmemAllocationProp *,                  \
	  CUmemAllocationGranularity_flags)                                                        \
	X(cuMemHostGetDevicePointer, _v2, CUdeviceptr *, void *, unsigned)                         \
	X(cuMemMap, , CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle,                   \
	  unsigned long long)                                                                      \
	X(cuMemRelease, , CUmemGenericAllocationHandle)                                            \
	X(cuMemSetAccess, , CUdeviceptr, size_t, const CUmemAccessDesc *, size_t)                  \
	X(cuMemUnmap, , CUdeviceptr, size_t)                                                       \
	X(cuMemcpy, , CUdeviceptr, CUdeviceptr, size_t)                                            \
	X(cuStreamBeginCapture, _v2, CUstream, CUstreamCaptureMode)                                \
	X(cuStreamEndCapture, , CUstream, CUgraph *)                                               \
	X(cuStreamWaitValue32, _v2, CUstream, CUdeviceptr, unsigned, unsigned)

#define CUDA_ALL_CALLS(X) CUDA_LIBRARY_CALLS(X) CUDA_PROGRAM_CALLS(X) CUDA_TEST_CALLS(X)

#endif
