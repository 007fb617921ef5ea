/* The codes' kernels against their references, and loads and stores of regions. */
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "memory/ecc/secded.h"
#include "memory/host/bandwidth_kernels.h"
#include "memory/host/host.h"
#include "memory/region.h"
#include "tests/support/support.h"
#include "workload/compute/kernels.h"
#include "workload/optimizer/adamw.h"

enum { BYTES = 3 * PIECE_BYTES, CODEWORD_BITS = 72 };

static void fill(uint8_t *data, size_t bytes, struct random *random) {
  for (size_t i = 0; i < bytes; i++)
    data[i] = (uint8_t)random_below(random, 256);
}

/* counts[n][state] counts what the decoder says of all errors of n bits. */
static void try_patterns(const uint8_t *original, const uint8_t *word, int first, int flipped,
                         uint64_t counts[5][3]) {
  for (int bit = first; flipped < 4 && bit < CODEWORD_BITS; bit++) {
    uint8_t damaged[9];
    uint8_t decoded[9];
    uint64_t syndrome = 0;
    memcpy(damaged, word, 9);
    damaged[bit / 8] ^= (uint8_t)(1 << bit % 8);
    memcpy(decoded, damaged, 9);
    counts[flipped + 1][code_secded.decode(decoded, decoded + 8, &syndrome)]++;
    assert_int_equal(memcmp(decoded, original, 9) == 0, flipped == 0);
    try_patterns(original, damaged, bit + 1, flipped + 1, counts);
  }
}

static void secded_meets_its_closed_forms(void **state) {
  struct random random = test_random();
  uint64_t counts[5][3] = {{0}};
  uint8_t word[9];
  fill(word, 8, &random);
  word[8] = secded_encode(word);
  try_patterns(word, word, 0, 0, counts);
  assert_int_equal(counts[1][WORD_CORRECTED], 72);
  assert_int_equal(counts[2][WORD_UNCORRECTABLE], 2556);
  assert_int_equal(counts[3][WORD_CORRECTED] + counts[3][WORD_UNCORRECTABLE], 59640);
  assert_int_equal(counts[3][WORD_CORRECTED], 4 * counts[4][WORD_CLEAN]);
  assert_int_equal(counts[4][WORD_CLEAN], 8408);
}

static void secded_is_hsiaos_code(void **state) {
  int by_weight[9] = {0};
  int by_row[8] = {0};
  for (int bit = 0; bit < 64; bit++) {
    uint64_t word = UINT64_C(1) << bit;
    uint8_t column = secded_encode((const uint8_t *)&word);
    by_weight[__builtin_popcount(column)]++;
    for (int row = 0; row < 8; row++)
      by_row[row] += column >> row & 1;
  }
  assert_int_equal(by_weight[3], 56);
  assert_int_equal(by_weight[5], 8);
  for (int row = 0; row < 8; row++)
    assert_int_equal(by_row[row], 26);
}

static void crc_is_castagnolis(void **state) {
  struct random random = test_random();
  uint8_t in[GRANULE_BYTES];
  uint8_t data[GRANULE_BYTES];
  uint32_t stored = 0;
  uint32_t crc = UINT32_MAX;
  fill(in, sizeof in, &random);
  for (size_t bit = 0; bit < 8 * sizeof in; bit++)
    crc = crc >> 1 ^ ((crc ^ in[bit / 8] >> bit % 8) & 1 ? 0x82f63b78 : 0);
  code_kernels_for(&code_crc, isa_best())->store(data, (uint8_t *)&stored, in, sizeof in);
  assert_int_equal(stored, ~crc);
}

