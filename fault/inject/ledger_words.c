/* Keeps the original bits of every struck word in a shadow page, and compares each load with them
 * to learn whether the word was corrected, detected, overwritten or silently used. */
#include <stdlib.h>

#include "base/heap.h"
#include "base/invariant.h"
#include "base/numbers.h"
#include "fault/inject/ledger_internal.h"

/* What has happened to a struck word. A word that is right again has no flags. */
enum {
  WORD_STRUCK = 1,
  WORD_DECODED = 2,  /* the decoder reported a correction, rightly or not */
  WORD_DETECTED = 4, /* the decoder reported it as uncorrectable */
  WORD_PASSED = 8,   /* it is wrong, but the decoder takes it for clean */
  WORD_READ = 16,    /* uncommitted work was given its wrong bits */
};

/* The words that one fault has struck in one page. */
struct struck_words {
  struct ledger_entry *entry;
  struct struck_words *next;
  uint64_t count;
  uint8_t states[LEDGER_SLOTS];
};

struct shadow_page {
  struct shadow_page **place; /* the element of ledger.pages that points here */
  LIST_ENTRY(shadow_page) link;
  struct struck_words *faults;
  uint8_t original[PAGE_BYTES]; /* meaningful only for struck words */
};

static struct shadow_page *find_shadow(const struct ledger *ledger, enum region_id region,
                                       uint64_t offset) {
  return ledger->pages[region] ? ledger->pages[region][offset / PAGE_BYTES] : NULL;
}

static struct stored_bits word_at(const struct region *region, uint64_t offset) {
  return region_bits(region, offset, region->code->word_bytes, TO_READ);
}

/* Returns the first of the faults that have struck the page at `offset`, or NULL. */
static struct struck_words *faults_at(const struct ledger *ledger, enum region_id region,
                                      uint64_t offset) {
  const struct shadow_page *shadow = find_shadow(ledger, region, offset);
  return shadow ? shadow->faults : NULL;
}

static struct shadow_page *find_or_add_shadow(struct ledger *ledger, const struct region *region,
                                              uint64_t offset) {
  struct shadow_page ***pages = &ledger->pages[region->id];
  if (!*pages)
    *pages = heap_calloc(divide_up(region->bytes, PAGE_BYTES), sizeof(void *));
  struct shadow_page **place = &(*pages)[offset / PAGE_BYTES];
  if (!*place) {
    *place = heap_calloc(1, sizeof **place);
    (*place)->place = place;
    LIST_INSERT_HEAD(&ledger->shadows, *place, link);
  }
  return *place;
}

static struct struck_words *find_or_add_words(struct shadow_page *shadow,
                                              struct ledger_entry *entry) {
  struct struck_words *words = shadow->faults;
  while (words && words->entry != entry)
    words = words->next;
  if (!words) {
    words = heap_calloc(1, sizeof *words);
    words->entry = entry;
    words->next = shadow->faults;
    shadow->faults = words;
    entry->wrong_pages++;
  }
  return words;
}

static bool is_struck(const struct shadow_page *shadow, uint64_t offset) {
  const struct struck_words *words = shadow->faults;
  while (words && !words->states[ledger_slot(offset)])
    words = words->next;
  return words != NULL;
}

void ledger_taint(struct ledger *ledger, struct ledger_entry *entry, const struct region *region,
                  uint64_t offset) {
  struct shadow_page *shadow = find_or_add_shadow(ledger, region, offset);
  struct struck_words *words = find_or_add_words(shadow, entry);
  if (words->states[ledger_slot(offset)])
    return;
  uint8_t *original = shadow->original + offset % PAGE_BYTES;
  if (!is_struck(shadow, offset)) {
    memcpy(original, word_at(region, offset).data, region->code->word_bytes);
  } else if (!entry->record.history.collided) {
    entry->record.history.collided = true;
    ledger->counts.collisions++;
  }
  if (region->sharing == SHARING_WRITER) {
    if (!entry->shared_id)
      entry->shared_id = shared_ledger_add_fault(ledger->shared_ledger);
    shared_ledger_publish(ledger->shared_ledger, entry->shared_id, offset, original,
                          region->code->word_bytes);
  }
  words->states[ledger_slot(offset)] = WORD_STRUCK;
  words->count++;
}

uint8_t ledger_wrong_bits(const struct ledger *ledger, const struct region *region,
                          uint64_t offset) {
  const struct shadow_page *shadow = find_shadow(ledger, region->id, offset);
  uint64_t into = offset % region->code->word_bytes;
  if (!shadow || !is_struck(shadow, offset - into))
    return 0;
  return shadow->original[offset % PAGE_BYTES] ^ word_at(region, offset - into).data[into];
}

static void forget_word(struct struck_words *words, size_t slot) {
  words->count -= words->states[slot] != 0;
  words->states[slot] = 0;
}

/* Unlinks the faults that have no wrong word left in the page, and frees the page if none
 * remain. */
