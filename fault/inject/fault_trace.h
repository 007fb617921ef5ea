/* A fixed list of faults in order of time: those of an earlier run, or those in a machine's error
 * log. The caller frees `faults`, even after a failure. */
#pragma once

#include "fault/inject/fault.h"

struct fault_trace {
  struct fault *faults;
  size_t count;
  uint64_t lines, skipped_lines;
  uint64_t unused_lines;     /* the skipped lines of a log that look like errors */
  uint64_t first_unused[5];  /* the line numbers of the first few */
  uint64_t lost_gpu_line;    /* the first unused line that is an Xid 79, or 0 */
  bool merged_without_times; /* some reports were merged on their order alone */
};

/* Reads a faults.jsonl, or the one in a run's folder, and skips the faults that never struck. */
bool fault_trace_from_replay(struct fault_trace *trace, const char *name, int ranks,
                             struct error *error);

/* Reads a log, and spaces its faults evenly over `steps`. The faults have no place yet: `offset` is
 * a hash of the logged address, and so is equal for repeats of one address. */
bool fault_trace_from_log(struct fault_trace *trace, const char *name, uint64_t steps,
                          struct error *error);

/* Writes a sentence that counts a log's unused lines and names the first few. */
void fault_trace_describe_unused(const struct fault_trace *trace, char *out, size_t size);
