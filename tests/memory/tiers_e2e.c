/* Regions on tiers, and what a run says of its memory system. A property test mixes them at random.
 */
#include <signal.h>
#include <stdlib.h>

#include "fault/inject/poison_page.h"
#include "memory/damage.h"
#include "memory/host/perf_counters.h"
#include "tests/support/jobs.h"

#define JOB                                                                                        \
  "steps=6 compute=stream batch.seq_len=8 recovery.redundancy=mirror cache.block_size=16KiB "

static const json_t *tier_of(const json_t *result, size_t index) {
  return json_array_get(json_at(result, "tiers"), index);
}

static bool warns(const struct run *run, const char *words) {
  const json_t *warnings = json_at(run->result, "warnings");
  for (size_t i = 0; i < json_array_size(warnings); i++)
    if (strstr(json_string_value(json_array_get(warnings, i)), words))
      return true;
  return false;
}

static void faults_are_repaired_on_every_tier(void **state) {
  const char *const tiers[] = {
      "file:t.bin", "cxl", "cxl-pool", "rdma", "ntb", can_bind_to_node_0() ? "numa:0" : NULL, NULL};
  struct error ignored;
  struct run clean = run_job(2, JOB);
  for (const char *const *tier = tiers; *tier; tier++) {
    char keys[1024] = "";
    for (enum region_id region = 0; region < REGION_COUNT; region++)
      text_append(keys, sizeof keys, " memory.place.%s=%s", region_names[region], *tier);
    struct run run = run_job(2,
                             JOB "%s 'faults=[{kind: bit, region: master, step: 1}, {kind: double, "
                                 "region: weights, step: 2}, "
                                 "{kind: double, region: moment1, step: 3}, {kind: double, region: "
                                 "activations, step: 4}, {kind: %s, region: moment2, step: 5}]'",
                             keys, poison_possible(&ignored) ? "poison" : "double");
    assert_recovered(&run, &clean);
    assert_int_equal(count_of(&run, "faults.outcomes.corrected"), 1);
    assert_int_equal(count_of(&run, "faults.outcomes.recovered"), 4);
    assert_int_equal(json_array_size(json_at(tier_of(run.result, 0), "regions")), REGION_COUNT);
    assert_false(path_exists("t.bin"));
  }
}

/* The line of /proc/PID/maps or numa_maps for the mapping that a region lies in. */
static const char *mapping_of(pid_t pid, const char *file, enum region_id region) {
  const json_t *regions = json_at(read_json("live/regions.1.json"), "regions");
  uint64_t address = json_count_at(json_array_get(regions, region), "address");
  const char *found = "";
  char name[64];
  text_format(name, sizeof name, "/proc/%d/%s", (int)pid, file);
  char *text = read_text(name, NULL);
  for (const char *line = NULL;
       (line = strsep(&text, "\n")) && line[0] && strtoull(line, NULL, 16) <= address;)
    found = line;
  return found;
}

static void real_tiers_are_really_used_and_outlive_a_relaunch(void **state) {
  bool numa = can_bind_to_node_0();
  struct process process =
      start(TRAINMEM " run steps=1e9 compute=stream memory.place.master=file:t.bin "
                     "memory.place.moment1=%s --ranks 2 --out live",
            numa ? "numa:0" : "dram");
  pid_t rank = await_rank("live", 1);
  const char *master = mapping_of(rank, "maps", REGION_MASTER);
  const char *moment = numa ? mapping_of(rank, "numa_maps", REGION_MOMENT1) : "bind:0";
  assert_int_equal(kill(process.pid, SIGTERM), 0);
  assert_int_equal(finish(process).code, 6);
  assert_contains(master, "t.bin");
  assert_contains(moment, "bind:0");

  struct run clean = run_job(2, JOB);
  struct run run = run_job(2, JOB "memory.place.master=file:t.bin 'checkpoint.every=2 steps' "
                                  "'faults=[{kind: kill, rank: 0, step: 4}]'");
  assert_recovered(&run, &clean);
  assert_int_equal(count_of(&run, "launches"), 2);
  assert_false(path_exists("t.bin"));
}

/* A modelled tier is a floor on time, which no load on the machine can break. */
static void a_modelled_tier_counts_its_traffic_and_takes_its_time(void **state) {
  const char *job = JOB "'memory.place={moment1: &pool {latency: 100us, bandwidth: 40MB/s, pooled: "
                        "on}, moment2: *pool}'";
  json_t *plan = plan_job(2, job);
  struct run run = run_job(2, "%s", job);
  const json_t *tier = tier_of(run.result, 0);
  uint64_t held = 2 * json_count_at(plan, "memory.regions.moment1.total_bytes");
  assert_int_equal(json_array_size(json_at(run.result, "tiers")), 1);
  assert_int_equal(json_count_at(tier, "bytes"), held + held / 8);
  assert_int_equal(json_count_at(tier_of(plan, 0), "step_bytes"), 2 * held);
  assert_int_equal(json_count_at(tier, "measured.bytes"), 6 * 2 * held + held); /* and the digest */
  assert_near(json_figure_at(tier, "rank_gbps"), 0.02, 0);
  assert_true(json_figure_at(tier, "measured.rank_gbps") <= 0.02001);
  assert_true(json_figure_at(run.result, "wall_s") >=
              6 * (double)held * (1 / 20e6 + 100e-6 / 16384));

  struct run fast =
      run_job(1, "steps=2 'memory.place.master={bandwidth: 100TB/s}' memory.place.redundancy=cxl");
  assert_true(warns(&fast, "under master is faster than this machine") &&
              warns(&fast, "redundancy changes nothing"));
  assert_true(json_figure_at(tier_of(fast.result, 0), "measured.rank_gbps") < 1e4);
}

