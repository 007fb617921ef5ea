#include "memory/ecc/code.h"

#include <string.h>

#include "base/invariant.h"

/* No protection: the baseline for what a code costs, and for what a fault does without one. Its
 * word is SEC-DED's, so that a `double` fault means the same under both. */
const struct code code_none = {.word_bytes = 8, .symbol_bits = 1, .beats = 1};

#define CODE_NAME(name, text) text,
#define CODE_ADDRESS(name, text) &code_##name,

const char *const code_names[] = {CODE_LIST(CODE_NAME) NULL};
const struct code *const codes[] = {CODE_LIST(CODE_ADDRESS)};

int code_index(const struct code *code) {
  for (int index = 0; index < CODE_COUNT; index++)
    if (codes[index] == code)
      return index;
  INVARIANT_FAIL("a code is missing from CODE_LIST");
}

const struct code_kernels *code_kernels_for(const struct code *code, enum isa isa) {
  static const struct code_kernel_table *const by_isa[ISA_COUNT] = {ISA_EACH(code_kernel_table)};
  return &by_isa[isa]->by_code[code_index(code)];
}

uint64_t code_check_bytes(const struct code *code, uint64_t data_bytes) {
  return data_bytes / code->word_bytes * code->check_bytes;
}

bool code_fits_gpu(const struct code *code) {
  return code->check_bytes <= sizeof(uint32_t);
}

void code_encode_word(const struct code *code, const uint8_t *data, uint8_t *codeword) {
  uint8_t in[GRANULE_BYTES] = {0};
  uint8_t stored[GRANULE_BYTES];
  uint8_t check[GRANULE_BYTES];
  memcpy(in, data, code->word_bytes);
  code_kernels_for(code, isa_best())->store(stored, check, in, sizeof in);
  memcpy(codeword, stored, code->word_bytes);
  memcpy(codeword + code->word_bytes, check, code->check_bytes);
}
