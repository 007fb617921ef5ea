/* Faults as the geometry shapes them, and the files that they come from. */
#include "fault/inject/fault_trace.h"
#include "fault/inject/fit_table.h"
#include "fault/inject/footprint.h"
#include "fault/inject/poison_page.h"
#include "memory/sigbus.h"
#include "tests/support/samples.h"
#include "tests/support/support.h"

/* Two ranks of four banks of sixteen 2 KiB rows, and half as much again in a second module. */
enum {
  MODULE_BYTES = 2 * 4 * 16 * 2048,
  BYTES = MODULE_BYTES * 3 / 2,
  WORD = 16,
  ROW_WORDS = 2048 / WORD
};

struct fixture {
  struct arena arena;
  struct memory memory;
  struct region *region;
  struct ledger ledger;
  struct dram dram;
};

static struct fixture *set_up(struct retirement retirement) {
  static struct fixture fixture;
  struct memory_options options = {.bytes[REGION_MASTER] = BYTES,
                                   .code = &code_chipkill,
                                   .isa = isa_best(),
                                   .retirement = retirement};
  struct error error;
  fixture =
      (struct fixture){.region = &fixture.memory.regions[REGION_MASTER],
                       .dram = dram_under(&(struct dram_shape){4, 2, 4, 16, 256}, &code_chipkill)};
  memory_allocate(&fixture.memory, &options, &fixture.arena);
  assert_ok(arena_map(&fixture.arena, false, &error));
  memory_allocate(&fixture.memory, &options, &fixture.arena);
  region_store_zeros(fixture.region, 0, BYTES);
  return &fixture;
}

static void tear_down(struct fixture *fixture) {
  ledger_close(&fixture->ledger);
  arena_unmap(&fixture->arena);
}

static struct footprint strike(struct fixture *fixture, enum fault_kind kind, bool permanent) {
  struct fault fault = {.id = 9,
                        .kind = kind,
                        .permanent = permanent,
                        .region = REGION_MASTER,
                        .offset = 5 * 2048 + 3 * WORD,
                        .bit_count = 1,
                        .bits = {8 * 6 + 1},
                        .chip = 6};
  footprint_resolve(&fault, &fixture->dram, fixture->region, &fixture->ledger);
  struct footprint footprint =
      footprint_of(&fault, &fixture->dram, ledger_strike(&fixture->ledger, &fault));
  footprint_apply(&footprint, &fixture->ledger, fixture->region, 0, BYTES);
  return footprint;
}

static void each_kind_strikes_one_chip_of_the_words_that_it_should(void **state) {
  static const struct {
    enum fault_kind kind;
    int least, most;
  } cases[] = {{FAULT_BIT, 1, 1},
               {FAULT_WORD, 1, 1},
               {FAULT_COLUMN, 16, 16},
               {FAULT_ROW, ROW_WORDS, ROW_WORDS},
               {FAULT_BANK, 16 * ROW_WORDS, 16 * ROW_WORDS},
               {FAULT_MULTI_BANK, 2 * 16 * ROW_WORDS, 4 * 16 * ROW_WORDS},
               {FAULT_CHIP, 4 * 16 * ROW_WORDS, 4 * 16 * ROW_WORDS},
               {FAULT_MULTI_RANK, MODULE_BYTES / WORD, MODULE_BYTES / WORD}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct fixture *fixture = set_up((struct retirement){0});
    int struck = 0;
    strike(fixture, cases[i].kind, false);
    for (size_t at = 0; at < BYTES; at++) {
      struck += fixture->region->data[at] != 0;
      assert_true(fixture->region->data[at] == 0 || (at % WORD == 6 && at < MODULE_BYTES));
    }
    assert_in_range(struck, cases[i].least - cases[i].least / 40,
                    cases[i].most); /* 1 in 256 gets no flip */
    assert_true(fixture->region->data[5 * 2048 + 3 * WORD + 6] & 2);
    tear_down(fixture);
  }
}

