#include "cli/command_line.h"
#include "tests/support/launch.h"
#include "tools/forecast/forecast_settings.h"

#define LLAMA_MTBF "--mtbf 11135.0835s --checkpoint-cost 60s"
#define ALL_RUNGS "cost.rollback=1m cost.rebuild=1s cost.replace=30s samples=2000"

static json_t *forecast(const char *words) {
  struct exit exit = shell(TRAINMEM " forecast %s --json", words);
  assert_exit(exit, 0);
  json_t *object = keep(json_loads(exit.out, 0, NULL));
  assert_string_equal(json_text_at(object, "kind"), "forecast");
  return object;
}

static const json_t *assumption(const json_t *object, const char *key, const char *origin) {
  const json_t *entry = json_object_get(json_at(object, "assumptions"), key);
  check(strcmp(json_text_at(entry, "origin"), origin) == 0, "%s is '%s', not %s", key,
        json_text_at(entry, "origin"), origin);
  return entry;
}

static double value_of(const json_t *object, const char *key, const char *origin) {
  return json_figure_at(assumption(object, key, origin), "value");
}

static bool warns(const json_t *object, const char *words) {
  char *text = json_dumps(json_at(object, "warnings"), 0);
  bool found = text && strstr(text, words);
  free(text);
  return found;
}

static void it_gives_youngs_and_dalys_intervals(void **state) {
  json_t *object = forecast(LLAMA_MTBF " --restart-cost 0s");
  assert_near(json_figure_at(object, "young_s"), 1155.95, 0.005);
  assert_near(json_figure_at(object, "daly_s"), 1116.29, 0.005);
  assert_near(json_figure_at(object, "best_interval_s"), 1116.29, 0.05 * 1116.29);
  assert_near(json_figure_at(object, "goodput"),
              1116.29 / 11135.0835 / expm1((1116.29 + 60) / 11135.0835), 2e-4);
  assert_near(value_of(object, "cost.restart", "given"), 0, 0);
  assert_int_equal(json_array_size(json_at(object, "warnings")), 0);
  assert_int_equal(json_object_size(json_at(object, "left_out")), 3);

  struct exit text = shell(TRAINMEM " forecast " LLAMA_MTBF);
  assert_exit(text, 0);
  assert_contains(text.out, "A forecast: simulated");
  assert_contains(text.out, "5.00 min    assumed (default)");
  assert_contains(text.out, "warning: the cost of a relaunch is a guess");
  assert_contains(text.out, "left out: its cost is unknown; give cost.replace");
}

static void the_preset_scales_with_the_cluster(void **state) {
  json_t *own = forecast("samples=2000");
  json_t *large = forecast("--gpus 131072 interval=7m cost.redundancy=0.01 " ALL_RUNGS);
  assert_near(json_figure_at(own, "daly_s"), 1116.29, 0.005);
  assert_contains(json_text_at(assumption(own, "mix", "preset"), "source"), "second-hand");
  assert_near(json_figure_at(own, "harms.memory"), 93.0 / 419, 1e-12);
  assert_near(json_figure_at(large, "mtbf_s"), 54 * 86400.0 / 419 / 8, 1e-6);

  const char *name = NULL;
  json_t *policy = NULL;
  double before = 0;
  assert_int_equal(json_object_size(json_at(large, "policies")), 4);
  json_object_foreach(json_at(large, "policies"), name, policy) {
    const json_t *curve = json_at(policy, "curve");
    double best = json_figure_at(policy, "best.goodput");
    double sum = best;
    const char *cause = NULL;
    json_t *share = NULL;
    json_object_foreach(json_at(policy, "best.lost"), cause, share) {
      sum += json_number_value(share);
    }
    assert_near(sum, 1, 1e-9);
    check(best > before, "%s gains nothing", name);
    assert_true(json_figure_at(policy, "best.rate_low") < best &&
                json_figure_at(policy, "best.rate_high") > best);
    assert_near(json_figure_at(policy, "fixed.interval_s"), 420, 0);
    assert_true(json_array_size(curve) > 20);
    for (size_t i = 0; i < json_array_size(curve); i++)
      assert_true(json_figure_at(json_array_get(curve, i), "goodput") <= best);
    before = best;
  }
}

static void a_seed_decides_the_forecast(void **state) {
  json_t *first = forecast(ALL_RUNGS);
  assert_true(json_equal(first, forecast(ALL_RUNGS)));
  assert_true(json_figure_at(first, "goodput") !=
              json_figure_at(forecast(ALL_RUNGS " seed=2"), "goodput"));
}

