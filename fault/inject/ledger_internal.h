/* What the ledger's files share. ledger_entries.c keeps an entry for each open fault and journals
 * it. ledger_words.c watches the words that the faults struck. ledger_rollback.c applies what
 * became of the work that read those words. */
#pragma once

#include "fault/inject/ledger.h"

/* A fault that has struck, and whose outcome is not yet final. */
struct ledger_entry {
  struct fault_record record;
  struct fault_record journalled; /* the record as it was last written */
  uint64_t struck_ns;
  uint64_t wrong_pages;
  uint16_t shared_id;    /* in the shared ledger while other ranks can read its words, or 0 */
  bool striking;         /* the injector may strike more words */
  bool read_uncommitted; /* wrong bits were read by work that may yet be discarded */
  bool used;             /* wrong bits were read by work that was kept */
  bool rejected;         /* a detector has thrown out its wrong result, since the last vote */
  bool is_last_used;     /* see ledger.keeps_last_used */
  bool needs_restore;    /* see ledger_require_restore() */
  bool unrepaired;       /* a word was detected as wrong and never repaired */
  bool still_wrong;      /* a word was still wrong at the end */
  LIST_ENTRY(ledger_entry) link;
};

/* Like LIST_FOREACH, but the body may remove and free `item`. */
#define FOR_EACH_REMOVABLE(item, list)                                                             \
  for (__typeof__(LIST_FIRST(list))(item) = LIST_FIRST(list), next_ = NULL;                        \
       (item) && (next_ = LIST_NEXT(item, link), true); (item) = next_)

/* The process may die at any moment, so a change that must outlive it is journalled at once. */
void ledger_journal_if_changed(struct ledger *ledger, struct ledger_entry *entry);

/* Gives the fault its final outcome and frees its entry, unless something can still change it. */
void ledger_close_if_decided(struct ledger *ledger, struct ledger_entry *entry);
void ledger_record_detection(struct ledger *ledger, struct ledger_entry *entry, uint64_t found_ns);

/* Adds to the entries what other ranks have seen of their words in the shared weights. */
void ledger_collect_readers(struct ledger *ledger);

/* Ends the uncommitted reads of wrong words. If the work was `kept`, wrong bits that went
 * undetected have become part of the state, and their words are watched no longer. */
void ledger_end_word_reads(struct ledger *ledger, bool kept);

/* Stops watching all words, and marks the entries of those that are still wrong. */
void ledger_drop_words(struct ledger *ledger);
