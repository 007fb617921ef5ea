/* The `stream` back end: performs a layer's memory accesses without its arithmetic.
 *
 * What is read is folded into a 64-bit state, and what is written is noise keyed by that state. So
 * every byte read reaches the gradients, and through them the digest. The state passes between
 * layers only through the boundary buffer, wherever the pipeline is cut. Noise is never near zero
 * or large, so values stay finite and normal however long the run. */
#include <string.h>

#include "base/invariant.h"
#include "base/numbers.h"
#include "base/random.h"
#include "workload/compute/stream_device.h"

/* Part of the digest's definition, so it is not PIECE_BYTES, which is free to be tuned. */
enum { CHUNK_BYTES = 4096 };
_Static_assert((int)CHUNK_BYTES <= (int)PIECE_BYTES, "a chunk is worked on in the piece buffer");
_Static_assert((int)CHUNK_BYTES == (int)GPU_CHUNK_BYTES, "the GPU must give the same digest");

/* Long spans poll this often, so that gradients and blocks keep moving. */
enum { POLL_BYTES = 32 * CHUNK_BYTES };

#define NO_PADDING ((uint64_t)INT64_MAX)

static void poll_at(const struct compute *compute, uint64_t at) {
  if (at > 0 && at % POLL_BYTES == 0)
    compute_poll(compute);
}

/* The chunks of a span do not depend on one another, so a GPU can take them in any order. */
static uint64_t cpu_sum(struct compute *compute, struct span span) {
  bool weights = span.region == REGION_WEIGHTS;
  uint64_t chunk = weights ? shards_widen(&compute->partition->shards, CHUNK_BYTES) : CHUNK_BYTES;
  uint64_t sum = 0;
  for (uint64_t at = 0; at < span.bytes; at += chunk) {
    struct span part = {span.region, span.offset + at, min_u64(chunk, span.bytes - at)};
    sum += random_at(at, compute_sum(compute, part));
    poll_at(compute, at);
  }
  return sum;
}

static void write_chunk(struct compute *compute, struct span chunk, uint32_t key,
                        const struct noise_write *noise) {
  uint64_t floats = chunk.bytes / sizeof(float);
  uint64_t end = chunk.offset + chunk.bytes;
  bool has_padding = noise->padding_at < end;
  if (noise->accumulates && has_padding) {
    compute_load(compute, chunk, compute->piece);
    compute->kernels->add_noise(compute->piece, key, floats);
  } else {
    compute->kernels->noise(compute->piece, key, floats);
  }
  if (has_padding)
    memset((uint8_t *)compute->piece + (noise->padding_at - chunk.offset), 0,
           end - noise->padding_at);
  if (noise->accumulates && !has_padding)
    compute_accumulate(compute, chunk, compute->piece);
  else
    compute_store(compute, chunk, compute->piece);
}

static uint64_t cpu_write(struct compute *compute, struct span span, struct noise_write noise) {
  uint64_t sum = 0;
  for (uint64_t at = 0; at < span.bytes; at += CHUNK_BYTES) {
    struct span chunk = {span.region, span.offset + at, min_u64(CHUNK_BYTES, span.bytes - at)};
    write_chunk(compute, chunk, (uint32_t)random_at(noise.state, at), &noise);
    if (noise.sums)
      sum += random_at(at, compute->kernels->fold(compute->piece, chunk.bytes));
    poll_at(compute, at);
  }
  return sum;
}

static void fold_in(struct stream *stream, uint64_t value) {
  stream->state = random_at(stream->state, value);
}

static void write_span(struct stream *stream, struct span span, bool accumulates,
                       uint64_t padding_at) {
  fold_in(stream, 0);
  stream->device->write(stream->compute, span,
                        (struct noise_write){.state = stream->state,
                                             .accumulates = accumulates,
                                             .padding_at = padding_at});
}

