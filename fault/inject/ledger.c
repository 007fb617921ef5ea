#include "fault/inject/ledger.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "memory/device/host_view.h"

struct ledger_entry {
  struct fault_record record;
  uint64_t struck_ns;
  uint64_t marks;
  uint16_t ticket;             /* while borrowers can meet its words */
  bool held;                   /* by the injector, which may strike more words */
  bool doubted;                /* see ledger.doubts */
  bool used;                   /* wrong bits were read by work that was kept */
  bool unrepaired;             /* a word was still wrong and detected at the end */
  bool doomed;                 /* see ledger_doom() */
  bool remains;                /* a word was still wrong at the end */
  struct fault_record written; /* its last line */
  LIST_ENTRY(ledger_entry) link;
};

/* The states of a struck word. It has none once it is right again. */
enum { WRONG = 1, DECODED = 2, DETECTED = 4, PASSED = 8, READ = 16 };

/* One fault's words in one page. They are indexed by offset over 8, the least size of a word. */
enum { SLOT_BYTES = 8, SLOTS = PAGE_BYTES / SLOT_BYTES };
struct mark {
  struct ledger_entry *entry;
  struct mark *next;
  uint64_t wrong_words;
  uint8_t states[SLOTS];
};

struct shadow {
  struct shadow **place; /* in ledger.pages */
  LIST_ENTRY(shadow) link;
  struct mark *marks;
  uint8_t original[PAGE_BYTES]; /* meaningful only for words that a mark has */
};

static struct fault_record unstruck(const struct fault *fault, enum outcome outcome) {
  return (struct fault_record){*fault, {.struck_s = NAN, .detected_s = NAN}, outcome, 0};
}

bool ledger_open(struct ledger *ledger, const char *folder, uint64_t launch, int rank,
                 struct error *error) {
  return json_log_open(&ledger->lasting, journal_lasting_path(folder, rank).text, error) &&
         json_log_open(&ledger->journal, journal_path(folder, launch, rank).text, error);
}

static void write_down(struct ledger *ledger, const struct fault_record *record, bool open) {
  bool lasting = record->fault.permanent && isfinite(record->history.struck_s);
  if (!ledger->journal.opened)
    return;

  json_log_append(lasting ? &ledger->lasting : &ledger->journal,
                  journal_entry(record, ledger->epoch, open || lasting));
  if (ledger->lasting.error.code != CODE_OK)
    ledger->journal.error = ledger->lasting.error;
}

static void count_outcome(struct ledger *ledger, const struct fault_record *record) {
  ledger->last = *record;
  ledger->last.outcome = record->used_step ? OUTCOME_SILENT : record->outcome;
  ledger->counts.outcomes[ledger->last.outcome]++;
  if (record->used_step && record->outcome == OUTCOME_FATAL)
    ledger->counts.silent_due++;
}

/* Leaving silence aside. */
static enum outcome outcome_of(const struct ledger_entry *entry) {
  const struct fault *fault = &entry->record.fault;
  const struct log_series *history = &entry->record.history;
  if (fault->kind == FAULT_KILL || fault->kind == FAULT_HANG)
    return OUTCOME_FATAL;
  if (history->detected)
    return entry->unrepaired ? OUTCOME_FATAL : OUTCOME_RECOVERED;
  if (history->corrected)
    return OUTCOME_CORRECTED;
  return entry->remains || fault->permanent ? OUTCOME_LATENT : OUTCOME_OVERWRITTEN;
}

/* This process may die at any moment, so what must outlive it is written as soon as it is known. */
static void write_if_changed(struct ledger *ledger, struct ledger_entry *entry) {
  struct fault_record *record = &entry->record;
  record->outcome = outcome_of(entry);
  if (record->used_step == entry->written.used_step &&
      (!record->fault.permanent || record->outcome == entry->written.outcome))
    return;
  entry->written = *record;
  write_down(ledger, record, true);
}

void ledger_plan(struct ledger *ledger, const struct fault *fault, bool ahead) {
  ledger->counts.planned++;
  struct fault_record record = unstruck(fault, OUTCOME_NOT_INJECTED);
  if (ahead)
    write_down(ledger, &record, true);
}

