#include "workload/optimizer/optimizer.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "memory/bf16.h"
#include "memory/device/fused_ops.h"

static uint64_t chunks_in_block(const struct optimizer *optimizer) {
  return divide_up(shards_largest_block(optimizer->server->at.map), GPU_CHUNK_BYTES);
}

void optimizer_allocate(struct optimizer *optimizer, const struct adamw *adamw,
                        struct server *server, const struct kernels *kernels,
                        uint8_t *const *deltas, struct arena *arena) {
  *optimizer =
      (struct optimizer){.adamw = *adamw, .server = server, .kernels = kernels, .deltas = deltas};
  for (int i = 0; i < OWNED_REGIONS; i++)
    optimizer->pieces[i] = arena_take(arena, PIECE_BYTES, 1);
  optimizer->gradients = arena_take(arena, PIECE_BYTES, 1);
  uint64_t rounds = server_wire(server) ? shards_rounds(server->at.map) : 0;
  optimizer->firsts = arena_take(arena, rounds, sizeof *optimizer->firsts);
  optimizer->pending =
      arena_take(arena, rounds * chunks_in_block(optimizer), sizeof *optimizer->pending);
}

/* By squaring, because pow() rounds differently from one C library to the next. */
static double power(double base, uint64_t exponent) {
  double result = 1;
  for (; exponent; exponent /= 2) {
    result *= exponent % 2 ? base : 1;
    base *= base;
  }
  return result;
}

struct adamw_step adamw_for_step(const struct adamw *adamw, uint64_t step) {
  return (struct adamw_step){.decay = (float)(1 - adamw->lr * adamw->weight_decay),
                             .one_minus_beta1 = (float)(1 - adamw->beta1),
                             .beta2 = (float)adamw->beta2,
                             .one_minus_beta2 = (float)(1 - adamw->beta2),
                             .rate = (float)(adamw->lr / (1 - power(adamw->beta1, step))),
                             .root_correction2 = (float)(1 / sqrt(1 - power(adamw->beta2, step))),
                             .eps = (float)adamw->eps};
}

struct parts update_parts(enum update_kind kind) {
  return kind == UPDATE_MOMENTS ? (struct parts){1, 2}
                                : (struct parts){0, kind == UPDATE_MASTER ? 1 : OWNED_REGIONS};
}

/* One block's update. */
struct update {
  enum update_kind kind;
  struct adamw_step step;
  const struct block *block;
  uint64_t first;
  const uint8_t *wire; /* the gradient, or NULL if it is in the region at `sum_offset` */
  uint64_t sum_offset;
};

/* Returns the gradient, or NULL if anything did not verify. */
static const float *load_inputs(struct optimizer *optimizer, const struct update *update,
                                uint64_t at, uint64_t bytes) {
  const struct station *station = &optimizer->server->at;
  struct region *regions = station->memory->regions;
  bool intact =
      update->wire || update->kind == UPDATE_MASTER ||
      region_load(&regions[REGION_GRADIENTS], update->sum_offset + at, bytes, optimizer->gradients);
  for (int i = update->kind == UPDATE_MOMENTS; i < OWNED_REGIONS; i++)
    intact &= region_load(&regions[REGION_MASTER + i], update->block->owned_offset + at, bytes,
                          optimizer->pieces[i]);
  if (intact && update->wire && !station->map->bf16)
    return (const float *)(update->wire + at);
  if (update->wire && intact)
    bf16_widen(optimizer->gradients, update->wire + at / 2, bytes / sizeof(float));
  return intact ? optimizer->gradients : NULL;
}

static bool update_piece(struct optimizer *optimizer, const struct update *update, uint64_t at,
                         uint64_t bytes) {
  const struct kernels *kernels = optimizer->kernels;
  struct memory *memory = optimizer->server->at.memory;
  struct parts parts = update_parts(update->kind);
  uint8_t *const *deltas = optimizer->deltas;
  float **pieces = optimizer->pieces;
  const float *gradients = load_inputs(optimizer, update, at, bytes);
  if (!gradients) {
    memory->wasted_bytes +=
        (OWNED_REGIONS + (update->kind == UPDATE_WHOLE && !update->wire)) * bytes;
    return false;
  }
  for (int i = parts.first; deltas[0] && i < parts.first + parts.count; i++)
    memcpy(deltas[i] + at - update->first, pieces[i], bytes);
  if (update->kind == UPDATE_WHOLE)
    kernels->adamw(&update->step, pieces[0], pieces[1], pieces[2], gradients,
                   bytes / sizeof(float));
  else if (update->kind == UPDATE_MOMENTS)
    kernels->adamw_moments(&update->step, pieces[1], pieces[2], gradients, bytes / sizeof(float));
  else
    kernels->adamw_weights(&update->step, pieces[0], pieces[1], pieces[2], bytes / sizeof(float));
  for (int i = parts.first; i < parts.first + parts.count; i++) {
    region_store(&memory->regions[REGION_MASTER + i], update->block->owned_offset + at, bytes,
                 pieces[i]);
    if (deltas[0])
      kernels->xor_into(deltas[i] + at - update->first, pieces[i], bytes);
  }
  return true;
}

