/* AdamW's arithmetic and loops. memory/device/gpu_kernel_bodies.h repeats the two formulas for the
 * GPU, and tests/gpu/kernels.c checks that both give the same bits. */
#include "memory/ecc/encoders.h"
#include "workload/optimizer/adamw.h"

INLINE void accumulate_moments(const struct adamw_step *k, float *moment1, float *moment2,
                               float gradient) {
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

/* Verifies a granule of each array, updates the values and encodes them again, all in registers. */
INLINE size_t update_in_place(struct encoder encoder, const struct adamw_step *step,
                              const struct stored_bits *spans, size_t bytes,
                              const volatile size_t *poisoned) {
  const struct adamw_step k = *step;
  const struct stored_bits weights = spans[ADAMW_WEIGHTS], moment1 = spans[ADAMW_MOMENT1],
                           moment2 = spans[ADAMW_MOMENT2], gradients = spans[ADAMW_GRADIENTS];
  for (size_t at = 0; at < bytes; at += GRANULE_BYTES) {
    union {
      words granule[GRANULE_VECTORS];
      float values[GRANULE_FLOATS];
    } w, m, v, g;
    if (!granule_load(encoder, w.granule, weights, at, PREFETCH_NEAR) ||
        !granule_load(encoder, m.granule, moment1, at, PREFETCH_NEAR) ||
        !granule_load(encoder, v.granule, moment2, at, PREFETCH_NEAR) ||
        !granule_load(encoder, g.granule, gradients, at, PREFETCH_NEAR) || *poisoned)
      return at;
    for (size_t i = 0; i < GRANULE_FLOATS; i++) {
      accumulate_moments(&k, &m.values[i], &v.values[i], g.values[i]);
      w.values[i] = updated_weight(&k, w.values[i], m.values[i], v.values[i]);
    }
    granule_store(encoder, m.granule, moment1, at);
    granule_store(encoder, v.granule, moment2, at);
    granule_store(encoder, w.granule, weights, at);
  }
  return bytes;
}

#define DEFINE_UPDATE(code, text)                                                                  \
  CODE_KERNEL size_t code##_update(const void *step, const struct stored_bits *spans,              \
                                   size_t bytes, const volatile size_t *poisoned) {                \
    return update_in_place(code##_encoder, step, spans, bytes, poisoned);                          \
  }
#define NAME_UPDATE(code, text) code##_update,

CODE_LIST(DEFINE_UPDATE)

const struct adamw_kernels ISA_NAME(adamw_kernels) = {.update = update,
                                                      .update_moments = update_moments,
                                                      .update_weights = update_weights,
                                                      .in_place = {CODE_LIST(NAME_UPDATE)}};