/* The named bit is bit 1 of chip 6, and an x4 chip sends bit 5 on the same lane a beat later. */
static void a_pin_strikes_one_lane_in_every_beat_of_its_rank(void **state) {
  enum { RANK_WORDS = MODULE_BYTES / 2 / WORD };
  for (int permanent = 0; permanent < 2; permanent++) {
    struct fixture *fixture = set_up((struct retirement){0});
    int wrong_in_beat[2] = {0};
    struct footprint footprint = strike(fixture, FAULT_PIN, permanent);
    for (size_t at = 0; at < BYTES; at++) {
      struct dram_cell cell = dram_locate(&fixture->dram, at);
      bool carried = at % WORD == 6 && cell.module == 0 && cell.rank == footprint.cell.rank;
      assert_int_equal(fixture->region->data[at] & ~(carried ? 0x22 : 0), 0);
      wrong_in_beat[0] += fixture->region->data[at] >> 1 & 1;
      wrong_in_beat[1] += fixture->region->data[at] >> 5 & 1;
    }
    for (int beat = 0; beat < 2; beat++)
      assert_near(wrong_in_beat[beat], RANK_WORDS / 2.0, 5 * sqrt(RANK_WORDS) / 2);
    tear_down(fixture);
  }
}

/* Strikes many codewords of zeros, and gives each bit that was ever flipped. `unseen` gets how many
 * of the words still had the right on-die check byte in chip 0. */
static struct word_flips cells_of(const struct dram *dram, struct fault fault, int *unseen) {
  struct footprint footprint = footprint_of(&fault, dram, NULL);
  struct word_flips cells = {{0}};
  uint8_t zeros[MAX_CODEWORD_BYTES] = {0};
  *unseen = 0;
  for (uint64_t key = 0; key < 64; key++) {
    struct word_flips flips = {{0}};
    footprint_flips(&footprint, dram->word_bytes, (struct stored_bits){zeros, zeros}, key, &flips);
    for (size_t byte = 0; byte < sizeof cells.bytes; byte++)
      cells.bytes[byte] |= flips.bytes[byte];
    if (dram->code->on_die_check)
      *unseen += dram->code->on_die_check(flips.bytes) == flips.bytes[dram->word_bits / 8];
  }
  return cells;
}

static void lanes_keep_a_fault_within_a_symbol_of_a_wide_chip(void **state) {
  static const uint8_t masks[] = {[1] = 0x44, [2] = 0xcc, [4] = 0xff};
  struct dram dram = dram_under(&dram_presets[DRAM_HBM], &code_hbm3);
  int unseen = 0;
  assert_int_equal(dram.chips, 1);
  for (int lanes = 1; lanes <= 4; lanes *= 2) {
    struct fault fault = {.kind = FAULT_ROW, .lanes = lanes, .bit_count = 1, .bits = {16 * 5 + 6}};
    struct word_flips expected = {{[10] = masks[lanes], [11] = masks[lanes]}};
    assert_memory_equal(cells_of(&dram, fault, &unseen).bytes, expected.bytes, sizeof expected);
  }
}

static void an_on_die_code_sees_faults_of_the_array_and_not_of_the_bus(void **state) {
  struct dram dram = dram_under(&dram_presets[DRAM_DDR5], &code_ddr5_ondie);
  int unseen = 0;
  assert_int_equal(dram.chips, 10);
  assert_int_equal(dram.row_bytes, dram_under(&dram_presets[DRAM_DDR5], &code_ddr5).row_bytes);
  cells_of(&dram, (struct fault){.kind = FAULT_PIN}, &unseen);
  assert_int_equal(unseen, 64);
  cells_of(&dram, (struct fault){.kind = FAULT_MULTI_RANK}, &unseen);
  assert_int_equal(unseen, 64);
  struct word_flips expected = {{[160] = 0xff}};
  memset(expected.bytes, 0xff, ON_DIE_WORD_BYTES);
  assert_memory_equal(cells_of(&dram, (struct fault){.kind = FAULT_BANK}, &unseen).bytes,
                      expected.bytes, sizeof expected);
  assert_in_range(unseen, 0, 4);
}

static void the_code_fixes_the_number_of_chips(void **state) {
  assert_int_equal(dram_under(&dram_presets[DRAM_DDR4], &code_secded).chips, 18);
  assert_int_equal(dram_under(&dram_presets[DRAM_DDR4], &code_chipkill).chips, 18);
  assert_int_equal(dram_under(&dram_presets[DRAM_DDR4], &code_ssc_dsd).chips, 36);
  assert_int_equal(dram_under(&dram_presets[DRAM_DDR5], &code_ddr5).chips, 10);
  assert_int_equal(dram_under(&dram_presets[DRAM_HBM], &code_secded).chips, 1);
  struct dram dram = dram_under(&dram_presets[DRAM_DDR4], &code_secded);
  assert_int_equal(dram_devices(&dram, 32 * GIB), 36);
  assert_int_equal(dram_devices(&dram, 32 * GIB + 1), 72);
}

