/* Puts error patterns through a code's own load and decoder, and counts what comes of them. */
#ifndef MEMORY_ECC_ERROR_PATTERNS_H
#define MEMORY_ECC_ERROR_PATTERNS_H

#include "memory/ecc/code.h"

struct pattern_counts {
  uint64_t patterns;
  uint64_t corrected;    /* the original came back */
  uint64_t detected;     /* reported as uncorrectable */
  uint64_t miscorrected; /* "corrected" to something else */
  uint64_t undetected;   /* taken for clean */
};

/* Bits for a binary code, and otherwise symbols, with the check bits' included. */
uint64_t code_symbols(const struct code *code);

/* The number of patterns with exactly `errors` wrong symbols, as a real number since it may be
 * vast. */
double patterns_possible(const struct code *code, uint64_t errors);

struct pattern_counts patterns_try_all(const struct code *code, uint64_t errors);
struct pattern_counts patterns_sample(const struct code *code, uint64_t errors, uint64_t trials,
                                      uint64_t seed);

#endif
