/* Every code's fast path: the loops of struct code_kernels, instantiated with each code's encoder.
 */
#include "memory/ecc/encoders.h"

INLINE bool loop_load(struct encoder encoder, bool nontemporal, uint8_t *out, const uint8_t *data,
                      const uint8_t *check, size_t bytes) {
  struct mismatch mismatch = {0};
  for (size_t at = 0; at < bytes; at += GRANULE_BYTES, check += encoder.check_bytes) {
    words granule[GRANULE_VECTORS];
    granule_prefetch(encoder, data + at, check, PREFETCH_NEAR);
    granule_read(granule, data + at);
    granule_write(out + at, granule, nontemporal);
    granule_compare(encoder, granule, check, &mismatch);
  }
  return all_matched(&mismatch);
}

INLINE uint64_t sum_of_lanes(words lanes) {
  uint64_t sum = 0;
  for (size_t i = 0; i < VECTOR_BYTES / sizeof sum; i++)
    sum += lanes[i];
  return sum;
}

enum { SUM_STREAMS = 2 };

/* A span that divides evenly is read as two streams side by side, since the processor's
 * prefetcher keeps only a few lines in flight for each. An error in either leaves no leading
 * part that is certain to be done. */
INLINE size_t loop_sum(struct encoder encoder, uint64_t *sums, struct stored_bits bits,
                       size_t bytes, const volatile size_t *poisoned) {
  size_t streams = bytes % ((size_t)SUM_STREAMS * SUM_BYTES) == 0 ? SUM_STREAMS : 1;
  size_t stream_bytes = bytes / streams;
  for (size_t start = 0; start < stream_bytes; start += SUM_BYTES) {
    size_t end = stream_bytes - start < SUM_BYTES ? stream_bytes : start + SUM_BYTES;
    struct mismatch mismatch = {0};
    words totals[SUM_STREAMS] = {0};
    for (size_t into = start; into < end; into += GRANULE_BYTES) {
      for (size_t stream = 0, at = into; at < bytes; stream++, at += stream_bytes) {
        const uint8_t *check = bits.check + at / GRANULE_BYTES * encoder.check_bytes;
        words granule[GRANULE_VECTORS];
        granule_prefetch(encoder, bits.data + at, check,
                         encoder.slow ? PREFETCH_INTO_L1 : PREFETCH_NEAR);
        granule_read(granule, bits.data + at);
        for (size_t i = 0; i < GRANULE_VECTORS; i++)
          totals[stream] += granule[i];
        granule_compare(encoder, granule, check, &mismatch);
      }
    }
    if (!all_matched(&mismatch) || *poisoned)
      return streams == 1 ? start : 0;
    for (size_t stream = 0; stream < streams; stream++)
      sums[(stream * stream_bytes + start) / SUM_BYTES] = sum_of_lanes(totals[stream]);
  }
  return bytes;
}

/* A long input may be another rank's message, which lies in DRAM and on small pages. */
INLINE void prefetch_input(struct encoder encoder, const uint8_t *in, size_t bytes) {
  if (encoder.check_bytes == 0 || bytes <= SUM_BYTES)
    return;
  for (size_t line = 0; line < GRANULE_BYTES; line += 64)
    __builtin_prefetch(in + PREFETCH_NEAR + line, 0, 2);
}

INLINE void loop_store(struct encoder encoder, bool nontemporal, uint8_t *data, uint8_t *check,
                       const uint8_t *in, size_t bytes) {
  for (size_t at = 0; at < bytes; at += GRANULE_BYTES, check += encoder.check_bytes) {
    words granule[GRANULE_VECTORS];
    granule_prefetch(encoder, data + at, check,
                     nontemporal && CAN_BYPASS ? PREFETCH_NONE : PREFETCH_NEXT_PIECE);
    prefetch_input(encoder, in + at, bytes);
    granule_read(granule, in + at);
    granule_write(data + at, granule, nontemporal);
    encoder.encode(granule, check);
  }
}

enum combination { ADD_FLOATS, XOR_BITS };

INLINE size_t loop_combine(struct encoder encoder, enum combination how, struct stored_bits bits,
                           const words *terms, size_t bytes, const volatile size_t *poisoned) {
  for (size_t at = 0; at < bytes; at += GRANULE_BYTES, terms += GRANULE_VECTORS) {
    words granule[GRANULE_VECTORS];
    prefetch_input(encoder, (const uint8_t *)terms, bytes);
    if (!granule_load(encoder, granule, bits, at, PREFETCH_NEXT_PIECE) || *poisoned)
      return at;
    for (size_t i = 0; how == XOR_BITS && i < GRANULE_VECTORS; i++)
      granule[i] ^= terms[i];
    for (size_t i = 0; how == ADD_FLOATS && i < GRANULE_VECTORS; i++)
      granule[i] = (words)((floats)granule[i] + (floats)terms[i]);
    granule_store(encoder, granule, bits, at);
  }
  return bytes;
}

