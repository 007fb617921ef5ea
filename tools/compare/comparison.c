#include "tools/compare/comparison.h"

#include "base/json_diff.h"
#include "base/numbers.h"
#include "report/export/result_common.h"
#include "report/folder/run_folder.h"
#include "run/job/identity.h"
#include "run/scenario/scenario.h"
#include "tools/compare/slowdown.h"

enum { COMPARISON_SCHEMA = 1 };

struct compared_run {
  const char *folder;
  json_t *result;
  struct step_log log;
};

static bool read_run(struct compared_run *run, struct error *error) {
  const char *folder = run->folder;
  if (path_exists(folder) && !path_is_folder(folder))
    return fail_input(error, "%s is a file; name a run's output folder", folder);
  if (path_exists(path_join(folder, SWEEP_FILE).text))
    return fail_input(error, "%s holds a sweep; name one of the runs' folders in it", folder);
  if (!run_folder_read_status(folder, &run->result, error))
    return false;
  scenario_add_missing_keys(run->result);
  if (result_is_campaign(run->result))
    return fail_input(error, "%s holds a campaign, and `compare` takes runs", folder);
  return step_log_read(&run->log, path_join(folder, STEPS_FILE).text, error);
}

static json_t *describe_run(const struct compared_run *run) {
  return json_pack("{so ss sO? sO? so so}", "folder", json_text(run->folder), "status",
                   json_text_at(run->result, "status"), "exit_code",
                   json_at(run->result, "exit_code"), "error", json_at(run->result, "error"),
                   "logged_steps", json_count(run->log.count), "damaged_lines",
                   json_count(run->log.damaged_lines));
}

static json_t *machine_of(const json_t *result) {
  const json_t *hosts = json_at(result, "hosts");
  json_t *machine = json_object();
  char names[160] = "";
  for (size_t i = 0; i < json_array_size(hosts); i++)
    if (strlen(names) < sizeof names / 2)
      text_append(names, sizeof names, "%s%s", i ? ", " : "",
                  json_text_at(json_array_get(hosts, i), "name"));
    else if (!text_ends_with(names, "..."))
      text_append(names, sizeof names, ", ...");
  json_object_update(machine, json_at(result, "machine"));
  json_put(machine, "host_names", json_text(names));
  json_object_set(machine, "version", json_at(result, "version"));
  return machine;
}

/* Lists the differences between two objects, and releases both. */
static json_t *take_differences(json_t *a, json_t *b) {
  json_t *list = json_diff_list(a, b);
  json_decref(a);
  json_decref(b);
  return list;
}

static json_t *result_differences(const json_t *a, const json_t *b) {
  static const char *const keys[] = {"status",
                                     "exit_code",
                                     "digest",
                                     "steps_completed",
                                     "launches",
                                     "model.parameters",
                                     "loss.last",
                                     "wall_s",
                                     "step_seconds.p50",
                                     "step_seconds.p99",
                                     "bandwidth.sustained_gbps",
                                     "bandwidth.ceiling_gbps",
                                     "bandwidth.bound_by",
                                     "goodput",
                                     "time",
                                     "bytes",
                                     "memory.peak_rss_bytes",
                                     "faults.planned",
                                     "faults.outcomes",
                                     "faults.unexpected",
                                     "faults.retired_bytes",
                                     "cache.hit_rate",
                                     "cache.protocol_messages",
                                     "sync.max_staleness",
                                     NULL};
  json_t *chosen[] = {json_object(), json_object()};
  identity_copy_keys(chosen[0], a, keys);
  identity_copy_keys(chosen[1], b, keys);
  json_t *list = take_differences(chosen[0], chosen[1]);
  for (size_t i = 0; i < json_array_size(list); i++) {
    json_t *one = json_array_get(list, i);
    json_put(one, "change", json_figure(json_figure_at(one, "b") / json_figure_at(one, "a") - 1));
  }
  return list;
}

static bool text_is(const json_t *result, const char *key, const char *text) {
  return strcmp(json_text_at(result, key), text) == 0;
}

/* Only a file's name is compared, since it may lie elsewhere on another machine. */
static json_t *file_name_at(const json_t *result, const char *key) {
  return json_text(basename(json_text_at(result, key)));
}

