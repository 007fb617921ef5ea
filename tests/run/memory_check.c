/* What a job needs, and what it is told if it does not fit. The advice is followed here, to see
 * that it is true. */
#include "run/job/memory_check.h"

#include "run/job/budget_cache.h"
#include "run/job/job_memory.h"
#include "run/launch/argv.h"
#include "tests/support/support.h"

struct planned {
  struct argv overrides;
  struct scenario scenario;
  struct cluster cluster;
  struct job job;
};

/* Prepares a job for hosts that have 64 GiB each. */
static void plan(struct planned *planned, const char *settings, int ranks, int ranks_per_host) {
  const struct cluster_host host = {
      .facts = {.name = "node", .total_bytes = 64 * GIB, .available_bytes = 64 * GIB}, .ranks = 1};
  struct argv *overrides = &planned->overrides;
  *overrides = (struct argv){0};
  char *rest = (char *)json_string_value(keep(json_string(settings)));
  for (const char *word = NULL; (word = strsep(&rest, " "));)
    argv_add(overrides, word);
  struct error error;
  assert_ok(scenario_load(&planned->scenario, NULL, overrides->items, overrides->count, &error));
  cluster_assume_hosts(&planned->cluster, &host, ranks, ranks_per_host);
  assert_ok(job_prepare(&planned->job, &planned->scenario, &planned->cluster, &error));
}

static void free_planned(struct planned *planned) {
  job_free(&planned->job);
  cluster_free(&planned->cluster);
  scenario_free(&planned->scenario);
  argv_free(&planned->overrides);
}

/* Returns "" if the job fits. */
static const char *advice_for(const char *settings, int ranks, int ranks_per_host) {
  struct planned planned;
  struct error error;
  plan(&planned, settings, ranks, ranks_per_host);
  bool fits = memory_check_job(&planned.job, &error);
  free_planned(&planned);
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

static void assert_totals_are_sums(const struct job *job, const char *settings) {
  struct budget_cache cache = {.job = job};
  uint64_t *on_host = calloc((size_t)job->cluster->host_count, sizeof *on_host);
  uint64_t total_bytes = 0;
  uint64_t largest_bytes = 0;
  uint64_t fullest_bytes = 0;
  for (int rank = 0; rank < job->cluster->ranks; rank++) {
    struct budget budget = engine_budget(job, rank);
    const struct budget *cached = budget_cache_get(&cache, rank);
    check(memcmp(cached, &budget, offsetof(struct budget, borrows)) == 0 &&
              cached->borrows == budget.borrows && cached->total_bytes == budget.total_bytes,
          "%s: the budget of rank %d depends on more than struct budget_inputs", settings, rank);
    total_bytes += budget.total_bytes;
    largest_bytes = max_u64(largest_bytes, budget.total_bytes);
    on_host[job->cluster->host_of[rank]] += budget.total_bytes - budget.device_bytes;
    fullest_bytes = max_u64(fullest_bytes, on_host[job->cluster->host_of[rank]]);
  }
  free(on_host);
  struct job_memory memory = job_memory(job);
  struct host_need tightest = job_memory_tightest_host(job, (struct amount){.share = 1});
  assert_int_equal(memory.all.total_bytes, total_bytes);
  assert_int_equal(memory.largest.total_bytes, largest_bytes);
  assert_int_equal(tightest.need_bytes, fullest_bytes);
  assert_int_equal(job_memory_fits(job), tightest.need_bytes <= tightest.limit_bytes);
}

static void totals_are_the_sums_of_every_ranks_budget(void **state) {
  static const struct {
    const char *settings;
    int ranks, ranks_per_host;
  } cases[] = {
      {"model=gpt2 pipeline.stages=4 checkpoint.every=1h", 28, 7},
      {"model=llama-3-8b pipeline.stages=2 pipeline.schedule=gpipe", 6, 3},
      {"pipeline.stages=2 recovery.redundancy=mirror recovery.spares=2", 24, 4},
      {"pipeline.stages=2 recovery.redundancy=parity recovery.parity_shares=2", 66, 6},
      {"model=gpt2 pipeline.stages=3 sharding.placement=replicated checkpoint.every=1h", 15, 5},
      {"pipeline.stages=2 sharding.placement=replicated", 4000, 1000}, /* some sum nothing */
      {"sharding.placement=dedicated sharding.servers=7 recovery.redundancy=parity", 12, 2},
      {"pipeline.stages=2 memory.share_weights=on memory.place.weights=cxl", 14, 2},
      {"cache.protocol=hierarchical cache.size=64KiB cache.block_size=4KiB", 21, 3},
      {"sync.mode=asp recovery.redundancy=mirror", 7, 1},
      {"dram.trace.bursts=1000 dram.trace.rank=3", 6, 6},
      {"model=mixtral-8x7b framework=megatron parallel.tensor=2 parallel.expert=4 "
       "checkpoint.every=1h",
       32, 8},
      {"model=gpt2 framework=pytorch pipeline.stages=2 sharding.group=3 checkpoint.every=1h", 12,
       4},
      {"parallel.context=2 world.ranks=64 world.first=28 pipeline.stages=2 "
       "recovery.redundancy=parity",
       8, 4},
      {"layout=per-host pipeline.stages=2", 18, 6}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    struct planned planned;
    plan(&planned, cases[i].settings, cases[i].ranks, cases[i].ranks_per_host);
    assert_totals_are_sums(&planned.job, cases[i].settings);
    free_planned(&planned);
  }
}

static void few_budgets_serve_many_ranks(void **state) {
  enum { STAGES = 16, RANKS = 16384 };
  struct planned planned;
  plan(&planned, "model=llama-3.1-405b pipeline.stages=16 recovery.redundancy=mirror", RANKS, 8);
  struct budget_cache cache = {.job = &planned.job};
  for (int rank = 0; rank < RANKS; rank++)
    budget_cache_get(&cache, rank);
  assert_in_range(cache.misses, STAGES, 8 * STAGES);
  free_planned(&planned);
}

RUN_TESTS(TEST(every_remedy_makes_the_job_fit),
          TEST(more_hosts_are_not_advised_where_they_cannot_help),
          TEST(totals_are_the_sums_of_every_ranks_budget), TEST(few_budgets_serve_many_ranks))
