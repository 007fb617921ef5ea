#include "workload/data/zipf.h"

#include <math.h>

#include "base/numbers.h"

enum { FRACTION_BITS = 16 };

/* Computes a power by square roots, because pow() rounds differently in different C libraries. */
static double power(double base, double exponent) {
  uint64_t bits = (uint64_t)(exponent * (1 << FRACTION_BITS) + 0.5);
  double result = 1;
  for (uint64_t whole = bits >> FRACTION_BITS; whole > 0; whole--)
    result *= base;
  for (uint16_t fraction = (uint16_t)bits; fraction; fraction = (uint16_t)(fraction << 1)) {
    base = sqrt(base);
    if (fraction >> (FRACTION_BITS - 1))
      result *= base;
  }
  return result;
}

static uint64_t octave_size(const struct zipf *zipf, int octave) {
  uint64_t first = UINT64_C(1) << octave;
  return min_u64(first, zipf->count + 1 - first);
}

void zipf_start(struct zipf *zipf, uint64_t count, double exponent) {
  *zipf = (struct zipf){.count = count, .exponent = exponent};
  for (double total = 0; count >> zipf->octaves; zipf->octaves++) {
    total += (double)octave_size(zipf, zipf->octaves) /
             power((double)(UINT64_C(1) << zipf->octaves), exponent);
    zipf->ends[zipf->octaves] = total;
  }
}

/* Rejection sampling. An octave is the items from one power of two to the next. Each of its items
 * is proposed as often as its first item, and then accepted with the ratio of their true weights.
 */
uint64_t zipf_draw(const struct zipf *zipf, struct random *random) {
  for (;;) {
    double point = random_fraction(random) * zipf->ends[zipf->octaves - 1];
    int octave = 0;
    while (octave < zipf->octaves - 1 && point >= zipf->ends[octave])
      octave++;
    uint64_t first = UINT64_C(1) << octave;
    uint64_t k = first + random_below(random, octave_size(zipf, octave));
    if (random_fraction(random) < power((double)first / (double)k, zipf->exponent))
      return k - 1;
  }
}