/* Everything that the digest depends on, each under the name that a user knows it by. With `real`
 * compute, it also depends on how the machine rounds. */
static json_t *digest_inputs(const json_t *result, bool real) {
  static const char *const asked[] = {"compute", "precision", "seed",       "batch",
                                      "sparse",  "optimizer", "data.order", NULL};
  static const char *const found[] = {"data.format", "data.tokens", "pipeline.replicas", NULL};
  static const char *const mesh[] = {"framework", "parallel", "world", NULL};
  static const char *const layout[] = {"sharding.group", "pipeline.stages", "pipeline.chunks",
                                       "cache.block_size", NULL};
  static const char *const rounding[] = {"version", "machine.cpu", "machine.blas_kernel", NULL};
  json_t *keys = json_object();
  json_t *model = json_copy(json_at(result, "model"));
  json_object_del(model, "fit");
  json_object_set_new(keys, "model", model);
  identity_copy_keys(keys, json_at(result, "scenario"), asked);
  identity_copy_keys(keys, result, found);
  json_object_set_new(keys, "data.path", file_name_at(result, "scenario.data.path"));
  json_object_set_new(keys, "weights", file_name_at(result, "scenario.weights"));
  json_object_set_new(keys, "sharding.placement",
                      json_boolean(text_is(result, "scenario.sharding.placement", "replicated") &&
                                   text_is(result, "scenario.precision", "bf16")));
  identity_copy_keys(keys, json_at(result, "scenario"), mesh);
  /* Sums then go in an order that the blocks and the stages decide, or come from virtual peers. */
  if (json_count_at(result, "sharding.zero") >= 2 ||
      json_count_at(result, "scenario.sharding.group") || json_count_at(result, "world.virtual") ||
      !text_is(result, "scenario.framework", "native")) {
    identity_copy_keys(keys, json_at(result, "scenario"), layout);
    identity_copy_keys(keys, result, (const char *[]){"sharding.zero", "world.real", NULL});
  }
  if (real)
    identity_copy_keys(keys, result, rounding);
  return keys;
}

static void add_own_reasons(json_t *reasons, const char *name, const json_t *result) {
  if (text_is(result, "scenario.sync.mode", "ssp") || text_is(result, "scenario.sync.mode", "asp"))
    json_array_append_new(reasons, json_sprintf("%s trains under %s", name,
                                                json_text_at(result, "scenario.sync.mode")));
  if (json_count_at(result, "mttf.losses") > 0)
    json_array_append_new(reasons, json_sprintf("%s restarted after a fatal failure", name));
}

static json_t *reasons_to_differ(const json_t *a, const json_t *b) {
  bool real = text_is(a, "scenario.compute", "real") && text_is(b, "scenario.compute", "real");
  json_t *list = take_differences(digest_inputs(a, real), digest_inputs(b, real));
  json_t *reasons = json_array();
  for (size_t i = 0; i < json_array_size(list); i++) {
    const char *key = json_text_at(json_array_get(list, i), "key");
    bool of_rounding = text_starts_with(key, "machine.") || strcmp(key, "version") == 0;
    json_array_append_new(
        reasons, json_sprintf("%s differs%s", key, of_rounding ? ", with compute=real" : ""));
  }
  add_own_reasons(reasons, "A", a);
  add_own_reasons(reasons, "B", b);
  json_decref(list);
  return reasons;
}

/* Returns a run's first digest after `step`: one in its log, or else the final one. If there is
 * none the step is 0. `*next` is where in the log to look from. */
static struct logged_step next_digest(const struct compared_run *run, size_t *next, uint64_t step) {
  bool ended = json_text_at(run->result, "digest")[0] != '\0';
  uint64_t last = ended ? json_count_at(run->result, "steps_completed") : 0;
  for (; *next < run->log.count; ++*next) {
    struct logged_step logged = run->log.steps[*next];
    if (logged.has_digest && logged.step > step && (!last || logged.step < last))
      return logged;
  }
  return (struct logged_step){.step = step < last ? last : 0,
                              .digest = json_hex_at(run->result, "digest")};
}