static void free_if_clean(struct ledger *ledger, struct shadow_page *shadow) {
  for (struct struck_words **link = &shadow->faults; *link;) {
    struct struck_words *words = *link;
    if (words->count > 0) {
      link = &words->next;
      continue;
    }
    *link = words->next;
    INVARIANT(words->entry->wrong_pages > 0);
    words->entry->wrong_pages--;
    ledger_close_if_decided(ledger, words->entry);
    free(words);
  }
  if (!shadow->faults) {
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

/* Updates a struck word after a load or check. `delivered` is the word as the reader got it, or
 * AS_STORED, or NULL if no reader got it. */
static void after_read(struct ledger *ledger, struct struck_words *words, const uint8_t *original,
                       const struct region *region, uint64_t offset, const uint8_t *delivered) {
  size_t slot = ledger_slot(offset);
  size_t bytes = region->code->word_bytes;
  uint8_t *state = &words->states[slot];
  struct fault_history *history = &words->entry->record.history;
  bool unchanged = memcmp(word_at(region, offset).data, original, bytes) == 0;
  bool read_wrong = false;
  if (delivered == AS_STORED)
    read_wrong = !unchanged && region_is_clean(region, offset);
  else if (delivered)
    read_wrong = memcmp(delivered, original, bytes) != 0;
  if (read_wrong) {
    *state |= WORD_READ;
    ledger->read_uncommitted = true;
    words->entry->read_uncommitted = true;
    if (!words->entry->record.used_step)
      words->entry->record.used_step = max_u64(1, ledger->step);
  }
  if (*state & WORD_DETECTED)
    return;
  if (unchanged && (*state & WORD_DECODED)) {
    history->corrected++;
    forget_word(words, slot);
  } else if (!unchanged && !(*state & WORD_PASSED) && looks_clean(region, offset)) {
    *state |= WORD_PASSED;
    history->silent++;
  }
}

uint64_t ledger_unwatched_bytes(const struct ledger *ledger, const struct region *region,
                                uint64_t offset, uint64_t bytes) {
  bool is_reader = region->sharing == SHARING_READER;
  if (LIST_EMPTY(&ledger->shadows) && region->sharing == SHARING_PRIVATE)
    return bytes;
  for (uint64_t at = offset; at < offset + bytes; at = round_up(at + 1, PAGE_BYTES))
    if (is_reader ? ledger->shared_ledger->published[at / PAGE_BYTES] > 0
                  : find_shadow(ledger, region->id, at) != NULL)
      return at - offset;
  return bytes;
}

void ledger_observe(struct ledger *ledger, const struct region *region, enum access_event moment,
                    uint64_t offset, uint64_t bytes, const uint8_t *delivered) {
  if (region->sharing == SHARING_READER && delivered)
    ledger->shared_read_uncommitted |=
        shared_ledger_check_load(ledger->shared_ledger, offset, bytes, delivered);
  bool stored_shared = region->sharing == SHARING_WRITER && moment == AFTER_STORE;
  if (stored_shared && shared_ledger_withdraw(ledger->shared_ledger, offset, bytes))
    ledger_collect_readers(ledger);
  bool has_copy = delivered && delivered != AS_STORED;
  for (uint64_t start = offset, end = 0; !LIST_EMPTY(&ledger->shadows) && start < offset + bytes;
       start = end) {
    struct shadow_page *shadow = find_shadow(ledger, region->id, start);
    end = min_u64(offset + bytes, round_up(start + 1, PAGE_BYTES));
    if (!shadow)
      continue;
    for (struct struck_words *words = shadow->faults; words; words = words->next) {
      for (uint64_t at = start; at < end; at += region->code->word_bytes) {
        size_t slot = ledger_slot(at);
        if (moment == AFTER_STORE)
          forget_word(words, slot);
        else if (words->states[slot])
          after_read(ledger, words, shadow->original + at % PAGE_BYTES, region, at,
                     has_copy ? delivered + (at - offset) : delivered);
      }
      ledger_journal_if_changed(ledger, words->entry);
    }
    free_if_clean(ledger, shadow);
  }
}

bool ledger_record_finding(struct ledger *ledger, const struct detected_error *finding) {
  struct span span = finding->span;
  bool explained = false;
  if (span.region == REGION_WEIGHTS && ledger->shared_ledger && ledger->shared_ledger->reader_bit)
    explained = shared_ledger_record_finding(ledger->shared_ledger, finding);
  for (uint64_t at = span.offset; at < span.offset + span.bytes; at += LEDGER_SLOT_BYTES) {
    for (struct struck_words *words = faults_at(ledger, span.region, at); words;
         words = words->next) {
      uint8_t *state = &words->states[ledger_slot(at)];
      if (!*state)
        continue;
      explained = true;
      ledger_record_detection(ledger, words->entry, finding->found_ns);
      if (finding->state == WORD_UNCORRECTABLE && !(*state & WORD_DETECTED))
        words->entry->record.history.detected++;
      *state |= finding->state == WORD_CORRECTED ? WORD_DECODED : WORD_DETECTED;
    }
  }
  return explained;
}

void ledger_require_restore(struct ledger *ledger, struct span span) {
  for (uint64_t at = span.offset; at < span.offset + span.bytes; at += LEDGER_SLOT_BYTES) {
    for (struct struck_words *words = faults_at(ledger, span.region, at); words;
         words = words->next)
      words->entry->needs_restore |= (words->states[ledger_slot(at)] & WORD_DETECTED) != 0;
  }
}

void ledger_end_word_reads(struct ledger *ledger, bool kept) {
  FOR_EACH_REMOVABLE(shadow, &ledger->shadows) {
    for (struct struck_words *words = shadow->faults; words; words = words->next) {
      for (size_t slot = 0; words->entry->read_uncommitted && slot < LEDGER_SLOTS; slot++) {
        if (kept && (words->states[slot] & (WORD_READ | WORD_DETECTED)) == WORD_READ)
          forget_word(words, slot);
        words->states[slot] &= (uint8_t)~WORD_READ;
      }
    }
    free_if_clean(ledger, shadow);
  }
}

void ledger_drop_words(struct ledger *ledger) {
  FOR_EACH_REMOVABLE(shadow, &ledger->shadows) {
    for (struct struck_words *words = shadow->faults; words; words = words->next) {
      for (size_t slot = 0; slot < LEDGER_SLOTS; slot++)
        words->entry->unrepaired |= (words->states[slot] & WORD_DETECTED) != 0;
      words->entry->still_wrong = true;
      words->count = 0;
    }
    free_if_clean(ledger, shadow);
  }
}
