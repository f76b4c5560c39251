/* NVIDIA's GPUs, through the CUDA driver API. */
#ifndef WEFT_MEMORY_CUDA_H
#define WEFT_MEMORY_CUDA_H

#include "memory/device.h"

extern const struct device_runtime cuda_runtime;

#endif
