#include "comm/virtual_peers.h"

#include "base/random.h"
#include "memory/element_math.h"

typedef uint32_t word __attribute__((may_alias));

void virtual_peers_read(struct virtual_peers *peers, const void *data, uint64_t bytes) {
  uint32_t sum = 0;
  for (uint64_t i = 0; i < bytes / sizeof(word); i++)
    sum += ((const word *)data)[i];
  peers->checksum = sum;
}

void virtual_peers_write(const struct virtual_peers *peers, uint64_t stream,
                         struct payload_source source, void *out, uint64_t bytes) {
  const uint32_t signs_and_mantissas = 0x807f807f;
  const uint32_t exponents = 0x3c003c00;
  uint64_t sequence = random_key(peers->seed, PURPOSE_VIRTUAL_PEERS, stream);
  uint32_t key =
      (uint32_t)(random_at(sequence, source.buffer) + source.offset / sizeof(word) * NOISE_STRIDE);
  for (uint64_t i = 0; i < bytes / sizeof(word); i++, key += NOISE_STRIDE)
    ((word *)out)[i] = (key & signs_and_mantissas) | exponents;
  if (bytes % sizeof(word)) /* an odd number of bf16 values */
    memcpy((uint8_t *)out + bytes - sizeof(uint16_t), &exponents, sizeof(uint16_t));
}