static void a_second_pool_and_a_changed_preset_are_not_passed_off_as_the_first(void **state) {
  json_t *plan = plan_job(2, "cxl memory.place.master.latency=1us");
  assert_contains(json_string_value(json_array_get(json_at(plan, "warnings"), 0)), "two pools");
  assert_true(json_is_null(json_at(tier_of(plan, 0), "source")));
  assert_contains(json_text_at(tier_of(plan, 1), "source"), "PolarCXLMem");
  assert_true(json_is_null(
      json_at(tier_of(plan_job(2, "embedding memory.place.master=cxl"), 0), "step_bytes")));
}

static void a_resumed_run_does_not_blend_two_models(void **state) {
  const char *job = "compute=stream 'checkpoint.every=2 steps'";
  struct run first = run_job(1, "%s steps=2 dram.trace.bursts=1000", job);
  struct run then =
      resume_job(&first, 1, "%s steps=4 dram.banks=1 dram.trace.bursts=500 dram.trace.step=3", job);
  assert_int_equal(count_of(&then, "dram.traced_bursts"), 500);
  assert_int_equal(count_of(&then, "dram.row_buffer.bursts"),
                   count_of(&first, "dram.row_buffer.bursts"));
}

static void rdma_copies_whole_blocks_for_scattered_rows(void **state) {
  uint64_t bytes[2];
  write_text("table.json",
             "{\"model_type\": \"embedding\", \"vocab_size\": 4096, \"hidden_size\": 64}");
  for (int copies = 0; copies < 2; copies++) {
    struct run run = run_job(
        1, "model=table.json steps=20 sparse.zipf=0 cache.block_size=16KiB memory.place.master=%s",
        copies ? "rdma" : "cxl");
    bytes[copies] = json_count_at(tier_of(run.result, 0), "measured.bytes");
  }
  assert_true(bytes[1] % 16384 == 0 && bytes[1] > 5 * bytes[0]);
}

static void a_tier_that_cannot_serve_is_refused_before_anything_is_written(void **state) {
  static const char *const cases[][2] = {
      {"memory.place.master=numa:999", "no NUMA node 999"},
      {"'memory.place.master={preset: cxl-pool, capacity: 500kB}'", "the pool is exhausted"},
      {"'memory.place.master={preset: cxl, capacity: 100kB}'", "the tier is exhausted"},
      {"memory.place.master=file:precious", "already holds data"}};
  write_text("precious", "a thesis");
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    const char *keys = "memory.place.weights=file:new.bin --out none";
    struct exit exit = i % 3
                           ? shell(TRAINMEM " run %s %s --ranks 2", cases[i][0], keys)
                           : shell(PLAIN_MPIRUN " -n 2 " TRAINMEM " run %s %s", cases[i][0], keys);
    assert_exit(exit, 2);
    assert_int_equal(occurrences(exit.err, cases[i][1]), 1);
    assert_contains(exit.err, "memory.place.master: ");
    assert_false(path_exists("none") || path_exists("new.bin"));
    assert_contains(json_text_at(plan_job(2, cases[i][0]), "memory.advice"), cases[i][1]);
  }
  assert_string_equal(read_text("precious", NULL), "a thesis");
  /* Each rank has an expander of its own. */
  assert_true(json_is_true(
      json_at(plan_job(2, "'memory.place.master={preset: cxl, capacity: 500kB}'"), "memory.fits")));
}

static void offload_follows_its_closed_forms(void **state) {
  json_t *plan = plan_job(8, "model=llama-3-8b precision=bf16");
  uint64_t parameters = json_count_at(plan, "model.parameters");
  assert_int_equal(json_count_at(plan, "offload.update.type3_bytes"), 28 * parameters);
  assert_int_equal(json_count_at(plan, "offload.update.type2_bytes"), (4 + 2) * parameters);
  assert_int_equal(json_count_at(plan, "offload.reduce.host_bytes"), 2 * (8 - 1) * 2 * parameters);
  assert_int_equal(json_count_at(plan, "offload.reduce.type1_bytes"), (8 + 1) * 4 * parameters);
  assert_true(json_is_null(json_at(plan_job(2, "sync.mode=asp"), "offload")));
}