static void a_job_that_never_recovers_still_has_a_forecast(void **state) {
  json_t *object = forecast("--gpus 1048576 --restart-cost 30d cost.replace=20d samples=2000");
  assert_near(json_figure_at(object, "goodput"), 0, 1e-3);
  assert_true(json_figure_at(object, "policies.replace.best.lost.relaunch") > 0.99);
  assert_true(json_figure_at(object, "best_interval_s") > 0);
  assert_true(warns(object, "no interval helps"));
}

static void a_file_and_its_own_mix_give_way_to_the_command_line(void **state) {
  assert_exit(shell("mkdir site"), 0);
  write_text("site/ours.yaml", "gpus: 100\nperiod: 10d\nfailures:\n"
                               "  ecc: {count: 6, harms: memory}\n  bug: {count: 4, harms: job}\n");
  write_text("site/job.yaml",
             "mix: ours.yaml\ngpus: 50\nsamples: 2000\ninterval: 1s\n"
             "cost:\n  checkpoint: 5s\n  write: 25s\n  step: 10s\n  replace: 1m\n");
  json_t *object = forecast("site/job.yaml cost.checkpoint=7s --gpus 400");
  assert_near(value_of(object, "mtbf", "given"), 86400.0 / 4, 1e-6);
  assert_near(value_of(object, "cost.checkpoint", "given"), 7, 0);
  assert_string_equal(json_text_at(assumption(object, "cost.write", "given"), "source"),
                      "site/job.yaml:7");
  assert_string_equal(json_text_at(object, "policies.replace.rungs.memory"), "replace");
  assert_int_equal(json_count_at(object, "policies.replace.answered.rollback"), 0);
  assert_near(json_figure_at(object, "policies.relaunch.fixed.interval_s"), 30, 1e-9);
  assert_near(remainder(json_figure_at(object, "best_interval_s"), 10), 0, 1e-6);
  assert_true(warns(object, "raised to 30.0 s") && warns(object, "taken to be free"));
}

static void costs_come_from_a_real_run(void **state) {
  const char *job = "compute=stream batch.seq_len=8 steps=6";
  struct run run = run_job(2,
                           "%s recovery.redundancy=mirror 'checkpoint.every=2 steps' "
                           "'faults=[{kind: double, region: master, step: 3}]'",
                           job);
  struct run plain = run_job(1,
                             "%s 'checkpoint.every=2 steps' "
                             "'faults=[{kind: double, region: master, step: 4}]'",
                             job);
  char words[2 * PATH_MAX];
  text_format(words, sizeof words, "--from '%s' samples=2000", plain.folder.text);
  json_t *object = forecast(words);
  assert_near(value_of(object, "cost.checkpoint", "measured"),
              json_figure_at(plain.result, "checkpoint.stall.p50_s"), 1e-9);
  assert_near(value_of(object, "cost.write", "measured"),
              json_figure_at(plain.result, "checkpoint.write.p50_s"), 1e-9);
  assert_near(value_of(object, "cost.step", "measured"),
              json_figure_at(plain.result, "step_seconds.p50"), 1e-9);
  const json_t *phases = json_at(first_event(&plain, "repair"), "phases");
  assert_near(value_of(object, "cost.rollback", "measured"),
              json_figure_at(phases, "detect") + json_figure_at(phases, "agree") +
                  json_figure_at(phases, "fetch") + json_figure_at(phases, "verify"),
              1e-8);
  assumption(object, "cost.restart", "assumed");
  assert_true(warns(object, "1 rank, and are not scaled") && json_at(object, "left_out.rebuild"));

  text_format(words, sizeof words, TRAINMEM " forecast --from '%s' baseline='%s'", run.folder.text,
              plain.folder.text);
  assert_contains(shell("%s", words).err, "same job as --from, but pipeline.replicas differs");

  /* A second launch would take long, so the baseline is this run with its result changed. */
  struct error error;
  json_put(run.result, "redundancy.shares", json_integer(0));
  json_put(run.result, "step_seconds.p50",
           json_real(json_figure_at(run.result, "step_seconds.p50") / 1.25));
  assert_ok(json_publish("result.json", run.result, true, &error));
  text_format(words, sizeof words, "--from '%s' baseline=. --checkpoint-cost 9s samples=2000",
              run.folder.text);
  object = forecast(words);
  assert_near(value_of(object, "cost.checkpoint", "given"), 9, 0);
  assert_near(value_of(object, "cost.redundancy", "measured"), 0.25, 1e-9);
  assert_near(value_of(object, "redundancy.stripe", "measured"), 1, 0);
  assert_true(value_of(object, "cost.rebuild", "measured") > 0);
  assert_true(json_figure_at(object, "policies.rebuild.best.lost.redundancy") > 0.15);
}