static void check_kernels(const struct code *code, enum isa isa, const uint8_t *in) {
  enum { SPAN = 2 * GRANULE_BYTES };
  _Alignas(64) uint8_t stored[2 * SPAN] = {0};
  uint64_t words[SPAN / 8];
  uint64_t sum = 0;
  uint8_t reference[2 * SPAN] = {0};
  _Alignas(64) uint8_t out[SPAN];
  uint64_t *sums = &sum;
  const size_t poisoned = 0;
  const struct stored_bits bits = {stored, stored + SPAN};
  const struct code_kernels *kernels = code_kernels_for(code, isa);
  code_kernels_for(code, ISA_SCALAR)->store(reference, reference + SPAN, in, SPAN);
  kernels->store(stored, stored + SPAN, in, SPAN);
  assert_memory_equal(stored, reference, sizeof stored);
  assert_true(kernels->load(out, stored, stored + SPAN, SPAN));
  assert_memory_equal(out, in, SPAN);
  kernels->store_nontemporal(memset(stored, 0, sizeof stored), stored + SPAN, in, SPAN);
  assert_memory_equal(stored, reference, sizeof stored);
  assert_true(kernels->load_nontemporal(memset(out, 0, SPAN), stored, stored + SPAN, SPAN));
  assert_memory_equal(out, in, SPAN);
  assert_int_equal(kernels->sum((const void *)&sums, &bits, SPAN, &poisoned), SPAN);
  memcpy(words, in, SPAN);
  for (size_t i = 0; i < COUNT_OF(words); i++)
    sum -= words[i];
  assert_int_equal(sum, 0);
  for (size_t bit = 0; code->decode && bit < 8 * (SPAN + code_check_bytes(code, SPAN)); bit++) {
    stored[bit / 8] ^= (uint8_t)(1 << bit % 8);
    assert_false(kernels->load(out, stored, stored + SPAN, SPAN));
    assert_int_equal(kernels->sum((const void *)&sums, &bits, SPAN, &poisoned), 0);
    stored[bit / 8] = reference[bit / 8];
  }
}

enum { SPAN_GRANULES = 3, SPAN_FLOATS = SPAN_GRANULES * GRANULE_FLOATS };

struct array {
  float values[SPAN_FLOATS];
  uint8_t check[SPAN_FLOATS * sizeof(float) / 2];
};

static void encode_array(const struct code *code, struct array *array, const float *values) {
  *array = (struct array){0};
  code_kernels_for(code, ISA_SCALAR)
      ->store((uint8_t *)array->values, array->check, (const uint8_t *)values,
              sizeof array->values);
}

/* With a bit flipped in the last granule of array `struck`, if any, which must stay as it is. */
static void check_work_in_place(const struct code *code, enum isa isa, bool updates, int damaged,
                                struct random *random) {
  const struct adamw_step step = {0.99F, 0.1F, 0.999F, 0.001F, 0.01F, 2, 1e-8F, 1};
  size_t sound = damaged < 0 ? SPAN_FLOATS : SPAN_FLOATS - GRANULE_FLOATS;
  size_t poisoned = 0;
  float values[ADAMW_ARRAYS][SPAN_FLOATS];
  struct array arrays[ADAMW_ARRAYS];
  struct array expected[ADAMW_ARRAYS];
  struct stored_bits bits[ADAMW_ARRAYS];
  for (int i = 0; i < ADAMW_ARRAYS; i++) {
    for (size_t at = 0; at < SPAN_FLOATS; at++)
      values[i][at] = (float)random_below(random, 1 << 20) / (1 << 19);
    encode_array(code, &arrays[i], values[i]);
    bits[i] = (struct stored_bits){(uint8_t *)arrays[i].values, arrays[i].check};
  }
  if (updates)
    adamw_kernels_for(ISA_SCALAR)->update(&step, values[0], values[1], values[2], values[3], sound);
  else
    kernels_for(ISA_SCALAR)->add(values[0], values[3], sound);
  for (int i = 0; i < ADAMW_ARRAYS; i++) {
    encode_array(code, &expected[i], values[i]);
    ((uint8_t *)arrays[i].values)[sizeof values[i] - 5] ^= i == damaged;
    ((uint8_t *)expected[i].values)[sizeof values[i] - 5] ^= i == damaged;
  }
  const struct code_kernels *kernels = code_kernels_for(code, isa);
  fused_kernel *update = adamw_kernels_for(isa)->fused[code_index(code)];
  _Alignas(64) uint32_t deltas[OWNED_REGIONS][SPAN_FLOATS] = {{0}};
  struct adamw_update parameters = {
      step, {(uint8_t *)deltas[0], (uint8_t *)deltas[1], (uint8_t *)deltas[2]}};
  struct array before[ADAMW_ARRAYS];
  memcpy(before, arrays, sizeof before);
  assert_int_equal(updates ? update(&parameters, bits, sizeof *values, &poisoned)
                           : kernels->add(values[3], bits, sizeof *values, &poisoned),
                   sound * sizeof(float));
  poisoned = 1;
  assert_int_equal(update(&parameters, bits, sizeof *values, &poisoned), 0);
  assert_memory_equal(arrays, expected, sizeof arrays);

  /* A delta turns a mirror of the old values into the new ones, check bits and all. */
  poisoned = 0;
  for (int i = 0; updates && i < OWNED_REGIONS; i++) {
    struct stored_bits mirror = {(uint8_t *)before[i].values, before[i].check};
    assert_int_equal(kernels->xor_into(deltas[i], &mirror, sizeof *values, &poisoned),
                     i == damaged ? sound * sizeof(float) : sizeof *values);
    assert_memory_equal(&before[i], &expected[i], sizeof *before);
  }
}

