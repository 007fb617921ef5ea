/* The memory that a job's ranks will need: by region, and by host against what each host has. */
#pragma once

#include "base/numbers.h"
#include "run/job/engine.h"

/* What a rank needs beyond its budget: the program, MPI, and OpenBLAS's buffers. */
#define RUNTIME_BYTES (48 * MIB)

struct job_memory {
  struct budget largest, all; /* of the rank that needs most, and summed over all ranks */
  int largest_rank;
};

struct job_memory job_memory(const struct job *job);

/* Sets `memory.largest_rank`, `memory.total_bytes` and `memory.regions`. */
void job_memory_put(json_t *root, const struct job_memory *memory);

struct host_need {
  int host;
  uint64_t need_bytes, limit_bytes;
  bool is_gpu_memory;
  struct budget sum; /* over the host's ranks */
};

/* The host that is furthest over its limit, or nearest to it. `amount` is what the job may use on
 * each host: a size, or a share of what is available. */
struct host_need job_memory_tightest_host(const struct job *job, struct amount amount);

/* Whether every host has enough memory for its ranks. */
bool job_memory_fits(const struct job *job);

/* `fit` sizes the job for the host with the least memory. If it is a share, this is how much more
 * of that share another host has, for the memory test to fill. */
uint64_t job_memory_left_over(const struct job *job, int host);
