/* Error-detecting and error-correcting codes. A codeword is `word_bytes` of consecutive data and
 * `check_bytes` that lie in an array of their own, in the same order on every instruction set.
 * A code sees nothing but those bits. */
#ifndef MEMORY_CODE_H
#define MEMORY_CODE_H

#include <stddef.h>
#include <stdint.h>

#include "memory/isa.h"

/* Spans are whole granules, and every code's word divides one. */
enum { GRANULE_BYTES = 256, MAX_CHECK_BYTES = 8 };

enum word_state { WORD_CLEAN, WORD_CORRECTED, WORD_UNCORRECTABLE };

/* The fast path, which makes one pass over memory for the copy and the code together. */
struct code_kernels {
  /* Copies `data` to `out`, and returns whether what it copied matches `check`. */
  bool (*load)(uint8_t *out, const uint8_t *data, const uint8_t *check, size_t bytes);
  /* Copies `in` to `data`, and writes its check bits. */
  void (*store)(uint8_t *data, uint8_t *check, const uint8_t *in, size_t bytes);
  /* The same without first reading `data`, which is aligned, into the cache. May be NULL. */
  void (*store_past_cache)(uint8_t *data, uint8_t *check, const uint8_t *in, size_t bytes);
  /* A load that gives only the wrapping sum of the 64-bit words. May be NULL. */
  bool (*load_sum)(uint64_t *sum, const uint8_t *data, const uint8_t *check, size_t bytes);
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

/* How far ahead kernels ask for memory. A caller works through a region a piece at a time, so this
 * reaches into its next piece, and DRAM stays busy while it computes. */
enum { PREFETCH_BYTES = 4096 };

/* Asks for the granule PREFETCH_BYTES past `at`, which may lie past the end of the region. */
static inline void code_prefetch(const uint8_t *at) {
  for (size_t line = 0; line < GRANULE_BYTES; line += 64)
    __builtin_prefetch(at + PREFETCH_BYTES + line, 0, 2); /* into L2 */
}

#endif
