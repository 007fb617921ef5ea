#include "tests/support/loopback_flip.h"

#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "base/invariant.h"
#include "base/json_util.h"
#include "base/text.h"

/* Returns false if the word is read-only, as weights that another rank shares with this one are. */
static bool flip_word(uint64_t address, uint64_t mask) {
  uint64_t word = 0;
  int fd = open("/proc/self/mem", O_RDWR | O_CLOEXEC);
  bool was_read = pread(fd, &word, sizeof word, (off_t)address) == sizeof word;
  INVARIANT(was_read);
  word ^= mask;
  bool written = pwrite(fd, &word, sizeof word, (off_t)address) == sizeof word;
  close(fd);
  return written;
}

void loopback_flip(const char *folder, int rank, bool two_bits, struct random *random,
                   struct loopback_outcome *outcome) {
  char name[PATH_MAX];
  text_format(name, sizeof name, "%s/regions.%d.json", folder, rank);
  json_t *map = json_load_file(name, 0, NULL);
  const json_t *regions = json_at(map, "regions");
  INVARIANT(json_array_size(regions) > 0);
  uint64_t bit = random_below(random, 64);
  uint64_t mask = UINT64_C(1) << bit;
  if (two_bits)
    mask |= UINT64_C(1) << (bit + 1 + random_below(random, 63)) % 64;
  const json_t *region = NULL;
  uint64_t word = 0;
  do {
    region = json_array_get(regions, random_below(random, json_array_size(regions)));
    word = random_below(random, json_count_at(region, "bytes") / sizeof mask);
  } while (!flip_word(json_count_at(region, "address") + word * sizeof mask, mask));
  text_format(outcome->flipped, sizeof outcome->flipped, "%s", json_text_at(region, "name"));
  json_decref(map);
}