static void a_stuck_cell_returns_until_its_page_is_retired(void **state) {
  for (uint64_t spares = 0; spares < 2; spares++) {
    struct fixture *fixture = set_up((struct retirement){.threshold = 3, .spares = spares});
    struct footprint footprint = strike(fixture, FAULT_BIT, true);
    uint64_t offset = footprint.fault.offset;
    for (int turn = 0; turn < 6; turn++) {
      region_store_zeros(fixture->region, 0, BYTES);
      footprint_apply(&footprint, &fixture->ledger, fixture->region, 0, BYTES);
      assert_int_equal(fixture->region->data[offset + 6], turn < 3 || spares == 0 ? 2 : 0);
      region_check(fixture->region, 0, BYTES);
    }
    assert_int_equal(fixture->memory.retirement.retired, spares);
    assert_int_equal(fixture->memory.retirement.refused, 1 - spares);
    tear_down(fixture);
  }
}

static void a_real_bus_error_loses_the_data_behind_its_page(void **state) {
  struct error error;
  uint8_t out[PAGE_BYTES];
  if (!poison_possible(&error))
    skip();
  for (int in_checks = 0; in_checks < 2; in_checks++) {
    struct fixture *fixture = set_up((struct retirement){0});
    uint64_t pages = in_checks ? 8 : 1;
    sigbus_watch(&fixture->memory);
    uint8_t *array = in_checks ? fixture->region->check : fixture->region->data;
    assert_true(poison_page(array + 2 * PAGE_BYTES - (uintptr_t)array % PAGE_BYTES));
    assert_true(region_load(fixture->region, 0, PAGE_BYTES, out));
    assert_false(region_load(fixture->region, 2 * pages * PAGE_BYTES, PAGE_BYTES, out));
    assert_int_equal(fixture->memory.damage.spans[0].bytes, pages * PAGE_BYTES);
    sigbus_watch(NULL);
    tear_down(fixture);
  }
}

static void draws_match_the_jaguar_table(void **state) {
  enum { DRAWS = 200000 };
  struct random random = test_random();
  struct fit_table table;
  struct error error;
  double counts[FAULT_KINDS][2] = {{0}};
  double permanent = 0;
  assert_ok(fit_table_load(&table, "jaguar", &error));
  assert_near(table.total, 66.1, 1e-9);
  assert_near(-expm1(-18 * table.total * 1e-9 * 7 * 365 * 24), 0.0704, 5e-5);
  for (int i = 0; i < DRAWS; i++) {
    struct fault fault = {0};
    fit_table_draw(&table, &random, &fault);
    counts[fault.kind][fault.permanent]++;
    permanent += fault.permanent;
  }
  for (int cell = 0; cell < 2 * FAULT_KINDS; cell++) {
    double expected = DRAWS * table.fit[cell / 2][cell % 2] / table.total;
    assert_near(counts[cell / 2][cell % 2], expected, 5 * sqrt(expected));
  }
  assert_near(permanent / DRAWS, 0.71, 0.006);
}

/* Jung and Erez give 109.4 FIT, of which 68.7% is single bits. */
static void the_ddr4_table_has_its_published_total_and_draws_lanes(void **state) {
  enum { DRAWS = 100000 };
  struct random random = test_random();
  struct fit_table table;
  struct error error;
  int narrow_rows = 0;
  assert_ok(fit_table_load(&table, "ddr4", &error));
  assert_near(table.total, 109.4, 0.05);
  assert_near((table.fit[FAULT_BIT][0] + table.fit[FAULT_BIT][1]) / table.total, 0.687, 5e-4);
  for (int i = 0; i < DRAWS; i++) {
    struct fault fault = {0};
    fit_table_draw(&table, &random, &fault);
    narrow_rows += fault.kind == FAULT_ROW && fault.lanes == 1;
  }
  double expected = DRAWS * (3.31 + 10.36) / table.total;
  assert_near(narrow_rows, expected, 5 * sqrt(expected));
}

static uint64_t hash_of_table(const char *text) {
  struct fit_table table;
  struct error error;
  write_text("t.yaml", text);
  assert_ok(fit_table_load(&table, "t.yaml", &error));
  return fit_table_hash(&table);
}

static void a_table_keeps_the_hash_that_stored_runs_have(void **state) {
  const double of_version_0_2[13][2] = {[4] = {1, 0}, [9] = {2, 0}};
  uint64_t hash = hash_bytes(of_version_0_2, sizeof of_version_0_2);
  assert_true(hash_of_table("{row: {transient: 1}, poison: {transient: 2}}") == hash);
  assert_true(hash_of_table("{row: {transient: 1, lanes: 2}, poison: {transient: 2}}") != hash);
  assert_true(hash_of_table("{row: {transient: 1}, poison: {transient: 2}, pin: {permanent: 1}}") !=
              hash);
}

