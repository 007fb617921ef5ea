#include "workload/compute/compute.h"

#include <string.h>

#include "base/numbers.h"
#include "memory/bf16.h"
#include "workload/model/model_slice.h"

void compute_poll(const struct compute *compute) {
  comm_poll(compute->server->ctx.comm);
}

static struct region *region_of(const struct compute *compute, enum region_id region) {
  return &compute->server->ctx.memory->regions[region];
}

void compute_load(struct compute *compute, struct span span, void *out) {
  if (!compute->halted)
    compute->halted = !region_load(region_of(compute, span.region), span.offset, span.bytes, out);
}

void compute_acquire(struct compute *compute, const struct tensor *tensor) {
  struct weight_source *source = &compute->server->weights;
  struct weights_request request = {
      .span = {partition_copy_offset(compute->partition, tensor), tensor->bytes},
      .is_table = tensor->form == FORM_TABLE && !compute->halted};
  compute->position.tensor = tensor;
  compute->position.weights_offset = request.span.offset;
  compute->position.read_bytes = 0;
  if (source->cache)
    request.next = next_use_following(&compute->position, &compute->routing);
  if (!source->ops->acquire(source, &request))
    compute->halted = true;
}

/* Loads weights without widening them from bf16. */
static void load_stored(struct compute *compute, uint64_t offset, uint64_t bytes, void *out) {
  struct weight_source *source = &compute->server->weights;
  compute->position.read_bytes = offset + bytes;
  if (!compute->halted)
    compute->halted =
        !source->ops->load(source, compute->position.weights_offset + offset, bytes, out);
}

void compute_load_weights(struct compute *compute, uint64_t offset, uint64_t bytes, float *out) {
  if (!compute->partition->shards.bf16) {
    load_stored(compute, offset, bytes, out);
    return;
  }
  for (uint64_t at = 0; at < bytes; at += 2 * PIECE_BYTES) {
    uint64_t part = min_u64(2 * PIECE_BYTES, bytes - at);
    load_stored(compute, offset + at, part, compute->piece);
    bf16_widen(out + at / sizeof(float), compute->piece, part / sizeof(float));
  }
}

/* Virtual peers know nothing of tensors, and so send values for their padding too. No checkpoint
 * keeps those, so they must not reach the digest. Returns how many stored bytes of a span they are.
 */
static uint64_t ignored_padding(const struct compute *compute, struct span span) {
  const struct shard_map *shards = &compute->partition->shards;
  uint64_t end = span.offset + span.bytes;
  uint64_t values_end = tensor_elements(compute->position.tensor) * sizeof(float);
  if (shards->mesh.virtual_peers == 0 || end <= values_end)
    return 0;
  return shards_narrow(shards, min_u64(span.bytes, end - values_end));
}

uint64_t compute_sum(struct compute *compute, struct span span) {
  struct weight_source *source = &compute->server->weights;
  uint64_t sum = 0;
  if (compute->halted)
    return 0;
  if (span.region == REGION_WEIGHTS) {
    uint64_t offset = compute->position.weights_offset + span.offset;
    uint64_t ignored = ignored_padding(compute, span);
    if (!ignored && source->ops->try_sum(source, offset, span.bytes, &sum))
      return sum;
    load_stored(compute, span.offset, span.bytes, compute->piece);
    span.bytes = shards_narrow(&compute->partition->shards, span.bytes);
    memset((uint8_t *)compute->piece + span.bytes - ignored, 0, ignored);
  } else {
    if (region_try_sum(region_of(compute, span.region), span.offset, span.bytes, &sum))
      return sum;
    compute_load(compute, span, compute->piece);
  }
  return compute->kernels->fold(compute->piece, span.bytes);
}

uint64_t compute_sample(const struct compute *compute) {
  const struct ps_context *ctx = &compute->server->ctx;
  uint64_t earlier_replicas =
      (*ctx->step - 1) * (uint64_t)ctx->map->mesh.replicas + (uint64_t)ctx->place.replica;
  return earlier_replicas * compute->partition->batch.microbatches + compute->pass.microbatch;
}

void compute_store(struct compute *compute, struct span span, const void *in) {
  if (!compute->halted)
    region_store(region_of(compute, span.region), span.offset, span.bytes, in);
}

void compute_accumulate(struct compute *compute, struct span span, const float *terms) {
  if (!compute->halted)
    compute->halted = !region_add(region_of(compute, span.region), span.offset, span.bytes, terms);
}

void compute_load_tokens(struct compute *compute) {
  const struct partition *partition = compute->partition;
  struct span span = partition_tokens(partition, compute->pass.microbatch);
  compute_load(compute, span, compute->tokens);
  for (uint64_t i = 0; !compute->halted && i < batch_sample_tokens(&partition->batch); i++) {
    compute->halted = compute->tokens[i] >= model_whole(partition->model)->shape.vocabulary;
    if (compute->halted)
      region_reject(region_of(compute, span.region), span.offset + i * sizeof(uint32_t));
  }
  if (compute->halted)
    memset(compute->tokens, 0, span.bytes);
}

/* Each sample has one more token than it has inputs. */
static uint64_t token_at(const struct compute *compute, uint64_t index) {
  return index + index / compute->partition->batch.seq_len;
}

uint32_t compute_target(const struct compute *compute, uint64_t index) {
  return compute->tokens[token_at(compute, index) + 1];
}

uint64_t compute_first_token(const struct compute *compute) {
  return (uint64_t)compute->server->ctx.place.tensor * compute->partition->model->shape.vocabulary;
}

bool compute_has_row(const struct compute *compute, const struct tensor *table, uint64_t index) {
  return table->by_position ||
         compute->tokens[token_at(compute, index)] - compute_first_token(compute) < table->rows;
}

uint64_t compute_row(const struct compute *compute, const struct tensor *table, uint64_t index) {
  uint64_t seq_len = compute->partition->batch.seq_len;
  if (table->by_position)
    return (uint64_t)compute->server->ctx.place.context * seq_len + index % seq_len;
  if (!compute_has_row(compute, table, index))
    return 0;
  return compute->tokens[token_at(compute, index)] - compute_first_token(compute);
}

struct span compute_view(const struct compute *compute, struct view view) {
  return partition_view(compute->partition, compute->layer, view, compute->pass.microbatch);
}

uint64_t compute_gradient_offset(const struct compute *compute, const struct tensor *tensor) {
  return partition_gradients_offset(compute->partition, compute->server->ctx.rank, tensor);
}

bool compute_adds_gradient(const struct compute *compute, const struct tensor *tensor) {
  return partition_gradient_is_begun(compute->partition, tensor, compute->pass.microbatch);
}

const struct mem_accesses *compute_accesses(const struct compute *compute) {
  return &compute->partition->accesses[compute->layer].passes[compute->pass.kind];
}

bool compute_makes(const struct compute *compute, const struct mem_access *access) {
  return occasion_includes(access->occasion, compute->pass.microbatch,
                           compute->partition->batch.microbatches);
}