static void work_in_place_matches_the_reference_and_stops_at_damage(void **state) {
  struct random random = test_random();
  for (enum isa isa = 0; isa < ISA_COUNT; isa = isa_after(isa)) {
    for (int code = 0; code_names[code]; code++) {
      for (int damaged = -1; damaged < (codes[code]->decode ? ADAMW_ARRAYS : 0); damaged++) {
        check_work_in_place(codes[code], isa, true, damaged, &random);
        if (damaged <= 0)
          check_work_in_place(codes[code], isa, false, damaged, &random);
      }
    }
  }
}

static volatile size_t bus_errors;

static void replace_page(int number, siginfo_t *info, void *context) {
  uint8_t *page = (uint8_t *)info->si_addr - (uintptr_t)info->si_addr % PAGE_BYTES;
  bus_errors +=
      mmap(page, PAGE_BYTES, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == page;
}

/* With no code, nothing else would reject the zeros. The page past a file's end gives a SIGBUS. */
static void an_update_stops_if_any_part_of_a_granule_raises_sigbus(void **state) {
  const struct adamw_update step = {.step = {1, 0.1F, 0.9F, 0.1F, 0.1F, 1, 1e-8F}};
  struct sigaction before;
  if (sysconf(_SC_PAGESIZE) != PAGE_BYTES)
    skip();
  int fd = memfd_create("short", 0);
  assert_int_equal(ftruncate(fd, PAGE_BYTES), 0);
  sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = replace_page, .sa_flags = SA_SIGINFO},
            &before);
  for (enum isa isa = 0; isa < ISA_COUNT; isa = isa_after(isa)) {
    for (size_t sound = 0; sound < GRANULE_BYTES; sound += 64) {
      uint8_t owned[3][GRANULE_BYTES] = {{0}};
      uint8_t *pages = mmap(NULL, 2 * PAGE_BYTES, PROT_READ, MAP_SHARED, fd, 0);
      struct stored_bits bits[] = {{owned[0], owned[0]},
                                   {owned[1], owned[1]},
                                   {owned[2], owned[2]},
                                   {pages + PAGE_BYTES - sound, pages}};
      bus_errors = 0;
      fused_kernel *update = adamw_kernels_for(isa)->fused[code_index(&code_none)];
      assert_int_equal(update(&step, bits, GRANULE_BYTES, &bus_errors), 0);
      assert_int_equal(bus_errors, 1);
      munmap(pages, 2 * PAGE_BYTES);
    }
  }
  sigaction(SIGBUS, &before, NULL);
  close(fd);
}

