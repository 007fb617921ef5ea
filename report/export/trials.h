/* A campaign's trials: their lines, their counts with confidence intervals, and their CSV tables.
 */
#ifndef REPORT_EXPORT_TRIALS_H
#define REPORT_EXPORT_TRIALS_H

#include "base/json.h"
#include "base/statistics.h"
#include "fault/inject/fault.h"

struct trial {
  uint64_t number;
  struct fault_record record;
  bool completed;
  bool nonfinite; /* the state held an infinity or a NaN at the end */
  bool unexpected;
  uint64_t digest;
  double loss; /* of one more step; taken only if the digest is not the reference's */
};

json_t *trial_line(const struct trial *trial, const struct trial *reference, bool has_loss,
                   double tolerance);

/* A way to sort trials, each of whose names gets a count and an interval. */
struct trial_measure {
  const char *key;   /* in a result, and in each of its groups */
  const char *field; /* of a trial's line */
  const char *total; /* the key of the count that the shares are of */
  const char *const *names;
};
extern const struct trial_measure trial_measures[]; /* ends with a NULL key */

/* Counted from the lines alone, so that a resumed campaign counts as an unbroken one does. */
struct trials {
  uint64_t count;
  uint64_t unexplained;
  json_t *all;    /* counts by name */
  json_t *groups; /* the same, by grouping and then value */
};

void trials_add(struct trials *trials, const json_t *line);
void trials_free(struct trials *trials);

/* Counts the lines that a log already has. */
bool trials_resume(struct trials *trials, const struct json_log *log, struct error *error);

void trials_describe(const struct trials *trials, bool has_loss, json_t *result);

/* A campaign's result from an earlier version has no classes. This counts them from the trials in
 * its folder, if those can be read. Any other result is left as it is. */
void trials_add_missing_classes(const char *folder, json_t *result);

bool trials_write_tables(const char *folder, const json_t *result, struct error *error);

#endif
