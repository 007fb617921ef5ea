/* The ledger on disk. A rank appends a line to its own journal before each strike and another when
 * the outcome is known, so the record outlives the rank. A line that is still open gives the
 * outcome that stands if no other follows. Permanent faults have a journal apart, which the rank's
 * next process reads whole.
 *
 * Each time that the state is restored, an epoch ends. A list of those says which steps were kept,
 * and so which wrong bits were used. */
#ifndef FAULT_INJECT_JOURNAL_H
#define FAULT_INJECT_JOURNAL_H

#include "base/json.h"
#include "fault/inject/fault.h"

struct path journal_path(const char *folder, uint64_t launch, int rank);
struct path journal_lasting_path(const char *folder, int rank);

/* As faults.jsonl has it, and as a journal does. In the second, `outcome` leaves silence aside.
 * Neither has the `class`, which depends on how the run went on. */
json_t *journal_line(const struct fault_record *record);
json_t *journal_entry(const struct fault_record *record, uint64_t epoch, bool open);

/* Reads back a fault that struck. Returns the first key that is missing or wrong, or NULL. */
const char *journal_read_fault(const json_t *line, struct fault *fault);

/* The state was put as it was after `step`, or as a new trial begins. */
struct restore {
  uint64_t epoch; /* that it began */
  uint64_t step;
  bool new_trial;
  double detected_s; /* when the need for it was found */
};
bool journal_add_restore(const char *folder, struct restore restore, struct error *error);

/* How far a rank had got at the end of a step. */
struct journal_mark {
  uint64_t bytes;
  uint64_t clock_ns;
};

/* What has arrived since the marks, which are by rank: {ids: {ID: true}, last_step, last_epoch}. */
bool journal_recall(const char *folder, uint64_t launch, const struct journal_mark *marks,
                    size_t mark_count, json_t **recalled, struct error *error);

/* Calls `visit` with each permanent fault that a rank has had since the trial began. */
typedef bool record_visitor(void *context, const struct fault_record *record, struct error *error);
bool journal_each_lasting(const char *folder, int rank, record_visitor *visit, void *context,
                          struct error *error);

/* Writes `out`, a line for each fault, from the journals in `folder`. */
bool journal_merge(const char *folder, const char *out, struct fault_counts *counts,
                   struct error *error);

#endif
