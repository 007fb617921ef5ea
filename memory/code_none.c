/* No protection: the baseline for what a code costs, and for what a fault does without one. */
#include <string.h>

#include "memory/code.h"

static void copy(uint8_t *to, const uint8_t *from, const uint8_t *in_region, size_t bytes) {
  for (size_t at = 0; at < bytes; at += GRANULE_BYTES) {
    code_prefetch(in_region + at);
    for (size_t line = at; line < at + GRANULE_BYTES; line += 64)
      memcpy(to + line, from + line, 64);
  }
}

static bool load(uint8_t *out, const uint8_t *data, const uint8_t *check, size_t bytes) {
  (void)check;
  copy(out, data, data, bytes);
  return true;
}

static void store(uint8_t *data, uint8_t *check, const uint8_t *in, size_t bytes) {
  (void)check;
  copy(data, in, data, bytes);
}

static const struct code_kernels kernels = {.load = load, .store = store};

/* The word is SEC-DED's, so that a `double` fault means the same with and without it. */
const struct code code_none = {
    .word_bytes = 8, .symbol_bits = 1, .beats = 1, .kernels = {&kernels, &kernels, &kernels}};
