/* Error-detecting and error-correcting codes. A codeword is `word_bytes` of consecutive data and
 * `check_bytes` that lie in an array of their own, in the same order on every instruction set.
 * A code sees nothing but those bits. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "memory/isa.h"

/* The granule is the unit of loads, stores and loss. Every code's word size divides it. */
enum { GRANULE_BYTES = 256, MAX_CHECK_BYTES = 48, MAX_GRANULE_CHECKS = 96 };
enum { MAX_CODEWORD_BYTES = GRANULE_BYTES + MAX_CHECK_BYTES, ON_DIE_WORD_BYTES = 16 };

enum word_state { WORD_CLEAN, WORD_CORRECTED, WORD_UNCORRECTABLE };

/* Where a span's data and its check bits are. */
struct stored_bits {
  uint8_t *data, *check;
};

/* A loop over the stored bits of one or more spans, built from memory/ecc/code_loops.h for their
 * code. It must stop before it stores a granule if any input did not verify, or if `*poisoned` has
 * become nonzero. It returns the number of leading bytes of each span that it finished. */
typedef size_t fused_kernel(const void *parameters, const struct stored_bits *spans, size_t bytes,
                            const volatile size_t *poisoned);

enum { SUM_BYTES = 4096 };

/* The memory test stores codewords XORed with a key: each 8 bytes of data with all of the key, and
 * each 4 check bytes with its low half. */
struct rekey {
  uint64_t from, to;
  struct stored_bits failed; /* room for a granule: gets the one that did not verify, as read */
};

/* A code's fast path, which copies and encodes or verifies in one pass over memory. */
struct code_kernels {
  /* Copies `data` to `out`, and returns whether what it copied matches `check`. */
  bool (*load)(uint8_t *out, const uint8_t *data, const uint8_t *check, size_t bytes);
  /* The same without bringing `out`, which is aligned, into the cache. */
  bool (*load_nontemporal)(uint8_t *out, const uint8_t *data, const uint8_t *check, size_t bytes);
  /* Copies `in` to `data`, and writes its check bits. */
  void (*store)(uint8_t *data, uint8_t *check, const uint8_t *in, size_t bytes);
  /* The same without first reading `data`, which is aligned, into the cache. */
  void (*store_nontemporal)(uint8_t *data, uint8_t *check, const uint8_t *in, size_t bytes);

  /* Gives the wrapping sum of the 64-bit words of each SUM_BYTES. The parameters point to a pointer
   * to the array for those sums. */
  fused_kernel *sum;
  /* These add floats to a span, or XOR bytes into it. The parameters are those floats or bytes. */
  fused_kernel *add, *xor_into;
  /* Verifies the first span under one key, and stores it in the second, which may be the same
   * place, under another. The parameters are a struct rekey. */
  fused_kernel *rekey;
};

struct code {
  uint32_t word_bytes;
  uint32_t check_bytes;
  uint32_t symbol_bits; /* the unit in which it sees errors */
  uint32_t beats;       /* in which a codeword crosses the memory bus */
  /* The slow path: checks one codeword, and corrects it in place if it can. NULL for a code whose
   * loads never fail. */
  enum word_state (*decode)(uint8_t *word, uint8_t *check, uint64_t *syndrome);
  /* The last check bytes may belong to an on-die code, and never cross the bus. Each of them is
   * on_die_check() of the next ON_DIE_WORD_BYTES of the data and the other check bytes. */
  uint32_t on_die_check_bytes;
  uint8_t (*on_die_check)(const uint8_t *bytes);
};

/* To add a code, define `code_NAME`, add it here, and include its encoder in encoders.h. */
/* clang-format off */
#define CODE_LIST(X)                                                                               \
  X(none, "none") X(crc, "crc") X(secded, "secded") X(chipkill, "chipkill") X(ddr5, "ddr5")        \
  X(ssc_dsd, "ssc-dsd") X(ddr5_ondie, "ddr5-ondie") X(hbm3, "hbm3")
/* clang-format on */

#define CODE_DECLARE(name, text) extern const struct code code_##name;
#define CODE_INDEX(name, text) CODE_INDEX_##name,
CODE_LIST(CODE_DECLARE)
enum { CODE_LIST(CODE_INDEX) CODE_COUNT };

/* Both are in the order of CODE_LIST. The names end with NULL. */
extern const char *const code_names[];
extern const struct code *const codes[];

/* The code's position in CODE_LIST. */
int code_index(const struct code *code);

struct code_kernel_table {
  struct code_kernels by_code[CODE_COUNT];
};
ISA_DECLARE(struct code_kernel_table, code_kernel_table);

const struct code_kernels *code_kernels_for(const struct code *code, enum isa isa);
uint64_t code_check_bytes(const struct code *code, uint64_t data_bytes);

/* Whether a GPU's kernels can hold the code's check bits, of which they take 32 to a word. */
bool code_fits_gpu(const struct code *code);

/* Writes the codeword of one word of `data`: the data, and then its check bytes. */
void code_encode_word(const struct code *code, const uint8_t *data, uint8_t *codeword);
