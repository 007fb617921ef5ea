/* A campaign's trials: their lines, their counts with confidence intervals, and their CSV tables.
 */
#ifndef REPORT_TRIALS_H
#define REPORT_TRIALS_H

#include "base/json.h"
#include "base/statistics.h"
#include "fault/inject/fault.h"

struct trial {
  uint64_t number;
  struct fault_record record;
  bool completed;
  bool unexpected;
  uint64_t digest;
  double loss; /* of one more step; taken only if the digest is not the reference's */
};

json_t *trial_line(const struct trial *trial, const struct trial *reference, bool has_loss,
                   double tolerance);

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
bool trials_write_tables(const char *folder, const json_t *result, struct error *error);

#endif
