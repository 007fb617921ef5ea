#include "workload/compute.h"

#include <string.h>

void compute_carve(struct compute *compute, const struct backend *backend, struct arena *arena) {
  const struct partition *partition = compute->partition;
  uint64_t hidden = partition->model->shape.hidden;
  compute->boundary = arena_take(arena, padded_bytes(batch_tokens(&partition->batch) * hidden), 1);
  compute->piece = arena_take(arena, PIECE_BYTES, 1);
  compute->tokens = arena_take(arena, partition_tokens(partition, 0).bytes, 1);
  compute->scratch = backend->carve ? backend->carve(compute, arena) : NULL;
}

struct held compute_acquire(struct compute *compute, const struct tensor *tensor) {
  struct held held = {tensor, partition_weights_offset(compute->partition, compute->stage, tensor),
                      partition_gradients_offset(compute->partition, compute->stage, tensor)};
  compute->halted |= !server_acquire(compute->server, held.weights_offset, tensor_bytes(tensor));
  return held;
}

void compute_release(struct compute *compute) {
  server_release(compute->server);
}

void compute_load(struct compute *compute, enum region_id region, uint64_t offset, uint64_t bytes,
                  void *out) {
  if (!compute->halted)
    compute->halted = !region_load(&compute->server->memory->regions[region], offset, bytes, out);
}

uint64_t compute_load_sum(struct compute *compute, enum region_id region, uint64_t offset,
                          uint64_t bytes) {
  uint64_t sum = 0;
  if (compute->halted ||
      region_try_sum(&compute->server->memory->regions[region], offset, bytes, &sum))
    return sum;
  compute_load(compute, region, offset, bytes, compute->piece);
  return compute->kernels->fold(compute->piece, bytes);
}

void compute_store(struct compute *compute, enum region_id region, uint64_t offset, uint64_t bytes,
                   const void *in) {
  if (!compute->halted)
    region_store(&compute->server->memory->regions[region], offset, bytes, in);
}

struct span compute_saved(const struct compute *compute, uint64_t unit) {
  return partition_saved(compute->partition, compute->stage, unit, compute->microbatch);
}

void compute_load_tokens(struct compute *compute) {
  const struct partition *partition = compute->partition;
  struct span span = partition_tokens(partition, compute->microbatch);
  compute_load(compute, span.region, span.offset, span.bytes, compute->tokens);
  for (uint64_t i = 0; !compute->halted && i < batch_sample_tokens(&partition->batch); i++) {
    compute->halted = compute->tokens[i] >= partition->model->shape.vocabulary;
    if (compute->halted)
      region_reject(&compute->server->memory->regions[span.region],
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
