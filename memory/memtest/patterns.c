#include "memory/memtest/patterns.h"

#include "base/random.h"

/* A DDR4 channel moves a word in each beat, and a DDR5 subchannel half a word. A burst is 8 words
 * on both. */
enum bus_pattern {
  SOLID,             /* every line turns round between the read and the write */
  TOGGLE_HALF_WORDS, /* every line switches at every beat of DDR5 */
  TOGGLE_WORDS,      /* and of DDR4 */
  TOGGLE_BURSTS,     /* the lines rest for a burst, and then all switch */
  CHECKERBOARD,      /* each line switches against both of its neighbours */
  WALKING_VICTIM,    /* in turn, each line switches against all the others */
  BUS_PATTERN_PAIRS
};
_Static_assert(BUS_PATTERNS == 2 * BUS_PATTERN_PAIRS, "each pattern has its inverse");

static uint64_t word_of(enum bus_pattern pattern, unsigned word) {
  uint64_t toggled = word % 2 ? UINT64_MAX : 0;
  switch (pattern) {
  case TOGGLE_HALF_WORDS:
    return UINT32_MAX;
  case TOGGLE_WORDS:
    return toggled;
  case TOGGLE_BURSTS:
    return word / 8 % 2 ? UINT64_MAX : 0;
  case CHECKERBOARD:
    return UINT64_C(0x5555555555555555) ^ toggled;
  case WALKING_VICTIM: /* one line in each 16 is a victim for two beats */
    return UINT64_C(0x0001000100010001) << word / 2 ^ toggled;
  default:
    return 0;
  }
}

struct pattern pattern_for_bus(int number) {
  struct pattern pattern;
  for (unsigned word = 0; word < PATTERN_WORDS; word++)
    pattern.words[word] = word_of(number / 2, word) ^ (number % 2 ? UINT64_MAX : 0);
  return pattern;
}

void pattern_set_random(struct pattern *pattern, uint64_t seed, uint64_t key) {
  uint64_t word = random_at(seed, 0);
  for (unsigned i = 0; i < PATTERN_WORDS; i++, word += UINT64_C(0x9e3779b97f4a7c15))
    pattern->words[i] = word ^ key;
}

const struct pattern_kernels *pattern_kernels_for(enum isa isa) {
  static const struct pattern_kernels *const tables[ISA_COUNT] = {ISA_EACH(pattern_kernels)};
  return tables[isa];
}
