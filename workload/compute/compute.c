#include "workload/compute/compute.h"

#include <string.h>

#include "base/numbers.h"
#include "memory/bf16.h"
#include "workload/analysis/next_use.h"

void compute_allocate(struct compute *compute, const struct backend *backend, struct arena *arena) {
  const struct partition *partition = compute->partition;
  uint64_t hidden = partition->model->shape.hidden;
  bool computes = compute->stage != NO_STAGE && !model_is_embedding(partition->model);
  struct arena *wire = compute->server->at.wire;
  compute->boundary =
      arena_take(wire ? wire : arena,
                 computes ? padded_bytes(batch_tokens(&partition->batch) * hidden) : 0, 1);
  compute->piece = arena_take(arena, PIECE_BYTES, 1);
  compute->tokens = arena_take(arena, partition_tokens(partition, 0).bytes, 1);
  compute->scratch = computes && backend->allocate ? backend->allocate(compute, arena) : NULL;
}

/* A cache that can hold a table fetches all of it, as it would any other tensor. */
void compute_acquire(struct compute *compute, const struct tensor *tensor) {
  struct cache *cache = compute->server->cache;
  struct weights_span span = {partition_weights_offset(compute->partition, tensor), tensor->bytes};
  compute->held = (struct held){tensor, span.offset};
  compute->read_bytes = 0;
  if (!cache) {
    compute->halted |= !server_acquire(compute->server, span.offset, span.bytes);
    return;
  }
  bool by_rows = tensor->form == FORM_TABLE && cache->slots.bounded;
  cache_expect(cache, by_rows ? (struct weights_span){0} : span,
               next_use_following(compute, tensor));
  if (tensor->form == FORM_TABLE && !by_rows && !compute->halted) {
    cache_fetch(cache, span);
    cache_expect(cache, (struct weights_span){0}, (struct weights_span){0});
  }
}

void compute_release(struct compute *compute) {
  comm_poll(compute->server->at.comm);
}

void compute_load(struct compute *compute, enum region_id region, uint64_t offset, uint64_t bytes,
                  void *out) {
  if (!compute->halted)
    compute->halted =
        !region_load(&compute->server->at.memory->regions[region], offset, bytes, out);
}

uint64_t compute_load_sum(struct compute *compute, enum region_id region, uint64_t offset,
                          uint64_t bytes) {
  uint64_t sum = 0;
  if (compute->halted ||
      region_try_sum(&compute->server->at.memory->regions[region], offset, bytes, &sum))
    return sum;
  compute_load(compute, region, offset, bytes, compute->piece);
  return compute->kernels->fold(compute->piece, bytes);
}

/* As they are stored. */
static void load_weights(struct compute *compute, uint64_t into, uint64_t bytes, void *out) {
  const struct shard_map *map = &compute->partition->shards;
  uint64_t offset = compute->held.weights_offset + into;
  compute->read_bytes = into + bytes;
  if (!compute->server->cache)
    compute_load(compute, REGION_WEIGHTS, shards_narrow(map, offset), shards_narrow(map, bytes),
                 out);
  else if (!compute->halted)
    compute->halted = cache_load(compute->server->cache, offset, bytes, out) != ACCESS_DONE;
}

void compute_load_weights(struct compute *compute, uint64_t into, uint64_t bytes, float *out) {
  if (!compute->partition->shards.bf16) {
    load_weights(compute, into, bytes, out);
    return;
  }
  for (uint64_t at = 0; at < bytes; at += 2 * PIECE_BYTES) {
    uint64_t part = min_u64(2 * PIECE_BYTES, bytes - at);
    load_weights(compute, into + at, part, compute->piece);
    bf16_widen(out + at / sizeof(float), compute->piece, part / sizeof(float));
  }
}

uint64_t compute_sum_weights(struct compute *compute, uint64_t into, uint64_t bytes) {
  const struct shard_map *map = &compute->partition->shards;
  uint64_t offset = compute->held.weights_offset + into;
  uint64_t sum = 0;
  if (!compute->server->cache)
    return compute_load_sum(compute, REGION_WEIGHTS, shards_narrow(map, offset),
                            shards_narrow(map, bytes));
  if (compute->halted || cache_try_sum(compute->server->cache, offset, bytes, &sum))
    return sum;
  load_weights(compute, into, bytes, compute->piece);
  return compute->kernels->fold(compute->piece, shards_narrow(map, bytes));
}

bool compute_defers(const struct compute *compute) {
  return compute->operation.kind == OP_INPUT_GRADIENT;
}

uint64_t compute_sample(const struct compute *compute) {
  const struct station *at = &compute->server->at;
  return ((at->comm->step - 1) * (uint64_t)at->map->mesh.replicas + (uint64_t)at->place.replica) *
             compute->partition->batch.microbatches +
         compute->microbatch;
}

void compute_store(struct compute *compute, enum region_id region, uint64_t offset, uint64_t bytes,
                   const void *in) {
  if (!compute->halted)
    region_store(&compute->server->at.memory->regions[region], offset, bytes, in);
}

void compute_accumulate(struct compute *compute, uint64_t offset, uint64_t bytes,
                        const float *terms) {
  if (!compute->halted)
    compute->halted =
        !region_add(&compute->server->at.memory->regions[REGION_GRADIENTS], offset, bytes, terms);
}

struct span compute_saved(const struct compute *compute, uint64_t unit) {
  return partition_saved(compute->partition, unit, compute->microbatch);
}

struct span compute_deferred(const struct compute *compute, uint64_t unit) {
  return partition_deferred(compute->partition, unit, compute->microbatch);
}

void compute_load_tokens(struct compute *compute) {
  const struct partition *partition = compute->partition;
  struct span span = partition_tokens(partition, compute->microbatch);
  compute_load(compute, span.region, span.offset, span.bytes, compute->tokens);
  for (uint64_t i = 0; !compute->halted && i < batch_sample_tokens(&partition->batch); i++) {
    compute->halted = compute->tokens[i] >= partition->model->shape.vocabulary;
    if (compute->halted)
      region_reject(&compute->server->at.memory->regions[span.region],
                    span.offset + i * sizeof(uint32_t));
  }
  if (compute->halted)
    memset(compute->tokens, 0, span.bytes);
}

static uint64_t token_at(const struct compute *compute, uint64_t index) {
  return index + index / compute->partition->batch.seq_len;
}

uint32_t compute_target(const struct compute *compute, uint64_t index) {
  return compute->tokens[token_at(compute, index) + 1];
}

uint64_t compute_row(const struct compute *compute, const struct tensor *table, uint64_t index) {
  return table->part == PART_POSITIONS ? index % compute->partition->batch.seq_len
                                       : compute->tokens[token_at(compute, index)];
}
