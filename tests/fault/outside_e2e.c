/* What happens to a live run from outside: flipped bits, signals, kills and failing files. Only
 * processes that the test started are touched. */
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "tests/support/launch.h"
#include "tests/support/samples.h"

#define ENDLESS "steps=1e9 --out live"
/* It lasts two seconds or more, however fast the machine. */
#define BRIEF                                                                                      \
  "steps=40 batch.seq_len=8 'faults=[{kind: slow, rank: 0, step: 1, permanent: true, delay: "      \
  "50ms}]'"
#define FAULTY "'faults=[{kind: bit, rate: 3/step}, {kind: bit, step: 1e9}]' "

static json_t *live_result(void) {
  return read_json("live/result.json");
}

/* A rank that was paused may be logged as a straggler first. */
static const json_t *first_live_event(const char *kind) {
  return first_event(&(struct run){.exit.command = "the live run", .folder = {"live"}}, kind);
}

/* Flips bits in two words far apart in master. One alone might be in the very piece that the paused
 * rank has loaded and is about to overwrite, where no code could see it. */
static void flip_master(pid_t pid, const char *map, uint8_t mask) {
  const json_t *master = json_array_get(json_at(read_json(map), "regions"), 1);
  char name[64];
  assert_string_equal(json_text_at(master, "name"), "master");
  assert_int_equal(kill(pid, SIGSTOP), 0);
  await_state(pid, "T");
  text_format(name, sizeof name, "/proc/%d/mem", (int)pid);
  int fd = open(name, O_RDWR);
  bool ok = fd >= 0;
  for (uint64_t i = 0; ok && i < 2; i++) {
    off_t address =
        (off_t)(json_count_at(master, "address") + json_count_at(master, "bytes") / 2 * i + 1002);
    uint8_t byte = 0;
    ok = pread(fd, &byte, 1, address) == 1;
    byte ^= mask;
    ok = ok && pwrite(fd, &byte, 1, address) == 1;
  }
  close(fd);
  assert_int_equal(kill(pid, SIGCONT), 0);
  check(ok, "cannot write to %s", name);
}

static void a_bit_flipped_from_outside_is_repaired_and_reported(void **state) {
  const char *job = BRIEF " recovery.redundancy=mirror pipeline.stages=2";
  struct run clean = run_job(2, "%s", job);
  for (int bits = 1; bits <= 2; bits++) {
    struct process process = start(TRAINMEM " run %s --ranks 2 --out live", job);
    flip_master(await_rank("live", 1), "live/regions.1.json", bits == 1 ? 0x40 : 0x41);
    struct exit exit = finish(process);
    json_t *result = live_result();
    assert_exit(exit, 5);
    assert_contains(exit.out, "suspect the hardware");
    assert_string_equal(json_text_at(result, "status"), "completed");
    assert_string_equal(json_text_at(result, "digest"), digest_of(&clean));
    assert_in_range(json_count_at(result, "faults.unexpected"), 1, 2);
    assert_int_equal(json_count_at(result, "faults.planned"), 1);
    assert_true(
        json_count_at(result, bits == 1 ? "recovery.correct.count" : "recovery.rebuild.count") > 0);
    assert_string_equal(json_text_at(json_array_get(json_at(result, "hosts"), 0), "verdict"),
                        "suspect");
    const json_t *event = first_live_event("detection");
    assert_true(json_is_true(json_at(event, "unexpected")) && json_count_at(event, "rank") == 1);
    assert_int_equal(rename("live", bits == 1 ? "first" : "second"), 0);
  }
}

static void a_rise_in_the_machines_counters_names_the_dimm(void **state) {
  static const char *const files[] = {"ce_count",
                                      "ue_count",
                                      "dimm0/dimm_ce_count",
                                      "dimm0/dimm_ue_count",
                                      "dimm1/dimm_ce_count",
                                      "dimm1/dimm_ue_count"};
  for (size_t i = 0; i < COUNT_OF(files); i++)
    write_text(path_join("edac/mc0", files[i]).text, "7\n");
  write_text("edac/mc0/dimm1/dimm_label", "CPU0_DIMM_B1\n");
  struct exit mistyped = shell(TRAINMEM " run steps=1 memory.edac=nowhere --out never");
  assert_exit(mistyped, 2);
  assert_contains(mistyped.err, "memory.edac: there is no folder");
  assert_false(path_exists("never"));
  assert_exit(shell(TRAINMEM " run steps=1 memory.edac=/sys/devices/system/edac/mc"), 0);
  write_text("bare/README", "no controller is here\n");
  struct exit blind = shell(TRAINMEM " run steps=1 memory.edac=bare");
  assert_contains(blind.out, "errors were not observable");
  struct run quiet = run_job(2, "steps=1 memory.edac=edac");
  assert_exit(quiet.exit, 0);
  assert_true(
      json_is_integer(json_at(json_array_get(json_at(quiet.result, "hosts"), 0), "edac_ce")));

  struct process process = start(TRAINMEM " run " BRIEF " memory.edac=edac --ranks 2 --out live");
  pid_t paused = await_rank("live", 0);
  assert_int_equal(kill(paused, SIGSTOP), 0);
  await_state(paused, "T");
  write_text("edac/mc0/dimm1/dimm_ce_count", "10\n");
  write_text("edac/mc0/ce_count", "10\n");
  assert_int_equal(kill(paused, SIGCONT), 0);
  struct exit exit = finish(process);
  assert_exit(exit, 5);
  assert_contains(exit.out, "CPU0_DIMM_B1");
  assert_int_equal(json_count_at(json_array_get(json_at(live_result(), "hosts"), 0), "edac_ce"), 3);
  assert_string_equal(json_text_at(first_live_event("hardware"), "dimm"), "CPU0_DIMM_B1");
}

