/* A fixed list of faults, in order: those of an earlier run, or those that a machine's log reports.
 */
#ifndef FAULT_INJECT_SCRIPT_H
#define FAULT_INJECT_SCRIPT_H

#include "fault/inject/fault.h"

struct script {
  struct fault *faults;
  size_t count;
  uint64_t lines, skipped_lines;
  uint64_t unused_lines;     /* the skipped lines of a log that look like errors */
  uint64_t first_unused[5];  /* their numbers */
  uint64_t lost_gpu_line;    /* the first of them that is an Xid 79, or 0 */
  bool merged_without_times; /* only their order said that some reports were of one error */
};

/* Reads a faults.jsonl. Lines of faults that never struck are skipped. */
bool script_from_journal(struct script *script, const char *name, int ranks, struct error *error);

/* Reads an error log, as docs/error-logs.md describes, and spaces its faults evenly over the run.
 * They have no place yet: `offset` is a hash of the logged address, equal for its repeats. */
bool script_from_log(struct script *script, const char *name, uint64_t steps, struct error *error);

/* Writes a sentence that counts a log's unused lines and names the first few. */
void script_describe_unused(const struct script *script, char *out, size_t size);

bool script_append(struct script *script, const struct fault *fault, struct error *error);
void script_free(struct script *script);

#endif
