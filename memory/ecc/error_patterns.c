#include "memory/ecc/error_patterns.h"

#include <string.h>

#include "base/random.h"

/* A codeword under test. Its check bytes follow its data. */
struct pattern_test {
  const struct code *code;
  uint8_t original[MAX_CODEWORD_BYTES];
  uint8_t damaged[MAX_CODEWORD_BYTES];
  struct pattern_counts counts;
};

uint64_t code_symbols(const struct code *code) {
  return 8ULL * (code->word_bytes + code->check_bytes) / code->symbol_bits;
}

static unsigned wrong_values(const struct code *code) {
  return (1U << code->symbol_bits) - 1;
}

double patterns_possible(const struct code *code, uint64_t errors) {
  double count = 1;
  for (uint64_t i = 0; i < errors; i++)
    count = count * (double)(code_symbols(code) - i) * wrong_values(code) / (double)(i + 1);
  return count;
}

/* Encodes random data with the kernel that runs use. */
static void start(struct pattern_test *test, const struct code *code, struct random *random) {
  uint8_t in[GRANULE_BYTES];
  *test = (struct pattern_test){.code = code};
  for (size_t i = 0; i < sizeof in; i++)
    in[i] = (uint8_t)random_below(random, 256);
  code_encode_word(code, in, test->original);
  memcpy(test->damaged, test->original, sizeof test->damaged);
}

static void flip(struct pattern_test *test, uint64_t symbol, unsigned value) {
  uint64_t bit = symbol * test->code->symbol_bits;
  uint8_t *byte = &test->damaged[bit / 8];
  for (unsigned rest = value << bit % 8; rest; rest >>= 8)
    *byte++ ^= (uint8_t)rest;
}

static void decode_and_count(struct pattern_test *test) {
  const struct code *code = test->code;
  size_t bytes = code->word_bytes + code->check_bytes;
  uint8_t word[MAX_CODEWORD_BYTES];
  uint64_t syndrome = 0;
  memcpy(word, test->damaged, bytes);
  enum word_state state =
      code->decode ? code->decode(word, word + code->word_bytes, &syndrome) : WORD_CLEAN;
  struct pattern_counts *counts = &test->counts;
  counts->patterns++;
  if (state == WORD_CLEAN)
    counts->undetected++;
  else if (state == WORD_UNCORRECTABLE)
    counts->detected++;
  else if (memcmp(word, test->original, bytes) == 0)
    counts->corrected++;
  else
    counts->miscorrected++;
}

/* Tries every way to add `left` more errors in the symbols from `first` on. */
static void try_from(struct pattern_test *test, uint64_t first, uint64_t left) {
  if (left == 0) {
    decode_and_count(test);
    return;
  }
  for (uint64_t symbol = first; symbol + left <= code_symbols(test->code); symbol++) {
    for (unsigned value = 1; value <= wrong_values(test->code); value++) {
      flip(test, symbol, value);
      try_from(test, symbol + 1, left - 1);
      flip(test, symbol, value);
    }
  }
}

struct pattern_counts patterns_try_all(const struct code *code, uint64_t errors) {
  struct pattern_test test;
  start(&test, code, &(struct random){random_key(0, PURPOSE_PATTERNS, errors), 0});
  try_from(&test, 0, errors);
  return test.counts;
}

struct pattern_counts patterns_sample(const struct code *code, uint64_t errors, uint64_t samples,
                                      uint64_t seed) {
  struct random random = {random_key(seed, PURPOSE_PATTERNS, errors), 0};
  struct pattern_test test;
  uint16_t order[8 * MAX_CODEWORD_BYTES] = {0};
  uint64_t symbols = code_symbols(code);
  start(&test, code, &random);
  for (uint64_t i = 0; i < symbols; i++)
    order[i] = (uint16_t)i;
  while (test.counts.patterns < samples) {
    for (uint64_t i = 0; i < errors; i++) { /* the start of a Fisher-Yates shuffle */
      uint64_t pick = i + random_below(&random, symbols - i);
      uint16_t symbol = order[pick];
      order[pick] = order[i];
      order[i] = symbol;
      flip(&test, symbol, 1 + (unsigned)random_below(&random, wrong_values(code)));
    }
    decode_and_count(&test);
    memcpy(test.damaged, test.original, code->word_bytes + code->check_bytes);
  }
  return test.counts;
}
