/* A burn-in of one host: its limits, and the errors that the test makes from outside, in processes
 * that it started. run/acceptance_e2e has several hosts. */
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "memory/damage.h"
#include "tests/support/launch.h"

#define BURN_IN "burn-in fit=null model=tiny "

static const json_t *host_of(const struct run *run) {
  return json_array_get(json_at(run->result, "hosts"), 0);
}

static const char *summary_of(const struct run *run) {
  return shell(TRAINMEM " status %s", run->folder.text).out;
}

static void the_memory_test_changes_no_digest_and_no_faults_outcome(void **state) {
  static const char *const jobs[] = {
      "compute=real pipeline.stages=2 recovery.redundancy=mirror 'checkpoint.every=1 steps'",
      "memory.share_weights=on memory.ecc=chipkill precision=bf16",
      "cache.size=512KiB cache.protocol=directory memory.ecc=none",
      "recovery.redundancy=mirror 'faults=[{kind: bit, step: 1, permanent: true}, {kind: double, "
      "region: moment1, step: 2}, {kind: bit, rate: 9/step}]'"};
  for (size_t i = 0; i < COUNT_OF(jobs); i++) {
    struct run plain = run_job(2, BURN_IN "steps=3 memtest.rounds=off %s", jobs[i]);
    struct run tested = run_job(2, BURN_IN "steps=3 %s", jobs[i]);
    assert_exit(tested.exit, 0);
    assert_string_equal(digest_of(&tested), digest_of(&plain));
    assert_true(json_equal(json_at(tested.result, "faults.outcomes"),
                           json_at(plain.result, "faults.outcomes")));
    assert_int_equal(count_of(&tested, "bytes.useful"), count_of(&plain, "bytes.useful"));
    assert_int_equal(json_count_at(host_of(&tested), "memtest.rounds"), 2 * 4 + 1);
    assert_true(json_is_null(json_at(host_of(&plain), "covered_bits_fraction")));
    assert_contains(summary_of(&plain), "without a round");
  }
}

struct cell {
  uint64_t word; /* the address that the report should give */
  int bit;
  bool found;
};

struct stuck_cells {
  struct cell cells[REGION_COUNT * 64];
  size_t count, found;
  bool value;
};

/* The rank is paused meanwhile, so that a byte's other bits are written back as they were. */
static void force_cells(pid_t pid, const struct stuck_cells *stuck) {
  char name[64];
  text_format(name, sizeof name, "/proc/%d/mem", (int)pid);
  assert_int_equal(kill(pid, SIGSTOP), 0);
  await_state(pid, "T");
  int fd = open(name, O_RDWR);
  bool ok = fd >= 0;
  for (const struct cell *cell = stuck->cells; ok && cell < stuck->cells + stuck->count; cell++) {
    off_t address = (off_t)cell->word + cell->bit / 8;
    uint8_t byte = 0;
    ok = pread(fd, &byte, 1, address) == 1;
    byte = (uint8_t)((byte & ~(1U << cell->bit % 8)) | (unsigned)stuck->value << cell->bit % 8);
    ok = ok && (cell->found || pwrite(fd, &byte, 1, address) == 1);
  }
  close(fd);
  assert_int_equal(kill(pid, SIGCONT), 0);
  check(ok, "cannot write to %s", name);
}

static bool mark_found(void *context, json_t *line, struct error *error) {
  struct stuck_cells *stuck = context;
  for (struct cell *cell = stuck->cells; cell < stuck->cells + stuck->count; cell++) {
    if (cell->found || json_hex_at(line, "address") != cell->word)
      continue;
    assert_int_equal(json_hex_at(line, "expected") ^ json_hex_at(line, "found"), UINT64_C(1)
                                                                                     << cell->bit);
    assert_int_equal(json_hex_at(line, "found") >> cell->bit & 1, stuck->value);
    cell->found = true;
    stuck->found++;
  }
  return true;
}

/* A cell is forced only now and then, so it shows only if the rank had stored the other value
 * there. */
