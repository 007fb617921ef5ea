#include "report/export/campaign_detectors.h"

#include <math.h>

#include "report/export/csv.h"
#include "report/export/result_detectors.h"
#include "report/folder/file_names.h"

static const char *row_name(int row) {
  return row < DETECTOR_COUNT ? detector_names[row] : ANY_DETECTOR;
}

/* Whether the fault's wrong data reached the arithmetic. No detector can see one that a code
 * corrected or caught, or that was never read. */
static bool was_exposed(const json_t *line) {
  return strcmp(json_text_at(line, "outcome"), outcome_names[OUTCOME_SILENT]) == 0 ||
         json_text_at(line, "detector")[0];
}

static bool did_harm(const json_t *line) {
  const char *effect = json_text_at(line, "effect");
  return strcmp(effect, "degraded") == 0 || strcmp(effect, "diverged") == 0;
}

/* Returns UINT64_MAX if the row's detector raised no alarm. */
static uint64_t steps_to_alarm(const json_t *line, int row) {
  uint64_t least = UINT64_MAX;
  for (int detector = 0; detector < DETECTOR_COUNT; detector++) {
    const json_t *steps = json_at(json_at(line, "steps_to_detection"), detector_names[detector]);
    if ((row == detector || row == DETECTOR_COUNT) && json_is_integer(steps))
      least = min_u64(least, (uint64_t)json_integer_value(steps));
  }
  return least;
}

/* A trial begins with no history, so in its first step detect.spike is not yet on guard. */
static bool is_on_guard(const json_t *line, int row) {
  return row != DETECTOR_SPIKE || json_count_at(line, "step") > 1;
}

void detections_count(json_t *counts, const json_t *line) {
  for (int row = 0; row < DETECTOR_ROWS && was_exposed(line); row++) {
    if (!is_on_guard(line, row))
      continue;
    json_t *own = json_child(counts, row_name(row));
    json_increase(own, "exposed", 1);
    json_increase(own, "exposed_harmful", did_harm(line));
    uint64_t steps = steps_to_alarm(line, row);
    if (steps == UINT64_MAX)
      continue;
    json_increase(own, "detected", 1);
    json_increase(own, "detected_harmful", did_harm(line));
    json_increase(own, "steps", steps);
    json_increase(own, "squared_steps", steps * steps);
    json_put(own, "most_steps", json_count(max_u64(steps, json_count_at(own, "most_steps"))));
  }
}

static json_t *describe_share(uint64_t count, uint64_t total) {
  struct interval interval = wilson_interval(count, total);
  return json_pack("{so so so so so}", "count", json_count(count), "of", json_count(total), "mean",
                   json_figure(total ? (double)count / (double)total : NAN), "low",
                   json_figure(interval.low), "high", json_figure(interval.high));
}

/* None of the values can be negative. */
static json_t *describe_mean(const struct moments *moments) {
  struct interval interval = mean_interval(moments);
  return json_pack("{so so so so}", "count", json_count((uint64_t)moments->count), "mean",
                   json_figure(moments->count > 0 ? moments->sum / moments->count : NAN), "low",
                   json_figure(interval.low < 0 ? 0 : interval.low), "high",
                   json_figure(interval.high));
}

/* A fault that a replay has removed does no harm, so only under detect.action=log is it known how
 * many of the harmful ones a detector finds. */
static json_t *describe_row(const json_t *counts, int row, bool only_logs) {
  const json_t *own = json_at(counts, row_name(row));
  uint64_t detected = json_count_at(own, "detected");
  struct moments steps = {(double)detected, (double)json_count_at(own, "steps"),
                          (double)json_count_at(own, "squared_steps")};
  json_t *object = json_object();
  json_put(object, "coverage", describe_share(detected, json_count_at(own, "exposed")));
  json_put(object, "harmful_coverage",
           only_logs ? describe_share(json_count_at(own, "detected_harmful"),
                                      json_count_at(own, "exposed_harmful"))
                     : json_null());
  json_put(object, "steps_to_detection", describe_mean(&steps));
  json_put(object, "steps_to_detection.max",
           detected ? json_count(json_count_at(own, "most_steps")) : json_null());
  return object;
}

json_t *detections_describe(const json_t *counts, const json_t *result) {
  bool only_logs =
      text_find(detect_action_names, json_text_at(result, "scenario.detect.action")) == DETECT_LOG;
  json_t *rows = json_object();
  for (enum detector detector = 0; detector < DETECTOR_COUNT; detector++)
    if (result_has_detector(result, detector))
      json_put(rows, row_name((int)detector), describe_row(counts, (int)detector, only_logs));
  if (json_object_size(rows) == 0) {
    json_decref(rows);
    return json_null();
  }
  json_put(rows, ANY_DETECTOR, describe_row(counts, DETECTOR_COUNT, only_logs));
  return rows;
}

/* Together, the first two detectors pay for the gradient's norm only once. */
void clean_steps_add(struct clean_steps *clean, unsigned alarms,
                     const struct detector_counts *costs) {
  uint64_t spent_ns[DETECTOR_ROWS];
  memcpy(spent_ns, costs->spent_ns, sizeof costs->spent_ns);
  spent_ns[DETECTOR_COUNT] = max_u64(spent_ns[DETECTOR_NONFINITE], spent_ns[DETECTOR_SPIKE]) +
                             spent_ns[DETECTOR_ABFT] + spent_ns[DETECTOR_REDUNDANT];
  clean->count++;
  for (int row = 0; row < DETECTOR_ROWS; row++) {
    clean->alarms[row] += (row < DETECTOR_COUNT ? alarms & 1U << row : alarms) != 0;
    if (costs->bare_step_ns > 0)
      moments_add(&clean->overhead[row], (double)spent_ns[row] / (double)costs->bare_step_ns);
  }
}

void clean_steps_describe(const struct clean_steps *clean, json_t *rows) {
  for (int row = 0; row < DETECTOR_ROWS; row++) {
    json_t *object = json_at(rows, row_name(row));
    if (!object)
      continue;
    json_put(object, "false_alarms", describe_share(clean->alarms[row], clean->count));
    json_put(object, "overhead", describe_mean(&clean->overhead[row]));
  }
}

static void put_rows(FILE *out, const char *grouping, const char *value, json_t *rows) {
  static const char *const columns[] = {"count", "of", "mean", "low", "high", NULL};
  const char *detector = NULL;
  json_t *row = NULL;
  json_object_foreach(rows, detector, row) {
    const char *measure = NULL;
    json_t *figures = NULL;
    json_object_foreach(row, measure, figures) {
      if (json_is_null(figures))
        continue;
      fprintf(out, "%s,", grouping);
      csv_put_text(out, value);
      fprintf(out, ",%s,%s", detector, measure);
      csv_put_values(out, figures, columns);
      fputc('\n', out);
    }
  }
}

bool detections_write_table(const char *folder, const json_t *result, struct error *error) {
  struct atomic_file file;
  const char *grouping = NULL;
  json_t *groups = NULL;
  if (!json_is_object(json_at(result, "detectors")))
    return true;
  if (!atomic_file_open(&file, path_join(folder, DETECTORS_CSV).text, false, error))
    return false;
  fputs("by,value,detector,measure,count,of,mean,low,high\n", file.out);
  put_rows(file.out, "all", "all", json_at(result, "detectors"));
  json_object_foreach(json_at(result, "by"), grouping, groups) {
    const char *value = NULL;
    json_t *group = NULL;
    json_object_foreach(groups, value, group) {
      put_rows(file.out, grouping, value, json_at(group, "detectors"));
    }
  }
  return atomic_file_commit(&file, true, error);
}
