/* Test doubles of CUDA's runtime and of NCCL, for a machine with neither. They are stricter than
 * what they stand for, and end the process with a message if they are misused.
 *
 *   TRAINMEM_DOUBLE_GPUS=N     how many GPUs there are; 64 if unset
 *   TRAINMEM_DOUBLE_FAULT=F    once in the current folder, at a fixed launch or group: `ecc` or
 *                              `freeze` for a kernel, `error` or `stall` for NCCL */
#ifndef TESTS_DOUBLES_H
#define TESTS_DOUBLES_H

#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

#include "memory/device/gpu_probe_kernels.h"

_Noreturn void double_misused(const char *how);
bool double_is_due(const char *fault);

/* Device memory faults if the host touches it, but for between these. */
void double_reach(bool can);
bool double_is_on_device(const void *data, uint64_t bytes);

/* Gives what gpu_trials.cu should. With the fault `sum` or `ring`, that trial goes wrong. */
void double_try(const struct gpu_trial *trial);

/* Has cudaStreamQuery() on a stream ask this whether it is done. */
void double_take_stream(cudaStream_t stream, bool (*is_done)(void *context), void *context);

#endif