static void check_stuck_cells_are_found(bool value, bool in_check_bits, const char *folder) {
  static struct stuck_cells stuck;
  struct error error;
  struct process process = start(
      TRAINMEM " run " BURN_IN "batch.seq_len=128 recovery.redundancy=mirror --ranks 2 --out %s",
      folder);
  pid_t pid = await_rank(folder, 1);
  const json_t *regions = json_at(read_json(path_join(folder, "regions.1.json").text), "regions");
  assert_int_equal(json_array_size(regions), REGION_COUNT);
  stuck = (struct stuck_cells){.value = value};
  for (size_t i = 0; i < REGION_COUNT; i++) {
    const json_t *region = json_array_get(regions, i);
    uint64_t words_apart = json_count_at(region, "bytes") / 8 / 64;
    for (int bit = 0; bit < (in_check_bits ? 8 : 64); bit++) {
      uint64_t word = words_apart * (uint64_t)bit;
      uint64_t address = in_check_bits ? json_count_at(region, "check_address") + word
                                       : json_count_at(region, "address") + 8 * word;
      stuck.cells[stuck.count++] = (struct cell){.word = address, .bit = bit};
    }
  }
  for (uint64_t began_ns = clock_now_ns(); stuck.found < stuck.count;) {
    check(clock_now_ns() - began_ns < 60 * NS_PER_S, "found only %zu of %zu", stuck.found,
          stuck.count);
    force_cells(pid, &stuck);
    usleep(20000);
    assert_ok(json_log_read(path_join(folder, "events.jsonl").text, 0, mark_found, &stuck, &error));
  }
  assert_int_equal(kill(pid, SIGUSR1), 0);
  assert_exit(finish(process), 6);
  json_t *result = read_json(path_join(folder, "result.json").text);
  struct run clean = run_job(2, BURN_IN "batch.seq_len=128 memtest.rounds=off steps=%" PRIu64,
                             json_count_at(result, "steps_completed"));
  assert_string_equal(json_text_at(result, "digest"), digest_of(&clean));
}

static void a_stuck_cell_is_found_at_every_bit_of_every_region(void **state) {
  check_stuck_cells_are_found(false, false, "zeros");
  check_stuck_cells_are_found(true, false, "ones");
  check_stuck_cells_are_found(false, true, "check-zeros");
  check_stuck_cells_are_found(true, true, "check-ones");
}

/* Flips bits in a word of moment2 until a rank has logged that. A flip is missed if it falls
 * between a load and the store that follows. */
static uint64_t flip_until_found(pid_t pid, uint8_t mask) {
  const json_t *region =
      json_array_get(json_at(read_json("live/regions.1.json"), "regions"), REGION_MOMENT2);
  uint64_t address = json_count_at(region, "address") + 4096;
  char name[64];
  text_format(name, sizeof name, "/proc/%d/mem", (int)pid);
  int fd = open(name, O_RDWR);
  for (int waited_ms = 0; !strstr(read_text("live/events.jsonl", NULL), "\"detection\"");
       waited_ms += 10) {
    uint8_t byte = 0;
    check(fd >= 0 && waited_ms < 30000, "the flip was not found");
    if (waited_ms % 1000 == 0) {
      assert_int_equal(kill(pid, SIGSTOP), 0);
      await_state(pid, "T");
      assert_int_equal(pread(fd, &byte, 1, (off_t)address), 1);
      byte ^= mask;
      assert_int_equal(pwrite(fd, &byte, 1, (off_t)address), 1);
      write_edac("edac", 1 + (unsigned)waited_ms, 0);
      assert_int_equal(kill(pid, SIGCONT), 0);
    }
    usleep(10000);
  }
  close(fd);
  return address;
}

