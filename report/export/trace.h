/* What each rank did when, in Chrome's trace format. A rank appends its events to a log of its own
 * in the journal, so they outlive it, and trace.json is put together from those logs. */
#ifndef REPORT_EXPORT_TRACE_H
#define REPORT_EXPORT_TRACE_H

#include "base/json.h"

#define TRACE_FILE "trace.json"

struct trace_span {
  const char *name, *category; /* neither needs escaping */
  int64_t start_ns, end_ns;    /* on the run's clock */
  uint64_t step;
  bool of_microbatch;
  uint64_t microbatch, chunk;
};

/* Its first failure is kept in `log.error`. */
struct trace_log {
  struct json_log log;
  uint64_t most_bytes;
  int rank;
  bool full;
  size_t held;
  char buffer[16384];
};

/* A rank's part of a trace of `bytes`. */
uint64_t trace_share(uint64_t bytes, int ranks);

/* `label` names the rank's row. The limit counts what earlier launches wrote. */
bool trace_open(struct trace_log *log, const char *folder, int rank, const char *label,
                uint64_t most_bytes, struct error *error);
void trace_add(struct trace_log *log, const struct trace_span *span);
void trace_add_clock(struct trace_log *log, int64_t at_ns, uint64_t doubt_ns);
void trace_flush(struct trace_log *log);
void trace_close(struct trace_log *log);

/* Writes trace.json if the run's scenario asks for it, with the run's events and faults marked. */
bool trace_merge(const char *folder, const json_t *result, struct error *error);

/* One early step, which every run records: {step, seconds, stages: [{stage, rank, operations:
 * [{name, microbatch, chunk, start_s, end_s}]}]}, for the first replica, in seconds from the step's
 * start. NULL if there is none. */
json_t *trace_timeline(const char *folder, const json_t *result);

#endif
