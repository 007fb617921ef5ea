/* `trainmem litmus`, on real ranks. */
#include <signal.h>
#include <sys/stat.h>
#include <time.h>

#include "comm/coherence/coherence.h"
#include "tests/support/launch.h"

/* The first model that allows each outcome, from the literature. */
static const struct {
  const char *name;
  enum consistency from;
} outcomes[] = {
    {"SB", CONSISTENCY_TSO},      {"R", CONSISTENCY_TSO},        {"MP", CONSISTENCY_RELEASE},
    {"S", CONSISTENCY_RELEASE},   {"2+2W", CONSISTENCY_RELEASE}, {"LB", CONSISTENCY_RELEASE},
    {"WRC", CONSISTENCY_RELEASE}, {"IRIW", CONSISTENCY_RELEASE}, {"CoRR", CONSISTENCY_COUNT}};

static json_t *check_result(struct exit exit, const char *protocol, enum consistency model) {
  assert_exit(exit, 0);
  json_t *result = keep(json_loads(exit.out, 0, NULL));
  assert_string_equal(json_text_at(result, "protocol"), protocol);
  assert_string_equal(json_text_at(result, "consistency"), consistency_names[model]);
  for (size_t i = 0; i < COUNT_OF(outcomes); i++) {
    const json_t *test = json_at(json_at(result, "tests"), outcomes[i].name);
    bool allowed = model >= outcomes[i].from;
    assert_true(json_count_at(test, "runs") > 0);
    assert_int_equal(json_is_true(json_at(test, "allowed")), allowed);
    check(allowed || json_count_at(test, "seen") == 0, "%s\n%s", exit.command, exit.out);
  }
  check((model < CONSISTENCY_TSO || json_count_at(result, "tests.SB.seen") > 0) &&
            (model < CONSISTENCY_RELEASE || json_count_at(result, "tests.MP.seen") > 0),
        "%s\n%s", exit.command, exit.out);
  return result;
}

/* Each protocol takes its models in turn, so three rounds try every pair. */
static void outcomes_follow_the_model(void **state) {
  struct random random = test_random();
  int first = (int)random_below(&random, CONSISTENCY_COUNT);
  for (int round = 0; round < test_rounds(1); round++)
    for (int protocol = 0; protocol < PROTOCOL_COUNT; protocol++) {
      enum consistency model = (first + round + protocol) % CONSISTENCY_COUNT;
      model = coherence_why_unsupported(protocol, model) ? CONSISTENCY_RELEASE : model;
      check_result(shell(TRAINMEM " litmus --json cache.protocol=%s cache.consistency=%s "
                                  "cache.group=2 cache.lease=%d seed=%d",
                         protocol_names[protocol], consistency_names[model],
                         1 + (int)random_below(&random, 100), (int)random_below(&random, 1000000)),
                   protocol_names[protocol], model);
    }
}

static void it_reads_a_scenario_and_runs_under_mpirun(void **state) {
  write_text("s.yaml", "steps: 3\ncache: {consistency: tso}\nlink: {latency: 20us}\n");
  json_t *result = check_result(shell(TRAINMEM " litmus s.yaml --trials 260 --json"), "directory",
                                CONSISTENCY_TSO);
  assert_int_equal(json_count_at(result, "tests.IRIW.runs"), 260);
  assert_string_equal(json_text_at(result, "scenario.link.latency"), "20us");
  struct exit exit = shell(PLAIN_MPIRUN " -n 5 " TRAINMEM " litmus s.yaml --trials 20");
  assert_exit(exit, 0);
  assert_int_equal(occurrences(exit.out, "directory under tso, on 5 ranks"), 1);
  assert_int_equal(occurrences(exit.out, "forbids"), 7);
  exit = shell(PLAIN_MPIRUN " -n 2 " TRAINMEM " litmus");
  assert_int_equal(occurrences(exit.err, "needs 4 to 64 ranks"), 1);
}

static void what_it_cannot_honour_is_refused(void **state) {
  static const char *const cases[][2] = {
      {"cache.protocol=push cache.consistency=sc", "updates are not acknowledged"},
      {"cache.protocol=lease-weak cache.consistency=tso", "under their leases"},
      {"steps=3", "steps: has no effect"},
      {"'cache={block_size: 4KiB}'", "cache.block_size: has no effect"},
      {"'faults=[{kind: bit}]'", "faults: has no effect"},
      {"--ranks 4", "is not a flag"}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct exit exit = shell(TRAINMEM " litmus %s", cases[i][0]);
    assert_exit(exit, 2);
    assert_contains(exit.err, cases[i][1]);
  }
  const char *help = shell(TRAINMEM " litmus --help").out;
  assert_contains(help, "cache.consistency");
  assert_null(strstr(help, "memory.ecc"));
}

static struct process start_with_mpirun(const char *script) {
  write_text("mpirun", script);
  chmod("mpirun", 0700);
  return start("env TRAINMEM_MPIRUN=./mpirun " TRAINMEM " litmus --json");
}

static void a_forbidden_outcome_or_no_result_is_a_failure(void **state) {
  struct exit exit = finish(
      start_with_mpirun("#!/bin/sh\necho '@litmus {\"tests\": {\"CoRR\": {\"seen\": 1}}}'\n"));
  assert_exit(exit, 4);
  assert_contains(exit.err, "forbids: CoRR");
  assert_int_equal(json_count_at(keep(json_loads(exit.out, 0, NULL)), "exit_code"), 4);
  exit = finish(start_with_mpirun("#!/bin/sh\n"));
  assert_exit(exit, 1);
  assert_contains(exit.err, "before the tests had begun");
}

static void a_signal_leaves_nothing_behind(void **state) {
  struct process process =
      start_with_mpirun("#!/bin/sh\nsleep 100 &\necho $! >new\nmv new pid\nwait\n");
  for (int waited = 0; !path_exists("pid") && waited < 3000; waited++)
    nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
  kill(process.pid, SIGTERM);
  struct exit exit = finish(process);
  assert_exit(exit, 6);
  await_state((pid_t)strtol(read_text("pid", NULL), NULL, 10), "XZ");
}

RUN_TESTS(TEST(outcomes_follow_the_model), TEST(it_reads_a_scenario_and_runs_under_mpirun),
          TEST(what_it_cannot_honour_is_refused),
          TEST(a_forbidden_outcome_or_no_result_is_a_failure), TEST(a_signal_leaves_nothing_behind))
