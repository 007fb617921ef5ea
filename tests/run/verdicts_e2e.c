/* Exit 0 means good: burn-ins on one host, and defects of our own. runs/cluster has several hosts.
 */
#include <signal.h>

#include "comm/comm.h"
#include "tests/support/launch.h"

#define BURN_IN "burn-in fit=null model=tiny "
#define PACED "'faults=[{kind: slow, rank: 0, step: 1, permanent: true, delay: 20ms}]' "
#define GARBLED                                                                                    \
  "env ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0 'LD_PRELOAD=" BUILD_DIR                \
  "/tests/libgarbler.so' "

static const char *verdict_of(const struct run *run) {
  return json_text_at(json_array_get(json_at(run->result, "hosts"), 0), "verdict");
}

static void a_burn_in_with_a_killed_or_hung_rank_fails(void **state) {
  static const char *const kinds[] = {"kill", "hang"};
  for (size_t i = 0; i < COUNT_OF(kinds); i++) {
    struct run run = run_job(
        2, BURN_IN "steps=6 recovery.timeout=1s 'faults=[{kind: %s, rank: 1, step: 3}]'", kinds[i]);
    assert_exit(run.exit, 5);
    assert_string_equal(verdict_of(&run), "unstable");
    struct exit status = shell(TRAINMEM " status %s", run.folder.text);
    assert_exit(status, 5);
    assert_null(strstr(status.out, "no fatal failure"));
  }
}

static struct run interrupt_and_resume(int signal_number) {
  struct process process = start(TRAINMEM " run " BURN_IN "steps=40 " PACED "--out live");
  assert_int_equal(kill(await_rank("live", 0), signal_number), 0);
  finish(process);
  assert_false(path_exists("live/checkpoints"));
  return resume_job(&(struct run){.folder = {"live"}}, 1, "%s", "");
}

static void a_burn_in_that_was_killed_fails_when_it_is_resumed(void **state) {
  struct run run = interrupt_and_resume(SIGKILL);
  assert_exit(run.exit, 5);
  assert_string_equal(verdict_of(&run), "unstable");
}

static void a_stopped_burn_in_writes_no_state_and_loses_no_trial(void **state) {
  struct run run = interrupt_and_resume(SIGINT);
  assert_exit(run.exit, 0);
  assert_int_equal(count_of(&run, "launches"), 2);
  assert_int_equal(count_of(&run, "steps_completed"), 40);
  assert_int_equal(count_of(&run, "mttf.losses"), 0);
}

static void a_burn_in_is_not_resumed_on_another_host(void **state) {
  if (shell("unshare -u hostname elsewhere").code != 0)
    skip();
  struct process process = start(TRAINMEM " run " BURN_IN "--out live");
  assert_int_equal(kill(await_rank("live", 0), SIGINT), 0);
  assert_exit(finish(process), 6);
  struct exit exit = shell("unshare -u sh -c 'hostname elsewhere && \"$@\"' sh " TRAINMEM
                           " run --resume --out live");
  assert_exit(exit, 2);
  assert_contains(exit.err, "elsewhere was not among the hosts");
}

static void check_defect_stops(const char *arguments, const char *folder) {
  remove("garbled");
  struct exit exit =
      shell(GARBLED TRAINMEM " run compute=stream steps=6 'checkpoint.every=2 steps' %s --out %s",
            arguments, folder);
  assert_exit(exit, 1);
  assert_contains(exit.err, "internal error at point_to_point.c:");
  assert_null(strstr(exit.err, "relaunching"));
  json_t *result = read_json(path_join(folder, "result.json").text);
  assert_string_equal(json_text_at(result, "status"), "failed");
  assert_contains(json_text_at(result, "error"), "a defect in trainmem");
}

static void a_broken_invariant_stops_the_run(void **state) {
  check_defect_stops("--ranks 2", "relaunchable");
  if (comm_can_survive(NULL))
    check_defect_stops("--ranks 3 recovery.spares=1", "with-spares");
}

RUN_TESTS(TEST(a_burn_in_is_not_resumed_on_another_host),
          TEST(a_burn_in_with_a_killed_or_hung_rank_fails),
          TEST(a_burn_in_that_was_killed_fails_when_it_is_resumed),
          TEST(a_stopped_burn_in_writes_no_state_and_loses_no_trial),
          TEST(a_broken_invariant_stops_the_run))
