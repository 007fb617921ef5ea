/* Runs error patterns through a code's own encoder and decoder, and counts the outcomes. */
#pragma once

#include "memory/ecc/code.h"

struct pattern_counts {
  uint64_t patterns;
  uint64_t corrected;    /* the original came back */
  uint64_t detected;     /* reported as uncorrectable */
  uint64_t miscorrected; /* "corrected" to something else */
  uint64_t undetected;   /* taken for clean */
};

/* The symbols in a codeword, check symbols included. A binary code's symbols are bits. */
uint64_t code_symbols(const struct code *code);

/* How many patterns have exactly `errors` wrong symbols. The count may not fit in an integer. */
double patterns_possible(const struct code *code, uint64_t errors);

/* Decodes every pattern with exactly `errors` wrong symbols, or a random sample of them. */
struct pattern_counts patterns_try_all(const struct code *code, uint64_t errors);
struct pattern_counts patterns_sample(const struct code *code, uint64_t errors, uint64_t samples,
                                      uint64_t seed);
