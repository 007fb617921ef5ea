#include "fault/inject/ledger.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

struct ledger_entry {
  struct fault fault;
  struct history history;
  uint64_t struck_ns;
  bool decoded; /* the decoder claimed to have corrected it, rightly or not */
  bool doubted; /* see ledger.doubts */
  bool gone;    /* corrected or overwritten: the word no longer holds it */
  uint8_t original[];
};

static const struct history unstruck = {.struck_s = NAN, .detected_s = NAN};

bool ledger_open(struct ledger *ledger, const char *folder, int rank, struct error *error) {
  *ledger = (struct ledger){.rank = rank};
  return json_log_open(&ledger->journal, journal_path(folder, rank).text, error);
}

static void record(struct ledger *ledger, const struct fault *fault, const struct history *history,
                   enum outcome outcome) {
  journal_append(&ledger->journal, ledger->rank, fault, history, outcome);
  if (outcome != OUTCOME_COUNT)
    ledger->counts.outcomes[outcome]++;
}

void ledger_plan(struct ledger *ledger, const struct fault *fault, bool ahead) {
  ledger->counts.planned++;
  if (ahead)
    record(ledger, fault, &unstruck, OUTCOME_COUNT);
}

void ledger_miss(struct ledger *ledger, const struct fault *fault) {
  record(ledger, fault, &unstruck, OUTCOME_NOT_INJECTED);
}

/* The position of the first entry at or after a place. */
static size_t seek(const struct ledger *ledger, enum region_id region, uint64_t offset) {
  size_t low = 0;
  for (size_t high = ledger->open_count; low < high;) {
    size_t middle = (low + high) / 2;
    const struct fault *fault = &ledger->open[middle]->fault;
    if (fault->region < region || (fault->region == region && fault->offset < offset))
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

static bool lies_before(const struct ledger *ledger, size_t at, enum region_id region,
                        uint64_t end) {
  return at < ledger->open_count && ledger->open[at]->fault.region == region &&
         ledger->open[at]->fault.offset < end;
}

static bool make_room(struct ledger *ledger) {
  if (ledger->open_count < ledger->capacity)
    return true;
  size_t capacity = 2 * ledger->capacity + 16;
  struct ledger_entry **open = realloc(ledger->open, capacity * sizeof(struct ledger_entry *));
  if (open) {
    ledger->open = open;
    ledger->capacity = capacity;
  }
  return open != NULL;
}

bool ledger_strike(struct ledger *ledger, const struct fault *fault, const struct region *region) {
  size_t word_bytes = region->code->word_bytes;
  struct ledger_entry *entry = make_room(ledger) ? malloc(sizeof *entry + word_bytes) : NULL;
  if (!entry) {
    ledger_miss(ledger, fault);
    return fail_memory(&ledger->journal.error);
  }
  *entry = (struct ledger_entry){.fault = *fault, .history = unstruck, .struck_ns = clock_now_ns()};
  entry->history.struck_s = clock_seconds(entry->struck_ns - ledger->origin_ns);
  /* If the word has been struck already, what it holds now is not the original. */
  const uint8_t *original = region->data + fault->offset;
  size_t at = seek(ledger, fault->region, fault->offset);
  for (; lies_before(ledger, at, fault->region, fault->offset + 1); at++)
    original = ledger->open[at]->gone ? original : ledger->open[at]->original;
  memcpy(entry->original, original, word_bytes);
  memmove(ledger->open + at + 1, ledger->open + at,
          (ledger->open_count++ - at) * sizeof(struct ledger_entry *));
  ledger->open[at] = entry;
  ledger->struck++;
  record(ledger, fault, &entry->history, OUTCOME_COUNT);
  return true;
}

static enum outcome outcome_of(const struct ledger_entry *entry) {
  if (entry->history.silent)
    return OUTCOME_SILENT;
  if (entry->history.detected)
    return entry->gone ? OUTCOME_RECOVERED : OUTCOME_FATAL;
  if (entry->history.corrected)
    return OUTCOME_CORRECTED;
  return entry->gone ? OUTCOME_OVERWRITTEN : OUTCOME_LATENT;
}

/* Closes the entries from `first` to `end` that nothing more can happen to, or all of them. */
static void close_entries(struct ledger *ledger, size_t first, size_t end, bool all) {
  size_t kept = first;
  for (size_t at = first; at < end; at++) {
    struct ledger_entry *entry = ledger->open[at];
    if (all || entry->history.silent || (entry->gone && !entry->doubted)) {
      record(ledger, &entry->fault, &entry->history, outcome_of(entry));
      free(entry);
    } else {
      ledger->open[kept++] = entry;
    }
  }
  if (kept < end)
    memmove(ledger->open + kept, ledger->open + end,
            (ledger->open_count - end) * sizeof(struct ledger_entry *));
  ledger->open_count -= end - kept;
}

static void after_load(struct ledger *ledger, struct ledger_entry *entry,
                       const struct region *region, const uint8_t *delivered_word) {
  size_t bytes = region->code->word_bytes;
  if (delivered_word && !entry->doubted && memcmp(delivered_word, entry->original, bytes) != 0) {
    entry->doubted = true;
    ledger->doubts++;
  }
  if (entry->decoded && memcmp(region->data + entry->fault.offset, entry->original, bytes) == 0)
    entry->history.corrected = entry->gone = true;
}

void ledger_observe(struct ledger *ledger, const struct region *region, enum moment moment,
                    uint64_t offset, uint64_t bytes, const uint8_t *delivered) {
  size_t first = seek(ledger, region->id, offset);
  size_t at = first;
  for (; lies_before(ledger, at, region->id, offset + bytes); at++) {
    struct ledger_entry *entry = ledger->open[at];
    if (moment == AFTER_STORE)
      entry->gone = true;
    else if (!entry->gone)
      after_load(ledger, entry, region,
                 delivered ? delivered + (entry->fault.offset - offset) : NULL);
  }
  close_entries(ledger, first, at, false);
}

bool ledger_notice(struct ledger *ledger, const struct finding *finding) {
  bool explained = false;
  for (size_t at = seek(ledger, finding->region, finding->offset);
       lies_before(ledger, at, finding->region, finding->offset + 1); at++) {
    struct ledger_entry *entry = ledger->open[at];
    if (entry->gone)
      continue;
    if (isnan(entry->history.detected_s)) {
      entry->history.detected_s = clock_seconds(finding->found_ns - ledger->origin_ns);
      histogram_add(&ledger->latency_ns, finding->found_ns - entry->struck_ns);
    }
    entry->decoded |= finding->state == WORD_CORRECTED;
    entry->history.detected |= finding->state == WORD_UNCORRECTABLE;
    explained = true;
  }
  return explained;
}

void ledger_settle(struct ledger *ledger, bool kept) {
  if (ledger->doubts == 0)
    return;
  for (size_t at = 0; at < ledger->open_count; at++) {
    ledger->open[at]->history.silent = kept && ledger->open[at]->doubted;
    ledger->open[at]->doubted = false;
  }
  ledger->doubts = 0;
  close_entries(ledger, 0, ledger->open_count, false);
}

void ledger_close(struct ledger *ledger) {
  close_entries(ledger, 0, ledger->open_count, true);
  free(ledger->open);
  ledger->open = NULL;
  ledger->capacity = 0;
  json_log_close(&ledger->journal);
}
