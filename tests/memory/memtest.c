/* The memory test, on cells that the test itself holds stuck, and how errors are located. */
#include "memory/memtest/memtest.h"

#include <sys/mman.h>
#include <unistd.h>

#include "memory/fused_access.h"
#include "memory/host/inventory.h"
#include "memory/host/page_location.h"
#include "tests/support/support.h"

enum { BYTES = 3 * PAGE_BYTES + GRANULE_BYTES, FILLER_BYTES = 2 * PAGE_BYTES };

/* A float's top bits, which training never changes. */
#define CONSTANT UINT64_C(0x3c0000003c000000)

struct bench {
  struct arena arena;
  struct memory memory;
  struct region *region;
  struct memtest test;
  uint8_t *stuck; /* the byte with a stuck cell, or NULL */
  uint8_t mask, value;
  int errors;
  struct detected_error first;
  bool persisted; /* on a reread of the first */
};

static void note_error(void *context, const struct detected_error *error) {
  struct bench *bench = context;
  if (bench->errors++ > 0)
    return;
  bench->first = *error;
  bench->persisted = error->bits.bytes > 0 && miscompare_persists(&error->bits);
}

/* The test calls its keepalive after each pass over so small a region. */
static void hold_stuck(void *context) {
  struct bench *bench = context;
  if (bench->stuck)
    *bench->stuck = (uint8_t)((*bench->stuck & ~bench->mask) | (bench->value & bench->mask));
}

static void allocate(struct bench *bench, const struct memory_options *options) {
  memory_allocate(&bench->memory, options, &bench->arena);
  memtest_allocate(&bench->test, &bench->memory, 1, &bench->arena);
  arena_align(&bench->arena, PAGE_BYTES);
  bench->test.filler = (struct filler){arena_alloc(&bench->arena, FILLER_BYTES, 1), FILLER_BYTES};
}

static void store_constant(struct bench *bench) {
  uint64_t words[BYTES / sizeof(uint64_t)];
  for (size_t i = 0; i < COUNT_OF(words); i++)
    words[i] = CONSTANT;
  region_store(bench->region, 0, BYTES, words);
  memtest_fill(bench->test.filler, bench->memory.isa, (struct keepalive){0});
  bench->errors = 0;
}

static struct bench *open_bench(const struct code *code, enum isa isa) {
  static struct bench bench;
  struct memory_options options = {.bytes[REGION_MASTER] = BYTES, .code = code, .isa = isa};
  struct error error;
  arena_unmap(&bench.arena);
  bench = (struct bench){.region = &bench.memory.regions[REGION_MASTER]};
  allocate(&bench, &options);
  assert_ok(arena_map(&bench.arena, false, &error));
  allocate(&bench, &options);
  bench.memory.listener = (struct memory_listener){.on_error = note_error, .context = &bench};
  bench.test.keepalive = (struct keepalive){hold_stuck, &bench};
  store_constant(&bench);
  return &bench;
}

static void assert_holds_constant(struct bench *bench) {
  uint64_t words[BYTES / sizeof(uint64_t)];
  assert_true(region_load(bench->region, 0, BYTES, words));
  for (size_t i = 0; i < COUNT_OF(words); i++)
    assert_int_equal(words[i], CONSTANT);
}

static void sound_memory_is_left_as_it_was(void **state) {
  struct random random = test_random();
  uint8_t before[BYTES];
  uint8_t after[BYTES];
  for (enum isa isa = 0; isa < ISA_COUNT; isa = isa_after(isa)) {
    for (int code = 0; code_names[code]; code++) {
      struct bench *bench = open_bench(codes[code], isa);
      for (size_t i = 0; i < BYTES; i++)
        before[i] = (uint8_t)random_below(&random, 256);
      region_store(bench->region, 0, BYTES, before);
      memtest_run_round(&bench->test);
      for (int window = 0; window < 8; window++)
        assert_true(memtest_run_window(&bench->test));
      assert_true(region_load(bench->region, 0, BYTES, after));
      assert_memory_equal(before, after, BYTES);
      assert_int_equal(bench->errors, 0);
      assert_int_equal(bench->test.covered_bytes,
                       BYTES + code_check_bytes(codes[code], BYTES) + FILLER_BYTES);
    }
  }
}

