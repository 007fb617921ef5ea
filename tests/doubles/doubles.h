/* Test doubles of CUDA's runtime and of NCCL, for a machine with neither. They are stricter than
 * what they stand for, and end the process with a message if they are misused.
 *
 *   TRAINMEM_DOUBLE_GPUS=N     how many GPUs there are; 64 if unset
 *   TRAINMEM_DOUBLE_FAULT=F    once in the current folder, at a fixed launch or group: `ecc` or
 *                              `freeze` for a kernel, `error` or `stall` for NCCL */
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

#include "memory/device/gpu_probe_kernels.h"

_Noreturn void double_misused(const char *how);

/* True if TRAINMEM_DOUBLE_FAULT names this fault, but only once in the current folder. */
bool double_is_due(const char *fault);

/* Allows or forbids the host to touch device memory. While it is forbidden, touching it crashes. */
void double_reach(bool can);
bool double_is_on_device(const void *data, uint64_t bytes);

/* Computes what gpu_probe_kernels.cu should. The fault `sum` or `ring` makes that result wrong. */
void double_run_probe(const struct gpu_probe *probe);

/* Makes cudaStreamQuery() ask the callback whether the stream's work is done. */
void double_take_stream(cudaStream_t stream, bool (*is_done)(void *context), void *context);
