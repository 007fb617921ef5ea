#include "fault/inject/shared_ledger.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/numbers.h"

/* Id 0 means no fault. When all the ids are in use, new faults share one that nobody collects. */
enum { SHARED_FAULT_IDS = 1 << 14, OVERFLOW_ID = SHARED_FAULT_IDS - 1 };

struct shared_fault {
  bool in_use; /* only the writer uses this and `published` */
  uint64_t published;
  _Atomic uint64_t corrected, detected, first_ns, used_step;
  _Atomic uint64_t met_by, read_uncommitted; /* a bit for each reader */
};

struct shared_page {
  _Alignas(PAGE_BYTES) uint8_t original[PAGE_BYTES];
  _Atomic uint16_t ids[LEDGER_SLOTS];
};

void shared_ledger_allocate(struct shared_ledger *shared_ledger, uint64_t region_bytes, int reader,
                            struct arena *arena) {
  uint64_t pages = divide_up(region_bytes, PAGE_BYTES);
  *shared_ledger = (struct shared_ledger){.reader_bit = reader ? UINT64_C(1) << reader % 64 : 0,
                                          .region_bytes = region_bytes};
  shared_ledger->pages = arena_alloc(arena, pages, sizeof *shared_ledger->pages);
  shared_ledger->published = arena_alloc(arena, pages, sizeof *shared_ledger->published);
  shared_ledger->faults = arena_alloc(arena, SHARED_FAULT_IDS, sizeof *shared_ledger->faults);
  shared_ledger->head = arena_alloc(arena, 1, sizeof *shared_ledger->head);
}

uint16_t shared_ledger_add_fault(struct shared_ledger *shared_ledger) {
  for (int tries = 1; tries < OVERFLOW_ID; tries++) {
    shared_ledger->last_id = 1 + shared_ledger->last_id % (OVERFLOW_ID - 1);
    struct shared_fault *fault = &shared_ledger->faults[shared_ledger->last_id];
    if (!fault->in_use) {
      *fault = (struct shared_fault){.in_use = true};
      return shared_ledger->last_id;
    }
  }
  return OVERFLOW_ID;
}

static _Atomic uint16_t *id_at(const struct shared_ledger *shared_ledger, uint64_t offset) {
  return &shared_ledger->pages[offset / PAGE_BYTES].ids[ledger_slot(offset)];
}

static uint8_t *original_at(const struct shared_ledger *shared_ledger, uint64_t offset) {
  return shared_ledger->pages[offset / PAGE_BYTES].original + offset % PAGE_BYTES;
}

/* Returns the first published slot from `at` on, or else `end`. It does not touch the pages that
 * have none, so they take no memory. */
static uint64_t next_published(const struct shared_ledger *shared_ledger, uint64_t at,
                               uint64_t end) {
  while (at < end && !(shared_ledger->published[at / PAGE_BYTES] && *id_at(shared_ledger, at)))
    at = shared_ledger->published[at / PAGE_BYTES] ? at + LEDGER_SLOT_BYTES
                                                   : round_up(at + 1, PAGE_BYTES);
  return min_u64(at, end);
}

/* A word that is struck again keeps its original, and passes to the later fault. */
void shared_ledger_publish(struct shared_ledger *shared_ledger, uint16_t id, uint64_t offset,
                           const uint8_t *original, uint64_t bytes) {
  for (uint64_t at = offset; at < offset + bytes; at += LEDGER_SLOT_BYTES) {
    uint16_t before = *id_at(shared_ledger, at);
    if (before) {
      shared_ledger->faults[before].published--;
    } else {
      memcpy(original_at(shared_ledger, at), original + (at - offset), LEDGER_SLOT_BYTES);
      shared_ledger->published[at / PAGE_BYTES]++;
      shared_ledger->head->published++;
    }
    shared_ledger->faults[id].published++;
    *id_at(shared_ledger, at) = id;
  }
  atomic_thread_fence(memory_order_seq_cst); /* readers must see this before the wrong bits */
}

bool shared_ledger_withdraw(struct shared_ledger *shared_ledger, uint64_t offset, uint64_t bytes) {
  uint64_t before = shared_ledger->head->published;
  for (uint64_t at = offset;
       shared_ledger->head->published &&
       (at = next_published(shared_ledger, at, offset + bytes)) < offset + bytes;) {
    shared_ledger->faults[atomic_exchange(id_at(shared_ledger, at), 0)].published--;
    shared_ledger->head->published--;
    if (--shared_ledger->published[at / PAGE_BYTES] == 0 &&
        sysconf(_SC_PAGESIZE) <= (long)sizeof *shared_ledger->pages)
      madvise(&shared_ledger->pages[at / PAGE_BYTES], sizeof *shared_ledger->pages, MADV_REMOVE);
  }
  return shared_ledger->head->published < before;
}

struct reader_report shared_ledger_collect(struct shared_ledger *shared_ledger, uint16_t id) {
  struct shared_fault *fault = &shared_ledger->faults[id];
  if (id == OVERFLOW_ID)
    return (struct reader_report){.released = true};
  fault->in_use = fault->published > 0;
  return (struct reader_report){.corrected = atomic_exchange(&fault->corrected, 0),
                                .detected = atomic_exchange(&fault->detected, 0),
                                .first_ns = fault->first_ns,
                                .used_step = atomic_exchange(&fault->used_step, 0),
                                .count = (uint64_t)__builtin_popcountll(fault->met_by),
                                .released = !fault->in_use};
}

static void set_if_first(_Atomic uint64_t *field, uint64_t value) {
  atomic_compare_exchange_strong(field, &(uint64_t){0}, value);
}

bool shared_ledger_record_finding(struct shared_ledger *shared_ledger,
                                  const struct detected_error *finding) {
  uint64_t end = finding->span.offset + finding->span.bytes;
  atomic_thread_fence(memory_order_acquire);
  uint64_t at = next_published(shared_ledger, finding->span.offset, end);
  if (at == end)
    return false;
  struct shared_fault *fault = &shared_ledger->faults[*id_at(shared_ledger, at)];
  fault->met_by |= shared_ledger->reader_bit;
  fault->corrected += finding->state == WORD_CORRECTED;
  fault->detected += finding->state == WORD_UNCORRECTABLE;
  set_if_first(&fault->first_ns, finding->found_ns);
  return true;
}

bool shared_ledger_check_load(struct shared_ledger *shared_ledger, uint64_t offset, uint64_t bytes,
                              const uint8_t *delivered) {
  bool wrong = false;
  atomic_thread_fence(memory_order_acquire);
  for (uint64_t at = offset;
       (at = next_published(shared_ledger, at, offset + bytes)) < offset + bytes;
       at += LEDGER_SLOT_BYTES) {
    if (memcmp(delivered + (at - offset), original_at(shared_ledger, at), LEDGER_SLOT_BYTES) != 0) {
      struct shared_fault *fault = &shared_ledger->faults[*id_at(shared_ledger, at)];
      fault->met_by |= shared_ledger->reader_bit;
      fault->read_uncommitted |= shared_ledger->reader_bit;
      wrong = true;
    }
  }
  return wrong;
}

void shared_ledger_end_work(struct shared_ledger *shared_ledger, bool kept, uint64_t step) {
  for (struct shared_fault *fault = shared_ledger->faults;
       fault < shared_ledger->faults + SHARED_FAULT_IDS; fault++) {
    if (fault->read_uncommitted & shared_ledger->reader_bit) {
      fault->read_uncommitted &= ~shared_ledger->reader_bit;
      set_if_first(&fault->used_step, kept ? step : 0);
    }
  }
}
