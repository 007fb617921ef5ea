/* A timeline of what each rank did, in Chrome's trace format. Each rank appends its events to a log
 * of its own in the journal folder, so that they outlive the rank. trace.json is merged from those
 * logs. */
#pragma once

#include "base/json_util.h"
#include "report/folder/file_names.h"

struct trace_span {
  const char *name, *category; /* must not need escaping in JSON */
  int64_t start_ns, end_ns;    /* on the run's clock */
  uint64_t step;
  bool of_microbatch;
  uint64_t microbatch, chunk;
};

/* One rank's buffered log. The first failure to write it is kept in `log.error`. */
struct trace_log {
  struct json_log log;
  uint64_t most_bytes;
  int rank;
  bool full;
  size_t buffered_bytes;
  char buffer[16384];
};

/* How many bytes each rank may log, if the whole trace is limited to `bytes`. */
uint64_t trace_share(uint64_t bytes, int ranks);

/* `label` names the rank's row. `most_bytes` includes what earlier launches wrote. */
bool trace_open(struct trace_log *log, const char *folder, int rank, const char *label,
                uint64_t most_bytes, struct error *error);
void trace_add(struct trace_log *log, const struct trace_span *span);

/* Marks that the rank's clock was aligned with rank 0's, to within `error_ns`. */
void trace_add_clock(struct trace_log *log, int64_t at_ns, uint64_t error_ns);

void trace_flush(struct trace_log *log);
void trace_close(struct trace_log *log);

/* Writes trace.json if the run's scenario asks for it, with the run's events and faults marked. */
bool trace_merge(const char *folder, const json_t *result, struct error *error);

/* Every run traces one early step, even without trace=on. This returns that step on the first
 * replica, or NULL if there is none: {step, start_us, stages: [{stage, rank, operations}]}. Each
 * operation is its trace event. */
json_t *trace_timeline(const char *folder, const json_t *result);