static void every_code_and_isa_matches_the_scalar_reference(void **state) {
  struct random random = test_random();
  uint8_t in[2 * GRANULE_BYTES];
  for (enum isa isa = 0; isa < ISA_COUNT; isa++) {
    print_message("%s: %s\n", isa_names[isa],
                  isa_available(isa) ? "tested" : "SKIPPED, not on this processor");
    for (int code = 0; isa_available(isa) && code_names[code]; code++) {
      fill(in, sizeof in, &random);
      check_kernels(codes[code], isa, in);
    }
  }
}

/* Spans of an even number of sums are read as two streams, and others as one. */
static void sums_are_of_each_part_and_stop_before_an_error(void **state) {
  enum { MOST = 4, WORDS = SUM_BYTES / sizeof(uint64_t) };
  static uint64_t data[MOST][WORDS];
  static uint8_t check[sizeof data / 8];
  const struct stored_bits bits = {(uint8_t *)data, check};
  const size_t poisoned = 0;
  struct random random = test_random();
  fill((uint8_t *)data, sizeof data, &random);
  for (enum isa isa = 0; isa < ISA_COUNT; isa = isa_after(isa)) {
    const struct code_kernels *kernels = code_kernels_for(&code_secded, isa);
    kernels->store(bits.data, check, bits.data, sizeof data);
    for (size_t count = 1; count <= MOST; count++) {
      uint64_t *sums = (uint64_t[MOST]){0};
      size_t bytes = count * SUM_BYTES;
      assert_int_equal(kernels->sum((const void *)&sums, &bits, bytes, &poisoned), bytes);
      for (size_t i = 0; i < count; i++) {
        assert_int_equal(sums[i], kernels_for(ISA_SCALAR)->fold(data[i], SUM_BYTES));
        data[i][WORDS - 1] ^= 1;
        assert_true(kernels->sum((const void *)&sums, &bits, bytes, &poisoned) <= i * SUM_BYTES);
        data[i][WORDS - 1] ^= 1;
      }
    }
  }
}

static void count_finding(void *context, const struct detected_error *finding) {
  ((int *)context)[finding->state]++;
}

static void a_load_corrects_in_place_or_reports_damage(void **state) {
  struct random random = test_random();
  struct memory_options options = {
      .bytes[REGION_MASTER] = BYTES, .code = &code_secded, .isa = isa_best()};
  struct memory memory;
  struct arena arena = {0};
  struct error error;
  int findings[3] = {0};
  uint8_t in[BYTES];
  uint8_t out[BYTES];
  memory_allocate(&memory, &options, &arena);
  assert_ok(arena_map(&arena, false, &error));
  memory_allocate(&memory, &options, &arena);
  memory.listener = (struct memory_listener){.on_error = count_finding, .context = findings};
  struct region *region = &memory.regions[REGION_MASTER];
  fill(in, BYTES, &random);
  region_store(region, 0, BYTES, in);

  region->data[5000] ^= 0x10;
  region->check[3] ^= 0x01;
  for (int twice = 0; twice < 2; twice++) {
    assert_true(region_load(region, 0, BYTES, out));
    assert_memory_equal(out, in, BYTES);
    assert_int_equal(findings[WORD_CORRECTED], 2);
  }
  region->data[9000] ^= 0x11;
  assert_false(region_load(region, 0, BYTES, out));
  assert_int_equal(region->data[9000], in[9000] ^ 0x11);
  assert_int_equal(memory.damage.count, 1);
  assert_int_equal(memory.damage.spans[0].offset, 8960);
  assert_int_equal(memory.damage.spans[0].bytes, GRANULE_BYTES);
  assert_int_equal(memory_moved_bytes(&memory), 4 * BYTES);

  /* It stays lost, even if the bits come right, until it is stored. */
  region->data[9000] ^= 0x11;
  assert_false(region_load(region, 0, BYTES, out));
  assert_int_equal(findings[WORD_UNCORRECTABLE], 1);
  region_store(region, 8960, GRANULE_BYTES, in + 8960);
  assert_true(region_load(region, 0, BYTES, out));
  arena_unmap(&arena);
}

