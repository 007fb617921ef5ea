/* Reads a run's logs into time series of bandwidth, loss, faults and events. The logs may be of any
 * length and may still be growing, so they are downsampled as they are read. Nothing is written or
 * locked. */
#pragma once

#include "base/json_util.h"
#include "fault/inject/fault.h"
#include "fault/recover/ladder.h"
#include "report/html/downsample.h"

/* The events that are marked besides faults and recoveries: trouble first, then routine ones. */
enum incident {
  INCIDENT_SILENT,
  INCIDENT_UNEXPECTED,
  INCIDENT_RANK_LOST,
  INCIDENT_ALARM,
  INCIDENT_RESTART,
  INCIDENT_CHECKPOINT,
  INCIDENT_RESUME,
  INCIDENT_COUNT
};

struct time_series {
  /* GB/s over time. `useful` is 0 between launches and during steps that were rolled back. */
  struct downsample useful, rolled_back;
  struct downsample loss; /* by step, for the steps that were not rolled back */
  uint64_t kept_steps, steps_without_loss;
  uint64_t last_step;
  double last_s, kept_bytes, memtest_s;
  uint64_t damaged_steps; /* whole lines that could not be read */

  struct downsample faults[FAULT_KINDS], repairs[RUNG_COUNT], incidents[INCIDENT_COUNT];
  double suppressed_events;
  bool provisional; /* the counts below are from the journals, as there is no faults.jsonl yet */
  uint64_t fault_count, outcomes[OUTCOME_COUNT], classes[CLASS_COUNT];
};

/* `log` must start as zeroes. Fails only if a file cannot be read at all. It also updates `result`
 * where the logs are ahead of it: the steps, time and bandwidth of a live run, and the counts of
 * faults of a run that has not merged its journals. */
bool time_series_read(struct time_series *log, const char *folder, json_t *result,
                      struct error *error);
