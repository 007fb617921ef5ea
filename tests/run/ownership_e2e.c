/* An output folder has one owner, shows whether that owner is alive, and is tidied by the next. */
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hostname.h"
#include "tests/support/jobs.h"

#define JOB "compute=stream batch.seq_len=4 "
#define ENDLESS JOB "duration=9m "

/* The first start of a pair must still be going when the second begins. */
#define HALF_A_SECOND "'faults=[{kind: slow, rank: 0, step: 1, delay: 500ms}]' "

/* Returns which of the two ran. The other must have been refused. */
static int race(const char *first, const char *second, int gap_ms) {
  struct process processes[2];
  processes[0] = start(TRAINMEM " %s", first);
  usleep((useconds_t)gap_ms * 1000);
  processes[1] = start(TRAINMEM " %s", second);
  struct exit exits[] = {finish(processes[0]), finish(processes[1])};
  int winner = exits[0].code != 0;
  assert_exit(exits[winner], 0);
  assert_exit(exits[!winner], 2);
  return winner;
}

static void of_two_starts_on_one_folder_exactly_one_runs(void **state) {
  struct random random = test_random();
  struct run clean[] = {run_job(1, JOB "steps=3 seed=1"), run_job(1, JOB "steps=3 seed=2")};
  for (int round = test_rounds(10); round > 0; round--) {
    int seeds[] = {1, between(&random, 1, 2)};
    char commands[2][256];
    for (int i = 0; i < 2; i++)
      text_format(commands[i], sizeof commands[i],
                  "run " JOB HALF_A_SECOND "steps=3 seed=%d %s --resume --out race", seeds[i],
                  between(&random, 0, 1) ? "--ranks 1" : "");
    int winner = race(commands[0], commands[1], round % 2 ? 0 : between(&random, 0, 300));
    json_t *result = read_json("race/result.json");
    assert_string_equal(json_text_at(result, "digest"), digest_of(&clean[seeds[winner] - 1]));
    assert_int_equal(json_count_at(result, "launches"), 1);
    assert_int_equal(json_array_size(read_json_lines("race/steps.jsonl")), 3);
    assert_ledger_balances("race");
    assert_exit(shell("rm -r race"), 0);
  }
}

static void the_same_holds_for_campaigns_and_sweeps(void **state) {
  const char *campaign =
      "campaign " JOB "steps=2 'faults=[{kind: bit}]' --trials 60 --ranks 1 --out campaign";
  const char *sweep = "sweep " JOB HALF_A_SECOND "steps=1 --out sweep";
  race(campaign, campaign, 0);
  assert_int_equal(json_array_size(read_json_lines("campaign/trials.jsonl")), 60);
  race(sweep, sweep, 0);
  assert_false(path_exists("sweep/row1-run1-2"));
}

static void a_killed_run_is_not_shown_as_running(void **state) {
  struct process process = start(TRAINMEM " run " ENDLESS "--out live");
  pid_t rank = await_rank("live", 0);
  json_t *live = keep(json_loads(shell(TRAINMEM " status live --json").out, 0, NULL));
  assert_string_equal(json_text_at(live, "status"), "running");
  assert_int_equal(strlen(json_text_at(live, "started_at")), strlen("2026-03-01T12:00:05Z"));
  assert_true(strcmp(json_text_at(live, "started_at"), json_text_at(live, "updated_at")) <= 0);
  assert_int_equal(kill(rank, SIGKILL), 0);
  finish(process);

  struct exit status = shell(TRAINMEM " status live --json");
  json_t *dead = keep(json_loads(status.out, 0, NULL));
  assert_exit(status, 1);
  assert_string_equal(json_text_at(dead, "status"), "failed");
  assert_contains(json_text_at(dead, "error"), json_text_at(dead, "updated_at"));
  assert_contains(json_text_at(dead, "error"), hostname_get().text);
  assert_int_equal(json_count_at(dead, "steps_completed"),
                   json_array_size(read_json_lines("live/steps.jsonl")));

  struct run resumed = resume_job(&(struct run){.folder = {"live"}}, 1, "steps=2");
  assert_exit(resumed.exit, 0);
  assert_string_equal(json_text_at(resumed.result, "started_at"), json_text_at(live, "started_at"));
}

