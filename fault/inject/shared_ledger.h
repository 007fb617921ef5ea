/* The part of the ledger that lies in shared memory when several ranks map one copy of the weights.
 *
 * One rank, the writer, stores to that copy and injects its faults. Before changing a word, it
 * publishes the original bits and the fault's id here, until the word is next stored. The other
 * ranks, the readers, compare their loads and findings with the published words, and add what they
 * saw to the fault's counters. Stores never overlap readers' loads, so nothing needs a lock. */
#pragma once

#include "memory/region.h"

/* The ledger tracks a page in slots as large as the smallest codeword. */
enum { LEDGER_SLOT_BYTES = 8, LEDGER_SLOTS = PAGE_BYTES / LEDGER_SLOT_BYTES };
static inline size_t ledger_slot(uint64_t offset) {
  return offset % PAGE_BYTES / LEDGER_SLOT_BYTES;
}

/* The shared memory that each page with a wrong word needs. */
enum { SHARED_LEDGER_PAGE_BYTES = 2 * PAGE_BYTES };

struct shared_header {
  _Atomic bool armed; /* the writer has faults; until then readers need not watch their loads */
  uint64_t published; /* slots in all; only the writer uses this */
};

struct shared_ledger {
  struct shared_header *head;  /* NULL if the weights are not shared */
  struct shared_fault *faults; /* by id */
  _Atomic uint16_t *published; /* the number of published slots in each page */
  struct shared_page *pages;
  uint64_t reader_bit; /* identifies this reader; 0 in the writer */
  uint64_t region_bytes;
  uint16_t last_id;
};

/* `reader` is 0 for the writer. The arena must map a file, where untouched pages take no room. */
void shared_ledger_allocate(struct shared_ledger *shared_ledger, uint64_t region_bytes, int reader,
                            struct arena *arena);

/* For the writer: gets an id for a fault, and publishes a word that it is about to strike. */
uint16_t shared_ledger_add_fault(struct shared_ledger *shared_ledger);
void shared_ledger_publish(struct shared_ledger *shared_ledger, uint16_t id, uint64_t offset,
                           const uint8_t *original, uint64_t bytes);

/* For the writer, after a store: withdraws the span's words. Returns whether there were any. */
bool shared_ledger_withdraw(struct shared_ledger *shared_ledger, uint64_t offset, uint64_t bytes);

/* For the writer: what readers have seen of a fault since the last call. */
struct reader_report {
  uint64_t corrected, detected;
  uint64_t first_ns;  /* the time of the first finding, or 0 */
  uint64_t used_step; /* the first kept step that was given wrong bits, or 0 */
  uint64_t count;     /* of readers that have met the fault so far; at most 64 are told apart */
  bool released;      /* the fault has no published words left, so its id is no longer valid */
};
struct reader_report shared_ledger_collect(struct shared_ledger *shared_ledger, uint16_t id);

/* For a reader: returns whether a published word explains the finding. */
bool shared_ledger_record_finding(struct shared_ledger *shared_ledger,
                                  const struct detected_error *finding);

/* For a reader: returns whether a load delivered wrong bits. They count as used if the next
 * shared_ledger_end_work() says that the work was kept. */
bool shared_ledger_check_load(struct shared_ledger *shared_ledger, uint64_t offset, uint64_t bytes,
                              const uint8_t *delivered);
void shared_ledger_end_work(struct shared_ledger *shared_ledger, bool kept, uint64_t step);
