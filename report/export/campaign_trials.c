#include "report/export/campaign_trials.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "report/export/csv.h"
#include "report/export/result_common.h"
#include "report/folder/file_names.h"
#include "report/text/phrase.h"

enum effect {
  EFFECT_IDENTICAL,
  EFFECT_WITHIN_TOLERANCE,
  EFFECT_DEGRADED,
  EFFECT_DIVERGED,
  EFFECT_STOPPED
};
static const char *const effect_names[] = {"identical", "within_tolerance", "degraded",
                                           "diverged",  "stopped",          NULL};
static const char *const word_names[] = {"corrected", "detected", "silent", NULL};
const char *const trial_groupings[] = {"kind", "region", "bit", "chip", "site", NULL};

const struct trial_measure trial_measures[] = {
    {"classes", "class", "Classes", "injected", fault_class_names},
    {"outcomes", "outcome", "Outcomes", "trials", outcome_names},
    {"effects", "effect", "Effects", "trials", effect_names},
    {0}};

static enum effect effect_of(const struct trial *trial, const struct trial *reference,
                             double tolerance) {
  if (!trial->completed)
    return EFFECT_STOPPED;
  if (trial->digest == reference->digest)
    return EFFECT_IDENTICAL;
  if (trial->nonfinite) /* an infinite second moment freezes its weight, and the loss hides that */
    return EFFECT_DIVERGED;
  if (trial->loss <= reference->loss + tolerance)
    return EFFECT_WITHIN_TOLERANCE;
  return trial->loss <= 2 * reference->loss ? EFFECT_DEGRADED : EFFECT_DIVERGED;
}

/* A trial has one fault, so a trial that stopped, and therefore has no digest, was stopped by that
 * fault. The class is always derived from the rest of the line, since version 0.1 did not store it.
 * Returns NULL if the fault was not injected. */
static const char *class_name_of(const json_t *line) {
  int outcome = text_find(outcome_names, json_text_at(line, "outcome"));
  bool stopped = !json_is_string(json_at(line, "digest"));
  return fault_class_names[fault_class_of(outcome, stopped)];
}

/* Whether the fault is one or two bits of a value, so that its bit has a meaning. */
static bool strikes_one_value(const struct fault *fault) {
  bool in_cells = fault->kind <= FAULT_DOUBLE || fault->kind == FAULT_INTERMITTENT;
  return fault->bit_count > 0 && (in_cells ? fault->index >= 0 : fault_is_in_flight(fault->kind));
}

/* For each detector that is on, the steps from the fault to its alarm, or null. */
static json_t *steps_to_detection(const struct trial *trial, const struct detect_options *detect) {
  json_t *steps = json_object();
  for (enum detector detector = 0; detector < DETECTOR_COUNT; detector++) {
    uint64_t step = trial->alarm_steps[detector];
    if (detector_is_on(detect, detector))
      json_put(steps, detector_names[detector],
               step ? json_count(step - trial->record.fault.step) : json_null());
  }
  return steps;
}

json_t *trial_line(const struct trial *trial, const struct trial_setting *setting) {
  const struct fault *fault = &trial->record.fault;
  const struct trial *reference = setting->reference;
  bool changed = trial->completed && trial->digest != reference->digest;
  json_t *line = json_pack("{so}", "trial", json_count(trial->number));
  json_object_update_new(line, fault_to_json(&trial->record));
  json_put(line, "bit", strikes_one_value(fault) ? json_integer(fault->bits[0] % 32) : json_null());
  json_put(line, "digest", trial->completed ? json_hex(trial->digest) : json_null());
  json_put(line, "loss", json_figure(trial->loss));
  json_put(line, "loss_drift", json_figure(trial->loss - reference->loss));
  json_put(line, "weight_drift", json_figure(trial->weight_drift));
  json_put(line, "effect",
           json_text(setting->has_loss
                         ? effect_names[effect_of(trial, reference, setting->tolerance)]
                         : NULL));
  if (detector_any_on(setting->detect))
    json_put(line, "steps_to_detection", steps_to_detection(trial, setting->detect));
  json_put(line, "unexplained",
           json_boolean(trial->unexpected || (changed && trial->record.outcome != OUTCOME_SILENT)));
  json_put(line, "class", json_text(class_name_of(line)));
  return line;
}

static void count_line(json_t *counts, const json_t *line) {
  const char *class_name = class_name_of(line);
  json_increase(counts, "trials", 1);
  if (class_name) {
    json_increase(counts, "injected", 1);
    json_increase(json_child(counts, "classes"), class_name, 1);
  }
  json_increase(json_child(counts, "outcomes"), json_text_at(line, "outcome"), 1);
  json_increase(json_child(counts, "effects"), json_text_at(line, "effect"), 1);
  for (const char *const *name = word_names; *name; name++)
    json_increase(json_child(counts, "words"), *name,
                  json_count_at(line, phrase_format("words_%s", *name).text));
  if (json_at(line, "steps_to_detection"))
    detections_count(json_child(counts, "detections"), line);
}

