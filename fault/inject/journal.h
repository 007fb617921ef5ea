/* The ledger on disk. A rank appends a line to its own journal before each strike and another when
 * the outcome is known, so the record outlives the rank. faults.jsonl is each fault's last line. */
#ifndef FAULT_INJECT_JOURNAL_H
#define FAULT_INJECT_JOURNAL_H

#include "base/json.h"
#include "fault/inject/fault.h"

/* What has been seen to happen to a fault. Times are NaN until it happens. */
struct history {
  double struck_s, detected_s;
  bool corrected; /* the decoder put the original bits back */
  bool detected;  /* the decoder found the word beyond correction */
  bool silent;    /* a reader was given wrong bits, in work that was kept */
};

struct path journal_path(const char *folder, int rank);

/* `outcome` is OUTCOME_COUNT while it is open. */
void journal_append(struct json_log *journal, int rank, const struct fault *fault,
                    const struct history *history, enum outcome outcome);

/* Writes `out` from the journals in `folder`. A fault that was left open went with its rank: it is
 * `overwritten` if it had struck, and otherwise `not_injected`. */
bool journal_merge(const char *folder, int ranks, const char *out, struct fault_counts *counts,
                   struct error *error);

#endif
