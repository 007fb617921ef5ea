/* No protection: the baseline for what a code costs, and for what a fault does without one. */
#include "memory/ecc/code.h"

ISA_DECLARE(struct code_kernels, none_kernels);

/* The word is SEC-DED's, so that a `double` fault means the same with and without it. */
const struct code code_none = {
    .word_bytes = 8, .symbol_bits = 1, .beats = 1, .kernels = {ISA_EACH(none_kernels)}};