static void cpu_read_rows(struct stream *stream, const struct tensor *table) {
  struct compute *compute = stream->compute;
  for (uint64_t i = 0; i < batch_tokens(&compute->partition->batch); i++) {
    struct row_window row = table_window(table, compute_row(compute, table, i));
    fold_in(stream, cpu_sum(compute, (struct span){REGION_WEIGHTS, row.offset, row.bytes}));
  }
}

static void cpu_add_rows(struct stream *stream, const struct tensor *table, uint64_t padding_at) {
  struct compute *compute = stream->compute;
  uint64_t start = partition_gradients_offset(compute->partition, table);
  for (uint64_t i = 0; i < batch_tokens(&compute->partition->batch); i++) {
    struct row_window row = table_window(table, compute_row(compute, table, i));
    write_span(stream, (struct span){REGION_GRADIENTS, start + row.offset, row.bytes}, true,
               padding_at);
  }
}

static const struct stream_device stream_device_cpu = {cpu_sum, cpu_write, cpu_read_rows,
                                                       cpu_add_rows};

static void read_weights(struct stream *stream, const struct tensor *tensor) {
  struct compute *compute = stream->compute;
  if (!routing_uses(&compute->routing, tensor))
    return;
  compute_acquire(compute, tensor);
  if (tensor->form == FORM_TABLE)
    stream->weights_device->read_rows(stream, tensor);
  else
    fold_in(stream,
            stream->weights_device->sum(compute, (struct span){REGION_WEIGHTS, 0, tensor->bytes}));
  compute_poll(compute);
}

/* The first microbatch writes even what has no gradient: a table's other rows, and an expert with
 * no tokens. It writes noise and not zeros, since moments that only decayed would turn subnormal.
 */
static bool writes_whole(const struct compute *compute, const struct tensor *tensor) {
  return compute->pass.microbatch == 0 ||
         (tensor->form != FORM_TABLE && routing_uses(&compute->routing, tensor));
}

static void write_gradient(struct stream *stream, const struct tensor *tensor) {
  struct compute *compute = stream->compute;
  uint64_t start = partition_gradients_offset(compute->partition, tensor);
  uint64_t padding_at = start + tensor_elements(tensor) * sizeof(float);
  if (writes_whole(compute, tensor))
    write_span(stream, (struct span){REGION_GRADIENTS, start, tensor->bytes},
               compute->pass.microbatch > 0, padding_at);
  if (tensor->form == FORM_TABLE)
    stream->device->add_rows(stream, tensor, padding_at);
}

/* Advances the state as write_gradient() would, so that ZB-H1 has the digest of other schedules. */
static void skip_gradient(struct stream *stream, const struct tensor *tensor) {
  uint64_t rows = tensor->form == FORM_TABLE ? batch_tokens(&stream->compute->partition->batch) : 0;
  for (uint64_t writes = rows + writes_whole(stream->compute, tensor); writes > 0; writes--)
    fold_in(stream, 0);
}

/* A deferred slot holds noise, and then a trailer of the deferred states. The noise's sum is taken
 * from each state, so the states load correctly only if every byte of the noise does. */
static void store_deferred(struct stream *stream, struct span noise, struct span trailer) {
  uint64_t sum = stream->device->write(
      stream->compute, noise,
      (struct noise_write){.state = stream->state, .sums = true, .padding_at = NO_PADDING});
  for (uint64_t i = 0; i < trailer.bytes / sizeof(uint64_t); i++)
    stream->deferred_states[i] -= sum;
  compute_store(stream->compute, trailer, stream->deferred_states);
}

