#include "base/floats.h"

#include <stdint.h>
#include <string.h>

#define EXPONENT UINT32_C(0x7f800000)
#define EXPONENT_ONE UINT32_C(0x00800000)
#define SIGN UINT32_C(0x80000000)

/* Adding one to an exponent of all ones carries into the sign. With no branch, the loop is
 * vectorised. */
bool floats_are_finite(const void *values, size_t count) {
  uint32_t carries = 0;
  for (size_t i = 0; i < count; i++) {
    uint32_t bits = 0;
    memcpy(&bits, (const char *)values + i * sizeof bits, sizeof bits);
    carries |= (bits & EXPONENT) + EXPONENT_ONE;
  }
  return !(carries & SIGN);
}