static void a_full_damage_list_omits_nothing(void **state) {
  struct random random = test_random();
  struct damage damage = {0};
  struct span added[500];
  for (size_t i = 0; i < COUNT_OF(added); i++) {
    added[i] = (struct span){i < 400 ? REGION_MASTER : random_below(&random, REGION_COUNT),
                             GRANULE_BYTES * random_below(&random, 100000), GRANULE_BYTES};
    damage_add(&damage, added[i]);
  }
  assert_true(damage.count <= DAMAGE_MAX_SPANS);
  for (size_t i = 0; i < COUNT_OF(added); i++) {
    bool covered = false;
    for (const struct span *span = damage.spans; span < damage.spans + damage.count; span++)
      covered |= span->region == added[i].region && added[i].offset - span->offset < span->bytes;
    assert_true(covered);
  }
}

static void bandwidth_kernels_touch_every_byte(void **state) {
  static const struct bandwidth_kernels *const by_isa[ISA_COUNT] = {ISA_EACH(bandwidth_kernels)};
  _Alignas(64) uint64_t words[256];
  for (enum isa isa = 0; isa < ISA_COUNT; isa = isa_after(isa)) {
    for (int bypass = 0; bypass < 2; bypass++) {
      uint64_t sum = 0;
      for (size_t i = 0; i < COUNT_OF(words); i++)
        sum ^= (words[i] = random_at(isa, i)) + 1;
      struct bandwidth_loop update =
          bandwidth_loop_over(isa, BANDWIDTH_UPDATE, bypass, words, sizeof words);
      assert_int_equal(bandwidth_advance(&update, bandwidth_pass_bytes(&update)), 2 * sizeof words);
      assert_int_equal(by_isa[isa]->read(words, sizeof words), sum);
      struct bandwidth_loop copy =
          bandwidth_loop_over(isa, BANDWIDTH_COPY, bypass, words, sizeof words);
      assert_int_equal(bandwidth_advance(&copy, bandwidth_pass_bytes(&copy)), sizeof words);
      assert_memory_equal(words, words + 128, sizeof words / 2);
    }
  }
}

static void available_memory_respects_cgroups(void **state) {
  write_text("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:    8000 kB\n");
  assert_int_equal(host_available_bytes("."), 8000 * KIB);

  write_text("proc/self/cgroup", "0::/job/step\n");
  write_text("sys/fs/cgroup/job/step/memory.max", "max\n");
  write_text("sys/fs/cgroup/job/memory.max", "5000000\n");
  write_text("sys/fs/cgroup/job/memory.current", "2000000\n");
  write_text("sys/fs/cgroup/job/memory.stat", "anon 1\ninactive_file 500000\n");
  assert_int_equal(host_available_bytes("."), 3500000);

  write_text("proc/self/cgroup", "5:cpu:/\n4:memory:/job\n");
  write_text("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "3000000\n");
  write_text("sys/fs/cgroup/memory/job/memory.usage_in_bytes", "1000000\n");
  assert_int_equal(host_available_bytes("."), 2000000);
}

RUN_TESTS(TEST(secded_meets_its_closed_forms), TEST(secded_is_hsiaos_code),
          TEST(crc_is_castagnolis), TEST(every_code_and_isa_matches_the_scalar_reference),
          TEST(work_in_place_matches_the_reference_and_stops_at_damage),
          TEST(sums_are_of_each_part_and_stop_before_an_error),
          TEST(an_update_stops_if_any_part_of_a_granule_raises_sigbus),
          TEST(a_load_corrects_in_place_or_reports_damage), TEST(a_full_damage_list_omits_nothing),
          TEST(bandwidth_kernels_touch_every_byte), TEST(available_memory_respects_cgroups))
