/* Error-detecting and error-correcting codes. A codeword is `word_bytes` of consecutive data and
 * `check_bytes` that lie in an array of their own, in the same order on every instruction set.
 * A code sees nothing but those bits. */
#ifndef MEMORY_ECC_CODE_H
#define MEMORY_ECC_CODE_H

#include <stddef.h>
#include <stdint.h>

#include "memory/isa.h"

/* Spans are whole granules, and every code's word divides one. */
enum { GRANULE_BYTES = 256, MAX_CHECK_BYTES = 8 };

enum word_state { WORD_CLEAN, WORD_CORRECTED, WORD_UNCORRECTABLE };

/* Those of a span. */
struct bits {
  uint8_t *data, *check;
};

enum { UPDATE_ARRAYS = 4 };
struct adamw_step;

/* The fast path, which makes one pass over memory for the copy and the code together.
 * memory/ecc/code_loops.h writes it. */
struct code_kernels {
  /* Copies `data` to `out`, and returns whether what it copied matches `check`. */
  bool (*load)(uint8_t *out, const uint8_t *data, const uint8_t *check, size_t bytes);
  /* Copies `in` to `data`, and writes its check bits. */
  void (*store)(uint8_t *data, uint8_t *check, const uint8_t *in, size_t bytes);
  /* The same without first reading `data`, which is aligned, into the cache. */
  void (*store_past_cache)(uint8_t *data, uint8_t *check, const uint8_t *in, size_t bytes);
  /* A load that gives only the wrapping sum of the 64-bit words. */
  bool (*load_sum)(uint64_t *sum, const uint8_t *data, const uint8_t *check, size_t bytes);

  /* These work in place, up to the first granule that does not verify, and return how many bytes
   * they did. An update is AdamW's, and its arrays are master, both moments and the gradients. It
   * also stops, before it stores, if reading them has made `alarm` other than 0. */
  size_t (*add)(struct bits sums, const float *terms, size_t bytes);
  size_t (*update)(const struct adamw_step *step, const struct bits *arrays, size_t bytes,
                   const volatile size_t *alarm);
};

struct code {
  uint32_t word_bytes;
  uint32_t check_bytes;
  uint32_t symbol_bits; /* the unit in which it sees errors */
  uint32_t beats;       /* in which a codeword crosses the memory bus */
  const struct code_kernels *kernels[ISA_COUNT];
  /* The slow path: judges one codeword, and mends it in place if it can. NULL for a code whose
   * loads never fail. */
  enum word_state (*decode)(uint8_t *word, uint8_t *check, uint64_t *syndrome);
};

/* To add a code, write its file and name it here. */
#define CODE_LIST(X)                                                                               \
  X(none, "none")                                                                                  \
  X(crc, "crc") X(secded, "secded") X(chipkill, "chipkill") X(ddr5, "ddr5") X(ssc_dsd, "ssc-dsd")

#define CODE_DECLARE(name, text) extern const struct code code_##name;
CODE_LIST(CODE_DECLARE)

extern const char *const code_names[]; /* ends with NULL */
extern const struct code *const codes[];

uint64_t code_check_bytes(const struct code *code, uint64_t data_bytes);

#endif
