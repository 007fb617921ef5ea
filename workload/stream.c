/* The `stream` back end: a transformer's memory traffic without its arithmetic.
 *
 * What is read is folded into a 64-bit state, and what is written is noise
 * keyed by that state. So every byte read reaches the gradients, and through them the digest. The
 * state passes between units only through the boundary buffer, wherever the pipeline is cut. Noise
 * is never near zero or large, so values stay finite and normal however long the run. */
#include <string.h>

#include "base/numbers.h"
#include "base/random.h"
#include "workload/compute.h"

/* Part of the digest's definition, so it is not PIECE_BYTES, which is free to be tuned. */
enum { CHUNK_BYTES = 4096 };
_Static_assert((int)CHUNK_BYTES <= (int)PIECE_BYTES, "a chunk is worked on in the piece buffer");

struct stream {
  struct compute *compute;
  uint64_t state;
};

/* A span's chunks do not depend on one another, so they could be taken in any order. */
static void read_span(struct stream *stream, struct span span) {
  struct compute *compute = stream->compute;
  uint64_t sum = 0;
  for (uint64_t at = 0; at < span.bytes; at += CHUNK_BYTES) {
    uint64_t bytes = min_u64(CHUNK_BYTES, span.bytes - at);
    sum += random_at(at, compute_load_sum(compute, span.region, span.offset + at, bytes));
  }
  stream->state = random_at(stream->state, sum);
}

/* From `padding_at` on it writes zeros. Noise there would become state that no checkpoint holds. */
static void write_span(struct stream *stream, struct span span, bool accumulate,
                       uint64_t padding_at) {
  struct compute *compute = stream->compute;
  const struct kernels *kernels = compute->kernels;
  stream->state = random_at(stream->state, 0);
  for (uint64_t at = 0; at < span.bytes; at += CHUNK_BYTES) {
    uint64_t bytes = min_u64(CHUNK_BYTES, span.bytes - at);
    uint32_t key = (uint32_t)random_at(stream->state, at);
    if (accumulate)
      compute_load(compute, span.region, span.offset + at, bytes, compute->piece);
    (accumulate ? kernels->add_noise : kernels->noise)(compute->piece, key, bytes / sizeof(float));
    if (padding_at < span.offset + at + bytes)
      memset((uint8_t *)compute->piece + (padding_at - span.offset - at), 0,
             span.offset + at + bytes - padding_at);
    compute_store(compute, span.region, span.offset + at, bytes, compute->piece);
  }
}

static struct span row_span(const struct compute *compute, const struct tensor *table,
                            enum region_id region, uint64_t start, uint64_t index) {
  struct window window = table_window(table, compute_row(compute, table, index));
  return (struct span){region, start + window.offset, window.bytes};
}

static void read_weights(struct stream *stream, const struct held *held) {
  const struct compute *compute = stream->compute;
  if (held->tensor->form != FORM_TABLE) {
    read_span(stream,
              (struct span){REGION_WEIGHTS, held->weights_offset, tensor_bytes(held->tensor)});
    return;
  }
  for (uint64_t i = 0; i < batch_tokens(&compute->partition->batch); i++)
    read_span(stream, row_span(compute, held->tensor, REGION_WEIGHTS, held->weights_offset, i));
}

static void write_gradients(struct stream *stream, const struct held *held) {
  const struct compute *compute = stream->compute;
  bool table = held->tensor->form == FORM_TABLE;
  uint64_t padding_at = held->gradients_offset + tensor_elements(held->tensor) * sizeof(float);
  /* A table is cleared to noise, not zero: moments that only ever decayed would turn subnormal. */
  if (!table || compute->microbatch == 0)
    write_span(stream,
               (struct span){REGION_GRADIENTS, held->gradients_offset, tensor_bytes(held->tensor)},
               compute->microbatch > 0, padding_at);
  for (uint64_t i = 0; table && i < batch_tokens(&compute->partition->batch); i++)
    write_span(stream, row_span(compute, held->tensor, REGION_GRADIENTS, held->gradients_offset, i),
               true, padding_at);
}

static void absorb(struct stream *stream, const void *data, uint64_t bytes) {
  stream->state = random_at(stream->state, hash_bytes(data, bytes));
}

static void read_tokens(struct stream *stream) {
  struct compute *compute = stream->compute;
  compute_load_tokens(compute);
  absorb(stream, compute->tokens, partition_tokens(compute->partition, 0).bytes);
}

static uint64_t boundary_floats(const struct compute *compute) {
  return batch_tokens(&compute->partition->batch) * compute->partition->model->shape.hidden;
}

static struct stream begin(struct compute *compute, uint64_t unit, bool has_input) {
  struct stream stream = {compute, random_key(0, PURPOSE_STREAM, unit)};
  if (has_input)
    absorb(&stream, compute->boundary, boundary_floats(compute) * sizeof(float));
  return stream;
}

static void finish(struct stream *stream) {
  struct compute *compute = stream->compute;
  compute->kernels->noise(compute->boundary, (uint32_t)stream->state, boundary_floats(compute));
}

static void forward(struct compute *compute, uint64_t unit) {
  const struct model *model = compute->partition->model;
  struct stream stream = begin(compute, unit, unit > 0);
  if (unit == 0 || unit == model->unit_count - 1)
    read_tokens(&stream);
  for (uint64_t i = model->unit_starts[unit]; i < model->unit_starts[unit + 1]; i++) {
    struct held held = compute_acquire(compute, &model->tensors[i]);
    read_weights(&stream, &held);
    compute_release(compute);
  }
  write_span(&stream, compute_saved(compute, unit), false, UINT64_MAX);
  finish(&stream);
}

static void backward(struct compute *compute, uint64_t unit) {
  const struct model *model = compute->partition->model;
  struct stream stream = begin(compute, unit, unit < model->unit_count - 1);
  if (unit == 0)
    read_tokens(&stream);
  read_span(&stream, compute_saved(compute, unit));
  for (uint64_t i = model->unit_starts[unit + 1]; i-- > model->unit_starts[unit];) {
    struct held held = compute_acquire(compute, &model->tensors[i]);
    if (held.tensor->form != FORM_TABLE && held.tensor->form != FORM_BIAS)
      read_weights(&stream, &held);
    write_gradients(&stream, &held);
    compute_release(compute);
  }
  finish(&stream);
}

const struct backend backend_stream = {"stream", false, ACTIVITY_MEMORY, NULL, forward, backward};
