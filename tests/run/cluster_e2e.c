/* Three hosts that talk over TCP: network namespaces that tests/hosts.sh makes for this test. */
#include <signal.h>
#include <unistd.h>

#include "comm/comm.h"
#include "tests/support/hosts.h"

#define JOB "compute=stream steps=40 "
#define GUARDED "'checkpoint.every=5 steps' recovery.timeout=2s "
/* So that the run is still going when the test injects its fault, however fast the machine. */
#define PACED "'faults=[{kind: slow, rank: 0, step: 1, permanent: true, delay: 30ms}]' "
#define BURN_IN "layout=per-host hosts.slow_below=0.001 " /* noise must not make a host slow */

static void await_steps(int steps) {
  await_rank("live", 0);
  for (int waited_ms = 0; occurrences(read_text("live/steps.jsonl", NULL), "\n") < steps;) {
    check((waited_ms += 10) < 30000, "waited in vain for step %d", steps);
    usleep(10000);
  }
}

static void three_hosts_give_the_digest_of_one(void **state) {
  struct run alone = run_job(6, JOB);
  struct run spread =
      finish_on_hosts(start_on_hosts(JOB GUARDED "recovery.redundancy=mirror " TWO_EACH), 0);
  assert_int_equal(count_of(&alone, "machine.hosts"), 1);
  assert_int_equal(count_of(&spread, "machine.hosts"), 3);
  assert_string_equal(digest_of(&spread), digest_of(&alone));
}

static void check_outlives(const char *blow, int ranks, const char *offer) {
  char arguments[512];
  struct run alone = run_job(ranks, JOB);
  text_format(arguments, sizeof arguments, JOB GUARDED PACED "recovery.redundancy=mirror %s",
              offer);
  struct process process = start_on_hosts(arguments);
  await_steps(12);
  tell_hosts(blow);
  struct run run = finish_on_hosts(process, 0);
  assert_contains(run.exit.err, "no answer from node2:");
  assert_string_equal(digest_of(&run), digest_of(&alone));
  assert_int_equal(count_of(&run, "machine.hosts"), 2);
  assert_int_equal(count_of(&run, "machine.ranks"), ranks);
  assert_true(count_of(&run, "recovery.relaunch.count") >= 1);
  assert_int_equal(occurrences(read_text("live/steps.jsonl", NULL), "\"step\": 1,"), 1);
}

static void a_run_outlives_a_host_that_is_killed(void **state) {
  check_outlives("kill node2", 6, TWO_EACH);
  assert_string_equal(read_text("live/journal/hosts", NULL), "node1 slots=3\nnode3 slots=3\n");
}

static void a_run_outlives_a_link_that_goes_down(void **state) {
  check_outlives("cut node2", 3, ONE_EACH);
}

static void burn_in_names_the_host_whose_state_was_corrupted(void **state) {
  struct run run = finish_on_hosts(
      start_on_hosts(BURN_IN "compute=stream steps=6 memory.ecc=none "
                             "'faults=[{kind: bit, region: master, rank: 3, step: 3}]' " TWO_EACH),
      4);
  const json_t *host = only_host_judged(&run, "suspect");
  assert_string_equal(json_text_at(host, "name"), "node2");
  assert_contains(json_text_at(host, "reason"), "digest");
}

static void burn_in_names_the_host_that_is_slow(void **state) {
  struct run run =
      finish_on_hosts(start_on_hosts(JOB "layout=per-host hosts.slow_below=0.5 "
                                         "'faults=[{kind: slow, rank: 2, step: 1, permanent: true, "
                                         "delay: 100ms}]' " ONE_EACH),
                      5);
  assert_string_equal(json_text_at(only_host_judged(&run, "slow"), "name"), "node3");
}

static void burn_in_goes_on_without_a_dead_host(void **state) {
  struct run alone = run_job(2, JOB);
  struct process process = start_on_hosts(JOB GUARDED PACED BURN_IN TWO_EACH);
  await_steps(12);
  tell_hosts("kill node2");
  struct run run = finish_on_hosts(process, 5);
  assert_string_equal(json_text_at(only_host_judged(&run, "dead"), "name"), "node2");
  assert_contains(run.exit.err, "no answer from node2: going on with 4 ranks");
  assert_int_equal(count_of(&run, "machine.ranks"), 4);
  assert_int_equal(count_of(&run, "steps_completed"), 40);
  assert_string_equal(digest_of(&run), digest_of(&alone));
}

