#include "workload/optimizer/gradient_norm.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { MANTISSA_BITS = 23, EXPONENTS = 256, LOWEST_POWER = -149 };
enum { PIECE_GRANULES = PIECE_BYTES / GRANULE_BYTES };

/* An exact sum of floats that are not negative: the sum of the mantissas that have each exponent.
 * Adding to it is far quicker than adding to a struct exact_sum. */
struct float_bins {
  uint64_t mantissas[EXPONENTS];
  bool has_nan;
};

static void bins_add(struct float_bins *bins, float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  uint32_t exponent = (bits >> MANTISSA_BITS) % EXPONENTS;
  uint32_t leading_one = (uint32_t)(exponent > 0) << MANTISSA_BITS;
  bins->mantissas[exponent] += leading_one + bits % (1U << MANTISSA_BITS);
  bins->has_nan |= isnan(value);
}

/* A bin may have more bits than a double, so its halves are added apart. */
static struct exact_sum bins_total(const struct float_bins *bins) {
  struct exact_sum sum = {0};
  for (int exponent = 0; exponent < EXPONENTS - 1; exponent++) {
    uint64_t mantissas = bins->mantissas[exponent];
    int power = LOWEST_POWER + (exponent > 0 ? exponent - 1 : 0);
    exact_sum_add(&sum, ldexp((double)(uint32_t)mantissas, power));
    exact_sum_add(&sum, ldexp((double)(mantissas >> 32), power + 32));
  }
  if (bins->mantissas[EXPONENTS - 1])
    exact_sum_add(&sum, bins->has_nan ? NAN : INFINITY);
  return sum;
}

/* Loads an extent with its padding, and adds the squares of its first `counted` values. They are
 * summed in floats within a granule, since no layout divides one. */
static void add_extent(struct float_bins *bins, const struct optimizer *optimizer, struct span span,
                       uint64_t counted) {
  struct memory *memory = optimizer->server->ctx.memory;
  float *values = optimizer->gradients;
  float sums[PIECE_GRANULES];
  for (uint64_t at = 0; at < span.bytes; at += PIECE_BYTES) {
    uint64_t bytes = min_u64(PIECE_BYTES, span.bytes - at);
    uint64_t count = min_u64(bytes / sizeof(float), counted);
    region_load(&memory->regions[span.region], span.offset + at, bytes, values);
    memory->reread_bytes += bytes;
    memset(values + count, 0, bytes - count * sizeof(float));
    counted -= count;
    optimizer->kernels->sum_squares(values, bytes / GRANULE_BYTES, sums);
    for (uint64_t i = 0; i < bytes / GRANULE_BYTES; i++)
      bins_add(bins, sums[i]);
  }
}

struct exact_sum gradient_norm_term(const struct optimizer *optimizer,
                                    const struct train_state *state) {
  const struct ps_context *ctx = &optimizer->server->ctx;
  struct float_bins bins = {0};
  uint64_t next = 0;
  for (uint64_t round = 0; next < state->saved.count; round++) {
    struct block block = shards_owned_block(ctx->map, ctx->rank, round);
    for (; block.bytes > 0 && next < state->saved.count; next++) {
      const struct extent *extent = &state->saved.list[next];
      uint64_t into = extent->offset - block.owned_offset;
      if (into >= block.bytes)
        break;
      struct span sums = {REGION_GRADIENTS, shards_sum_offset(ctx->map, ctx->rank, &block) + into,
                          tensor_padded(extent->tensor, extent->elements)};
      add_extent(&bins, optimizer, sums,
                 train_state_counts(state, extent->tensor) ? extent->elements : 0);
    }
    comm_poll(ctx->comm);
  }
  return bins_total(&bins);
}

float gradient_norm_of(const struct exact_sum *terms) {
  double square = exact_sum_value(terms);
  return square > FLT_MAX ? INFINITY : (float)sqrt(square);
}

/* A NaN stays a NaN, as under torch.clamp(). */
float gradient_clip_scale(float norm, double limit) {
  float scale = (float)limit / (norm + 1e-6F);
  return scale > 1 ? 1 : scale;
}
