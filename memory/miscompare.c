#include "memory/miscompare.h"

#include <stdatomic.h>

#include "base/numbers.h"

struct miscompare miscompare_of_bytes(const uint8_t *address, const uint8_t *expected,
                                      const uint8_t *found, size_t bytes) {
  for (size_t at = 0; at < bytes; at += sizeof(uint64_t)) {
    struct miscompare word = {.address = address + at,
                              .bytes = (uint32_t)min_u64(sizeof(uint64_t), bytes - at),
                              .has_expected = true};
    memcpy(&word.expected, expected + at, word.bytes);
    memcpy(&word.found, found + at, word.bytes);
    if (word.expected != word.found)
      return word;
  }
  return (struct miscompare){.address = address};
}

struct miscompare miscompare_of_codeword(const struct code *code, struct stored_bits place,
                                         struct stored_bits corrected, struct stored_bits found) {
  struct miscompare word = {.address = place.data};
  if (corrected.data) {
    word = miscompare_of_bytes(place.data, corrected.data, found.data, code->word_bytes);
    if (word.bytes == 0)
      word = miscompare_of_bytes(place.check, corrected.check, found.check, code->check_bytes);
  } else if (code->word_bytes <= sizeof word.found) { /* in a longer word, any part may be wrong */
    word.bytes = code->word_bytes;
    memcpy(&word.found, found.data, word.bytes);
  }
  return word;
}

static void flush_cache_line(const void *address) {
#if defined(__x86_64__)
  __builtin_ia32_clflush(address);
#elif defined(__aarch64__)
  __asm__ volatile("dc civac, %0\n\tdsb sy" : : "r"(address) : "memory");
#else
  (void)address;
#endif
  atomic_thread_fence(memory_order_seq_cst);
}

bool miscompare_persists(const struct miscompare *miscompare) {
  uint64_t again = 0;
  flush_cache_line(miscompare->address);
  flush_cache_line(miscompare->address + miscompare->bytes - 1);
  memcpy(&again, miscompare->address, miscompare->bytes);
  return miscompare->has_expected ? again != miscompare->expected : again == miscompare->found;
}
