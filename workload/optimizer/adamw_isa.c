/* AdamW's arithmetic and loops. memory/device/gpu_kernel_bodies.h repeats the two formulas for the
 * GPU, and tests/gpu/kernels.c checks that both give the same bits. */
#include "memory/ecc/encoders.h"
#include "workload/optimizer/adamw.h"

INLINE void accumulate_moments(const struct adamw_step *k, float *moment1, float *moment2,
                               float unclipped) {
  float gradient = unclipped * k->gradient_scale;
  *moment1 += k->one_minus_beta1 * (gradient - *moment1);
  *moment2 = k->beta2 * *moment2 + k->one_minus_beta2 * gradient * gradient;
}

INLINE float updated_weight(const struct adamw_step *k, float weight, float moment1,
                            float moment2) {
  return weight * k->decay - k->rate * moment1 / (sqrtf(moment2) * k->root_correction2 + k->eps);
}

static void update(const struct adamw_step *step, float *restrict weights, float *restrict moment1,
                   float *restrict moment2, const float *restrict gradients, size_t count) {
  const struct adamw_step k = *step;
  for (size_t i = 0; i < count; i++) {
    accumulate_moments(&k, &moment1[i], &moment2[i], gradients[i]);
    weights[i] = updated_weight(&k, weights[i], moment1[i], moment2[i]);
  }
}

static void update_moments(const struct adamw_step *step, float *restrict moment1,
                           float *restrict moment2, const float *restrict gradients, size_t count) {
  const struct adamw_step k = *step;
  for (size_t i = 0; i < count; i++)
    accumulate_moments(&k, &moment1[i], &moment2[i], gradients[i]);
}

static void update_weights(const struct adamw_step *step, float *restrict weights,
                           const float *restrict moment1, const float *restrict moment2,
                           size_t count) {
  const struct adamw_step k = *step;
  for (size_t i = 0; i < count; i++)
    weights[i] = updated_weight(&k, weights[i], moment1[i], moment2[i]);
}

union granule_values {
  words granule[GRANULE_VECTORS];
  float values[GRANULE_FLOATS];
};

/* Another process reads the delta, so it is written past the cache. */
INLINE void write_delta(uint8_t *delta, const union granule_values *before,
                        const union granule_values *after) {
  for (size_t i = 0; i < GRANULE_VECTORS; i++)
    STORE_NONTEMPORAL((words *)delta + i, before->granule[i] ^ after->granule[i]);
}

/* Verifies a granule of each array, updates the values and encodes them again, all in registers. */
INLINE size_t update_fused(struct encoder encoder, const struct adamw_update *parameters,
                           const struct stored_bits *spans, size_t bytes,
                           const volatile size_t *poisoned) {
  const struct adamw_update update = *parameters;
  const struct stored_bits weights = spans[ADAMW_WEIGHTS], moment1 = spans[ADAMW_MOMENT1],
                           moment2 = spans[ADAMW_MOMENT2], gradients = spans[ADAMW_GRADIENTS];
  for (size_t at = 0; at < bytes; at += GRANULE_BYTES) {
    union granule_values w, m, v, g, new_w, new_m, new_v;
    if (!granule_load(encoder, w.granule, weights, at, PREFETCH_NEAR) ||
        !granule_load(encoder, m.granule, moment1, at, PREFETCH_NEAR) ||
        !granule_load(encoder, v.granule, moment2, at, PREFETCH_NEAR) ||
        !granule_load(encoder, g.granule, gradients, at, PREFETCH_NEAR) || *poisoned)
      return at;
    for (size_t i = 0; i < GRANULE_FLOATS; i++) {
      float first = m.values[i];
      float second = v.values[i];
      accumulate_moments(&update.step, &first, &second, g.values[i]);
      new_m.values[i] = first;
      new_v.values[i] = second;
      new_w.values[i] = updated_weight(&update.step, w.values[i], first, second);
    }
    if (update.deltas[ADAMW_WEIGHTS]) {
      write_delta(update.deltas[ADAMW_WEIGHTS] + at, &w, &new_w);
      write_delta(update.deltas[ADAMW_MOMENT1] + at, &m, &new_m);
      write_delta(update.deltas[ADAMW_MOMENT2] + at, &v, &new_v);
    }
    granule_store(encoder, new_m.granule, moment1, at);
    granule_store(encoder, new_v.granule, moment2, at);
    granule_store(encoder, new_w.granule, weights, at);
  }
  return bytes;
}

#define DEFINE_UPDATE(code, text)                                                                  \
  FUSED_KERNEL(code##_update) {                                                                    \
    return update_fused(code##_encoder, parameters, spans, bytes, poisoned);                       \
  }
#define NAME_UPDATE(code, text) code##_update,

CODE_LIST(DEFINE_UPDATE)

const struct adamw_kernels ISA_NAME(adamw_kernels) = {.update = update,
                                                      .update_moments = update_moments,
                                                      .update_weights = update_weights,
                                                      .fused = {CODE_LIST(NAME_UPDATE)}};
