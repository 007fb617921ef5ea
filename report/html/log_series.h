/* What a run's logs say of its course, thinned as they are read. They may be of any length, and
 * still growing. Nothing is written or locked. */
#ifndef REPORT_HTML_LOG_SERIES_H
#define REPORT_HTML_LOG_SERIES_H

#include "base/json.h"
#include "fault/inject/fault.h"
#include "fault/recover/ladder.h"
#include "report/html/downsample.h"

/* What is marked besides faults and repairs. */
enum incident {
  INCIDENT_SILENT,
  INCIDENT_UNEXPECTED,
  INCIDENT_RANK_LOST,
  INCIDENT_RESTART,
  INCIDENT_CHECKPOINT,
  INCIDENT_RESUME,
  INCIDENT_COUNT
};

enum { HISTORY_FAULT_KINDS = FAULT_SLOW + 1 };

struct history_log {
  /* GB/s over time. In the first, the time between launches is 0, and so is a step that was rolled
   * back. */
  struct downsample useful, rolled_back;
  struct downsample loss; /* over kept steps */
  uint64_t kept_steps, steps_without_loss;
  uint64_t last_step;
  double last_s, kept_bytes;
  uint64_t damaged_steps; /* whole lines that could not be read */

  struct downsample faults[HISTORY_FAULT_KINDS], repairs[RUNG_COUNT], incidents[INCIDENT_COUNT];
  double suppressed_events;
  bool from_journal; /* there is no faults.jsonl yet */
  uint64_t fault_count, outcomes[OUTCOME_COUNT], classes[CLASS_COUNT];
};

/* `log` must start as zeroes. Fails only if a file cannot be read at all. */
bool log_series_read(struct history_log *log, const char *folder, const json_t *result,
                     struct error *error);

/* The result's figure, unless the log is ahead of it. */
double log_series_sustained_gbps(const struct history_log *log, const json_t *result);

/* Whether the journals know more of the faults' outcomes than the result does. */
bool log_series_has_outcomes(const struct history_log *log);

#endif
