/* The life of a fault's ledger entry: planned, struck, journalled, and closed with an outcome. */
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/heap.h"
#include "base/numbers.h"
#include "fault/inject/ledger_internal.h"

static struct fault_record not_injected(const struct fault *fault) {
  return (struct fault_record){.fault = *fault,
                               .history = {.struck_s = NAN, .detected_s = NAN},
                               .outcome = OUTCOME_NOT_INJECTED};
}

bool ledger_open(struct ledger *ledger, const char *folder, uint64_t launch, int rank,
                 struct error *error) {
  return json_log_open(&ledger->permanent_journal, journal_permanent_path(folder, rank).text,
                       error) &&
         json_log_open(&ledger->journal, journal_path(folder, launch, rank).text, error);
}

static void append_to_journal(struct ledger *ledger, const struct fault_record *record, bool open) {
  bool permanent = record->fault.permanent && isfinite(record->history.struck_s);
  if (!ledger->journal.opened)
    return;
  json_log_append(permanent ? &ledger->permanent_journal : &ledger->journal,
                  fault_to_journal_json(record, ledger->epoch, open || permanent));
  if (ledger->permanent_journal.error.code != CODE_OK)
    ledger->journal.error = ledger->permanent_journal.error;
}

static void count_outcome(struct ledger *ledger, const struct fault_record *record) {
  ledger->last = *record;
  ledger->last.outcome = record->used_step ? OUTCOME_SILENT : record->outcome;
  ledger->counts.outcomes[ledger->last.outcome]++;
  if (record->used_step && record->outcome == OUTCOME_FATAL)
    ledger->counts.silent_due++;
}

/* The outcome if no wrong bits were used. Otherwise the fault is silent, whatever this returns. */
static enum outcome outcome_of(const struct ledger_entry *entry) {
  const struct fault *fault = &entry->record.fault;
  const struct fault_history *history = &entry->record.history;
  if (fault->kind == FAULT_KILL || fault->kind == FAULT_HANG)
    return OUTCOME_FATAL;
  if (history->detected || history->detector[0])
    return entry->unrepaired ? OUTCOME_FATAL : OUTCOME_RECOVERED;
  if (history->corrected)
    return OUTCOME_CORRECTED;
  return entry->still_wrong || fault->permanent ? OUTCOME_LATENT : OUTCOME_OVERWRITTEN;
}

void ledger_journal_if_changed(struct ledger *ledger, struct ledger_entry *entry) {
  struct fault_record *record = &entry->record;
  record->outcome = outcome_of(entry);
  if (record->used_step == entry->journalled.used_step &&
      (!record->fault.permanent || record->outcome == entry->journalled.outcome))
    return;
  entry->journalled = *record;
  append_to_journal(ledger, record, true);
}

void ledger_plan(struct ledger *ledger, const struct fault *fault, bool ahead) {
  ledger->counts.planned++;
  struct fault_record record = not_injected(fault);
  if (ahead)
    append_to_journal(ledger, &record, true);
}

void ledger_not_injected(struct ledger *ledger, const struct fault *fault, bool final) {
  struct fault_record record = not_injected(fault);
  append_to_journal(ledger, &record, !final);
  count_outcome(ledger, &record);
}

static struct ledger_entry *open_entry(struct ledger *ledger, const struct fault_record *record) {
  struct ledger_entry *entry = heap_calloc(1, sizeof *entry);
  *entry =
      (struct ledger_entry){.record = *record,
                            .struck_ns = ledger->origin_ns + clock_ns_of(record->history.struck_s),
                            .striking = true,
                            .used = record->used_step > 0};
  entry->record.outcome = outcome_of(entry);
  entry->journalled = entry->record;
  LIST_INSERT_HEAD(&ledger->entries, entry, link);
  return entry;
}

struct ledger_entry *ledger_strike(struct ledger *ledger, const struct fault *fault) {
  return ledger_strike_with(ledger, fault, (struct fault_history){0});
}

struct ledger_entry *ledger_strike_with(struct ledger *ledger, const struct fault *fault,
                                        struct fault_history history) {
  struct fault_record record = {.fault = *fault, .history = history};
  record.history.detected_s = NAN;
  record.history.struck_s = clock_seconds(clock_now_ns() - ledger->origin_ns);
  struct ledger_entry *entry = open_entry(ledger, &record);
  ledger->struck++;
  append_to_journal(ledger, &entry->record, true);
  return entry;
}

struct ledger_entry *ledger_reopen(struct ledger *ledger, const struct fault_record *record) {
  ledger->counts.planned++;
  return open_entry(ledger, record);
}

void ledger_close_if_decided(struct ledger *ledger, struct ledger_entry *entry) {
  bool undecided = entry->striking || entry->read_uncommitted || entry->rejected ||
                   entry->is_last_used || entry->needs_restore || ledger->restoring;
  if (undecided || entry->wrong_pages > 0 || entry->shared_id)
    return;
  entry->record.outcome = outcome_of(entry);
  append_to_journal(ledger, &entry->record, ledger->closing && entry->still_wrong);
  count_outcome(ledger, &entry->record);
  LIST_REMOVE(entry, link);
  free(entry);
}

void ledger_release(struct ledger *ledger, struct ledger_entry *entry) {
  entry->striking = false;
  ledger_close_if_decided(ledger, entry);
}

void ledger_record_detection(struct ledger *ledger, struct ledger_entry *entry, uint64_t found_ns) {
  struct fault_history *history = &entry->record.history;
  if (isnan(history->detected_s))
    histogram_add(&ledger->latency_ns, found_ns - entry->struck_ns);
  history->detected_s = fmin(history->detected_s, clock_seconds(found_ns - ledger->origin_ns));
}

void ledger_collect_readers(struct ledger *ledger) {
  FOR_EACH_REMOVABLE(entry, &ledger->entries) {
    struct fault_record *record = &entry->record;
    if (!entry->shared_id)
      continue;
    struct reader_report readers = shared_ledger_collect(ledger->shared_ledger, entry->shared_id);
    record->history.corrected += readers.corrected;
    record->history.detected += readers.detected;
    record->history.readers = max_u64(record->history.readers, readers.count);
    if (readers.first_ns)
      ledger_record_detection(ledger, entry, readers.first_ns);
    if (readers.used_step && !entry->used) {
      record->used_step = readers.used_step;
      record->history.silent = max_u64(record->history.silent, 1);
      entry->used = true;
    }
    if (readers.released)
      entry->shared_id = 0;
    ledger_journal_if_changed(ledger, entry);
    ledger_close_if_decided(ledger, entry);
  }
}

static bool lies_in_memory(const struct ledger_entry *entry) {
  return entry->wrong_pages > 0 || entry->shared_id;
}

bool ledger_has_struck_words(const struct ledger *ledger) {
  const struct ledger_entry *entry = NULL;
  LIST_FOREACH(entry, &ledger->entries, link) {
    if (lies_in_memory(entry))
      return true;
  }
  return false;
}

bool ledger_has_open_transient(const struct ledger *ledger) {
  const struct ledger_entry *entry = NULL;
  LIST_FOREACH(entry, &ledger->entries, link)
  if (!entry->record.fault.permanent && lies_in_memory(entry))
    return true;
  return false;
}
