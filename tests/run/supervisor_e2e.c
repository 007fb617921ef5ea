/* The supervisor's decisions, against a shell script that plays mpirun and its ranks. That reaches
 * moments which a real kill would hit only by luck. */
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "comm/comm.h"
#include "tests/support/launch.h"

#define CHECKPOINTS "'checkpoint.every=5 steps' recovery.retries=2 "

/* The script saves the arguments of launch N in words.N, and then runs the test's case for N. */
static const char prelude[] =
    "#!/bin/bash\n"
    "say() { echo \"@trainmem $1\"; }\n"
    "notice() { printf -- '%074d\\n%b\\n%074d\\n\\0' 0 \"$1\" 0 | sed '/^0*$/y/0/-/' >&2; }\n"
    "up() { say '{\"alive\": 30}'; }\n"
    "folder() { up; mkdir -p o/journal; cp running.json o/result.json; say '{\"folder\": [111]}'; "
    "}\n"
    "train() { folder; say '{\"training\": true}'; }\n"
    "finish() { train; cp real/result.json o; exit; }\n"
    "killed() {\n"
    "  notice \"x noticed that process rank $1 with PID 0 on node n$1 exited on\\nsignal 9 (K).\"\n"
    "  exit 137\n"
    "}\n"
    "idle() { echo $PPID >ready.part; mv ready.part ready; sleep 30 & wait; }\n"
    "if [[ ${*: -2:1} == echo ]]; then echo \"${*: -3:1}\" >>called; [[ $* != *dead* ]] && "
    "echo \"${*: -1}\"; exit; fi\n"
    "n=1; while [[ -e words.$n ]]; do n=$((n + 1)); done\n"
    "printf '%s\\n' \"$@\" >words.$n\n";

static struct process play(const char *parts, const char *arguments) {
  char script[4096];
  struct error error;
  shell("rm -rf o real ready called words.*");
  struct exit real = shell(TRAINMEM " run steps=1 --out real");
  assert_exit(real, 0);
  json_t *running = read_json("real/result.json");
  json_put(running, "status", json_string("running"));
  assert_ok(json_publish("running.json", running, true, &error));
  text_format(script, sizeof script, "%scase $n in\n%s\nesac\n", prelude, parts);
  write_text("mpirun", script);
  assert_int_equal(chmod("mpirun", 0700), 0);
  return start("env TRAINMEM_MPIRUN=./mpirun " TRAINMEM " run seed=7 --ranks 4 --out o %s",
               arguments);
}

static int launches(void) {
  char name[32];
  int count = 0;
  while (text_format(name, sizeof name, "words.%d", count + 1) && path_exists(name))
    count++;
  return count;
}

static json_t *relaunch_info_in(const char *file) {
  const char *flag = strstr(read_text(file, NULL), "--resume\n--relaunch\n");
  check(flag, "%s is no relaunch", file);
  return keep(json_loads(strchr(flag, '{'), JSON_DISABLE_EOF_CHECK, NULL));
}

static pid_t pid_in(const char *file) {
  for (int waited_ms = 0; !path_exists(file); waited_ms++) {
    check(waited_ms < 30000, "waited in vain for %s", file);
    usleep(1000);
  }
  pid_t pid = (pid_t)strtol(read_text(file, NULL), NULL, 10);
  check(pid > 1, "%s has no pid", file);
  return pid;
}

static const char *saved(const char *path) {
  return json_text_at(read_json("o/result.json"), path);
}

static void a_kill_before_or_after_the_folder_is_known_is_relaunched(void **state) {
  double began_s = clock_unix_s();
  struct exit exit = finish(
      play("1) killed 1;; 2) train; notice 'news'; sleep 0.3; killed 2;; 3) finish", CHECKPOINTS));
  assert_exit(exit, 0);
  assert_contains(read_text("words.2", NULL), "\nrun\nseed=7\n");
  assert_contains(read_text("words.3", NULL), "\nrun\n./o/scenario.json\n--out=o\n--ranks\n4\n");
  assert_string_equal(json_text_at(relaunch_info_in("words.2"), "why"),
                      "rank 1 on n1 was killed by signal 9");
  json_t *account = relaunch_info_in("words.3");
  assert_contains(json_text_at(account, "why"), "rank 2 on n2");
  assert_in_range(json_figure_at(account, "detect_s") * 1000, 100, 10000);
  assert_true(json_figure_at(account, "noticed_unix_s") > began_s + 0.3);
  assert_int_equal(occurrences(exit.err, "relaunching: rank"), 2);
  assert_int_equal(occurrences(exit.err, "noticed that"), 0);
  assert_contains(exit.err, "-\nnews\n-");
}

static void refusals_are_final(void **state) {
  struct exit exit = finish(play("*) notice 'unknown option'; exit 213", CHECKPOINTS));
  assert_exit(exit, 1);
  assert_contains(exit.err, "unknown option");
  assert_int_equal(launches(), 1);

  exit = finish(play("1) train; killed 0;;"
                     "*) up; say '{\"status\": \"failed\", \"exit_code\": 2, \"error\": \"no\"}'",
                     CHECKPOINTS));
  assert_exit(exit, 2);
  assert_string_equal(saved("error"), "no");
  assert_int_equal(launches(), 2);

  exit = finish(play("*) train; cp real/result.json o; killed 3", CHECKPOINTS));
  assert_exit(exit, 0);
  assert_int_equal(launches(), 1);
}

