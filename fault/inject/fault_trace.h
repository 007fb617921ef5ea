/* A fixed list of faults in order of time: those of an earlier run, or those in a machine's error
 * log. */
#ifndef FAULT_INJECT_FAULT_TRACE_H
#define FAULT_INJECT_FAULT_TRACE_H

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

void fault_trace_free(struct fault_trace *trace);

#endif
