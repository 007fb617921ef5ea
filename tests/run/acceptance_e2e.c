/* Accepting a delivery: the shipped burn-in on three hosts, sound or with one thing wrong. */
#include <inttypes.h>

#include "tests/support/hosts.h"
#include "tests/support/pages.h"

#define BURN_IN "burn-in fit=null model=tiny steps=6 "
/* For the cases that are not about speed, so that noise cannot add a second verdict. */
#define UNTIMED BURN_IN "hosts.slow_below=0 "

static const json_t *host_of(const struct run *run, size_t index) {
  return json_array_get(json_at(run->result, "hosts"), index);
}

/* Every view must name the host and the reason. */
static void assert_only_failure(const struct run *run, const char *name, const char *verdict,
                                const char *words) {
  const json_t *host = only_host_judged(run, verdict);
  char line[128];
  assert_string_equal(json_text_at(host, "name"), name);
  assert_contains(json_text_at(host, "reason"), words);
  text_format(line, sizeof line, "scontrol update nodename='%s' state=drain", name);
  assert_contains(run->exit.out, line);
  text_format(line, sizeof line, "%s\n", name);
  assert_string_equal(read_text("live/failed_hosts.txt", NULL), line);
  text_format(line, sizeof line, "updated_at\n%s,%s,", name, verdict);
  assert_contains(read_text("live/hosts.csv", NULL), line);
  assert_exit(shell(TRAINMEM " report live"), 0);
  assert_contains(read_page("live"), words);
  assert_contains(read_page("live"), "the burn-in failed");
}

static void sound_hosts_are_accepted_and_can_be_the_baseline(void **state) {
  struct run run = finish_on_hosts(start_on_hosts(UNTIMED ONE_EACH), 0);
  assert_contains(run.exit.out, "3 of 3 ok");
  assert_string_equal(read_text("live/failed_hosts.txt", NULL), "");
  for (size_t i = 0; i < 3; i++)
    assert_near(json_figure_at(host_of(&run, i), "covered_bits_fraction"), 1, 0);
  assert_int_equal(rename("live", "accepted"), 0);

  run = finish_on_hosts(
      start_on_hosts(UNTIMED "hosts.baseline=accepted --ranks 2 --mpi-args '--host node1,node3'"),
      5);
  assert_only_failure(&run, "node2", "missing", "had no rank in the job");
  assert_int_equal(rename("live", "short"), 0);

  /* No comparison among these hosts could show that all of them are slow. */
  run = finish_on_hosts(
      start_on_hosts(BURN_IN
                     "steps=2 hosts.baseline=accepted 'faults=["
                     "{kind: slow, rank: 0, step: 1, permanent: true, delay: 300ms}, {kind: slow, "
                     "rank: 1, step: 1, permanent: true, delay: 300ms}, "
                     "{kind: slow, rank: 2, step: 1, permanent: true, delay: 300ms}]' " ONE_EACH),
      5);
  for (size_t i = 0; i < 3; i++) {
    assert_string_equal(json_text_at(host_of(&run, i), "verdict"), "slow");
    assert_contains(json_text_at(host_of(&run, i), "reason"), "is under the limit of");
  }
  assert_string_equal(json_text_at(run.result, "failed_hosts"), "node[1-3]");
}

static void give_memory(const char *host, uint64_t mebibytes) {
  char text[256];
  text_format(text, sizeof text, "MemTotal: %" PRIu64 " kB\nMemAvailable: %" PRIu64 " kB\n",
              mebibytes * KIB, mebibytes * KIB);
  write_text(host, text);
  text_format(text, sizeof text, "cover %s /proc/meminfo %s", host, host);
  tell_hosts(text);
}

static void a_host_with_half_its_memory_fails_and_the_others_are_tested_in_full(void **state) {
  tell_hosts("reset");
  give_memory("node1", 1024);
  give_memory("node2", 512);
  give_memory("node3", 1024);
  struct run run = finish_on_hosts(
      start_on_hosts_as_they_are("burn-in fit=25% steps=1 hosts.slow_below=0 " ONE_EACH), 5);
  assert_only_failure(&run, "node2", "misconfigured",
                      "0.5 GiB of memory, and its peers have 1 GiB");
  for (size_t i = 0; i < 3; i++) {
    assert_near(json_figure_at(host_of(&run, i), "covered_fraction"), 0.22, 0.03);
    assert_near(json_figure_at(host_of(&run, i), "covered_bits_fraction"), 1, 0);
  }
}

