/* The loops of the bandwidth kernels. */
#include "memory/host/bandwidth_kernels.h"
#include "memory/vector.h"

enum { PER_UNIT = BANDWIDTH_UNIT_BYTES / VECTOR_BYTES, PARITIES = 4 };

static uint64_t read_all(const void *buffer, size_t bytes) {
  words parities[PARITIES] = {{0}};
  for (const words *at = buffer, *end = at + bytes / VECTOR_BYTES; at < end; at += PER_UNIT)
    for (size_t i = 0; i < PER_UNIT; i++)
      parities[i % PARITIES] ^= at[i];
  words all = parities[0] ^ parities[1] ^ parities[2] ^ parities[3];
  uint64_t parity = 0;
  for (size_t lane = 0; lane < VECTOR_BYTES / sizeof parity; lane++)
    parity ^= all[lane];
  return parity;
}

/* Each float of a unit has a sum of its own, and those are folded in half until one is left. So the
 * order of additions does not depend on the width of a vector. */
static double sum_all(const void *buffer, size_t bytes) {
  enum { LANES = VECTOR_BYTES / sizeof(float), PER_LINE = 64 / VECTOR_BYTES };
  floats sums[PER_UNIT] = {{0}};
  for (const floats *at = buffer, *end = at + bytes / VECTOR_BYTES; at < end; at += PER_UNIT)
    for (size_t i = 0; i < PER_UNIT; i++)
      sums[i] += at[i];
  for (size_t half = PER_UNIT / 2; half >= PER_LINE; half /= 2)
    for (size_t i = 0; i < half; i++)
      sums[i] += sums[i + half];
  double line[PER_LINE * LANES];
  for (size_t i = 0; i < PER_LINE * LANES; i++)
    line[i] = sums[i / LANES][i % LANES];
  for (size_t half = PER_LINE * LANES / 2; half > 0; half /= 2)
    for (size_t i = 0; i < half; i++)
      line[i] += line[i + half];
  return line[0];
}

static void copy_all(void *to, const void *from, size_t bytes, bool bypass) {
  words *out = to;
  const words *in = from;
  if (CAN_BYPASS && bypass)
    for (size_t at = 0; at < bytes / VECTOR_BYTES; at += PER_UNIT)
      for (size_t i = 0; i < PER_UNIT; i++)
        STORE_NONTEMPORAL(out + at + i, in[at + i]);
  else
    for (size_t at = 0; at < bytes / VECTOR_BYTES; at += PER_UNIT)
      for (size_t i = 0; i < PER_UNIT; i++)
        out[at + i] = in[at + i];
}

static void triad_all(void *to, const void *b, const void *c, size_t bytes, bool bypass) {
  floats *out = to;
  const floats *added = b;
  const floats *scaled = c;
  if (CAN_BYPASS && bypass)
    for (size_t at = 0; at < bytes / VECTOR_BYTES; at += PER_UNIT)
      for (size_t i = 0; i < PER_UNIT; i++)
        STORE_NONTEMPORAL(out + at + i, added[at + i] + (float)BANDWIDTH_SCALE * scaled[at + i]);
  else
    for (size_t at = 0; at < bytes / VECTOR_BYTES; at += PER_UNIT)
      for (size_t i = 0; i < PER_UNIT; i++)
        out[at + i] = added[at + i] + (float)BANDWIDTH_SCALE * scaled[at + i];
}

static void update_all(void *buffer, size_t bytes) {
  for (words *at = buffer, *end = at + bytes / VECTOR_BYTES; at < end; at += PER_UNIT)
    for (size_t i = 0; i < PER_UNIT; i++)
      at[i] += 1;
}

const struct bandwidth_kernels ISA_NAME(bandwidth_kernels) = {.read = read_all,
                                                              .sum = sum_all,
                                                              .copy = copy_all,
                                                              .triad = triad_all,
                                                              .update = update_all,
                                                              .can_bypass = CAN_BYPASS};
