/* The loop that checks one pattern and writes the next. */
#include "memory/ecc/code_loops.h"
#include "memory/memtest/patterns.h"

INLINE bool granules_differ(const words *left, const words *right) {
  words differences = {0};
  uint64_t any = 0;
  for (size_t i = 0; i < GRANULE_VECTORS; i++)
    differences |= left[i] ^ right[i];
  for (size_t lane = 0; lane < VECTOR_BYTES / sizeof any; lane++)
    any |= differences[lane];
  return any != 0;
}

static size_t swap_patterns(struct pattern_swap *swap, uint8_t *start, size_t bytes) {
  const words *expected = swap->expected ? (const words *)swap->expected->words : NULL;
  const words *next = (const words *)swap->next->words;
  bool bypass = swap->bypass;
  for (size_t at = 0; at < bytes; at += GRANULE_BYTES) {
    if (expected) {
      words granule[GRANULE_VECTORS];
      for (size_t line = 0; line < GRANULE_BYTES; line += 64)
        __builtin_prefetch(start + at + PREFETCH_NEAR + line, 0, 2);
      granule_read(granule, start + at);
      if (granules_differ(granule, expected)) {
        granule_write((uint8_t *)swap->found.words, granule, false);
        return at;
      }
    }
    granule_write(start + at, next, bypass);
  }
  return bytes;
}

const struct pattern_kernels ISA_NAME(pattern_kernels) = {.swap = swap_patterns};