static void perform_accesses(struct stream *stream, uint64_t index) {
  struct compute *compute = stream->compute;
  const struct partition *partition = compute->partition;
  const struct model_layer *layer = &partition->model->layers[index];
  const struct mem_accesses *accesses = &layer->accesses[compute->pass.kind];
  uint64_t microbatch = compute->pass.microbatch;
  struct span saved = partition_activations(partition, MEM_STORE_SAVED, index, microbatch);
  struct span deferred = partition_activations(partition, MEM_STORE_DEFERRED, index, microbatch);
  uint64_t trailer_bytes = partition_trailer_bytes(partition, index);
  uint64_t deferred_sum = 0;
  deferred.bytes -= trailer_bytes;
  struct span trailer = {deferred.region, deferred.offset + deferred.bytes, trailer_bytes};
  for (uint64_t i = 0; i < accesses->count; i++) {
    const struct tensor *tensor = &partition->model->tensors[accesses->list[i].tensor];
    uint64_t tensor_in_layer = accesses->list[i].tensor - layer->first_tensor;
    switch (accesses->list[i].kind) {
    case MEM_READ_TOKENS:
      compute_load_tokens(compute);
      fold_in(stream, hash_bytes(compute->tokens, partition_tokens(partition, 0).bytes));
      break;
    case MEM_READ_WEIGHTS:
    case MEM_READ_ROWS:
      read_weights(stream, tensor);
      break;
    case MEM_WRITE_GRADIENT:
    case MEM_ADD_ROW_GRADIENTS:
      if (compute->pass.kind == PASS_WEIGHT_GRADIENT)
        stream->state = stream->deferred_states[tensor_in_layer] + deferred_sum;
      write_gradient(stream, tensor);
      break;
    case MEM_DEFER_GRADIENT:
      stream->deferred_states[tensor_in_layer] = stream->state;
      skip_gradient(stream, tensor);
      break;
    case MEM_STORE_SAVED:
      write_span(stream, saved, false, NO_PADDING);
      break;
    case MEM_LOAD_SAVED:
      fold_in(stream, stream->device->sum(compute, saved));
      break;
    case MEM_STORE_DEFERRED:
      store_deferred(stream, deferred, trailer);
      break;
    case MEM_LOAD_DEFERRED:
      deferred_sum = stream->device->sum(compute, deferred);
      compute_load(compute, trailer, stream->deferred_states);
      break;
    case MEM_UPDATE_ROWS:
      INVARIANT_FAIL("an embedding model does not run through the pipeline");
    }
  }
}

static void run_layer(struct compute *compute, uint64_t layer) {
  const struct partition *partition = compute->partition;
  const struct device *device = compute->server->ctx.memory->device;
  struct stream *stream = compute->scratch;
  uint64_t floats = partition_boundary_floats(partition);
  enum pass_kind pass = compute->pass.kind;
  uint64_t first_layer = pass == PASS_FORWARD ? 0 : partition->model->layer_count - 1;
  stream->compute = compute;
  stream->device = device->gpu ? &stream_device_gpu : &stream_device_cpu;
  stream->weights_device =
      compute->server->weights.ops->in_place ? stream->device : &stream_device_cpu;
  stream->state = random_key(0, PURPOSE_STREAM, layer);
  routing_choose(&compute->routing, layer, compute_sample(compute));
  if (pass != PASS_WEIGHT_GRADIENT && layer != first_layer)
    fold_in(stream, device->hash(device, compute->boundary, floats * sizeof(float)));
  perform_accesses(stream, layer);
  if (pass != PASS_WEIGHT_GRADIENT)
    device->fill_noise(device, compute->boundary, (uint32_t)stream->state, floats,
                       partition->shards.bf16);
}

static void *allocate(const struct compute *compute, struct arena *arena) {
  const struct partition *partition = compute->partition;
  uint64_t trailer_bytes = 0;
  for (uint64_t layer = 0; layer < partition->model->layer_count; layer++)
    trailer_bytes = max_u64(trailer_bytes, partition_trailer_bytes(partition, layer));
  struct stream stream = {.deferred_states = arena_alloc(arena, trailer_bytes, 1)};
  struct stream *kept = arena_alloc(arena, 1, sizeof stream);
  if (compute->server->ctx.gpu_arena)
    stream_gpu_allocate(&stream, partition, arena);
  if (kept)
    *kept = stream;
  return kept;
}

const struct compute_backend backend_stream = {
    .name = "stream", .activity = ACTIVITY_MEMORY, .allocate = allocate, .run_layer = run_layer};
