#include "memory/ecc/code.h"

#define CODE_NAME(name, text) text,
#define CODE_ADDRESS(name, text) &code_##name,

const char *const code_names[] = {CODE_LIST(CODE_NAME) NULL};
const struct code *const codes[] = {CODE_LIST(CODE_ADDRESS)};

uint64_t code_check_bytes(const struct code *code, uint64_t data_bytes) {
  return data_bytes / code->word_bytes * code->check_bytes;
}