static void check_stopped(struct process process, pid_t target, int signal_number, int ranks) {
  assert_int_equal(kill(target, signal_number), 0);
  struct exit exit = finish(process);
  assert_exit(exit, 6);
  json_t *result = live_result();
  assert_string_equal(json_text_at(result, "status"), "stopped");
  assert_ledger_balances("live");
  struct run same = run_job(ranks, "steps=%d", (int)json_count_at(result, "steps_completed"));
  assert_string_equal(json_text_at(result, "digest"), digest_of(&same));
  assert_int_equal(rename("live", path_join(same.folder.text, "stopped").text), 0);
}

static void a_signal_stops_the_run_in_good_order(void **state) {
  struct process process = start(TRAINMEM " run " FAULTY ENDLESS);
  await_rank("live", 0);
  struct exit status = shell(TRAINMEM " status live");
  assert_exit(status, 1);
  assert_contains(status.out, "running");
  check_stopped(process, process.pid, SIGINT, 1);

  process = start(TRAINMEM " run " FAULTY ENDLESS " --ranks 2");
  await_rank("live", 0);
  check_stopped(process, process.pid, SIGTERM, 2);

  process = start(PLAIN_MPIRUN " -n 2 " TRAINMEM " run " FAULTY ENDLESS);
  check_stopped(process, await_rank("live", 1), SIGUSR1, 2);
}

static void without_checkpoints_a_killed_rank_ends_the_run_and_the_ledger_balances(void **state) {
  struct process process = start(TRAINMEM " run " FAULTY ENDLESS " --ranks 3");
  assert_int_equal(kill(await_rank("live", 0), SIGKILL), 0);
  struct exit exit = finish(process);
  assert_exit(exit, 3);
  assert_string_equal(json_text_at(live_result(), "status"), "unrecoverable");
  assert_contains(json_text_at(live_result(), "error"), "killed");
  assert_int_equal(json_array_size(read_json_lines("live/steps.jsonl")),
                   json_count_at(live_result(), "steps_completed"));
  assert_int_equal(json_count_at(live_result(), "faults.outcomes.not_injected"), 1);
  assert_ledger_balances("live");
}

static void a_frozen_rank_is_named_at_the_deadline(void **state) {
  for (int supervised = 0; supervised < 2; supervised++) {
    struct process process =
        start("%s " TRAINMEM " run recovery.timeout=2s " ENDLESS " %s",
              supervised ? "" : PLAIN_MPIRUN " -n 3", supervised ? "--ranks 3" : "");
    pid_t frozen = await_rank("live", supervised);
    assert_int_equal(kill(frozen, SIGSTOP), 0);
    struct exit exit = finish(process);
    assert_exit(exit, 3);
    assert_contains(json_text_at(live_result(), "error"),
                    supervised ? "rank 1 has been silent" : "rank 0 has been silent");
    await_state(frozen, "XZ");
    assert_int_equal(rename("live", supervised ? "second" : "first"), 0);
  }
}

static pid_t parent_of(pid_t pid) {
  char name[64];
  text_format(name, sizeof name, "/proc/%d/status", (int)pid);
  const char *line = strstr(read_text(name, NULL), "PPid:");
  check(line, "%s names no parent", name);
  return (pid_t)strtol(line + strlen("PPid:"), NULL, 10);
}

static void killing_the_supervisor_leaves_no_ranks(void **state) {
  struct process process = start(TRAINMEM " run " ENDLESS " --ranks 2");
  pid_t ranks[] = {await_rank("live", 0), await_rank("live", 1)};
  pid_t supervisor = parent_of(parent_of(ranks[0]));
  assert_int_equal(parent_of(supervisor), process.pid);
  assert_int_equal(kill(supervisor, SIGKILL), 0);
  finish(process);
  await_state(ranks[0], "XZ");
  await_state(ranks[1], "XZ");
}

static void a_token_file_that_goes_bad_keeps_the_results_so_far(void **state) {
  write_raw_sample("t.bin");
  struct process process =
      start(TRAINMEM " run data.path=t.bin pipeline.stages=2 " ENDLESS " --ranks 4");
  await_rank("live", 0);
  assert_int_equal(truncate("t.bin", 10), 0);
  struct exit exit = finish(process);
  assert_exit(exit, 2);
  assert_int_equal(occurrences(exit.err, "t.bin is truncated"), 1);
  assert_string_equal(json_text_at(live_result(), "status"), "failed");
  assert_true(json_count_at(live_result(), "steps_completed") > 0);
  assert_int_equal(json_array_size(read_json_lines("live/steps.jsonl")),
                   json_count_at(live_result(), "steps_completed"));
}

static void a_log_that_cannot_grow_fails_the_run_with_a_message(void **state) {
  struct exit exit = shell("prlimit --fsize=20000 " TRAINMEM " run compute=stream " ENDLESS);
  assert_exit(exit, 1);
  assert_contains(exit.err, "cannot write live/steps.jsonl");
  assert_string_equal(json_text_at(live_result(), "status"), "failed");
}

RUN_TESTS(TEST(a_bit_flipped_from_outside_is_repaired_and_reported),
          TEST(a_rise_in_the_machines_counters_names_the_dimm),
          TEST(a_signal_stops_the_run_in_good_order),
          TEST(without_checkpoints_a_killed_rank_ends_the_run_and_the_ledger_balances),
          TEST(a_frozen_rank_is_named_at_the_deadline),
          TEST(killing_the_supervisor_leaves_no_ranks),
          TEST(a_token_file_that_goes_bad_keeps_the_results_so_far),
          TEST(a_log_that_cannot_grow_fails_the_run_with_a_message))
