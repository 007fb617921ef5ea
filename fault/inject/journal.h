/* The ledger on disk. A rank appends a line to its own journal before each strike, and another when
 * the outcome is known, so the record outlives the rank. A line that is marked open gives the
 * outcome that stands if no later line follows. Permanent faults have a separate journal, which the
 * rank's next process reads whole.
 *
 * Each restore of the state begins a new epoch. The list of restores says which steps were kept,
 * and so which wrong bits were really used. */
#pragma once

#include "fault/inject/fault.h"

struct path journal_path(const char *folder, uint64_t launch, int rank);
struct path journal_permanent_path(const char *folder, int rank);

/* A restore of the state to what it was after `step`, or to the start of a new trial. */
struct restore {
  uint64_t epoch; /* the epoch that begins with this restore */
  uint64_t step;
  bool new_trial;
  double detected_s; /* when the failure that caused it was detected */
};
bool journal_add_restore(const char *folder, struct restore restore, struct error *error);

/* A rank's position at the end of a step: the length of its journal, and the run's clock. */
struct journal_mark {
  uint64_t bytes;
  uint64_t clock_ns;
};

/* Reads which faults were injected or given up after `marks`, which are indexed by rank and belong
 * to launch `launch`. The result is {ids: {ID: true}, last_step, last_epoch}, and the caller frees
 * it. */
bool journal_read_injected(const char *folder, uint64_t launch, const struct journal_mark *marks,
                           size_t mark_count, json_t **injected, struct error *error);

/* Calls `visit` with each permanent fault that a rank has had since the trial began. */
typedef void record_visitor(void *context, const struct fault_record *record);
bool journal_each_permanent(const char *folder, int rank, record_visitor *visit, void *context,
                            struct error *error);

/* Calls `visit` with each line that faults.jsonl would have if the run ended now. */
bool journal_each_fault(const char *folder, json_visitor *visit, void *context,
                        struct error *error);

/* Merges the journals in `folder` into the file `out`, with one line for each fault. */
bool journal_merge(const char *folder, const char *out, struct fault_counts *counts,
                   struct error *error);
