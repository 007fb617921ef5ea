/* The ledger on disk. A rank appends a line to its own journal before each strike and another when
 * the outcome is known, so the record outlives the rank. faults.jsonl is each fault's last line. */
#ifndef FAULT_INJECT_JOURNAL_H
#define FAULT_INJECT_JOURNAL_H

#include "base/json.h"
#include "fault/inject/fault.h"

struct path journal_path(const char *folder, int rank);

json_t *journal_line(const struct fault_record *record);

/* Writes `out` from the journals in `folder`. A fault that was left open went with its rank: it is
 * `overwritten` if it had struck, and otherwise `not_injected`. */
bool journal_merge(const char *folder, int ranks, const char *out, struct fault_counts *counts,
                   struct error *error);

#endif
