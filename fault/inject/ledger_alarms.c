/* Follows the faults that no code can see, and charges the detectors' alarms to faults. */
#include "base/clock.h"
#include "base/numbers.h"
#include "fault/inject/ledger_internal.h"

void ledger_record_wrong_value(struct ledger *ledger, struct ledger_entry *entry, bool rejected) {
  ledger->read_uncommitted = true;
  if (rejected) {
    entry->rejected = true;
    return;
  }
  entry->read_uncommitted = true;
  if (!entry->record.used_step)
    entry->record.used_step = max_u64(1, ledger->step);
  /* An update outlives its process, in the redundancy. The passes do not. */
  if (entry->record.fault.kind == FAULT_COMPUTE && entry->record.fault.site == SITE_OPTIMIZER)
    ledger_journal_if_changed(ledger, entry);
}

static bool can_be_cause(const struct ledger_entry *entry, enum alarm_cause cause) {
  bool in_this_work = entry->read_uncommitted || entry->rejected;
  if (cause == CAUSE_ARITHMETIC)
    return in_this_work && entry->record.fault.kind == FAULT_COMPUTE;
  return in_this_work || (cause == CAUSE_ANY_USED && entry->is_last_used);
}

bool ledger_record_alarm(struct ledger *ledger, enum alarm_cause cause, const char *detector) {
  bool explained = false;
  struct ledger_entry *entry = NULL;
  LIST_FOREACH(entry, &ledger->entries, link) {
    struct fault_history *history = &entry->record.history;
    if (!can_be_cause(entry, cause))
      continue;
    explained = true;
    ledger_record_detection(ledger, entry, clock_now_ns());
    if (!history->detector[0])
      text_format(history->detector, sizeof history->detector, "%s", detector);
  }
  return explained;
}

void ledger_record_failed_replay(struct ledger *ledger, enum alarm_cause cause) {
  struct ledger_entry *entry = NULL;
  LIST_FOREACH(entry, &ledger->entries, link) {
    entry->needs_restore |= can_be_cause(entry, cause);
  }
}

void ledger_abandon_passes(struct ledger *ledger) {
  struct ledger_entry *entry = NULL;
  LIST_FOREACH(entry, &ledger->entries, link) {
    const struct fault *fault = &entry->record.fault;
    bool in_update = fault->kind == FAULT_COMPUTE && fault->site == SITE_OPTIMIZER;
    if (fault_is_in_flight(fault->kind) && !in_update)
      entry->read_uncommitted = false;
  }
}