/* The group that a line belongs to: its value for `grouping`, as text. */
static struct phrase group_name(const json_t *line, const char *grouping) {
  const json_t *value = json_at(line, grouping);
  if (json_is_integer(value))
    return phrase_format("%lld", json_integer_value(value));
  bool permanent = strcmp(grouping, "kind") == 0 && json_is_true(json_at(line, "permanent")) &&
                   !json_at(line, "duty");
  return phrase_format("%.63s%s", json_is_string(value) ? json_string_value(value) : "other",
                       permanent ? " permanent" : "");
}

void trials_add(struct trials *trials, const json_t *line) {
  if (!trials->all) {
    trials->all = json_object();
    trials->groups = json_object();
  }
  trials->count++;
  trials->unexplained += json_is_true(json_at(line, "unexplained"));
  count_line(trials->all, line);
  drifts_add(&trials->drifts, line);
  for (const char *const *grouping = trial_groupings; *grouping; grouping++)
    count_line(json_child(json_child(trials->groups, *grouping), group_name(line, *grouping).text),
               line);
}

void trials_free(struct trials *trials) {
  json_decref(trials->all);
  json_decref(trials->groups);
  free(trials->drifts.list);
  *trials = (struct trials){0};
}

static bool resume_line(void *context, char *text, struct error *error) {
  struct trials *trials = context;
  json_t *line = json_loads(text, 0, NULL);
  bool next = json_count_at(line, "trial") == trials->count + 1 &&
              text_find(outcome_names, json_text_at(line, "outcome")) >= 0;
  if (next)
    trials_add(trials, line);
  json_decref(line);
  return next ||
         fail_input(error,
                    "this is not the next trial's line; delete it and all after it to carry on");
}

bool trials_resume(struct trials *trials, const struct json_log *log, struct error *error) {
  return file_each_line(log->name.text, resume_line, trials, error);
}

static json_t *describe_counts(const json_t *counts, bool has_loss) {
  json_t *object = json_object();
  json_put(object, "trials", json_count(json_count_at(counts, "trials")));
  json_put(object, "injected", json_count(json_count_at(counts, "injected")));
  for (const struct trial_measure *measure = trial_measures; measure->key; measure++) {
    for (const char *const *name = measure->names; *name; name++) {
      uint64_t count = json_count_at(json_at(counts, measure->key), *name);
      struct interval share = wilson_interval(count, json_count_at(counts, measure->total));
      json_put(json_child(object, measure->key), *name,
               json_pack("{so sf sf}", "count", json_count(count), "low", share.low, "high",
                         share.high));
    }
  }
  if (!has_loss)
    json_put(object, "effects", json_null());
  for (const char *const *name = word_names; *name; name++)
    json_put(json_child(object, "words"), *name,
             json_count(json_count_at(json_at(counts, "words"), *name)));
  return object;
}

void trials_describe(const struct trials *trials, bool has_loss, json_t *result) {
  json_object_update_new(result, describe_counts(trials->all, has_loss));
  json_put(result, "unexplained", json_count(trials->unexplained));
  for (const char *const *grouping = trial_groupings; *grouping; grouping++) {
    json_t *groups = json_child(json_child(result, "by"), *grouping);
    const char *name = NULL;
    json_t *counts = NULL;
    json_object_foreach(json_at(trials->groups, *grouping), name, counts) {
      json_object_set_new(groups, name, describe_counts(counts, has_loss));
    }
  }
}

void trials_describe_detectors(const struct trials *trials, const struct fault_free_runs *runs,
                               json_t *result) {
  json_t *detectors = detections_describe(json_at(trials->all, "detections"), result);
  json_put(result, "detectors", detectors);
  if (json_is_null(detectors))
    return;
  clean_steps_describe(&runs->clean, detectors);
  for (const char *const *grouping = trial_groupings; *grouping; grouping++) {
    const char *name = NULL;
    json_t *group = NULL;
    json_object_foreach(json_at(json_at(result, "by"), *grouping), name, group) {
      const json_t *counts = json_object_get(json_at(trials->groups, *grouping), name);
      json_put(group, "detectors", detections_describe(json_at(counts, "detections"), result));
    }
  }
}

void trials_describe_drift(const struct trials *trials, const struct fault_free_runs *runs,
                           json_t *result) {
  bool has_loss = json_is_object(json_at(result, "effects"));
  json_put(result, "drift",
           has_loss ? drifts_describe(&trials->drifts, runs->seeds, runs->seed_count)
                    : json_null());
}

