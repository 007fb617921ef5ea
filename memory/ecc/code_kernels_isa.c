/* Every code's fast path: the loops of struct code_kernels, instantiated with each code's encoder.
 */
#include "memory/ecc/encoders.h"

/* If `sums`, `out` receives the sum of the 64-bit words, and otherwise a copy of the data. */
INLINE bool loop_load(struct encoder encoder, bool sums, void *out, const uint8_t *data,
                      const uint8_t *check, size_t bytes) {
  struct mismatch mismatch = {0};
  words total = {0};
  for (size_t at = 0; at < bytes; at += GRANULE_BYTES, check += encoder.check_bytes) {
    words granule[GRANULE_VECTORS];
    granule_prefetch(encoder, data + at, check,
                     sums && encoder.slow ? PREFETCH_INTO_L1 : PREFETCH_NEAR);
    granule_read(granule, data + at);
    for (size_t i = 0; i < GRANULE_VECTORS; i++) {
      if (sums)
        total += granule[i];
      else
        ((words *)out)[at / VECTOR_BYTES + i] = granule[i];
    }
    granule_compare(encoder, granule, check, &mismatch);
  }
  uint64_t sum = 0;
  for (size_t i = 0; i < VECTOR_BYTES / sizeof sum; i++)
    sum += total[i];
  if (sums)
    *(uint64_t *)out = sum;
  return all_matched(&mismatch);
}

INLINE void loop_store(struct encoder encoder, bool nontemporal, uint8_t *data, uint8_t *check,
                       const uint8_t *in, size_t bytes) {
  for (size_t at = 0; at < bytes; at += GRANULE_BYTES, check += encoder.check_bytes) {
    words granule[GRANULE_VECTORS];
    granule_prefetch(encoder, data + at, check,
                     nontemporal && CAN_BYPASS ? PREFETCH_NONE : PREFETCH_NEXT_PIECE);
    granule_read(granule, in + at);
    for (size_t i = 0; nontemporal && i < GRANULE_VECTORS; i++)
      STORE_NONTEMPORAL((words *)(data + at) + i, granule[i]);
    for (size_t i = 0; !nontemporal && i < GRANULE_VECTORS; i++)
      ((words *)(data + at))[i] = granule[i];
    encoder.encode(granule, check);
  }
}

INLINE size_t loop_add(struct encoder encoder, struct stored_bits sums, const float *terms,
                       size_t bytes) {
  for (size_t at = 0; at < bytes; at += GRANULE_BYTES) {
    words granule[GRANULE_VECTORS];
    if (!granule_load(encoder, granule, sums, at, PREFETCH_NEXT_PIECE))
      return at;
    for (size_t i = 0; i < GRANULE_VECTORS; i++)
      granule[i] = (words)((floats)granule[i] + ((const floats *)terms)[at / VECTOR_BYTES + i]);
    granule_store(encoder, granule, sums, at);
  }
  return bytes;
}

#define DEFINE_KERNELS(code, text)                                                                 \
  CODE_KERNEL bool code##_load(uint8_t *out, const uint8_t *data, const uint8_t *check,            \
                               size_t bytes) {                                                     \
    return loop_load(code##_encoder, false, out, data, check, bytes);                              \
  }                                                                                                \
  CODE_KERNEL bool code##_load_sum(uint64_t *sum, const uint8_t *data, const uint8_t *check,       \
                                   size_t bytes) {                                                 \
    return loop_load(code##_encoder, true, sum, data, check, bytes);                               \
  }                                                                                                \
  CODE_KERNEL void code##_store(uint8_t *data, uint8_t *check, const uint8_t *in, size_t bytes) {  \
    loop_store(code##_encoder, false, data, check, in, bytes);                                     \
  }                                                                                                \
  CODE_KERNEL void code##_store_nontemporal(uint8_t *data, uint8_t *check, const uint8_t *in,      \
                                            size_t bytes) {                                        \
    loop_store(code##_encoder, true, data, check, in, bytes);                                      \
  }                                                                                                \
  CODE_KERNEL size_t code##_add(struct stored_bits sums, const float *terms, size_t bytes) {       \
    return loop_add(code##_encoder, sums, terms, bytes);                                           \
  }
#define NAME_KERNELS(code, text)                                                                   \
  {.load = code##_load,                                                                            \
   .store = code##_store,                                                                          \
   .store_nontemporal = code##_store_nontemporal,                                                  \
   .load_sum = code##_load_sum,                                                                    \
   .add = code##_add},

CODE_LIST(DEFINE_KERNELS)

const struct code_kernel_table ISA_NAME(code_kernel_table) = {{CODE_LIST(NAME_KERNELS)}};