static void only_launches_that_do_not_train_use_up_the_retries(void **state) {
  struct exit exit =
      finish(play("[1-4]) train; killed $n;; 5) folder;; *) killed $n", CHECKPOINTS));
  assert_exit(exit, 3);
  assert_int_equal(launches(), 7);
  assert_true(json_equal(relaunch_info_in("words.5"), relaunch_info_in("words.7")));
  assert_string_equal(saved("status"), "unrecoverable");
  assert_contains(saved("error"), "rank 7 on n7");
  assert_contains(saved("error"), "recovery.retries");

  exit = finish(play("*) train; killed 1", ""));
  assert_exit(exit, 3);
  assert_int_equal(launches(), 1);
  assert_contains(saved("error"), "checkpoint.every");
}

static void
a_lost_rank_ends_even_an_mpirun_that_ignores_sigterm_and_all_that_it_started(void **state) {
  struct exit exit =
      finish(play("1) trap '' TERM; train; set -m; sleep 30 & echo $! >rank; kill -STOP $!\n"
                  "   say '{\"lost\": \"rank 3 is silent\", \"silent_s\": 2.5}'\n"
                  "   say '{\"status\": \"failed\", \"exit_code\": 1, \"error\": \"an echo\"}'\n"
                  "   exec sleep 100;;"
                  "2) cut -d ' ' -f 3 /proc/$(cat rank)/stat >left; finish",
                  CHECKPOINTS));
  assert_exit(exit, 0);
  check(strchr("Z", read_text("left", NULL)[0]), "the rank outlived its launch");
  assert_string_equal(json_text_at(relaunch_info_in("words.2"), "why"), "rank 3 is silent");
  assert_near(json_figure_at(relaunch_info_in("words.2"), "detect_s"), 2.5, 0);
}

static void silence_is_a_hang_unless_the_supervisor_was_suspended(void **state) {
  /* A frozen rank that is woken to be ended may take that for a request to stop. */
  struct exit exit = finish(play("1) trap 'sed -i s/running/stopped/ o/result.json; exit' TERM\n"
                                 "   train; say '{\"alive\": 0.3}'; idle;; 2) finish",
                                 CHECKPOINTS));
  assert_exit(exit, 0);
  assert_contains(json_text_at(relaunch_info_in("words.2"), "why"),
                  "rank 0 has been silent for 0.3 s");

  exit = finish(play("1) train; say '{\"alive\": 1.5}'; sleep 0.2\n"
                     "   kill -STOP $PPID; sleep 2; kill -CONT $PPID; sleep 0.2; finish",
                     CHECKPOINTS));
  assert_exit(exit, 0);
  assert_int_equal(launches(), 1);
}

static void a_rank_that_dies_unreported_while_mpi_starts_is_noticed(void **state) {
  if (!comm_can_survive(NULL))
    skip();
  struct exit exit = finish(play("1) " TRAINMEM " run steps=1e9 --out lone &>/dev/null;; 2) finish",
                                 CHECKPOINTS "recovery.spares=1 recovery.redundancy=mirror"));
  assert_exit(exit, 0);
  assert_contains(json_text_at(relaunch_info_in("words.2"), "why"), "died while MPI was starting");
}

static void nothing_is_relaunched_after_a_stop(void **state) {
  static const char *const cases[] = {
      "1) train; killed 1;; 2) trap 'killed 2' USR1; train; sleep 0.2; idle",
      "1) train; killed 1;; 2) up; idle"};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct process process = play(cases[i], CHECKPOINTS);
    assert_int_equal(kill(pid_in("ready"), SIGTERM), 0);
    struct exit exit = finish(process);
    assert_exit(exit, 6);
    assert_contains(exit.err, i == 0 ? "stopping after this step" : "ending the run");
    assert_string_equal(saved("status"), "stopped");
    assert_int_equal(launches(), 2);
  }
}

static void hosts_are_pinged_unless_only_one_rank_died(void **state) {
  write_text("hosts", "a slots=2\ndead slots=2\n");
  struct exit exit = finish(play("1) train; killed 1;; 2) [[ -e called ]] || train; exit 1;;"
                                 "3) train; exit 1;; 4) finish",
                                 CHECKPOINTS "--mpi-args '--hostfile hosts'"));
  assert_exit(exit, 0);
  assert_contains(read_text("words.2", NULL), "--hostfile\nhosts\n");
  assert_contains(read_text("words.4", NULL), "--hostfile\no/journal/hosts\n");
  assert_string_equal(read_text("o/journal/hosts", NULL), "a slots=4\n");
  assert_true(json_equal(json_at(relaunch_info_in("words.4"), "dead_hosts"),
                         keep(json_pack("[s]", "dead"))));
  assert_int_equal(occurrences(exit.err, "no answer from dead"), 1);
  assert_contains(exit.err, "oversubscribed");

  exit =
      finish(play("1) train; exit 1;; 2) finish", CHECKPOINTS "--mpi-args '-H dead1:2,dead2:2'"));
  assert_exit(exit, 0);
  assert_contains(read_text("called", NULL), "dead2");
  assert_contains(read_text("words.2", NULL), "-H\ndead1:2,dead2:2\n");
}

RUN_TESTS(TEST(a_kill_before_or_after_the_folder_is_known_is_relaunched), TEST(refusals_are_final),
          TEST(only_launches_that_do_not_train_use_up_the_retries),
          TEST(a_lost_rank_ends_even_an_mpirun_that_ignores_sigterm_and_all_that_it_started),
          TEST(silence_is_a_hang_unless_the_supervisor_was_suspended),
          TEST(a_rank_that_dies_unreported_while_mpi_starts_is_noticed),
          TEST(nothing_is_relaunched_after_a_stop),
          TEST(hosts_are_pinged_unless_only_one_rank_died))