static void the_row_model_and_the_address_window_see_every_burst(void **state) {
  json_t *plan = plan_job(1, "steps=3");
  uint64_t bursts = json_count_at(plan, "bytes.useful") / 64;
  struct run run = run_job(1, "steps=3 dram.trace.step=2 dram.trace.bursts=%d", (int)bursts);
  assert_true(json_is_true(json_at(run.result, "dram.row_buffer.modelled")));
  assert_int_equal(count_of(&run, "dram.row_buffer.bursts"), bursts);
  assert_int_equal(count_of(&run, "dram.row_buffer.regions.moment1.bursts"),
                   2 * json_count_at(plan, "memory.regions.moment1.bytes") / 64);
  assert_int_equal(count_of(&run, "dram.traced_bursts"), bursts);
  assert_true(json_is_null(json_at(run.result, "dram.row_buffer.regions.redundancy.hit")));

  uint64_t stored = 0;
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    stored +=
        json_count_at(json_at(json_at(plan, "bytes.regions"), region_names[region]), "stored") / 64;
  char *ramulator2 = read_text(path_join(run.folder.text, "addresses.0.ramulator2").text, NULL);
  for (uint64_t i = 0; i < bursts; i++) {
    const char *line = strsep(&ramulator2, "\n");
    check(line && (text_starts_with(line, "LD 0x") || text_starts_with(line, "ST 0x")),
          "line %d is wrong", (int)i);
    stored -= line[0] == 'S';
  }
  assert_int_equal(stored, 0);
  assert_string_equal(ramulator2, "");
  assert_string_equal(shell("awk '{print $2 == \"READ\" ? \"LD\" : \"ST\", $1}' "
                            "%s/addresses.0.dramsim3 | sort | cksum",
                            run.folder.text)
                          .out,
                      shell("sort %s/addresses.0.ramulator2 | cksum", run.folder.text).out);

  struct run all = run_job(
      1, "steps=3 dram.row_model=all dram.trace.step=3 dram.trace.skip=%d dram.trace.bursts=1e6",
      (int)bursts);
  assert_int_equal(count_of(&all, "dram.row_buffer.bursts"), 3 * bursts);
  assert_true(warns(&all, "of dram.trace.bursts were written"));
  assert_true(
      json_is_null(json_at(run_job(1, "steps=1 dram.row_model=off").result, "dram.row_buffer")));
}

static void
digests_checkpoints_and_scrubbing_stay_out_of_the_trace_and_the_row_model(void **state) {
  const char *job = "'model=" FIXTURES "/gpt2-untied' batch.seq_len=8 steps=3 dram.row_model=all "
                    "dram.trace.bursts=1e6";
  struct run plain = run_job(1, "%s", job);
  struct run busy = run_job(
      1, "%s 'digest.every=1 steps' 'checkpoint.every=1 steps' 'memory.scrub=1 steps'", job);
  uint64_t bursts = 3 * json_count_at(plan_job(1, job), "bytes.useful") / 64;
  assert_int_equal(count_of(&plain, "dram.traced_bursts"), bursts);
  assert_int_equal(count_of(&busy, "dram.traced_bursts"), bursts);
  assert_true(json_equal(json_at(plain.result, "dram.row_buffer"),
                         json_at(busy.result, "dram.row_buffer")));
  assert_exit(shell("cmp %s/addresses.0.ramulator2 %s/addresses.0.ramulator2", plain.folder.text,
                    busy.folder.text),
              0);
}

static void a_counter_is_a_count_where_the_machine_has_it_and_null_elsewhere(void **state) {
  struct run run = run_job(1, "steps=2");
  struct perf_counters misses;
  perf_counters_open(&misses);
  for (int event = 0; event < PERF_COUNTER_COUNT; event++) {
    const json_t *count =
        json_at(json_at(run.result, "counters.forward"), perf_counter_names[event]);
    assert_true(json_is_null(count) ? event != PERF_PAGE_FAULTS || !misses.counters[event].counting
                                    : json_integer_value(count) > 0);
  }
  perf_counters_close(&misses);
}

RUN_TESTS(TEST(faults_are_repaired_on_every_tier),
          TEST(real_tiers_are_really_used_and_outlive_a_relaunch),
          TEST(a_modelled_tier_counts_its_traffic_and_takes_its_time),
          TEST(a_second_pool_and_a_changed_preset_are_not_passed_off_as_the_first),
          TEST(a_resumed_run_does_not_blend_two_models),
          TEST(rdma_copies_whole_blocks_for_scattered_rows),
          TEST(a_tier_that_cannot_serve_is_refused_before_anything_is_written),
          TEST(offload_follows_its_closed_forms),
          TEST(the_row_model_and_the_address_window_see_every_burst),
          TEST(digests_checkpoints_and_scrubbing_stay_out_of_the_trace_and_the_row_model),
          TEST(a_counter_is_a_count_where_the_machine_has_it_and_null_elsewhere))
