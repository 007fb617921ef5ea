/* Draws by Zipf's law: item k of `count` is drawn in proportion to k to the power of -exponent.
 * Draws decide digests, so they use only operations that IEEE 754 defines to the bit. */
#pragma once

#include "base/random.h"

struct zipf {
  uint64_t count;
  double exponent;
  int octaves;
  double ends[64]; /* the running total of an upper bound on each octave's weight */
};

void zipf_start(struct zipf *zipf, uint64_t count, double exponent);
uint64_t zipf_draw(const struct zipf *zipf, struct random *random); /* the most likely item is 0 */