static void an_error_is_reported_with_its_place_and_its_dimm(void **state) {
  write_edac("edac", 0, 0);
  struct process process = start(
      TRAINMEM " run " BURN_IN "memory.edac=edac recovery.redundancy=mirror --ranks 2 --out live");
  pid_t pid = await_rank("live", 1);
  uint64_t address = flip_until_found(pid, 0x41);
  assert_int_equal(kill(pid, SIGUSR1), 0);
  struct exit stopped = finish(process);
  assert_exit(stopped, 6);
  assert_contains(stopped.err, "trainmem: error on ");

  /* The place outlives the launch that found it. */
  uint64_t steps = json_count_at(read_json("live/result.json"), "steps_completed");
  struct run run = resume_job(&(struct run){.folder = {"live"}}, 2, "steps=%" PRIu64, steps + 1);
  assert_exit(run.exit, 5);
  assert_contains(json_text_at(host_of(&run), "reason"), "the first on CPU0_DIMM_B1");
  const json_t *error = json_array_get(json_at(host_of(&run), "errors"), 0);
  assert_int_equal(json_hex_at(error, "address"), address);
  assert_string_equal(json_text_at(error, "region"), "moment2");
  assert_true(json_is_integer(json_at(error, "cpu")));
  assert_true(json_is_true(json_at(error, "reread_fails")));
  if (!json_is_null(json_at(error, "physical_address")))
    assert_int_equal(json_hex_at(error, "physical_address") % 4096, address % 4096);
}

/* Rank 0 is paused, so the error cannot reach it before the rank that found it dies. */
static void an_error_outlives_the_rank_that_found_it(void **state) {
  struct process process = start(
      TRAINMEM " run burn-in fit=400MiB memtest.rounds=1000 duration=4s --ranks 2 --out live");
  pid_t root = await_rank("live", 0);
  pid_t finder = await_rank("live", 1);
  const json_t *region =
      json_array_get(json_at(read_json("live/regions.1.json"), "regions"), REGION_MOMENT2);
  static struct stuck_cells stuck = {.count = 1};
  stuck.cells[0].word = json_count_at(region, "address");
  for (int tries = 0; file_size("live/journal/errors.1.jsonl") == 0; tries++) {
    check(tries < 100, "the error was not journalled");
    assert_int_equal(kill(root, SIGCONT), 0);
    usleep(10000);
    assert_int_equal(kill(root, SIGSTOP), 0);
    await_state(root, "T");
    stuck.value = !stuck.value;
    force_cells(finder, &stuck);
    usleep(200000);
  }
  assert_int_equal(kill(finder, SIGKILL), 0);
  kill(root, SIGCONT); /* mpirun may have ended it by now */
  assert_exit(finish(process), 5);
  const json_t *host = json_array_get(json_at(read_json("live/result.json"), "hosts"), 0);
  assert_string_equal(json_text_at(host, "verdict"), "suspect");
  assert_int_equal(json_count_at(host, "unexpected"),
                   json_array_size(read_json_lines("live/journal/errors.1.jsonl")));
  assert_int_equal(json_count_at(json_array_get(json_at(host, "errors"), 0), "rank"), 1);
}

/* In two steps the host moves its bytes in no less than the slow rank's 0.6 s. */
static void one_slow_rank_makes_its_host_slow(void **state) {
  struct run run =
      run_job(3, BURN_IN "steps=2 memtest.rounds=off hosts.min_gbps=1e6 'faults=[{kind: slow, "
                         "rank: 2, step: 1, permanent: true, delay: 300ms}]'");
  assert_true(json_figure_at(host_of(&run), "gbps") <=
              (double)count_of(&run, "bytes.useful") / 0.6e9);
  assert_contains(json_text_at(host_of(&run), "reason"), "(rank 2 took");
}