void ledger_miss(struct ledger *ledger, const struct fault *fault, bool for_good) {
  struct fault_record record = unstruck(fault, OUTCOME_NOT_INJECTED);
  write_down(ledger, &record, !for_good);
  count_outcome(ledger, &record);
}

static void *allocate(struct ledger *ledger, size_t count, size_t size) {
  void *memory = calloc(count, size);
  if (!memory)
    error_set(&ledger->journal.error, CODE_SYSTEM, "out of memory for the ledger");
  return memory;
}

static struct ledger_entry *open_entry(struct ledger *ledger, const struct fault_record *record) {
  struct ledger_entry *entry = allocate(ledger, 1, sizeof *entry);
  if (!entry)
    return NULL;
  *entry =
      (struct ledger_entry){.record = *record,
                            .struck_ns = ledger->origin_ns + clock_ns_of(record->history.struck_s),
                            .held = true,
                            .used = record->used_step > 0};
  entry->record.outcome = outcome_of(entry);
  entry->written = entry->record;
  LIST_INSERT_HEAD(&ledger->entries, entry, link);
  return entry;
}

struct ledger_entry *ledger_strike(struct ledger *ledger, const struct fault *fault) {
  struct fault_record record = unstruck(fault, OUTCOME_NOT_INJECTED);
  record.history.struck_s = clock_seconds(clock_now_ns() - ledger->origin_ns);
  struct ledger_entry *entry = open_entry(ledger, &record);
  ledger->struck += entry != NULL;
  if (entry)
    write_down(ledger, &entry->record, true);
  else
    ledger_miss(ledger, fault, true);
  return entry;
}

struct ledger_entry *ledger_revive(struct ledger *ledger, const struct fault_record *record) {
  ledger->counts.planned++;
  return open_entry(ledger, record);
}

static struct shadow *find_shadow(const struct ledger *ledger, enum region_id region,
                                  uint64_t offset) {
  return ledger->pages[region] ? ledger->pages[region][offset / PAGE_BYTES] : NULL;
}

static struct bits word_at(const struct region *region, uint64_t offset) {
  return view_of(region, offset, region->code->word_bytes, TO_READ);
}

static struct shadow *make_shadow(struct ledger *ledger, const struct region *region,
                                  uint64_t offset) {
  struct shadow ***pages = &ledger->pages[region->id];
  struct shadow *shadow = find_shadow(ledger, region->id, offset);
  if (!*pages)
    *pages = allocate(ledger, divide_up(region->bytes, PAGE_BYTES), sizeof(struct shadow *));
  if (shadow || !*pages || !(shadow = allocate(ledger, 1, sizeof *shadow)))
    return shadow;
  shadow->place = &(*pages)[offset / PAGE_BYTES];
  *shadow->place = shadow;
  LIST_INSERT_HEAD(&ledger->shadows, shadow, link);
  return shadow;
}

bool ledger_taint(struct ledger *ledger, struct ledger_entry *entry, const struct region *region,
                  uint64_t offset) {
  struct shadow *shadow = make_shadow(ledger, region, offset);
  size_t slot = offset % PAGE_BYTES / SLOT_BYTES;
  struct mark *mine = NULL;
  bool already_wrong = false;
  for (struct mark *mark = shadow ? shadow->marks : NULL; mark; mark = mark->next) {
    mine = mark->entry == entry ? mark : mine;
    already_wrong |= mark->states[slot] != 0;
  }
  if (shadow && !mine && (mine = allocate(ledger, 1, sizeof *mine))) {
    mine->entry = entry;
    mine->next = shadow->marks;
    shadow->marks = mine;
    entry->marks++;
  }
  if (!mine || mine->states[slot])
    return mine != NULL;
  if (!already_wrong)
    memcpy(shadow->original + offset % PAGE_BYTES, word_at(region, offset).data,
           region->code->word_bytes);
  ledger->counts.collisions += already_wrong && !entry->record.history.collided;
  entry->record.history.collided |= already_wrong;
  if (region->sharing == SHARING_WRITER) {
    entry->ticket = entry->ticket ? entry->ticket : board_issue(ledger->board);
    board_post(ledger->board, entry->ticket, offset, shadow->original + offset % PAGE_BYTES,
               region->code->word_bytes);
  }
  mine->states[slot] = WRONG;
  mine->wrong_words++;
  return true;
}