void trials_add_missing_classes(const char *folder, json_t *result) {
  if (!result_is_campaign(result) || json_at(result, "classes"))
    return;
  struct trials trials = {0};
  struct error ignored;
  bool has_loss = json_is_object(json_at(result, "effects"));
  bool read = file_each_line(path_join(folder, TRIALS_FILE).text, resume_line, &trials, &ignored);
  if (read && trials.count >= json_count_at(result, "trials"))
    trials_describe(&trials, has_loss, result);
  trials_free(&trials);
}

/* `value` may have been read back from a file, so it is escaped. */
static void put_group(FILE *out, const char *grouping, const char *value, const json_t *group) {
  for (const struct trial_measure *measure = trial_measures; measure->key; measure++) {
    const char *name = NULL;
    json_t *share = NULL;
    json_object_foreach(json_at(group, measure->key), name, share) {
      fprintf(out, "%s,", grouping);
      csv_put_text(out, value);
      fprintf(out, ",%s,%s,%" PRIu64 ",%" PRIu64 ",%.6g,%.6g\n", measure->field, name,
              json_count_at(share, "count"), json_count_at(group, measure->total),
              json_figure_at(share, "low"), json_figure_at(share, "high"));
    }
  }
}

static bool write_outcomes(const char *folder, const json_t *result, struct error *error) {
  struct atomic_file file;
  if (!atomic_file_open(&file, path_join(folder, OUTCOMES_CSV).text, false, error))
    return false;
  fputs("by,value,measure,name,count,trials,low,high\n", file.out);
  put_group(file.out, "all", "all", result);
  for (const char *const *grouping = trial_groupings; *grouping; grouping++) {
    const char *value = NULL;
    json_t *group = NULL;
    json_object_foreach(json_at(json_at(result, "by"), *grouping), value, group) {
      put_group(file.out, *grouping, value, group);
    }
  }
  return atomic_file_commit(&file, true, error);
}

/* The columns of trials.csv that follow the trial's number. */
static const char *const trial_columns[] = {
    "kind",         "permanent",    "rank",       "region",  "tensor",          "index",
    "bit",          "chip",         "step",       "outcome", "words_corrected", "words_detected",
    "words_silent", "effect",       "loss",       "digest",  "class",           "site",
    "detector",     "weight_drift", "loss_drift", NULL};

static bool put_trial(void *out, json_t *line, struct error *error) {
  (void)error;
  json_put(line, "class", json_text(class_name_of(line)));
  fprintf(out, "%" PRIu64, json_count_at(line, "trial"));
  csv_put_values(out, line, trial_columns);
  fputc('\n', out);
  return true;
}

bool trials_write_tables(const char *folder, const json_t *result, struct error *error) {
  struct atomic_file file;
  if (!write_outcomes(folder, result, error) || !detections_write_table(folder, result, error) ||
      !atomic_file_open(&file, path_join(folder, TRIALS_CSV).text, false, error))
    return false;
  fputs("trial", file.out);
  csv_put_headings(file.out, trial_columns);
  fputc('\n', file.out);
  bool read = json_log_read(path_join(folder, TRIALS_FILE).text, 0, put_trial, file.out, error);
  return atomic_file_commit(&file, read, error);
}

/* Only version 0.1 wrote lines with no class. */
static bool list_if_outdated(void *numbers, json_t *line, struct error *error) {
  const char *effect = json_text_at(line, "effect");
  bool judged_by_loss = strcmp(effect, "within_tolerance") == 0 || strcmp(effect, "degraded") == 0;
  (void)error;
  if (judged_by_loss && !json_at(line, "class"))
    json_array_append(numbers, json_at(line, "trial"));
  return true;
}

bool trials_list_outdated(const struct json_log *log, json_t *numbers, struct error *error) {
  return json_log_read(log->name.text, 0, list_if_outdated, numbers, error);
}

struct rewrite {
  struct atomic_file draft;
  const json_t *replacements;
  size_t next;
};

static bool write_line(void *context, json_t *line, struct error *error) {
  struct rewrite *rewrite = context;
  const json_t *replacement = json_array_get(rewrite->replacements, rewrite->next);
  bool replaced = json_equal(json_at(replacement, "trial"), json_at(line, "trial"));
  rewrite->next += replaced;
  return json_write_line(rewrite->draft.fd, rewrite->draft.name.text, replaced ? replacement : line,
                         0, error);
}

bool trials_replace_lines(struct trials *trials, struct json_log *log, const json_t *lines,
                          struct error *error) {
  struct path name = log->name;
  struct rewrite rewrite = {.replacements = lines};
  if (json_array_size(lines) == 0)
    return true;
  if (!atomic_file_open(&rewrite.draft, name.text, false, error))
    return false;
  bool written = json_log_read(name.text, 0, write_line, &rewrite, error);
  if (!atomic_file_commit(&rewrite.draft, written, error))
    return false;
  json_log_close(log);
  trials_free(trials);
  return json_log_open(log, name.text, error) && trials_resume(trials, log, error);
}
