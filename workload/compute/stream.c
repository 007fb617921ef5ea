/* The `stream` back end: a transformer's memory traffic without its arithmetic.
 *
 * What is read is folded into a 64-bit state, and what is written is noise
 * keyed by that state. So every byte read reaches the gradients, and through them the digest. The
 * state passes between units only through the boundary buffer, wherever the pipeline is cut. Noise
 * is never near zero or large, so values stay finite and normal however long the run. */
#include <string.h>

#include "base/numbers.h"
#include "base/random.h"
#include "workload/compute/compute.h"
#include "workload/compute/stream_gpu.h"
#include "workload/parallel/stage_boundary.h"

/* Part of the digest's definition, so it is not PIECE_BYTES, which is free to be tuned. */
enum { CHUNK_BYTES = 4096 };
_Static_assert((int)CHUNK_BYTES <= (int)PIECE_BYTES, "a chunk is worked on in the piece buffer");

_Static_assert((int)CHUNK_BYTES == (int)GPU_CHUNK_BYTES, "the GPU must give the same digest");

/* Long spans poll this often, so that gradients and blocks keep moving. */
enum { POLL_BYTES = 32 * CHUNK_BYTES };

struct stream {
  struct compute *compute;
  uint64_t state;
};

struct scratch {
  uint64_t *states; /* for ZB-H1: that which each tensor of a unit has its weight gradient from */
  struct stream_rows rows;
};

static struct scratch *scratch_of(const struct compute *compute) {
  return compute->scratch;
}

/* A cache hands out its weights through the host. */
static bool is_on_gpu(const struct compute *compute, enum region_id region) {
  return compute->server->at.gpu && !(region == REGION_WEIGHTS && compute->server->cache);
}

static void *allocate(const struct compute *compute, struct arena *arena) {
  const struct partition *partition = compute->partition;
  uint64_t bytes = 0;
  for (uint64_t unit = 0;
       partition->schedule.kind == SCHEDULE_ZB_H1 && unit < partition->model->unit_count; unit++)
    bytes = max_u64(bytes, partition_note_bytes(partition, unit));
  struct scratch carved = {.states = arena_take(arena, bytes, 1)};
  struct scratch *scratch = arena_take(arena, 1, sizeof *scratch);
  if (compute->server->at.wire)
    stream_rows_allocate(&carved.rows, partition, arena);
  if (scratch)
    *scratch = carved;
  return scratch;
}

static void poll_at(const struct compute *compute, uint64_t at) {
  if (at > 0 && at % POLL_BYTES == 0)
    comm_poll(compute->server->at.comm);
}

/* A span's chunks do not depend on one another, so they could be taken in any order. A span of
 * weights is of floats, and within the tensor that is held. */
static uint64_t sum_span(struct compute *compute, struct span span) {
  if (is_on_gpu(compute, span.region))
    return stream_gpu_sum(compute, span);
  bool weights = span.region == REGION_WEIGHTS;
  uint64_t chunk = weights ? shards_widen(&compute->partition->shards, CHUNK_BYTES) : CHUNK_BYTES;
  uint64_t sum = 0;
  for (uint64_t at = 0; at < span.bytes; at += chunk) {
    uint64_t bytes = min_u64(chunk, span.bytes - at);
    sum += random_at(at, weights ? compute_sum_weights(compute, span.offset + at, bytes)
                                 : compute_load_sum(compute, span.region, span.offset + at, bytes));
    poll_at(compute, at);
  }
  return sum;
}

static void read_span(struct stream *stream, struct span span) {
  stream->state = random_at(stream->state, sum_span(stream->compute, span));
}

static void write_chunk(struct compute *compute, struct span chunk, uint32_t key, bool accumulate,
                        uint64_t padding_at) {
  const struct kernels *kernels = compute->kernels;
  uint64_t end = chunk.offset + chunk.bytes;
  if (accumulate && padding_at >= end) {
    kernels->noise(compute->piece, key, chunk.bytes / sizeof(float));
    compute_accumulate(compute, chunk.offset, chunk.bytes, compute->piece);
    return;
  }
  if (accumulate)
    compute_load(compute, chunk.region, chunk.offset, chunk.bytes, compute->piece);
  (accumulate ? kernels->add_noise : kernels->noise)(compute->piece, key,
                                                     chunk.bytes / sizeof(float));
  if (padding_at < end)
    memset((uint8_t *)compute->piece + (padding_at - chunk.offset), 0, end - padding_at);
  compute_store(compute, chunk.region, chunk.offset, chunk.bytes, compute->piece);
}

