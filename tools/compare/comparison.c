#include "tools/compare/comparison.h"

#include "base/json_diff.h"
#include "base/numbers.h"
#include "base/text.h"
#include "report/export/result.h"
#include "report/export/run_folder.h"
#include "tools/compare/slowdown.h"

enum { COMPARISON_SCHEMA = 1 };

bool compared_read(struct compared *run, const char *folder, struct error *error) {
  *run = (struct compared){.folder = folder};
  if (path_exists(folder) && !path_is_folder(folder))
    return fail_input(error, "%s is a file; name a run's output folder", folder);
  if (path_exists(path_join(folder, SWEEP_FILE).text))
    return fail_input(error, "%s holds a sweep; name one of the runs' folders in it", folder);
  return folder_read_status(folder, &run->result, error) &&
         (!result_is_campaign(run->result) ||
          fail_input(error, "%s holds a campaign, and `compare` takes runs", folder)) &&
         step_log_read(&run->log, path_join(folder, STEPS_FILE).text, error);
}

void compared_free(struct compared *run) {
  json_decref(run->result);
  step_log_free(&run->log);
  run->result = NULL;
}

static json_t *describe_run(const struct compared *run) {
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

static json_t *machine_differences(const json_t *a, const json_t *b) {
  json_t *machines[] = {machine_of(a), machine_of(b)};
  json_t *list = differences_between(machines[0], machines[1]);
  json_decref(machines[0]);
  json_decref(machines[1]);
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
                                     "sync.max_staleness"};
  json_t *chosen[] = {json_object(), json_object()};
  for (size_t i = 0; i < COUNT_OF(keys); i++) {
    json_object_set(chosen[0], keys[i], json_at(a, keys[i]));
    json_object_set(chosen[1], keys[i], json_at(b, keys[i]));
  }
  json_t *list = differences_between(chosen[0], chosen[1]);
  for (size_t i = 0; i < json_array_size(list); i++) {
    json_t *one = json_array_get(list, i);
    json_put(one, "change", json_figure(json_figure_at(one, "b") / json_figure_at(one, "a") - 1));
  }
  json_decref(chosen[0]);
  json_decref(chosen[1]);
  return list;
}

static json_t *describe_pace(struct pace pace) {
  return json_pack("{so so so so so sb}", "steps", json_count(pace.steps), "warm_up_steps",
                   json_count(pace.warm_up_steps), "batches", json_count(pace.batches), "step_s",
                   json_figure(pace.step_s), "step_bytes", json_figure(pace.step_bytes), "wanders",
                   pace.wanders);
}

static void put_speed(json_t *comparison, const struct compared *a, const struct compared *b,
                      double margin) {
  struct pace paces[] = {pace_of(&a->log), pace_of(&b->log)};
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
           json_text("the median ratio of batch means, with Mann and Whitney's 95% interval, "
                     "widened for drift and for noise from run to run"));
  json_put(comparison, "speed.a", describe_pace(paces[0]));
  json_put(comparison, "speed.b", describe_pace(paces[1]));
}

json_t *comparison_build(const struct compared *a, const struct compared *b, double margin) {
  json_t *comparison = json_pack("{si ss so so}", "schema", COMPARISON_SCHEMA, "kind", "compare",
                                 "a", describe_run(a), "b", describe_run(b));
  put_speed(comparison, a, b, margin);
  json_put(comparison, "digests", comparison_of_digests(a, b));
  json_put(comparison, "scenario",
           differences_between(json_at(a->result, "scenario"), json_at(b->result, "scenario")));
  json_put(comparison, "machine", machine_differences(a->result, b->result));
  json_put(comparison, "result", result_differences(a->result, b->result));
  return comparison;
}
