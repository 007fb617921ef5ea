#include "memory/device/gpu_ecc_tables.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/numbers.h"

_Static_assert(sizeof XXH3_kSecret == GPU_SECRET_WORDS * sizeof(uint64_t), "XXH3 has changed");

static uint32_t first_checks(const struct code *code, const uint8_t *granule,
                             uint32_t check_bytes) {
  _Alignas(64) uint8_t stored[GRANULE_BYTES];
  uint8_t checks[GRANULE_BYTES];
  uint32_t first = 0;
  code_kernels_for(code, ISA_SCALAR)->store(stored, checks, granule, GRANULE_BYTES);
  memcpy(&first, checks, check_bytes);
  return first;
}

bool gpu_describe_code(const struct code *code, struct gpu_code *described, uint32_t *terms) {
  _Alignas(64) uint8_t granule[GRANULE_BYTES] = {0};
  uint32_t lanes = (uint32_t)divide_up(code->word_bytes, GPU_LANE_BYTES);
  uint32_t check_bytes = (uint32_t)code_check_bytes(code, lanes * GPU_LANE_BYTES);
  *described = (struct gpu_code){check_bytes == 0       ? GPU_PLAIN
                                 : code == &code_secded ? GPU_SECDED
                                                        : GPU_TABLED,
                                 lanes, check_bytes, 0, NULL};
  if (check_bytes != sizeof(uint16_t) && check_bytes != sizeof(uint32_t))
    return check_bytes == 0;
  described->of_zeros = first_checks(code, granule, check_bytes);
  for (uint32_t i = 0; described->family == GPU_TABLED && i < 2 * GPU_LANE_BYTES * 16 * lanes;
       i++) {
    uint32_t nibble = i / lanes / 16;
    uint8_t *byte = &granule[i % lanes * GPU_LANE_BYTES + nibble / 2];
    *byte = (uint8_t)(i / lanes % 16 << 4 * (nibble % 2));
    terms[i] = first_checks(code, granule, check_bytes) ^ described->of_zeros;
    *byte = 0;
  }
  return true;
}

void gpu_hash_secret(uint64_t *words) {
  memcpy(words, XXH3_kSecret, sizeof XXH3_kSecret);
}

static void start_state(XXH3_state_t *state) {
  memset(state, 0, sizeof *state);
  XXH3_64bits_reset(state);
}

void gpu_hash_start(struct gpu_hash *hash) {
  XXH3_state_t state;
  start_state(&state);
  memcpy(hash->sums, state.acc, sizeof hash->sums);
  hash->blocks = 0;
}

/* A block's own sums do not depend on those before, so only this scrambling need be done in order.
 */
void gpu_hash_add_block(struct gpu_hash *hash, const uint64_t *sums) {
  uint64_t keys[GPU_HASH_SUMS];
  memcpy(keys, XXH3_kSecret + sizeof XXH3_kSecret - sizeof keys, sizeof keys);
  for (int i = 0; i < GPU_HASH_SUMS; i++) {
    uint64_t sum = hash->sums[i] + sums[i];
    hash->sums[i] = (sum ^ sum >> 47 ^ keys[i]) * XXH_PRIME32_1;
  }
  hash->blocks++;
}

uint64_t gpu_hash_finish(const struct gpu_hash *hash, const void *rest, uint64_t bytes) {
  XXH3_state_t state;
  start_state(&state);
  memcpy(state.acc, hash->sums, sizeof hash->sums);
  state.totalLen = hash->blocks * GPU_HASH_BLOCK_BYTES;
  XXH3_64bits_update(&state, rest, bytes);
  return XXH3_64bits_digest(&state);
}