static void a_run_that_fills_its_disk_says_so_in_its_result(void **state) {
  assert_exit(shell("mkdir disk"), 0);
  if (shell("unshare -m mount -t tmpfs tmpfs disk").code != 0)
    skip();
  write_text("full.sh", "mount -t tmpfs -o size=160k tmpfs disk\n"
                        "\"$@\" --out disk/run; code=$?; cp disk/run/result.json .; exit $code\n");
  assert_exit(shell("unshare -m sh full.sh " TRAINMEM " run " ENDLESS), 1);
  json_t *result = read_json("result.json");
  assert_string_equal(json_text_at(result, "status"), "failed");
  assert_contains(json_text_at(result, "error"), "No space left");
  assert_exit(shell("unshare -m sh full.sh " TRAINMEM " campaign " JOB
                    "steps=1 'faults=[{kind: bit}]' --trials 100000"),
              1);
  assert_string_equal(json_text_at(read_json("result.json"), "status"), "failed");
}

static pid_t parent_of(pid_t pid) {
  return (pid_t)strtol(shell("sed -n 's/^PPid://p' /proc/%d/status", (int)pid).out, NULL, 10);
}

static void the_next_start_clears_what_a_killed_job_left(void **state) {
  assert_int_equal(mkdir("tmp", 0777), 0);
  struct process process =
      start("env TMPDIR=\"$PWD/tmp\" " TRAINMEM " run " ENDLESS "--ranks 2 --out live");
  pid_t ranks[] = {await_rank("live", 0), await_rank("live", 1)};
  pid_t mpirun = parent_of(ranks[0]);
  const pid_t job[] = {parent_of(mpirun), mpirun, ranks[0], ranks[1]};
  const char *segment =
      shell("grep -o -m 1 '/dev/shm/.*segment[^ ]*' /proc/%d/maps", (int)ranks[0]).out;
  struct path segment_path = {""};
  text_format(segment_path.text, PATH_MAX, "%.*s", (int)strcspn(segment, "\n"), segment);
  /* All are stopped first, so that none can tidy up after another. */
  for (size_t i = 0; i < COUNT_OF(job); i++)
    assert_int_equal(kill(job[i], SIGSTOP), 0);
  for (size_t i = COUNT_OF(job); i-- > 0;)
    kill(job[i], SIGKILL);
  finish(process);
  assert_true(path_exists(segment_path.text));
  assert_string_not_equal(shell("ls tmp").out, "");

  assert_exit(shell("env TMPDIR=\"$PWD/tmp\" " TRAINMEM " run steps=2 --resume --out live"), 0);
  assert_false(path_exists(path_parent(segment_path.text).text));
  assert_string_equal(shell("ls tmp").out, "");
}

static void a_run_in_a_folder_that_is_not_utf_8_is_relaunched(void **state) {
  const char *job =
      JOB "data.path=tokens.bin steps=4 'checkpoint.every=2 steps' --ranks 2 --out run";
  assert_int_equal(mkdir("caf\xe9", 0777), 0);
  assert_exit(shell("cp '" FIXTURES "/tokens.bin' caf?/"), 0);
  assert_exit(shell("env -C caf?/ " TRAINMEM " run %s 'faults=[{kind: kill, step: 4}]'", job), 0);
  json_t *result = read_json("caf\xe9/run/result.json");
  assert_int_equal(json_count_at(result, "launches"), 2);
  assert_contains(json_text_at(result, "scenario.data.path"), "/caf%E9/tokens.bin");
}

RUN_TESTS(TEST(of_two_starts_on_one_folder_exactly_one_runs),
          TEST(the_same_holds_for_campaigns_and_sweeps), TEST(a_killed_run_is_not_shown_as_running),
          TEST(a_run_that_fills_its_disk_says_so_in_its_result),
          TEST(the_next_start_clears_what_a_killed_job_left),
          TEST(a_run_in_a_folder_that_is_not_utf_8_is_relaunched))