INLINE void xor_key(struct encoder encoder, words *granule, uint32_t *checks, uint64_t key) {
  for (size_t i = 0; i < GRANULE_VECTORS; i++)
    granule[i] ^= key;
  for (size_t i = 0; i < encoder.check_bytes / sizeof *checks; i++)
    checks[i] ^= (uint32_t)key;
}

INLINE size_t loop_rekey(struct encoder encoder, struct rekey rekey, struct stored_bits from,
                         struct stored_bits to, size_t bytes, const volatile size_t *poisoned) {
  for (size_t at = 0, check_at = 0; at < bytes;
       at += GRANULE_BYTES, check_at += encoder.check_bytes) {
    words granule[GRANULE_VECTORS];
    uint32_t checks[MAX_GRANULE_CHECKS / sizeof(uint32_t)];
    struct mismatch mismatch = {0};
    granule_prefetch(encoder, from.data + at, from.check + check_at, PREFETCH_NEAR);
    granule_read(granule, from.data + at);
    memcpy(checks, from.check + check_at, encoder.check_bytes);
    xor_key(encoder, granule, checks, rekey.from);
    granule_compare(encoder, granule, (const uint8_t *)checks, &mismatch);
    bool verified = all_matched(&mismatch) && !*poisoned;
    xor_key(encoder, granule, checks, verified ? rekey.to : rekey.from);
    granule_write(verified ? to.data + at : rekey.failed.data, granule, false);
    memcpy(verified ? to.check + check_at : rekey.failed.check, checks, encoder.check_bytes);
    if (!verified)
      return at;
  }
  return bytes;
}

#define DEFINE_KERNELS(code, text)                                                                 \
  CODE_KERNEL bool code##_load(uint8_t *out, const uint8_t *data, const uint8_t *check,            \
                               size_t bytes) {                                                     \
    return loop_load(code##_encoder, false, out, data, check, bytes);                              \
  }                                                                                                \
  CODE_KERNEL bool code##_load_nontemporal(uint8_t *out, const uint8_t *data,                      \
                                           const uint8_t *check, size_t bytes) {                   \
    return loop_load(code##_encoder, true, out, data, check, bytes);                               \
  }                                                                                                \
  CODE_KERNEL void code##_store(uint8_t *data, uint8_t *check, const uint8_t *in, size_t bytes) {  \
    loop_store(code##_encoder, false, data, check, in, bytes);                                     \
  }                                                                                                \
  CODE_KERNEL void code##_store_nontemporal(uint8_t *data, uint8_t *check, const uint8_t *in,      \
                                            size_t bytes) {                                        \
    loop_store(code##_encoder, true, data, check, in, bytes);                                      \
  }                                                                                                \
  FUSED_KERNEL(code##_sum) {                                                                       \
    return loop_sum(code##_encoder, *(uint64_t *const *)parameters, *spans, bytes, poisoned);      \
  }                                                                                                \
  FUSED_KERNEL(code##_add) {                                                                       \
    return loop_combine(code##_encoder, ADD_FLOATS, *spans, parameters, bytes, poisoned);          \
  }                                                                                                \
  FUSED_KERNEL(code##_xor_into) {                                                                  \
    return loop_combine(code##_encoder, XOR_BITS, *spans, parameters, bytes, poisoned);            \
  }                                                                                                \
  FUSED_KERNEL(code##_rekey) {                                                                     \
    return loop_rekey(code##_encoder, *(const struct rekey *)parameters, spans[0], spans[1],       \
                      bytes, poisoned);                                                            \
  }
#define NAME_KERNELS(code, text)                                                                   \
  {.load = code##_load,                                                                            \
   .load_nontemporal = code##_load_nontemporal,                                                    \
   .store = code##_store,                                                                          \
   .store_nontemporal = code##_store_nontemporal,                                                  \
   .sum = code##_sum,                                                                              \
   .add = code##_add,                                                                              \
   .xor_into = code##_xor_into,                                                                    \
   .rekey = code##_rekey},

CODE_LIST(DEFINE_KERNELS)

const struct code_kernel_table ISA_NAME(code_kernel_table) = {{CODE_LIST(NAME_KERNELS)}};
