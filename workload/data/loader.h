/* The data loader, which puts a replica's samples in the `data` region. While one step runs,
 * libuv's threads read the next step's samples, so a step waits only when storage is too slow. */
#pragma once

#include <uv.h>

#include "comm/comm.h"
#include "memory/region.h"
#include "workload/data/token_file.h"
#include "workload/parallel/partition.h"

enum sample_order { ORDER_RANDOM, ORDER_SEQUENTIAL };
extern const char *const sample_order_names[];

struct loader_options {
  const struct partition *partition;
  const struct token_file *file;
  enum sample_order order;
  uint64_t seed;
  uint64_t last_step;
  int rank;
  struct comm *comm;
  struct region *region;
};

struct sample_read {
  uv_work_t work;
  uint64_t step, sample;
  bool arrived;
};

struct loader {
  struct loader_options options;
  uint64_t samples;    /* in one step of this replica; 0 on a stage that needs no tokens */
  uint8_t *staging;    /* laid out as the region is */
  uint32_t *refetched; /* one microbatch */
  struct sample_read *reads;
  uv_loop_t loop;
  bool started;
  int replica_shift; /* see loader_reload(); reading ahead never looks at it */
  uint64_t prefetched_step;
  uint64_t reads_pending;
  uint64_t stall_ns;
};

void loader_allocate(struct loader *loader, const struct loader_options *options,
                     struct arena *arena);

/* Starts reading the samples of `first_step`. */
bool loader_start(struct loader *loader, uint64_t first_step, struct error *error);

/* Waits for reads in progress. Returns false if they are stuck, and the arena must then stay
 * mapped. */
bool loader_stop(struct loader *loader);

/* Puts a step's tokens in the region, and starts reading the next step's. */
bool loader_deliver(struct loader *loader, uint64_t step, struct error *error);

/* Repairs a span of the region by reading its tokens from the file again. */
bool loader_refetch(struct loader *loader, uint64_t step, struct span span, struct error *error);

/* Reads all of a step's tokens from the file again: those of the replica `shift` places after this
 * one. Repairs read that replica's too, until this is called again or the next step's are
 * delivered. */
bool loader_reload(struct loader *loader, uint64_t step, int shift, struct error *error);

/* Where sample `index` of the whole job begins. Sequential order wraps at the end of the file. */
uint64_t loader_sample_start(const struct loader_options *options, uint64_t index);