/* From `padding_at` on it writes zeros. Noise there would become state that no checkpoint holds. */
static void write_span(struct stream *stream, struct span span, bool accumulate,
                       uint64_t padding_at) {
  struct compute *compute = stream->compute;
  stream->state = random_at(stream->state, 0);
  if (is_on_gpu(compute, span.region)) {
    stream_gpu_write(compute, span,
                     (struct gpu_op){.span.state = stream->state,
                                     .accumulates = accumulate,
                                     .padding_at = (int64_t)min_u64(INT64_MAX, padding_at)});
    return;
  }
  for (uint64_t at = 0; at < span.bytes; at += CHUNK_BYTES) {
    write_chunk(compute,
                (struct span){span.region, span.offset + at, min_u64(CHUNK_BYTES, span.bytes - at)},
                (uint32_t)random_at(stream->state, at), accumulate, padding_at);
    poll_at(compute, at);
  }
}

static struct span row_span(const struct compute *compute, const struct tensor *table,
                            enum region_id region, uint64_t start, uint64_t index) {
  struct window window = table_window(table, compute_row(compute, table, index));
  return (struct span){region, start + window.offset, window.bytes};
}

static void read_weights(struct stream *stream, const struct tensor *tensor) {
  struct compute *compute = stream->compute;
  compute_acquire(compute, tensor);
  if (tensor->form != FORM_TABLE)
    read_span(stream, (struct span){REGION_WEIGHTS, 0, tensor->bytes});
  else if (is_on_gpu(compute, REGION_WEIGHTS))
    stream->state =
        stream_gpu_read_rows(compute, &scratch_of(compute)->rows, tensor, stream->state);
  else
    for (uint64_t i = 0; i < batch_tokens(&compute->partition->batch); i++)
      read_span(stream, row_span(compute, tensor, REGION_WEIGHTS, 0, i));
  compute_release(compute);
}

/* What has no gradient of its own, a table's other rows or an expert without tokens, is cleared to
 * noise and not to zero: moments that only ever decayed would turn subnormal. */
static bool writes_whole(const struct compute *compute, const struct tensor *tensor) {
  return compute->microbatch == 0 ||
         (tensor->form != FORM_TABLE && routing_uses(&compute->routing, tensor));
}

static uint64_t rows_written(const struct compute *compute, const struct tensor *tensor) {
  return tensor->form == FORM_TABLE ? batch_tokens(&compute->partition->batch) : 0;
}

static void write_gradients(struct stream *stream, const struct tensor *tensor) {
  struct compute *compute = stream->compute;
  uint64_t start = partition_gradients_offset(compute->partition, tensor);
  uint64_t padding_at = start + tensor_elements(tensor) * sizeof(float);
  if (writes_whole(compute, tensor))
    write_span(stream, (struct span){REGION_GRADIENTS, start, tensor->bytes},
               compute->microbatch > 0, padding_at);
  if (rows_written(compute, tensor) > 0 && is_on_gpu(compute, REGION_GRADIENTS))
    stream->state = stream_gpu_write_rows(compute, &scratch_of(compute)->rows, tensor, padding_at,
                                          stream->state);
  else
    for (uint64_t i = 0; i < rows_written(compute, tensor); i++)
      write_span(stream, row_span(compute, tensor, REGION_GRADIENTS, start, i), true, padding_at);
}

/* Leaves the state as write_gradients() would. */
static void skip_gradients(struct stream *stream, const struct tensor *tensor) {
  for (uint64_t i = 0;
       i < writes_whole(stream->compute, tensor) + rows_written(stream->compute, tensor); i++)
    stream->state = random_at(stream->state, 0);
}

static void read_tokens(struct stream *stream) {
  struct compute *compute = stream->compute;
  compute_load_tokens(compute);
  stream->state = random_at(
      stream->state, hash_bytes(compute->tokens, partition_tokens(compute->partition, 0).bytes));
}

