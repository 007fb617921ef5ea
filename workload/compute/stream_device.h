/* The bulk reads and writes of the `stream` back end, which the CPU (stream.c) and a GPU
 * (stream_gpu.c) do to the same bits. They do nothing once the compute has halted. */
#pragma once

#include "workload/compute/compute.h"

struct stream {
  struct compute *compute;
  const struct stream_device *device;
  const struct stream_device *weights_device; /* the CPU, if weights come through a cache */
  uint64_t state;                             /* a hash of all that the pass has read */

  float *input;          /* under recomputation, a layer's input as it was loaded again */
  uint64_t deferred_sum; /* under ZB-H1, the hash of the slot that was last loaded */

  /* Under ZB-H1, for each tensor of a layer: the state that keys its weight gradient. */
  uint64_t *deferred_states;

  /* A GPU takes a table's rows in batches. These are by token, but `last_waves` is by row. */
  struct gpu_span *spans, *wave;
  uint64_t *sums;
  uint32_t *waves, *last_waves;
};

/* How to fill a span with noise. */
struct noise_write {
  uint64_t state;
  bool accumulates;    /* add to what is there */
  bool sums;           /* return what sum() would now give for the span */
  uint64_t padding_at; /* from this offset on, write zeros: no checkpoint would hold noise there */
};

struct stream_device {
  /* Hashes a span. A span of weights counts fp32 bytes from the start of the acquired tensor. */
  uint64_t (*sum)(struct compute *compute, struct span span);
  uint64_t (*write)(struct compute *compute, struct span span, struct noise_write noise);

  /* These read a table's row for each token, or add to each such row of its gradient. Each row
   * advances the stream's state. */
  void (*read_rows)(struct stream *stream, const struct tensor *table);
  void (*add_rows)(struct stream *stream, const struct tensor *table, uint64_t padding_at);
};

extern const struct stream_device stream_device_gpu;

/* Takes the buffers that only a GPU needs. */
void stream_gpu_allocate(struct stream *stream, const struct partition *partition,
                         struct arena *arena);
