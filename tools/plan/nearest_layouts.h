/* Searches for the layouts nearest to a job's own whose tensors fit in memory.capacity. */
#pragma once

#include "run/job/job.h"

/* A list of up to three objects, the nearest first. Each has the `keys` to add to the command, and
 * the `peak_tensor_bytes` that they give. The model, the sequence length and the global batch stay
 * as they are, except that more ranks may need a larger batch. `peak_bytes` is the job's own peak.
 */
json_t *nearest_layouts(const struct job *job, uint64_t peak_bytes);
