#include "workload/optimizer.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"

void optimizer_carve(struct optimizer *optimizer, struct server *server,
                     const struct kernels *kernels, struct arena *arena) {
  *optimizer = (struct optimizer){.server = server, .kernels = kernels};
  for (int i = 0; i < OWNED_REGIONS; i++)
    optimizer->pieces[i] = arena_take(arena, PIECE_BYTES, 1);
  optimizer->gradients = arena_take(arena, PIECE_BYTES, 1);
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

static const float *sum_gradients(struct optimizer *optimizer, struct contributions gradients,
                                  uint64_t at, uint64_t bytes) {
  const float *first = (const float *)gradients.parts[0] + at / sizeof(float);
  if (gradients.count == 1)
    return first;
  memcpy(optimizer->gradients, first, bytes);
  for (int i = 1; i < gradients.count; i++)
    optimizer->kernels->add(optimizer->gradients,
                            (const float *)gradients.parts[i] + at / sizeof(float),
                            bytes / sizeof(float));
  return optimizer->gradients;
}

static bool update_piece(struct optimizer *optimizer, uint64_t offset, uint64_t bytes,
                         const float *gradients, uint8_t *const *deltas, uint64_t delta_at) {
  struct memory *memory = optimizer->server->memory;
  struct region *regions = &memory->regions[REGION_MASTER];
  float **pieces = optimizer->pieces;
  bool intact = true;
  for (int i = 0; i < OWNED_REGIONS; i++)
    intact &= region_load(&regions[i], offset, bytes, pieces[i]);
  if (!intact) {
    memory->wasted_bytes += OWNED_REGIONS * bytes;
    return false;
  }
  for (uint64_t i = 0; deltas[0] && i < OWNED_REGIONS; i++)
    memcpy(deltas[i] + delta_at, pieces[i], bytes);
  optimizer->kernels->adamw(&optimizer->step, pieces[0], pieces[1], pieces[2], gradients,
                            bytes / sizeof(float));
  for (uint64_t i = 0; i < OWNED_REGIONS; i++) {
    region_store(&regions[i], offset, bytes, pieces[i]);
    if (deltas[0])
      optimizer->kernels->xor_into(deltas[i] + delta_at, pieces[i], bytes);
  }
  return true;
}

struct span optimizer_update(struct optimizer *optimizer, const struct block *block,
                             struct contributions gradients, uint8_t *const *deltas) {
  struct server *server = optimizer->server;
  uint64_t first = server_updated_bytes(server, block);
  uint64_t at = first;
  while (gradients.count > 0 && at < block->bytes) {
    uint64_t bytes = min_u64(PIECE_BYTES, block->bytes - at);
    if (!update_piece(optimizer, block->owned_offset + at, bytes,
                      sum_gradients(optimizer, gradients, at, bytes), deltas, at - first))
      break;
    at += bytes;
  }
  uint64_t step = server->comm->step;
  server->versions[block->round] =
      at == block->bytes ? (struct version){step, 0} : (struct version){step - 1, at};
  return (struct span){REGION_MASTER, block->owned_offset + first, at - first};
}