/* Across hosts, Open MPI 5 seldom says which rank died. The death must then be blamed on no host.
 */
static void assert_death_is_charged(const struct run *run, size_t host) {
  const json_t *record = json_array_get(json_at(run->result, "hosts"), host);
  bool named = strcmp(json_text_at(record, "verdict"), "unstable") == 0;
  assert_true(named || comm_can_survive(NULL));
  assert_int_equal(count_of(run, "unattributed_losses"), !named);
}

static void burn_in_fails_when_a_rank_is_killed(void **state) {
  struct run run =
      finish_on_hosts(start_on_hosts("burn-in " BURN_IN "fit=null model=tiny steps=8 "
                                     "'faults=[{kind: kill, rank: 1, step: 4}]' " ONE_EACH),
                      5);
  assert_death_is_charged(&run, 1);
  assert_null(strstr(run.exit.out, "3 of 3 ok"));
  assert_null(strstr(run.exit.out, "no fatal failure"));
}

/* All hosts lose power, so nothing says whose fault it was. */
static void burn_in_fails_after_a_reboot_and_a_resume(void **state) {
  const char *job = "burn-in " BURN_IN "fit=null model=tiny steps=30 " PACED ONE_EACH " --resume";
  struct process process = start_on_hosts(job);
  await_steps(3);
  tell_hosts("kill node1");
  finish(process);
  struct run run = finish_on_hosts(start_on_hosts(job), 5);
  assert_int_equal(count_of(&run, "unattributed_losses"), 1);
  assert_contains(run.exit.out, "could not be attributed to one host");
  struct exit alone = shell(TRAINMEM " run --resume --out live");
  assert_exit(alone, 2);
  assert_contains(alone.err, "3 ranks on 3 hosts");
}

/* The delay lasts only as long as the first launch, which has most of the steps. */
static void burn_in_clears_no_host_by_being_resumed(void **state) {
  struct process process = start_on_hosts(
      "burn-in fit=null model=tiny hosts.slow_below=0.5 steps=1000 "
      "'faults=[{kind: slow, rank: 1, step: 1, permanent: true, delay: 200ms}]' " ONE_EACH);
  await_steps(3);
  assert_int_equal(kill(await_rank("live", 0), SIGUSR1), 0);
  struct run stopped = finish_on_hosts(process, 6);
  char job[256];
  text_format(job, sizeof job,
              "--resume 'faults=[]' steps=%d --ranks 2 --mpi-args '--host node1,node2'",
              (int)count_of(&stopped, "steps_completed") + 2);
  const json_t *hosts = json_at(finish_on_hosts(start_on_hosts(job), 5).result, "hosts");
  assert_string_equal(json_text_at(json_array_get(hosts, 1), "verdict"), "slow");
  assert_string_equal(json_text_at(json_array_get(hosts, 2), "verdict"), "dead");
}

/* The shipped scenario has no checkpoints. The host that loses its state is rank 0's. */
static void burn_in_goes_on_past_a_lost_state_and_a_dead_rank(void **state) {

  struct run run = finish_on_hosts(
      start_on_hosts("burn-in " BURN_IN
                     "fit=null model=tiny steps=12 'faults=[{kind: double, region: master, rank: "
                     "0, step: 3}, {kind: kill, rank: 2, step: 8}]' " ONE_EACH),
      3);
  const json_t *hosts = json_at(run.result, "hosts");
  assert_string_equal(json_text_at(json_array_get(hosts, 0), "verdict"), "failed");
  assert_death_is_charged(&run, 2);
  assert_int_equal(count_of(&run, "steps_completed"), 12);
  assert_int_equal(count_of(&run, "faults.outcomes.fatal"), 2);
  assert_string_equal(json_text_at(json_array_get(hosts, 1), "digest"), digest_of(&run));
}

RUN_TESTS_ON_HOSTS(TEST(three_hosts_give_the_digest_of_one),
                   TEST(a_run_outlives_a_host_that_is_killed),
                   TEST(a_run_outlives_a_link_that_goes_down),
                   TEST(burn_in_names_the_host_whose_state_was_corrupted),
                   TEST(burn_in_names_the_host_that_is_slow),
                   TEST(burn_in_goes_on_without_a_dead_host),
                   TEST(burn_in_clears_no_host_by_being_resumed),
                   TEST(burn_in_fails_when_a_rank_is_killed),
                   TEST(burn_in_fails_after_a_reboot_and_a_resume),
                   TEST(burn_in_goes_on_past_a_lost_state_and_a_dead_rank))
