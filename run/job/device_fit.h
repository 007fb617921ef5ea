/* Whether a job's tensors fit in the memory of one device for each rank: memory.capacity. */
#pragma once

#include "run/job/job.h"
#include "workload/analysis/peak_memory.h"

/* What a GPU's allocator would reserve for so many bytes of live tensors. */
uint64_t device_reserved_bytes(uint64_t tensor_bytes);

/* True too if no capacity is given. */
bool device_fits(const struct scenario *scenario, uint64_t tensor_bytes);

/* Sets `memory.peak_tensor_bytes`, `memory.peak` and `memory.capacity_bytes`. */
void device_fit_put(json_t *root, const struct scenario *scenario, const struct peak_memory *peak);

/* A sentence for a job that does not fit. */
void device_fit_describe(char *out, size_t size, const struct scenario *scenario,
                         uint64_t tensor_bytes);