static void malformed_tables_name_their_line(void **state) {
  static const char *const cases[][2] = {
      {"bit: {transient: 1}\nrwo: {transient: 1}\n", "t.yaml:2: 'rwo' is not"},
      {"row:\n  transient: 1\n  permanent: lots\n", "t.yaml:3: row: 'lots' is not a number"},
      {"\nbit: 5\n", "t.yaml:2: write it like"},
      {"bit: {soft: 1}\n", "neither transient nor permanent"},
      {"bit: {transient: -1}\n", "from 0 to"},
      {"row:\n- {transient: 1}\n- {lanes: 3, transient: 1}\n", "t.yaml:3: row: lanes must be"},
      {"row: [1, 2]\n", "t.yaml:1: write it like"},
      {"pin: {lanes: 2, permanent: 1}\n", "can have lanes"},
      {"kill: {transient: 1}\n", "chip, pin, poison"},
      {"bit,1,2\n", "t.yaml:1: no rates"}};
  struct fit_table table;
  struct error error;
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    write_text("t.yaml", cases[i][0]);
    assert_refused(fit_table_load(&table, "t.yaml", &error), cases[i][1]);
  }
  write_text("t.yaml", "source:\nbit: {transient: 2}\n");
  assert_ok(fit_table_load(&table, "t.yaml", &error));
  assert_string_equal(table.source, "t.yaml");
}

static void logs_keep_kinds_order_and_repeats(void **state) {
  static const enum fault_kind kinds[] = {FAULT_BIT, FAULT_BIT, FAULT_BIT, FAULT_DOUBLE,
                                          FAULT_DOUBLE};
  struct fault_trace trace;
  struct error error;
  write_text("kern.log", SAMPLE_LOG);
  assert_ok(fault_trace_from_log(&trace, "kern.log", 10, &error));
  assert_int_equal(trace.count, 5);
  assert_int_equal(trace.skipped_lines, 3);
  for (size_t i = 0; i < 5; i++) {
    assert_int_equal(trace.faults[i].kind, kinds[i]);
    assert_int_equal(trace.faults[i].permanent, i == 2);
    assert_int_equal(trace.faults[i].step, 2 * i + 2);
    assert_int_equal(trace.faults[i].offset == trace.faults[0].offset, i < 2);
  }
  free(trace.faults);
}

static void a_replay_is_read_however_it_was_saved(void **state) {
  struct fault_trace trace;
  struct error error;
  write_text("faults.jsonl", "\xef\xbb\xbf" SAMPLE_FAULT "\r" SAMPLE_FAULT "\r\n\n" SAMPLE_FAULT);
  assert_ok(fault_trace_from_replay(&trace, "faults.jsonl", 1, &error));
  assert_int_equal(trace.count, 3);
  assert_int_equal(trace.lines, 4);
  free(trace.faults);
  write_text(
      "faults.jsonl",
      "{\"id\": \"1\", \"kind\": \"kill\", \"rank\": 0.0, \"step\": 2.0, \"progress\": 0.0}");
  assert_ok(fault_trace_from_replay(&trace, "faults.jsonl", 1, &error));
  assert_int_equal(trace.faults[0].step, 2);
  free(trace.faults);
  write_text("faults.jsonl", SAMPLE_FAULT "\n{\"id\": \"2\", \"kind\": \"bat\"}\n");
  assert_refused(fault_trace_from_replay(&trace, "faults.jsonl", 1, &error),
                 "faults.jsonl:2: `kind` is missing or wrong");
  free(trace.faults);
}

RUN_TESTS(TEST(a_replay_is_read_however_it_was_saved),
          TEST(each_kind_strikes_one_chip_of_the_words_that_it_should),
          TEST(a_pin_strikes_one_lane_in_every_beat_of_its_rank),
          TEST(lanes_keep_a_fault_within_a_symbol_of_a_wide_chip),
          TEST(an_on_die_code_sees_faults_of_the_array_and_not_of_the_bus),
          TEST(the_ddr4_table_has_its_published_total_and_draws_lanes),
          TEST(a_table_keeps_the_hash_that_stored_runs_have),
          TEST(the_code_fixes_the_number_of_chips),
          TEST(a_stuck_cell_returns_until_its_page_is_retired),
          TEST(a_real_bus_error_loses_the_data_behind_its_page), TEST(draws_match_the_jaguar_table),
          TEST(malformed_tables_name_their_line), TEST(logs_keep_kinds_order_and_repeats))