/* `word` is where the report should say that the error is. */
static void check_stuck_cell(struct bench *bench, uint8_t *word, int bit, bool value) {
  store_constant(bench);
  bench->stuck = word + bit / 8;
  bench->mask = (uint8_t)(1U << bit % 8);
  bench->value = value ? UINT8_MAX : 0;
  memtest_run_round(&bench->test);
  bench->stuck = NULL;
  const struct miscompare *bits = &bench->first.bits;
  check(bench->errors > 0, "bit %d, stuck at %d, was not found", bit, value);
  assert_ptr_equal(bits->address, word);
  assert_int_equal(bits->expected ^ bits->found, UINT64_C(1) << bit);
  assert_int_equal(bits->found >> bit & 1, value);
  assert_true(bench->persisted);
}

static void one_round_finds_any_stuck_cell(void **state) {
  static const struct code *const tried[] = {&code_secded, &code_chipkill, &code_none};
  for (enum isa isa = 0; isa < ISA_COUNT; isa = isa_after(isa)) {
    for (size_t i = 0; i < COUNT_OF(tried); i++) {
      struct bench *bench = open_bench(tried[i], isa);
      for (int cell = 0; cell < 128; cell++) {
        check_stuck_cell(bench, bench->region->data + BYTES - 8 - (size_t)96 * cell, cell / 2,
                         cell % 2);
        if (tried[i]->decode)
          assert_holds_constant(bench);
        check_stuck_cell(bench, bench->test.filler.start + (size_t)64 * cell, cell / 2, cell % 2);
      }
      for (int cell = 0; tried[i]->decode && cell < 16; cell++)
        check_stuck_cell(bench, bench->region->check + (size_t)tried[i]->check_bytes * cell,
                         cell / 2, cell % 2);
    }
  }
}

static void an_uncorrectable_word_is_lost_and_never_encoded_again(void **state) {
  uint8_t granule[GRANULE_BYTES];
  struct bench *bench = open_bench(&code_secded, isa_best());
  bench->region->data[PAGE_BYTES] ^= 3;
  memtest_run_round(&bench->test);
  assert_int_equal(bench->errors, 1);
  assert_int_equal(bench->first.state, WORD_UNCORRECTABLE);
  assert_false(bench->first.bits.has_expected);
  assert_int_equal(bench->first.bits.found, CONSTANT ^ 3);
  assert_int_equal(bench->memory.damage.count, 1);
  assert_false(region_load(bench->region, PAGE_BYTES, GRANULE_BYTES, granule));
  assert_true(region_load(bench->region, PAGE_BYTES + GRANULE_BYTES, GRANULE_BYTES, granule));

  bench->test.covered_bytes = 0;
  memtest_run_round(&bench->test); /* which leaves out the page, and says so */
  assert_int_equal(bench->test.covered_bytes, (BYTES - PAGE_BYTES) / 8 * 9 + FILLER_BYTES);
}

static int switching_lines(const struct pattern *pattern, size_t beat_bytes, size_t beat) {
  uint64_t beats[2] = {0, 0};
  for (size_t i = 0; i < 2; i++)
    memcpy(&beats[i], (const uint8_t *)pattern->words + (beat + i) * beat_bytes, beat_bytes);
  return __builtin_popcountll(beats[0] ^ beats[1]);
}

static void some_pattern_switches_every_line_at_every_beat(void **state) {
  for (size_t beat_bytes = 4; beat_bytes <= 8; beat_bytes *= 2) {
    bool found = false;
    for (int number = 0; number < BUS_PATTERNS; number++) {
      struct pattern pattern = pattern_for_bus(number);
      bool all = true;
      for (size_t beat = 0; beat + 1 < GRANULE_BYTES / beat_bytes; beat++)
        all &= switching_lines(&pattern, beat_bytes, beat) == 8 * (int)beat_bytes;
      found |= all;
    }
    assert_true(found);
  }
}

/* These stand in for a bus that garbles one read. */
static int misreads_left;

static bool load_with_misread(uint8_t *out, const uint8_t *data, const uint8_t *check,
                              size_t bytes) {
  bool verified = code_kernels_for(&code_secded, ISA_SCALAR)->load(out, data, check, bytes);
  if (misreads_left-- <= 0)
    return verified;
  out[521] ^= 1;
  return false;
}