uint8_t ledger_wrong_bits(const struct ledger *ledger, const struct region *region,
                          uint64_t offset) {
  const struct shadow *shadow = find_shadow(ledger, region->id, offset);
  uint64_t into = offset % region->code->word_bytes;
  size_t slot = (offset - into) % PAGE_BYTES / SLOT_BYTES;
  for (const struct mark *mark = shadow ? shadow->marks : NULL; mark; mark = mark->next)
    if (mark->states[slot])
      return shadow->original[offset % PAGE_BYTES] ^ word_at(region, offset - into).data[into];
  return 0;
}

static void close_if_over(struct ledger *ledger, struct ledger_entry *entry) {
  if (entry->held || entry->doubted || entry->doomed || ledger->restoring || entry->marks > 0 ||
      entry->ticket)
    return;
  entry->record.outcome = outcome_of(entry);
  write_down(ledger, &entry->record, ledger->closing && entry->remains);
  count_outcome(ledger, &entry->record);
  LIST_REMOVE(entry, link);
  free(entry);
}

void ledger_release(struct ledger *ledger, struct ledger_entry *entry) {
  entry->held = false;
  close_if_over(ledger, entry);
}

static void note_detection(struct ledger *ledger, struct ledger_entry *entry, uint64_t found_ns) {
  struct log_series *history = &entry->record.history;
  if (isnan(history->detected_s))
    histogram_add(&ledger->latency_ns, found_ns - entry->struck_ns);
  history->detected_s = fmin(history->detected_s, clock_seconds(found_ns - ledger->origin_ns));
}

/* Enters what borrowers have seen of our faults. */
static void hear_borrowers(struct ledger *ledger) {
  for (struct ledger_entry *entry = LIST_FIRST(&ledger->entries), *next = NULL; entry;
       entry = next) {
    struct fault_record *record = &entry->record;
    next = LIST_NEXT(entry, link);
    if (!entry->ticket)
      continue;
    struct sightings seen = board_collect(ledger->board, entry->ticket);
    record->history.corrected += seen.corrected;
    record->history.detected += seen.detected;
    record->history.borrowers = max_u64(record->history.borrowers, (uint64_t)seen.borrowers);
    if (seen.first_ns)
      note_detection(ledger, entry, seen.first_ns);
    if (seen.used_step && !entry->used) {
      record->used_step = seen.used_step;
      record->history.silent += record->history.silent == 0;
      entry->used = true;
    }
    entry->ticket = seen.over ? 0 : entry->ticket;
    write_if_changed(ledger, entry);
    close_if_over(ledger, entry);
  }
}

static void forget_word(struct mark *mark, size_t slot) {
  mark->wrong_words -= mark->states[slot] != 0;
  mark->states[slot] = 0;
}

/* Frees the marks that have no words left, and then the shadow if it has no marks. */
static void tidy(struct ledger *ledger, struct shadow *shadow) {
  for (struct mark **link = &shadow->marks; *link;) {
    struct mark *mark = *link;
    if (mark->wrong_words > 0) {
      link = &mark->next;
      continue;
    }
    *link = mark->next;
    mark->entry->marks--;
    close_if_over(ledger, mark->entry);
    free(mark);
  }
  if (!shadow->marks) {
    *shadow->place = NULL;
    LIST_REMOVE(shadow, link);
    free(shadow);
  }
}

/* Whether a decoder would take the word as it now stands for clean. */
static bool looks_clean(const struct region *region, uint64_t offset) {
  const struct code *code = region->code;
  uint8_t word[GRANULE_BYTES];
  uint8_t check[MAX_CHECK_BYTES];
  uint64_t syndrome = 0;
  memcpy(word, word_at(region, offset).data, code->word_bytes);
  memcpy(check, word_at(region, offset).check, code->check_bytes);
  return !code->decode || code->decode(word, check, &syndrome) == WORD_CLEAN;
}

