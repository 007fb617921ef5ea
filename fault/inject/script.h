/* A fixed list of faults, in order: those of an earlier run, or those that a machine's log reports.
 */
#ifndef FAULT_INJECT_SCRIPT_H
#define FAULT_INJECT_SCRIPT_H

#include "fault/inject/fault.h"

struct script {
  struct fault *faults;
  size_t count;
  uint64_t lines, skipped_lines;
};

/* Reads a faults.jsonl. Lines of faults that never struck are skipped. */
bool script_from_journal(struct script *script, const char *name, int ranks, struct error *error);

/* Reads Linux EDAC and NVIDIA Xid lines, skipping all others, and spaces their faults evenly over
 * the run. They have no place yet: `offset` is a hash of the logged address, equal for its repeats.
 */
bool script_from_log(struct script *script, const char *name, uint64_t steps, struct error *error);

bool script_append(struct script *script, const struct fault *fault, struct error *error);
void script_free(struct script *script);

#endif
