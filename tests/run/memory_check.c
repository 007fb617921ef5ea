/* What a job that does not fit is told. The advice is followed here, to see that it is true. */
#include "run/job/memory_check.h"

#include "run/job/job.h"
#include "run/launch/argv.h"
#include "tests/support/support.h"

/* Returns "" if the job fits hosts that have 64 GiB each. */
static const char *advice_for(const char *settings, int ranks, int ranks_per_host) {
  const struct cluster_host host = {
      .facts = {.name = "node", .total_bytes = 64 * GIB, .available_bytes = 64 * GIB}, .ranks = 1};
  struct argv overrides = {0};
  char *rest = (char *)json_string_value(keep(json_string(settings)));
  for (const char *word = NULL; (word = strsep(&rest, " "));)
    argv_add(&overrides, word);
  struct error error;
  struct scenario scenario;
  struct cluster cluster;
  struct job job;
  assert_ok(scenario_load(&scenario, NULL, overrides.items, overrides.count, &error));
  cluster_assume_hosts(&cluster, &host, ranks, ranks_per_host);
  assert_ok(job_prepare(&job, &scenario, &cluster, &error));
  bool fits = memory_check_job(&job, &error);
  job_free(&job);
  cluster_free(&cluster);
  scenario_free(&scenario);
  argv_free(&overrides);
  return json_string_value(keep(json_string(fits ? "" : error.message)));
}

/* `remedy` is like "KEY=VALUE ... --ranks 8 on 4 such hosts, 2 to a host". */
static void assert_remedy_fits(const char *settings, int ranks, const char *remedy) {
  char text[256];
  char followed[512];
  int ranks_per_host = ranks;
  text_format(text, sizeof text, " %.*s", (int)strcspn(remedy, ";"), remedy);
  char *placement = strstr(text, " --ranks ");
  if (placement) {
    const char *comma = strchr(placement, ',');
    ranks = (int)strtol(placement + strlen(" --ranks "), NULL, 10);
    ranks_per_host = comma ? (int)strtol(comma + 1, NULL, 10) : ranks;
    *placement = '\0';
  }
  text_format(followed, sizeof followed, "%s%.*s", settings, (int)strcspn(text, ","), text);
  assert_string_equal(advice_for(followed, ranks, ranks_per_host), "");
}

static void every_remedy_makes_the_job_fit(void **state) {
  static const struct {
    const char *settings;
    int ranks;
    const char *largest_use, *remedy;
  } cases[] = {
      {"model=llama-3-8b batch.seq_len=65536", 1, "of activations and", "use batch.seq_len="},
      {"model=gpt2 batch.seq_len=1024 batch.micro_size=512", 2, "of activations and",
       "use batch.micro_size="},
      {"model=llama-3-8b", 1, "optimizer state and", "such hosts"},
      {"model=llama-3-8b pipeline.stages=3 recovery.redundancy=mirror", 6, "of weights",
       "such hosts"},
      {"model=llama-3-8b sharding.placement=dedicated sharding.servers=4", 5, "of weights",
       "such hosts"}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    const char *advice = advice_for(cases[i].settings, cases[i].ranks, cases[i].ranks);
    assert_contains(advice, cases[i].largest_use);
    assert_contains(advice, cases[i].remedy);
    for (const char *use = advice; (use = strstr(use + 1, " use "));)
      assert_remedy_fits(cases[i].settings, cases[i].ranks, use + strlen(" use "));
  }
}

static void more_hosts_are_not_advised_where_they_cannot_help(void **state) {
  static const char *const cases[] = {"model=gpt2 batch.seq_len=1024 batch.micro_size=512",
                                      "model=llama-3-8b layout=per-host", "fit=100GiB"};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    const char *advice = advice_for(cases[i], 2, 2);
    assert_contains(advice, "would need");
    check(!strstr(advice, "hosts"), "%s", advice);
  }
}

RUN_TESTS(TEST(every_remedy_makes_the_job_fit),
          TEST(more_hosts_are_not_advised_where_they_cannot_help))