/* `delivered` is the word as a reader got it, AS_STORED, or NULL if none did. */
static void after_read(struct ledger *ledger, struct mark *mark, const uint8_t *original,
                       const struct region *region, uint64_t offset, const uint8_t *delivered) {
  size_t slot = offset % PAGE_BYTES / SLOT_BYTES;
  size_t bytes = region->code->word_bytes;
  uint8_t *state = &mark->states[slot];
  struct log_series *history = &mark->entry->record.history;
  bool unchanged = memcmp(word_at(region, offset).data, original, bytes) == 0;
  if (delivered == AS_STORED ? !unchanged && region_is_clean(region, offset)
                             : delivered && memcmp(delivered, original, bytes) != 0) {
    *state |= READ;
    ledger->doubts = mark->entry->doubted = true;
    if (!mark->entry->record.used_step)
      mark->entry->record.used_step = max_u64(1, ledger->step);
  }
  if (*state & DETECTED)
    return;
  if (unchanged) {
    history->corrected += (*state & DECODED) != 0;
    if (*state & DECODED)
      forget_word(mark, slot);
  } else if (!(*state & PASSED) && looks_clean(region, offset)) {
    *state |= PASSED;
    history->silent++;
  }
}

void ledger_observe(struct ledger *ledger, const struct region *region, enum moment moment,
                    uint64_t offset, uint64_t bytes, const uint8_t *delivered) {
  if (region->sharing == SHARING_READER && delivered)
    ledger->misled |= board_witness(ledger->board, offset, bytes, delivered);
  if (region->sharing == SHARING_WRITER && moment == AFTER_STORE &&
      board_withdraw(ledger->board, offset, bytes))
    hear_borrowers(ledger);
  for (uint64_t start = offset, end = 0; !LIST_EMPTY(&ledger->shadows) && start < offset + bytes;
       start = end) {
    struct shadow *shadow = find_shadow(ledger, region->id, start);
    end = min_u64(offset + bytes, round_up(start + 1, PAGE_BYTES));
    for (struct mark *mark = shadow ? shadow->marks : NULL; mark; mark = mark->next) {
      for (uint64_t at = start; at < end; at += region->code->word_bytes) {
        size_t slot = at % PAGE_BYTES / SLOT_BYTES;
        if (moment == AFTER_STORE)
          forget_word(mark, slot);
        else if (mark->states[slot])
          after_read(ledger, mark, shadow->original + at % PAGE_BYTES, region, at,
                     delivered && delivered != AS_STORED ? delivered + (at - offset) : delivered);
      }
      write_if_changed(ledger, mark->entry);
    }
    if (shadow)
      tidy(ledger, shadow);
  }
}

static void note_finding(struct ledger *ledger, struct ledger_entry *entry, uint8_t *state,
                         const struct finding *finding) {
  struct log_series *history = &entry->record.history;
  note_detection(ledger, entry, finding->found_ns);
  history->detected += finding->state == WORD_UNCORRECTABLE && !(*state & DETECTED);
  *state |= finding->state == WORD_CORRECTED ? DECODED : DETECTED;
}

bool ledger_notice(struct ledger *ledger, const struct finding *finding) {
  struct span span = finding->span;
  bool explained = span.region == REGION_WEIGHTS && ledger->board && ledger->board->mask &&
                   board_notice(ledger->board, finding);
  for (uint64_t at = span.offset; at < span.offset + span.bytes; at += SLOT_BYTES) {
    const struct shadow *shadow = find_shadow(ledger, span.region, at);
    for (struct mark *mark = shadow ? shadow->marks : NULL; mark; mark = mark->next) {
      uint8_t *state = &mark->states[at % PAGE_BYTES / SLOT_BYTES];
      explained |= *state != 0;
      if (*state)
        note_finding(ledger, mark->entry, state, finding);
    }
  }
  return explained;
}