static void errors_that_were_counted_before_the_run_fail_their_host(void **state) {
  write_edac("edac", 0, 0);
  write_edac("worn", 90000, 12);
  tell_hosts("reset");
  tell_hosts("cover node3 edac worn");
  struct run run =
      finish_on_hosts(start_on_hosts_as_they_are(UNTIMED "memory.edac=edac " TWO_EACH), 5);
  assert_only_failure(&run, "node3", "suspect",
                      "90,000 corrected and 12 uncorrected errors, on CPU0_DIMM_B1");
  assert_int_equal(json_count_at(host_of(&run, 2), "edac_ce_before"), 90000);
  assert_int_equal(json_count_at(host_of(&run, 2), "edac_ce"), 0);
  assert_int_equal(json_count_at(host_of(&run, 0), "dimm_count"), 2);
}

static void a_host_that_is_listed_and_gets_no_rank_is_missing(void **state) {
  struct run run =
      finish_on_hosts(start_on_hosts(UNTIMED "--ranks 4 --mpi-args '--hostfile hosts'"), 5);
  assert_only_failure(&run, "node3", "missing", "had no rank in the job");
  assert_int_equal(rename("live", "first"), 0);
  write_text("odd", "node1 slots=1\r\nnode2 slots=1\r\nnode3 slots=1\r\n^node9\r\n");
  run = finish_on_hosts(start_on_hosts(UNTIMED "--ranks 2 --mpi-args '--hostfile odd'"), 5);
  assert_only_failure(&run, "node3", "missing", "had no rank in the job");
  assert_int_equal(rename("live", "second"), 0);
  finish_on_hosts(start_on_hosts(UNTIMED "hosts.count=2 --ranks 4 --mpi-args '--hostfile hosts'"),
                  0);
}

static void a_host_that_is_down_from_the_start_is_named_and_the_others_are_tested(void **state) {
  tell_hosts("reset");
  tell_hosts("kill node2");
  struct run run = finish_on_hosts(start_on_hosts_as_they_are(UNTIMED TWO_EACH), 5);
  assert_only_failure(&run, "node2", "dead", "did not answer");
  assert_int_equal(count_of(&run, "steps_completed"), 6);
}

/* Without the memory test, the others would be idle for nearly all of the run. */
static void a_slow_host_leaves_the_others_under_load(void **state) {
  struct run run = finish_on_hosts(
      start_on_hosts(
          BURN_IN
          "steps=3 memtest.rounds=1 hosts.slow_below=0.2 "
          "'faults=[{kind: slow, rank: 1, step: 1, permanent: true, delay: 400ms}]' " ONE_EACH),
      5);
  assert_only_failure(&run, "node2", "slow", "of the median host");
  const json_t *times = json_at(json_array_get(json_at(run.result, "ranks"), 2), "time");
  assert_true(json_figure_at(times, "memtest") > 1.1);
}

static void the_fabric_test_names_the_host_with_the_slow_port(void **state) {
  tell_hosts("reset");
  tell_hosts("throttle node3 100mbit");
  struct run run = finish_on_hosts(
      start_on_hosts_as_they_are(UNTIMED
                                 "fabric.slow_below=0.2 fabric.test=on fabric.size=1MiB " TWO_EACH),
      5);
  assert_only_failure(&run, "node3", "slow", "all 2 of its links are slow");
  assert_int_equal(json_array_size(json_at(run.result, "fabric.links")), 3);
  /* In an all-reduce between two, each sends the array's size. So busbw cannot pass the port's
   * rate. */
  double busbw = json_figure_at(host_of(&run, 2), "busbw_gbps");
  assert_true(busbw > 0 && busbw < 1.1 * 100e6 / 8 / 1e9);
}

RUN_TESTS_ON_HOSTS(TEST(sound_hosts_are_accepted_and_can_be_the_baseline),
                   TEST(a_host_with_half_its_memory_fails_and_the_others_are_tested_in_full),
                   TEST(errors_that_were_counted_before_the_run_fail_their_host),
                   TEST(a_host_that_is_listed_and_gets_no_rank_is_missing),
                   TEST(a_host_that_is_down_from_the_start_is_named_and_the_others_are_tested),
                   TEST(a_slow_host_leaves_the_others_under_load),
                   TEST(the_fabric_test_names_the_host_with_the_slow_port))