static struct span run_update(struct optimizer *optimizer, const struct update *update) {
  const struct block *block = update->block;
  uint64_t at = update->first;
  if (update->kind == UPDATE_WHOLE && !update->wire && !optimizer->deltas[0])
    at +=
        memory_try_update(optimizer->server->at.memory, &update->step,
                          (struct span){REGION_MASTER, block->owned_offset + at, block->bytes - at},
                          update->sum_offset + at);
  while (at < block->bytes &&
         update_piece(optimizer, update, at, min_u64(PIECE_BYTES, block->bytes - at)))
    at = min_u64(block->bytes, at + PIECE_BYTES);
  return (struct span){REGION_MASTER, block->owned_offset + update->first, at - update->first};
}

static struct version *versions_of(const struct optimizer *optimizer, enum update_kind kind) {
  return kind == UPDATE_MOMENTS ? optimizer->server->moment_versions : optimizer->server->versions;
}

bool optimizer_is_pending(const struct optimizer *optimizer, uint64_t round,
                          enum update_kind kind) {
  const struct station *at = &optimizer->server->at;
  return shards_owned_block(at->map, at->rank, round).bytes > 0 &&
         versions_of(optimizer, kind)[round].step != at->comm->step;
}

static struct span update_on_gpu(struct optimizer *optimizer, const struct update *update,
                                 struct version *version) {
  const struct station *at = &optimizer->server->at;
  const struct block *block = update->block;
  uint64_t *first = &optimizer->firsts[block->round];
  bool resumes = update->first == block->bytes;
  if (version->step == at->comm->step)
    return (struct span){REGION_MASTER, block->owned_offset + block->bytes, 0};
  *first = resumes ? *first : update->first;
  struct fused work = {
      .op = {.kind = GPU_UPDATE, .bytes = block->bytes - *first, .adamw = update->step},
      .pending = optimizer->pending + block->round * chunks_in_block(optimizer),
      .resumes = resumes};
  work.operands[OWNED_REGIONS] =
      (struct operand){&at->memory->regions[REGION_GRADIENTS], update->sum_offset + *first, NULL};
  for (int i = 0; i < OWNED_REGIONS; i++) {
    work.operands[i] = (struct operand){&at->memory->regions[REGION_MASTER + i],
                                        block->owned_offset + *first, NULL};
    work.operands[OWNED_REGIONS + 1 + i].buffer = optimizer->deltas[i];
  }
  *version = fused_run(at->gpu, &work) ? (struct version){at->comm->step, 0}
                                       : (struct version){at->comm->step - 1, block->bytes};
  return (struct span){REGION_MASTER, block->owned_offset + *first, work.op.bytes};
}

struct span optimizer_update(struct optimizer *optimizer, const struct block *block,
                             enum update_kind kind) {
  const struct station *at = &optimizer->server->at;
  struct version *versions = versions_of(optimizer, kind);
  uint64_t step = at->comm->step;
  if (block->bytes == 0)
    return (struct span){REGION_MASTER, 0, 0};
  struct update update = {kind,  adamw_for_step(&optimizer->adamw, step),
                          block, server_updated_bytes(optimizer->server, versions, block),
                          NULL,  shards_sum_offset(at->map, at->rank, block)};
  if (server_wire(optimizer->server))
    return update_on_gpu(optimizer, &update, &versions[block->round]);
  struct span span = run_update(optimizer, &update);
  uint64_t reached = update.first + span.bytes;
  versions[block->round] =
      reached == block->bytes ? (struct version){step, 0} : (struct version){step - 1, reached};
  return span;
}

struct span optimizer_apply(struct optimizer *optimizer, const struct block *block, uint64_t first,
                            uint64_t count, const uint8_t *gradient) {
  return run_update(optimizer,
                    &(struct update){UPDATE_WHOLE, adamw_for_step(&optimizer->adamw, count), block,
                                     first, gradient, 0});
}