void ledger_doom(struct ledger *ledger, struct span span) {
  for (uint64_t at = span.offset; at < span.offset + span.bytes; at += SLOT_BYTES) {
    const struct shadow *shadow = find_shadow(ledger, span.region, at);
    for (struct mark *mark = shadow ? shadow->marks : NULL; mark; mark = mark->next)
      mark->entry->doomed |= (mark->states[at % PAGE_BYTES / SLOT_BYTES] & DETECTED) != 0;
  }
}

/* Wrong bits that were kept have become the state, and are watched no longer. */
static void settle_words(struct shadow *shadow, bool kept) {
  for (struct mark *mark = shadow->marks; mark; mark = mark->next) {
    for (size_t slot = 0; mark->entry->doubted && slot < SLOTS; slot++) {
      if (kept && (mark->states[slot] & (READ | DETECTED)) == READ)
        forget_word(mark, slot);
      mark->states[slot] &= (uint8_t)~READ;
    }
  }
}

static void note_use(struct ledger *ledger) {
  ledger->used_step = ledger->used_step ? ledger->used_step : max_u64(1, ledger->step);
}

void ledger_settle(struct ledger *ledger, bool kept) {
  if (ledger->misled)
    board_settle(ledger->board, kept, max_u64(1, ledger->step));
  if (ledger->misled && kept)
    note_use(ledger);
  ledger->misled = false;
  if (ledger->board)
    hear_borrowers(ledger);
  if (!ledger->doubts)
    return;
  ledger->doubts = false;
  for (struct shadow *shadow = LIST_FIRST(&ledger->shadows), *next = NULL; shadow; shadow = next) {
    next = LIST_NEXT(shadow, link);
    settle_words(shadow, kept);
    tidy(ledger, shadow);
  }
  for (struct ledger_entry *entry = LIST_FIRST(&ledger->entries), *next = NULL; entry;
       entry = next) {
    next = LIST_NEXT(entry, link);
    entry->used |= kept && entry->doubted;
    if (kept && entry->doubted)
      note_use(ledger);
    entry->doubted = false;
    entry->record.used_step = entry->used ? entry->record.used_step : 0;
    write_if_changed(ledger, entry);
    close_if_over(ledger, entry);
  }
}

void ledger_begin_restore(struct ledger *ledger) {
  ledger_settle(ledger, false);
  ledger->restoring = true;
}

void ledger_end_restore(struct ledger *ledger, uint64_t step, bool succeeded) {
  ledger_settle(ledger, false);
  ledger->used_step = ledger->used_step <= step ? ledger->used_step : 0;
  ledger->restoring = false;
  for (struct ledger_entry *entry = LIST_FIRST(&ledger->entries), *next = NULL; entry;
       entry = next) {
    next = LIST_NEXT(entry, link);
    entry->used &= entry->record.used_step <= step;
    entry->record.used_step = entry->used ? entry->record.used_step : 0;
    entry->unrepaired |= !succeeded && (entry->doomed || !entry->record.fault.permanent);
    entry->doomed = false;
    close_if_over(ledger, entry);
  }
}

void ledger_conclude(struct ledger *ledger) {
  ledger->restoring = false;
  if (ledger->board && !ledger->board->mask)
    board_withdraw(ledger->board, 0, ledger->board->region_bytes);
  ledger_settle(ledger, false);
  for (struct shadow *shadow = LIST_FIRST(&ledger->shadows), *next = NULL; shadow; shadow = next) {
    next = LIST_NEXT(shadow, link);
    for (struct mark *mark = shadow->marks; mark; mark = mark->next) {
      for (size_t slot = 0; slot < SLOTS; slot++)
        mark->entry->unrepaired |= (mark->states[slot] & DETECTED) != 0;
      mark->entry->remains = true;
      mark->wrong_words = 0;
    }
    tidy(ledger, shadow);
  }
  for (struct ledger_entry *entry = LIST_FIRST(&ledger->entries), *next = NULL; entry;
       entry = next) {
    next = LIST_NEXT(entry, link);
    entry->unrepaired |= entry->doomed;
    entry->doomed = false;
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
  json_log_close(&ledger->lasting);
  json_log_close(&ledger->journal);
}
