/* The spans of `stream` on a GPU: a kernel for each, or for a table's rows all together. They give
 * the bits that stream.c does chunk by chunk, and halt as a compute's loads do. */
#ifndef WORKLOAD_COMPUTE_STREAM_GPU_H
#define WORKLOAD_COMPUTE_STREAM_GPU_H

#include "workload/compute/compute.h"

/* For a table's rows, by token. */
struct stream_rows {
  struct gpu_span *spans, *wave;
  uint64_t *sums;
  uint32_t *waves;
  uint32_t *last_waves; /* by row; zeros between uses */
};

void stream_rows_allocate(struct stream_rows *rows, const struct partition *partition,
                          struct arena *arena);

/* A span of weights is as in stream.c, and must not be in a cache. */
uint64_t stream_gpu_sum(struct compute *compute, struct span span);

/* `op` says how. Returns what stream_gpu_sum() would then, if it asks for that. */
uint64_t stream_gpu_write(struct compute *compute, struct span span, struct gpu_op op);

/* Both return the state after the last row. */
uint64_t stream_gpu_read_rows(struct compute *compute, struct stream_rows *rows,
                              const struct tensor *table, uint64_t state);
uint64_t stream_gpu_write_rows(struct compute *compute, struct stream_rows *rows,
                               const struct tensor *table, uint64_t padding_at, uint64_t state);

#endif
