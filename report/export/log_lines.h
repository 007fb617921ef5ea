/* Converts records to the lines of steps.jsonl and events.jsonl, and formats the progress line. */
#pragma once

#include "report/records/records.h"

json_t *log_line_of_step(const struct step_record *record);
struct step_record log_line_read_step(const json_t *line);

/* Starts a line with the keys that every event has. `rank` may be -1 and `host` NULL, if they are
 * not known. */
json_t *log_line_begin_event(const char *kind, uint64_t t_ns, uint64_t step, int rank,
                             const char *host);
json_t *log_line_of_event(const struct event *event, int rank, const char *host);

/* Returns an object of seconds by recovery phase, each divided by `count`. */
json_t *log_line_phase_seconds(const uint64_t *phases_ns, uint64_t count);

struct progress {
  uint64_t step, steps; /* 0 steps for no limit */
  double loss, gbps;
  uint64_t faults;
  double elapsed_s, left_s;
  bool trials; /* it counts a campaign's trials, not steps */
};
void progress_format(char *out, size_t size, const struct progress *progress);