/* The rank may run anywhere, so it must go to the bad core to find it. */
static void a_core_that_multiplies_wrongly_is_named(void **state) {
  cpu_set_t allowed;
  char words[64];
  int cpu = CPU_SETSIZE - 1;
  assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
  while (!CPU_ISSET(cpu, &allowed))
    cpu--;
  struct exit exit = shell(
      "env ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0 BAD_CPU=%d 'LD_PRELOAD=" BUILD_DIR
      "/tests/libbad_core.so' " TRAINMEM " run " BURN_IN "steps=2 memtest.rounds=%d --out live",
      cpu, CPU_COUNT(&allowed));
  assert_exit(exit, 5);
  const json_t *host = json_array_get(json_at(read_json("live/result.json"), "hosts"), 0);
  text_format(words, sizeof words, "a wrong result on CPU %d", cpu);
  assert_contains(json_text_at(host, "reason"), words);
  assert_int_equal(json_count_at(host, "memtest.cpus"), CPU_COUNT(&allowed));
  assert_int_equal(json_array_size(json_at(host, "errors")), 1);
  const json_t *error = json_array_get(json_at(host, "errors"), 0);
  assert_int_equal(json_hex_at(error, "expected") ^ json_hex_at(error, "found"), 1);
}

static void one_host_is_held_to_each_limit(void **state) {
  static const struct {
    const char *keys, *verdict, *words;
  } cases[] = {{"hosts.min_gbps=0.001 hosts.min_memory=1MiB hosts.count=1 hosts.max_ce=90000", "ok",
                "1 of 1 ok"},
               {"", "ok", "had corrected errors"},
               {"hosts.min_gbps=1e6", "slow", "under the limit of 1e+06 GB/s"},
               {"hosts.min_memory=1024TiB", "misconfigured", "of memory, under the limit"},
               {"hosts.max_ce=89999", "suspect", "90,000, on CPU0_DIMM_B1"},
               {"hosts.count=2", "ok", "only 1 of the 2 hosts"}};
  write_edac("edac", 90000, 0);
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct run run = run_job(1, BURN_IN "steps=1 memory.edac=edac %s", cases[i].keys);
    assert_exit(run.exit, i < 2 ? 0 : 5);
    assert_string_equal(json_text_at(host_of(&run), "verdict"), cases[i].verdict);
    assert_contains(summary_of(&run), cases[i].words);
  }
}

static void a_limit_or_baseline_that_cannot_apply_is_refused(void **state) {
  static const char *const cases[][2] = {
      {"steps=1 hosts.min_gbps=1", "needs layout=per-host"},
      {"steps=1 memtest.rounds=1 sync.mode=asp", "needs sync.mode=bsp"},
      {BURN_IN "fabric.test=on", "needs two hosts"},
      {BURN_IN "fabric.min_busbw=10", "needs fabric.test=on"},
      {BURN_IN "hosts.baseline=nowhere", "holds no run"},
      {BURN_IN "hosts.baseline=plain", "is not a burn-in"},
      {BURN_IN "hosts.baseline=rejected", "was not accepted"},
      {BURN_IN "hosts.baseline=accepted memory.ecc=crc", "memory.ecc was"},
      {BURN_IN "hosts.baseline=accepted world.ranks=4", "world.ranks was"},
      {BURN_IN "hosts.baseline=accepted --ranks 2", "and these have 2"}};
  assert_exit(shell(TRAINMEM " run steps=1 --out plain"), 0);
  assert_exit(shell(TRAINMEM " run " BURN_IN "steps=1 --out accepted"), 0);
  assert_exit(shell(TRAINMEM " run " BURN_IN "steps=1 hosts.count=2 --out rejected"), 5);
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct exit exit = shell(TRAINMEM " run %s --out never", cases[i][0]);
    assert_exit(exit, 2);
    assert_contains(exit.err, cases[i][1]);
    assert_false(path_exists("never"));
  }
}

RUN_TESTS(TEST(the_memory_test_changes_no_digest_and_no_faults_outcome),
          TEST(a_stuck_cell_is_found_at_every_bit_of_every_region),
          TEST(an_error_is_reported_with_its_place_and_its_dimm),
          TEST(an_error_outlives_the_rank_that_found_it), TEST(one_slow_rank_makes_its_host_slow),
          TEST(a_core_that_multiplies_wrongly_is_named), TEST(one_host_is_held_to_each_limit),
          TEST(a_limit_or_baseline_that_cannot_apply_is_refused))
