/* The results of a campaign: one line of trials.jsonl for each trial, the counts of those lines
 * with their confidence intervals, and the CSV tables. */
#pragma once

#include "base/json_util.h"
#include "base/statistics.h"
#include "fault/inject/fault.h"
#include "report/export/campaign_detectors.h"
#include "report/export/campaign_drift.h"

struct trial {
  uint64_t number;
  struct fault_record record;
  bool completed;
  bool nonfinite;  /* the state held an infinity or a NaN at the end */
  bool unexpected; /* an error was detected that the fault does not explain */
  uint64_t digest;
  double loss;                          /* of one extra step */
  double weight_drift;                  /* see run/campaign/weight_drift.h */
  uint64_t alarm_steps[DETECTOR_COUNT]; /* in which each first detected the fault, or 0 */
};

/* What all of a campaign's trials are judged by. */
struct trial_setting {
  const struct trial *reference; /* the fault-free run */
  bool has_loss;
  double tolerance; /* of the loss above the reference's */
  const struct detect_options *detect;
};

json_t *trial_line(const struct trial *trial, const struct trial_setting *setting);

/* A way to classify trials: by fault class, outcome or effect. Each name gets a count. */
struct trial_measure {
  const char *key;   /* in a result, and in each of its groups */
  const char *field; /* in a trial's line */
  const char *title;
  const char *total; /* the key of the count that the shares are of */
  const char *const *names;
};
extern const struct trial_measure trial_measures[]; /* ends with a NULL key */

/* The fields of a line by which the counts are also broken down. The list ends with NULL. */
extern const char *const trial_groupings[];

/* Running counts. They come from the lines alone, so that a resumed campaign has the same counts as
 * an uninterrupted one. Start from zeroes. */
struct trials {
  uint64_t count;
  uint64_t unexplained;
  json_t *all;    /* counts by name */
  json_t *groups; /* the same, by grouping and then value */
  struct drifts drifts;
};

void trials_add(struct trials *trials, const json_t *line);
void trials_free(struct trials *trials);

/* Counts the lines that a log already has. */
bool trials_resume(struct trials *trials, const struct json_log *log, struct error *error);

/* Adds the counts and their intervals to a campaign's result. */
void trials_describe(const struct trials *trials, bool has_loss, json_t *result);

/* What the reference and the other seeds have shown. They are run again in each launch. */
struct fault_free_runs {
  struct clean_steps clean;
  struct drift *seeds;
  size_t seed_count;
};

/* These add the sections `detectors` and `drift` to a result that has its scenario and counts. */
void trials_describe_detectors(const struct trials *trials, const struct fault_free_runs *runs,
                               json_t *result);
void trials_describe_drift(const struct trials *trials, const struct fault_free_runs *runs,
                           json_t *result);

/* A campaign's result from an earlier version has no classes. This counts them from the trials in
 * its folder, if those can be read. Any other result is left as it is. */
void trials_add_missing_classes(const char *folder, json_t *result);

/* Writes outcomes.csv and detectors.csv from the result, and trials.csv from trials.jsonl. */
bool trials_write_tables(const char *folder, const json_t *result, struct error *error);

/* Version 0.1 judged a trial by its loss alone, and so passed some that left a NaN or an infinity
 * in the state. Mixing its effects with new ones would give a rate that is neither version's, so a
 * resumed campaign runs those trials again. This appends their numbers to the array `numbers`. */
bool trials_list_outdated(const struct json_log *log, json_t *numbers, struct error *error);

/* Puts each of `lines`, which are in order, in the place of the log's line for the same trial. The
 * file is replaced atomically. The log is then opened again, and the trials counted again. */
bool trials_replace_lines(struct trials *trials, struct json_log *log, const json_t *lines,
                          struct error *error);
