/* The two ways to run the bodies of gpu_lanes.h. */
#ifndef MEMORY_DEVICE_GPU_KERNELS_H
#define MEMORY_DEVICE_GPU_KERNELS_H

#include "memory/device/gpu_op.h"

#ifdef __cplusplus
extern "C" {
#endif

/* CUDA would otherwise load each kernel at its first launch, which can wait for an NCCL call that
 * itself waits for this rank. Returns CUDA's status. */
int gpu_kernels_load(void);

/* Queues it on a CUDA stream, for a device with this many multiprocessors. */
void gpu_kernels_launch(const struct gpu_op *op, int multiprocessors, void *stream);

/* At once, on arrays that the processor can reach. */
void gpu_kernels_run_on_host(const struct gpu_op *op);

#ifdef __cplusplus
}
#endif

#endif
