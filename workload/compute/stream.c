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
_Static_assert((int)CHUNK_BYTES == (int)SUM_BYTES, "a chunk has one sum");
_Static_assert((int)CHUNK_BYTES == (int)GPU_CHUNK_BYTES, "the GPU must give the same digest");

/* Long spans poll this often, so that gradients and blocks keep moving. */
enum { POLL_CHUNKS = 32, POLL_BYTES = POLL_CHUNKS * CHUNK_BYTES };

#define NO_PADDING ((uint64_t)INT64_MAX)

static void poll_at(const struct compute *compute, uint64_t at) {
  if (at > 0 && at % POLL_BYTES == 0)
    compute_poll(compute);
}

/* The chunks of a span do not depend on one another, so a GPU can take them in any order. */
static uint64_t cpu_sum(struct compute *compute, struct span span) {
  bool weights = span.region == REGION_WEIGHTS;
  uint64_t chunk = weights ? shards_widen(&compute->partition->shards, CHUNK_BYTES) : CHUNK_BYTES;
  uint64_t batch_bytes = POLL_CHUNKS * chunk;
  uint64_t sums[POLL_CHUNKS];
  uint64_t sum = 0;
  for (uint64_t at = 0; at < span.bytes && !compute->halted;) {
    uint64_t end = min_u64(span.bytes, round_up(at + 1, batch_bytes));
    uint64_t done =
        compute_sums(compute, (struct span){span.region, span.offset + at, end - at}, sums);
    for (uint64_t i = 0; i * chunk < done; i++)
      sum += random_at(at + i * chunk, sums[i]);
    at += done;
    if (at % batch_bytes == 0)
      compute_poll(compute);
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
  uint64_t start = compute_gradient_offset(compute, table);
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

/* A gradient that is not begun is written even where there is none: in a table's other rows, and
 * for an expert with no tokens. That is noise and not zeros, since moments that only decayed would
 * turn subnormal. */
static bool writes_whole(const struct compute *compute, const struct tensor *tensor, bool by_rows) {
  return !compute_adds_gradient(compute, tensor) ||
         (!by_rows && routing_uses(&compute->routing, tensor));
}

static void write_gradient(struct stream *stream, const struct tensor *tensor, bool by_rows) {
  struct compute *compute = stream->compute;
  uint64_t start = compute_gradient_offset(compute, tensor);
  uint64_t padding_at = start + tensor_elements(tensor) * sizeof(float);
  if (writes_whole(compute, tensor, by_rows))
    write_span(stream, (struct span){REGION_GRADIENTS, start, tensor->bytes},
               compute_adds_gradient(compute, tensor), padding_at);
  if (by_rows)
    stream->device->add_rows(stream, tensor, padding_at);
}

/* Advances the state as write_gradient() would, so that ZB-H1 has the digest of other schedules. */
static void skip_gradient(struct stream *stream, const struct tensor *tensor) {
  bool by_rows = tensor->form == FORM_TABLE;
  uint64_t rows = by_rows ? batch_tokens(&stream->compute->partition->batch) : 0;
  for (uint64_t writes = rows + writes_whole(stream->compute, tensor, by_rows); writes > 0;
       writes--)
    fold_in(stream, 0);
}

/* Cuts the last `bytes` off a span, and returns them. */
static struct span take_trailer(struct span *span, uint64_t bytes) {
  span->bytes -= bytes;
  return (struct span){span->region, span->offset + span->bytes, bytes};
}

/* Fills a span with noise without advancing the state, and returns what reading it will give. */
static uint64_t write_summed(struct stream *stream, struct span span) {
  return stream->device->write(
      stream->compute, span,
      (struct noise_write){.state = stream->state, .sums = true, .padding_at = NO_PADDING});
}

/* A deferred slot holds noise, and then a trailer of the deferred states. The noise's sum is taken
 * from each state, so the states load correctly only if every byte of the noise does. */
static void store_deferred(struct stream *stream, struct span slot, uint64_t trailer_bytes) {
  struct span trailer = take_trailer(&slot, trailer_bytes);
  uint64_t sum = write_summed(stream, slot);
  for (uint64_t i = 0; i < trailer.bytes / sizeof(uint64_t); i++)
    stream->deferred_states[i] -= sum;
  compute_store(stream->compute, trailer, stream->deferred_states);
}

static void load_deferred(struct stream *stream, struct span slot, uint64_t trailer_bytes) {
  struct span trailer = take_trailer(&slot, trailer_bytes);
  stream->deferred_sum = stream->device->sum(stream->compute, slot);
  compute_load(stream->compute, trailer, stream->deferred_states);
}

/* Scores change the state only if they do not load as they were stored. So a run that recomputes
 * them has the digest of one that saves them. */
static void save_scores(struct stream *stream, struct span scores) {
  struct span trailer = take_trailer(&scores, GRANULE_BYTES);
  uint64_t checksum[GRANULE_BYTES / sizeof(uint64_t)] = {write_summed(stream, scores)};
  compute_store(stream->compute, trailer, checksum);
}

static void load_scores(struct stream *stream, struct span scores) {
  struct span trailer = take_trailer(&scores, GRANULE_BYTES);
  stream->state += stream->device->sum(stream->compute, scores);
  uint64_t checksum = 0;
  compute_sums(stream->compute, trailer, &checksum);
  stream->state -= checksum;
}

static void take_input(struct stream *stream, const float *input) {
  const struct compute *compute = stream->compute;
  const struct device *device = compute->server->ctx.memory->device;
  uint64_t bytes = partition_boundary_floats(compute->partition) * sizeof(float);
  fold_in(stream, device->hash(device, input, bytes));
}

static void access_view(struct stream *stream, const struct mem_access *access) {
  struct compute *compute = stream->compute;
  struct memory *memory = compute->server->ctx.memory;
  const struct layer_accesses *accesses = &compute->partition->accesses[compute->layer];
  struct span span = compute_view(compute, accesses->views[access->detail]);
  struct region *region = &memory->regions[span.region];
  switch (access->kind) {
  case MEM_READ:
    fold_in(stream, stream->device->sum(compute, span));
    break;
  case MEM_WRITE:
    write_span(stream, span, false, NO_PADDING);
    break;
  case MEM_SAVE_INPUT:
    memory->device->store(region, span.offset, span.bytes, compute->boundary);
    break;
  case MEM_LOAD_INPUT:
    while (!compute->halted &&
           !memory->device->load(region, span.offset, span.bytes, false, stream->input))
      compute_repair(compute, span, span.bytes);
    take_input(stream, stream->input);
    break;
  case MEM_SAVE_SCORES:
    save_scores(stream, span);
    break;
  case MEM_LOAD_SCORES:
    load_scores(stream, span);
    break;
  case MEM_STORE_DEFERRED:
    store_deferred(stream, span, accesses->trailer_bytes);
    break;
  case MEM_LOAD_DEFERRED:
    load_deferred(stream, span, accesses->trailer_bytes);
    break;
  default:
    INVARIANT_FAIL("the stream back end cannot make access %d", access->kind);
  }
}

static void perform(struct stream *stream, const struct mem_access *access) {
  struct compute *compute = stream->compute;
  const struct partition *partition = compute->partition;
  const struct device *device = compute->server->ctx.memory->device;
  const struct tensor *tensor = &partition->model->tensors[access->tensor];
  uint64_t tensor_in_layer = access->tensor - partition->model->layers[compute->layer].first_tensor;
  switch (access->kind) {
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
      stream->state = stream->deferred_states[tensor_in_layer] + stream->deferred_sum;
    write_gradient(stream, tensor, access->kind == MEM_ADD_ROW_GRADIENTS);
    break;
  case MEM_DEFER_GRADIENT:
    stream->deferred_states[tensor_in_layer] = stream->state;
    skip_gradient(stream, tensor);
    break;
  case MEM_BEGIN_KERNEL:
    stream->state = random_key(access->detail, PURPOSE_STREAM, compute->layer);
    break;
  case MEM_TAKE_INPUT:
    take_input(stream, compute->boundary);
    break;
  case MEM_GIVE_OUTPUT:
    device->fill_noise(device, compute->boundary, (uint32_t)stream->state,
                       partition_boundary_floats(partition), partition->shards.bf16);
    break;
  case MEM_SKIP_WRITE:
    fold_in(stream, 0);
    break;
  default:
    access_view(stream, access);
  }
}

static void run_layer(struct compute *compute) {
  const struct mem_accesses *accesses = compute_accesses(compute);
  struct stream *stream = compute->scratch;
  uint64_t outer_state = stream->state; /* this may be a replay, within a backward pass's load */
  stream->compute = compute;
  stream->device =
      compute->server->ctx.memory->device->gpu ? &stream_device_gpu : &stream_device_cpu;
  stream->weights_device =
      compute->server->weights.ops->in_place ? stream->device : &stream_device_cpu;
  routing_choose(&compute->routing, compute->layer, compute_sample(compute));
  for (uint64_t i = 0; i < accesses->count; i++) {
    const struct mem_access *access = &accesses->list[i];
    if (!compute_makes(compute, access))
      continue;
    bool communicated = compute_communicate(compute, access);
    if (!communicated && !compute->halted)
      perform(stream, access);
  }
  stream->state = outer_state;
}

static void *allocate(const struct compute *compute, struct arena *arena) {
  const struct partition *partition = compute->partition;
  struct arena *gpu_arena = compute->server->ctx.gpu_arena;
  uint64_t trailer_bytes = 0;
  for (uint64_t layer = 0; layer < partition->model->layer_count; layer++)
    trailer_bytes = max_u64(trailer_bytes, partition->accesses[layer].trailer_bytes);
  struct stream stream = {.deferred_states = arena_alloc(arena, trailer_bytes, 1)};
  struct stream *kept = arena_alloc(arena, 1, sizeof stream);
  if (accesses_include(&partition->accesses[1].passes[PASS_FORWARD], MEM_SAVE_INPUT))
    stream.input = arena_alloc(gpu_arena ? gpu_arena : arena,
                               padded_bytes(partition_boundary_floats(partition)), 1);
  if (gpu_arena)
    stream_gpu_allocate(&stream, partition, arena);
  if (kept)
    *kept = stream;
  return kept;
}

const struct compute_backend backend_stream = {
    .name = "stream", .activity = ACTIVITY_MEMORY, .allocate = allocate, .run_layer = run_layer};