static struct stream begin(struct compute *compute, uint64_t unit, bool has_input) {
  struct stream stream = {compute, random_key(0, PURPOSE_STREAM, unit)};
  routing_choose(&compute->routing, unit, compute_sample(compute));
  if (has_input)
    stream.state = random_at(stream.state, boundary_hash(compute));
  return stream;
}

static void finish(struct stream *stream) {
  boundary_fill(stream->compute, (uint32_t)stream->state);
}

static void forward(struct compute *compute, uint64_t unit) {
  const struct model *model = compute->partition->model;
  struct stream stream = begin(compute, unit, unit > 0);
  if (unit == 0 || unit == model->unit_count - 1)
    read_tokens(&stream);
  for (uint64_t i = model->unit_starts[unit]; i < model->unit_starts[unit + 1]; i++)
    if (routing_uses(&compute->routing, &model->tensors[i]))
      read_weights(&stream, &model->tensors[i]);
  write_span(&stream, compute_saved(compute, unit), false, UINT64_MAX);
  finish(&stream);
}

/* What is deferred is noise and then the note. The note's states are less the noise's sum, so they
 * come out as they were only if every byte of it does. */
static void defer(struct stream *stream, uint64_t unit) {
  struct compute *compute = stream->compute;
  struct span span = compute_deferred(compute, unit);
  uint64_t note_bytes = partition_note_bytes(compute->partition, unit);
  uint64_t *states = scratch_of(compute)->states;
  bool on_gpu = is_on_gpu(compute, span.region);
  uint64_t sum =
      !on_gpu ? 0
              : stream_gpu_write(
                    compute, (struct span){span.region, span.offset, span.bytes - note_bytes},
                    (struct gpu_op){
                        .span.state = stream->state, .sums = true, .padding_at = INT64_MAX});
  for (uint64_t at = 0; !on_gpu && at < span.bytes - note_bytes; at += CHUNK_BYTES) {
    uint64_t bytes = min_u64(CHUNK_BYTES, span.bytes - note_bytes - at);
    compute->kernels->noise(compute->piece, (uint32_t)random_at(stream->state, at),
                            bytes / sizeof(float));
    sum += random_at(at, compute->kernels->fold(compute->piece, bytes));
    compute_store(compute, span.region, span.offset + at, bytes, compute->piece);
    poll_at(compute, at);
  }
  for (uint64_t i = 0; i < note_bytes / sizeof *states; i++)
    states[i] -= sum;
  compute_store(compute, span.region, span.offset + span.bytes - note_bytes, note_bytes, states);
}

static void backward(struct compute *compute, uint64_t unit) {
  const struct model *model = compute->partition->model;
  struct stream stream = begin(compute, unit, unit < model->unit_count - 1);
  uint64_t *states = scratch_of(compute)->states;
  if (unit == 0)
    read_tokens(&stream);
  read_span(&stream, compute_saved(compute, unit));
  for (uint64_t i = model->unit_starts[unit + 1]; i-- > model->unit_starts[unit];) {
    const struct tensor *tensor = &model->tensors[i];
    if (tensor->form != FORM_TABLE && tensor->form != FORM_BIAS &&
        routing_uses(&compute->routing, tensor))
      read_weights(&stream, tensor);
    if (compute_defers(compute))
      states[i - model->unit_starts[unit]] = stream.state;
    (compute_defers(compute) ? skip_gradients : write_gradients)(&stream, tensor);
  }
  if (compute_defers(compute))
    defer(&stream, unit);
  finish(&stream);
}

static void weight_gradient(struct compute *compute, uint64_t unit) {
  const struct model *model = compute->partition->model;
  struct stream stream = begin(compute, unit, false);
  struct span span = compute_deferred(compute, unit);
  uint64_t note_bytes = partition_note_bytes(compute->partition, unit);
  uint64_t *states = scratch_of(compute)->states;
  if (unit == 0)
    compute_load_tokens(compute);
  span.bytes -= note_bytes;
  uint64_t sum = sum_span(compute, span);
  compute_load(compute, span.region, span.offset + span.bytes, note_bytes, states);
  for (uint64_t i = model->unit_starts[unit + 1]; i-- > model->unit_starts[unit];) {
    stream.state = states[i - model->unit_starts[unit]] + sum;
    write_gradients(&stream, &model->tensors[i]);
  }
}

const struct backend backend_stream = {"stream", false,    ACTIVITY_MEMORY, allocate,
                                       forward,  backward, weight_gradient};