static bool load(const char *line, struct error *error) {
  static struct forecast_settings settings;
  struct arguments arguments;
  char text[256];
  char *words[16] = {"trainmem", "forecast"};
  int count = 2;
  text_format(text, sizeof text, "%s", line);
  for (char *rest = text; rest && count < (int)COUNT_OF(words);)
    words[count++] = strsep(&rest, " ");
  bool ok = arguments_parse(&arguments, count, words, error) &&
            forecast_settings_load(&settings, &arguments, error);
  arguments_free(&arguments);
  return ok;
}

static void bad_or_useless_input_is_refused(void **state) {
  static const char *const cases[][2] = {
      {"--mtbf 0s", "--mtbf, which sets mtbf: 0s is out of range"},
      {"--checkpoint-cost 0s", "out of range"},
      {"--mtbf 1h mtbf=2h", "given twice"},
      {"--mtbf 1h --gpus 8", "gpus (from --gpus): has no effect with an mtbf"},
      {"--mtbf 1h mix=llama-3", "every failure is met by a relaunch"},
      {"spares=2 cost.rebuild=1s", "no effect without cost.replace"},
      {"cost.redundancy=0.1", "no effect without cost.rebuild or cost.replace"},
      {"redundancy.stripe=4 cost.rebuild=1s failures_in_recovery=off", "struck twice"},
      {"redundancy.stripe=8 cost.rebuild=1s --gpus 8", "spans 9 GPUs"},
      {"cost.rolback=1s", "did you mean cost.rollback?"},
      {"cost=1s", "is a section"},
      {"interval=", "no value"},
      {"interval=5", "interval: '5' is not a time"},
      {"mix=lama", "the shipped mixes are: llama-3"},
      {"mix=shares.yaml", "gives no rate"},
      {"shares.yaml", "write mix=shares.yaml"},
      {"job.yaml", "job.yaml:3: cost.write: 'soon' is not a time"},
      {".", "write --from ."},
      {"/dev/null", "is a map of keys"},
      {"--from nowhere", "holds no run"},
      {"--from .", "took no checkpoint"},
      {"--from . cost.step=1s cost.checkpoint=1s", "every cost"},
      {"baseline=.", "needs --from"},
      {"--from . baseline=. cost.checkpoint=1s", "a run without redundancy"}};
  static const char *const mixes[][2] = {
      {"", "m.yaml:1: no failures"},
      {"failures: [1]", "must be a map"},
      {"gpus: 8\nrate: 3", "m.yaml:2: rate: unknown key"},
      {"failures:\n  a: 3", "m.yaml:2: a: needs a count"},
      {"failures:\n  a: {count: -1, harms: job}", "must not be negative"},
      {"failures:\n  a: {count: 1, harms: disk}", "not one of memory, rank, state, job"},
      {"gpus: 8\nfailures:\n  a: {count: 1, harms: job}", "both gpus and period"},
      {"gpus: 8\nperiod: 1ns\nfailures:\n  a: {count: 1, harms: job}", "must be 1us to"}};
  struct error error;
  write_text("shares.yaml", "failures: {a: {count: 0.3, harms: state}}");
  write_text("job.yaml", "gpus: 8\ncost:\n  write: soon\n");
  write_text("result.json", "{\"schema\": 1, \"status\": \"completed\", \"steps_completed\": 1, "
                            "\"step_seconds\": {\"p50\": 1}}");
  assert_ok(load("mix=shares.yaml --mtbf 1h cost.rollback=1s", &error));
  assert_ok(load("--mtbf 1h --gpus 8 cost.replace=1s", &error));
  for (size_t i = 0; i < COUNT_OF(cases); i++)
    assert_refused(load(cases[i][0], &error), cases[i][1]);
  for (size_t i = 0; i < COUNT_OF(mixes); i++) {
    write_text("m.yaml", mixes[i][0]);
    assert_refused(load("mix=m.yaml", &error), mixes[i][1]);
  }
  assert_exit(shell(TRAINMEM " forecast --mtbf 1h --gpus 8"), CODE_BAD_INPUT);
}

static void the_manual_has_every_key(void **state) {
  const char *page = read_text(SOURCE_DIR "/docs/reference/forecast.md", NULL);
  for (size_t i = 0; i < forecast_options.count; i++) {
    char quoted[64];
    text_format(quoted, sizeof quoted, "`%s`", forecast_options.options[i].key);
    assert_contains(page, quoted);
  }
}

RUN_TESTS(TEST(it_gives_youngs_and_dalys_intervals), TEST(the_preset_scales_with_the_cluster),
          TEST(a_seed_decides_the_forecast), TEST(a_job_that_never_recovers_still_has_a_forecast),
          TEST(a_file_and_its_own_mix_give_way_to_the_command_line),
          TEST(costs_come_from_a_real_run), TEST(bad_or_useless_input_is_refused),
          TEST(the_manual_has_every_key))