static size_t sum_with_misread(const void *parameters, const struct stored_bits *spans,
                               size_t bytes, const volatile size_t *poisoned) {
  return misreads_left-- > 0
             ? 0
             : code_kernels_for(&code_secded, ISA_SCALAR)->sum(parameters, spans, bytes, poisoned);
}

static void a_miscompare_that_does_not_repeat_is_reported(void **state) {
  struct bench *bench = open_bench(&code_secded, ISA_SCALAR);
  struct code_kernels kernels = *bench->region->kernels;
  uint64_t sums[2];
  kernels.load = load_with_misread;
  kernels.sum = sum_with_misread;
  bench->region->kernels = &kernels;
  misreads_left = 1;
  assert_holds_constant(bench);
  assert_int_equal(bench->errors, 1);
  assert_true(bench->first.misread && !bench->persisted);
  assert_ptr_equal(bench->first.bits.address, bench->region->data + 520);
  assert_int_equal(bench->first.bits.found, CONSTANT ^ 0x100);

  misreads_left = 1;
  region_check(bench->region, 0, PIECE_BYTES);
  assert_int_equal(bench->errors, 2);
  misreads_left = 1;
  assert_int_equal(region_try_sums(bench->region, 0, 2 * PIECE_BYTES, sums), 0);
  assert_int_equal(bench->errors, 3);

  /* An error that is really there is left for the load that follows the kernel. */
  bench->region->data[PIECE_BYTES] ^= 1;
  assert_int_equal(region_try_sums(bench->region, 0, 2 * PIECE_BYTES, sums), 0);
  assert_int_equal(bench->errors, 3);
}

/* Two mappings of one page have one physical address. Without privilege, the kernel gives none. */
static void the_physical_address_is_the_kernels(void **state) {
  size_t bytes = (size_t)sysconf(_SC_PAGESIZE);
  int fd = memfd_create("page", 0);
  assert_int_equal(ftruncate(fd, (off_t)(2 * bytes)), 0);
  uint8_t *both = mmap(NULL, 2 * bytes, PROT_READ, MAP_SHARED | MAP_POPULATE, fd, 0);
  uint8_t *second = mmap(NULL, bytes, PROT_READ, MAP_SHARED | MAP_POPULATE, fd, (off_t)bytes);
  close(fd);
  assert_int_equal(range_numa_node(second, bytes), page_numa_node(both + bytes));
  if (page_physical_address(both) == 0)
    skip();
  assert_int_equal(page_physical_address(both + bytes + 72), page_physical_address(second) + 72);
  assert_int_not_equal(page_physical_address(both), page_physical_address(second));
}

static void the_inventory_is_read_as_linux_writes_it(void **state) {
  struct host_inventory inventory;
  write_text("sys/class/dmi/id/product_serial", "S123456X   \n");
  write_text("sys/devices/system/node/node10/meminfo", "Node 10 MemTotal:       2048 kB\n");
  write_text("sys/devices/system/node/node2/meminfo", "Node 2 MemTotal:       1024 kB\n");
  write_text("sys/devices/system/node/node3/meminfo", "Node 3 MemTotal:       0 kB\n");
  write_text("sys/devices/system/node/online", "2-3,10\n");
  inventory_take(&inventory, ".");
  assert_string_equal(inventory.serial, "S123456X");
  assert_string_equal(inventory.vendor, "");
  assert_int_equal(inventory.node_count, 2);
  assert_true(inventory.nodes[0].id == 2 && inventory.nodes[1].id == 10);
  assert_int_equal(inventory.nodes[1].bytes, 2 * MIB);
}

RUN_TESTS(TEST(sound_memory_is_left_as_it_was), TEST(one_round_finds_any_stuck_cell),
          TEST(an_uncorrectable_word_is_lost_and_never_encoded_again),
          TEST(some_pattern_switches_every_line_at_every_beat),
          TEST(a_miscompare_that_does_not_repeat_is_reported),
          TEST(the_physical_address_is_the_kernels), TEST(the_inventory_is_read_as_linux_writes_it))
