#include "memory/memtest/rekey.h"

#include "base/clock.h"
#include "base/numbers.h"

struct granule {
  uint8_t data[GRANULE_BYTES];
  uint8_t check[MAX_GRANULE_CHECKS];
};

static struct stored_bits bits_of(struct granule *granule) {
  return (struct stored_bits){granule->data, granule->check};
}

static struct stored_bits bits_after(const struct code *code, struct stored_bits bits,
                                     uint64_t bytes) {
  return (struct stored_bits){bits.data + bytes, bits.check + code_check_bytes(code, bytes)};
}

static struct granule xor_key(struct granule granule, uint64_t key) {
  for (size_t i = 0; i < sizeof granule.data; i++)
    granule.data[i] ^= (uint8_t)(key >> 8 * (i % sizeof(uint64_t)));
  for (size_t i = 0; i < sizeof granule.check; i++)
    granule.check[i] ^= (uint8_t)(key >> 8 * (i % sizeof(uint32_t)));
  return granule;
}

/* Decodes the kernel's own read of a granule, since another read might not show the error. Returns
 * the plain granule, corrected as far as the code can. */
static struct granule decode(struct region *region, uint64_t offset, struct granule found,
                             struct keyed_bits from) {
  const struct code *code = region->code;
  struct granule plain = xor_key(found, from.key);
  for (uint64_t at = 0; at < GRANULE_BYTES; at += code->word_bytes) {
    struct detected_error detected = {.span = {region->id, offset + at, code->word_bytes},
                                      .found_ns = clock_now_ns()};
    struct stored_bits word = bits_after(code, bits_of(&plain), at);
    detected.state = code->decode(word.data, word.check, &detected.syndrome);
    if (detected.state == WORD_CLEAN)
      continue;
    detected.decode_ns = clock_now_ns() - detected.found_ns;
    struct granule expected = xor_key(plain, from.key);
    struct stored_bits corrected = {0};
    if (detected.state == WORD_CORRECTED)
      corrected = bits_after(code, bits_of(&expected), at);
    detected.bits = miscompare_of_codeword(code, bits_after(code, from.bits, at), corrected,
                                           bits_after(code, bits_of(&found), at));
    pages_record(region, &detected);
  }
  return plain;
}

static void rekey_failed_granule(struct region *region, uint64_t offset, struct granule found,
                                 struct keyed_bits from, struct keyed_bits to) {
  pages_record_poisoned(region->memory);
  bool can_decode = region->code->decode && !region_is_lost(region, offset);
  struct granule plain =
      can_decode ? decode(region, offset, found, from) : xor_key(found, from.key);
  struct granule stored = xor_key(plain, to.key);
  memcpy(to.bits.data, stored.data, GRANULE_BYTES);
  memcpy(to.bits.check, stored.check, code_check_bytes(region->code, GRANULE_BYTES));
}

void rekey_span(struct region *region, uint64_t offset, uint64_t bytes, struct keyed_bits from,
                struct keyed_bits to) {
  const struct code *code = region->code;
  const volatile size_t *poisoned = (const volatile size_t *)&region->memory->poisoned_count;
  struct granule failed = {0};
  const struct rekey rekey = {from.key, to.key, bits_of(&failed)};
  for (uint64_t at = 0; at < bytes; at += GRANULE_BYTES) {
    struct stored_bits spans[] = {bits_after(code, from.bits, at), bits_after(code, to.bits, at)};
    at += region->kernels->rekey(&rekey, spans, bytes - at, poisoned);
    if (at < bytes)
      rekey_failed_granule(region, offset + at, failed,
                           (struct keyed_bits){bits_after(code, from.bits, at), from.key},
                           (struct keyed_bits){bits_after(code, to.bits, at), to.key});
  }
  pages_record_poisoned(region->memory);
}
