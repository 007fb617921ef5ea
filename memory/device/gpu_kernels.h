/* The two ways to run a GPU op: as a CUDA kernel, or on the CPU. */
#ifndef MEMORY_DEVICE_GPU_KERNELS_H
#define MEMORY_DEVICE_GPU_KERNELS_H

#include "memory/device/gpu_op.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Loads all the kernels. CUDA would otherwise load each kernel at its first launch, which can wait
 * for an NCCL call that itself waits for this rank. Returns CUDA's status. */
int gpu_kernels_load(void);

/* Queues the op on a CUDA stream, for a device with this many multiprocessors. */
void gpu_kernels_launch(const struct gpu_op *op, int multiprocessors, void *stream);

/* Runs the op at once on the CPU. Its arrays must be in host memory. */
void gpu_kernels_run_on_host(const struct gpu_op *op);

#ifdef __cplusplus
}
#endif

#endif
