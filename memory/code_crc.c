/* CRC-32C over each 256 bytes. It detects any error of up to five bits there, and corrects none. */
#include <isa-l/crc.h>
#include <string.h>

#include "memory/code.h"

typedef unsigned crc_function(unsigned char *data, int bytes, unsigned initial);

static uint32_t checksum(crc_function *crc, const uint8_t *word) {
  return ~crc((unsigned char *)word, GRANULE_BYTES, UINT32_MAX);
}

static uint32_t syndrome_of(crc_function *crc, const uint8_t *word, const uint8_t *check) {
  uint32_t stored = 0;
  memcpy(&stored, check, sizeof stored);
  return stored ^ checksum(crc, word);
}

static bool load_with(crc_function *crc, uint8_t *out, const uint8_t *data, const uint8_t *check,
                      size_t bytes) {
  uint32_t wrong = 0;
  code_none.kernels[ISA_SCALAR]->load(out, data, NULL, bytes);
  for (size_t at = 0; at < bytes; at += GRANULE_BYTES, check += sizeof wrong)
    wrong |= syndrome_of(crc, out + at, check);
  return wrong == 0;
}

static void store_with(crc_function *crc, uint8_t *data, uint8_t *check, const uint8_t *in,
                       size_t bytes) {
  code_none.kernels[ISA_SCALAR]->store(data, NULL, in, bytes);
  for (size_t at = 0; at < bytes; at += GRANULE_BYTES, check += sizeof(uint32_t)) {
    uint32_t sum = checksum(crc, in + at);
    memcpy(check, &sum, sizeof sum);
  }
}

static bool load_scalar(uint8_t *out, const uint8_t *data, const uint8_t *check, size_t bytes) {
  return load_with(crc32_iscsi_base, out, data, check, bytes);
}

static void store_scalar(uint8_t *data, uint8_t *check, const uint8_t *in, size_t bytes) {
  store_with(crc32_iscsi_base, data, check, in, bytes);
}

static bool load_vector(uint8_t *out, const uint8_t *data, const uint8_t *check, size_t bytes) {
  return load_with(crc32_iscsi, out, data, check, bytes);
}

static void store_vector(uint8_t *data, uint8_t *check, const uint8_t *in, size_t bytes) {
  store_with(crc32_iscsi, data, check, in, bytes);
}

static enum word_state decode(uint8_t *word, uint8_t *check, uint64_t *syndrome) {
  *syndrome = syndrome_of(crc32_iscsi_base, word, check);
  return *syndrome ? WORD_UNCORRECTABLE : WORD_CLEAN;
}

static const struct code_kernels scalar = {.load = load_scalar, .store = store_scalar};
static const struct code_kernels vector = {.load = load_vector,
                                           .store = store_vector}; /* ISA-L picks the best */

const struct code code_crc = {.word_bytes = GRANULE_BYTES,
                              .check_bytes = sizeof(uint32_t),
                              .symbol_bits = 1,
                              .beats = 32,
                              .kernels = {&scalar, &vector, &vector},
                              .decode = decode};