static json_t *compare_digests(const struct compared_run *a, const struct compared_run *b) {
  uint64_t compared = 0;
  uint64_t last_equal = 0;
  uint64_t first_differing = 0;
  size_t next[2] = {0};
  for (uint64_t step = 0; !first_differing;) {
    struct logged_step in_a = next_digest(a, &next[0], step);
    struct logged_step in_b = next_digest(b, &next[1], step);
    step = min_u64(in_a.step, in_b.step);
    if (step == 0)
      break;
    if (in_a.step != in_b.step)
      continue;
    compared++;
    if (in_a.digest == in_b.digest)
      last_equal = step;
    else
      first_differing = step;
  }
  json_t *reasons = reasons_to_differ(a->result, b->result);
  const char *verdict = compared ? "equal" : "none_in_common";
  return json_pack("{ss sb so so so? so?}", "verdict", first_differing ? "differ" : verdict,
                   "comparable", json_array_size(reasons) == 0, "reasons", reasons, "compared",
                   json_count(compared), "last_equal_step",
                   last_equal ? json_count(last_equal) : NULL, "first_differing_step",
                   first_differing ? json_count(first_differing) : NULL);
}

static json_t *describe_timing(struct run_speed pace) {
  return json_pack("{so so so so so sb}", "steps", json_count(pace.steps), "warm_up_steps",
                   json_count(pace.warm_up_steps), "batches", json_count(pace.batches), "step_s",
                   json_figure(pace.step_s), "step_bytes", json_figure(pace.step_bytes), "wanders",
                   pace.drifts);
}

static void put_speed(json_t *comparison, const struct compared_run *a,
                      const struct compared_run *b, double margin) {
  struct run_speed paces[] = {run_speed_of(&a->log), run_speed_of(&b->log)};
  struct slowdown slowdown = slowdown_between(&paces[0], &paces[1], margin);
  json_put(comparison, "exit_code",
           json_integer(slowdown.verdict == SPEED_SLOWER ? CODE_SLOWER : CODE_OK));
  json_put(comparison, "speed.verdict", json_text(speed_verdict_names[slowdown.verdict]));
  json_put(comparison, "speed.per", json_text(slowdown.unit == PER_BYTE ? "byte" : "step"));
  json_put(comparison, "speed.slowdown", json_figure(slowdown.share));
  json_put(comparison, "speed.low", json_figure(slowdown.low));
  json_put(comparison, "speed.high", json_figure(slowdown.high));
  json_put(comparison, "speed.at_least", json_figure(slowdown.at_least));
  json_put(comparison, "speed.margin", json_figure(margin));
  json_put(comparison, "speed.method",
           json_text("the median ratio of batch means, with a Mann-Whitney 95% interval, "
                     "widened for drift and for noise from run to run"));
  json_put(comparison, "speed.a", describe_timing(paces[0]));
  json_put(comparison, "speed.b", describe_timing(paces[1]));
}

static json_t *compare_runs(const struct compared_run *a, const struct compared_run *b,
                            double margin) {
  json_t *comparison = json_pack("{si ss so so}", "schema", COMPARISON_SCHEMA, "kind", "compare",
                                 "a", describe_run(a), "b", describe_run(b));
  put_speed(comparison, a, b, margin);
  json_put(comparison, "digests", compare_digests(a, b));
  json_put(comparison, "scenario",
           json_diff_list(json_at(a->result, "scenario"), json_at(b->result, "scenario")));
  json_put(comparison, "machine", take_differences(machine_of(a->result), machine_of(b->result)));
  json_put(comparison, "result", result_differences(a->result, b->result));
  return comparison;
}

bool comparison_build(const char *folder_a, const char *folder_b, double margin,
                      json_t **comparison, struct error *error) {
  struct compared_run runs[] = {{.folder = folder_a}, {.folder = folder_b}};
  bool ok = read_run(&runs[0], error) && read_run(&runs[1], error);
  *comparison = ok ? compare_runs(&runs[0], &runs[1], margin) : NULL;
  for (size_t i = 0; i < COUNT_OF(runs); i++) {
    json_decref(runs[i].result);
    step_log_free(&runs[i].log);
  }
  return ok;
}
