/* Applies to the open faults what became of the training's work: it was kept, discarded or rolled
 * back, or the run ended. */
#include <stdlib.h>

#include "base/numbers.h"
#include "fault/inject/ledger_internal.h"

static bool any_read_uncommitted(const struct ledger *ledger) {
  const struct ledger_entry *entry = NULL;
  LIST_FOREACH(entry, &ledger->entries, link) {
    if (entry->read_uncommitted)
      return true;
  }
  return false;
}

void ledger_end_work(struct ledger *ledger, bool kept) {
  uint64_t step = max_u64(1, ledger->step);
  bool read_own = ledger->read_uncommitted && any_read_uncommitted(ledger);
  bool read_wrong = read_own || ledger->shared_read_uncommitted;
  if (kept && read_wrong && !ledger->used_step)
    ledger->used_step = step;
  if (ledger->shared_read_uncommitted)
    shared_ledger_end_work(ledger->shared_ledger, kept, step);
  ledger->shared_read_uncommitted = false;
  if (ledger->shared_ledger)
    ledger_collect_readers(ledger);
  if (!ledger->read_uncommitted)
    return;
  ledger->read_uncommitted = false;
  ledger_end_word_reads(ledger, kept);
  FOR_EACH_REMOVABLE(entry, &ledger->entries) {
    entry->used |= kept && entry->read_uncommitted;
    if (kept && read_own && ledger->keeps_last_used)
      entry->is_last_used = entry->read_uncommitted;
    entry->read_uncommitted = entry->rejected = false;
    if (!entry->used)
      entry->record.used_step = 0;
    ledger_journal_if_changed(ledger, entry);
    ledger_close_if_decided(ledger, entry);
  }
}

void ledger_begin_restore(struct ledger *ledger) {
  ledger_end_work(ledger, false);
  ledger->restoring = true;
}

void ledger_end_restore(struct ledger *ledger, uint64_t step, bool succeeded) {
  ledger_end_work(ledger, false);
  if (ledger->used_step > step)
    ledger->used_step = 0;
  ledger->restoring = false;
  FOR_EACH_REMOVABLE(entry, &ledger->entries) {
    if (!entry->used || entry->record.used_step > step) {
      entry->used = entry->is_last_used = false;
      entry->record.used_step = 0;
    }
    bool is_unaffected = entry->record.fault.permanent || entry->is_last_used;
    if (!succeeded && (entry->needs_restore || !is_unaffected))
      entry->unrepaired = true;
    entry->needs_restore = false;
    ledger_close_if_decided(ledger, entry);
  }
}

void ledger_conclude(struct ledger *ledger) {
  ledger->restoring = false;
  if (ledger->shared_ledger && !ledger->shared_ledger->reader_bit)
    shared_ledger_withdraw(ledger->shared_ledger, 0, ledger->shared_ledger->region_bytes);
  ledger_end_work(ledger, false);
  ledger_drop_words(ledger);
  FOR_EACH_REMOVABLE(entry, &ledger->entries) {
    entry->unrepaired |= entry->needs_restore;
    entry->needs_restore = entry->is_last_used = false;
    ledger_release(ledger, entry);
  }
}

void ledger_close(struct ledger *ledger) {
  ledger->closing = true;
  ledger_conclude(ledger);
  for (enum region_id region = 0; region < REGION_COUNT; region++) {
    free(ledger->pages[region]);
    ledger->pages[region] = NULL;
  }
  json_log_close(&ledger->permanent_journal);
  json_log_close(&ledger->journal);
}
