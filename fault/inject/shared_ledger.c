#include "fault/inject/shared_ledger.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/numbers.h"

enum { SLOT_BYTES = 8, SLOTS = PAGE_BYTES / SLOT_BYTES, SPARE_TICKET = BOARD_TICKETS - 1 };

struct board_head {
  _Atomic bool armed;
  uint64_t posts; /* for the lender alone, as are a ticket's first two members */
};

struct board_ticket {
  bool issued;
  uint64_t posts;
  _Atomic uint64_t corrected, detected, first_ns, used_step;
  _Atomic uint64_t met, misled; /* a bit for each borrower */
};

struct board_page {
  _Alignas(PAGE_BYTES) uint8_t original[PAGE_BYTES];
  _Atomic uint16_t tickets[SLOTS];
};

void board_allocate(struct board *board, uint64_t region_bytes, int borrower, struct arena *arena) {
  uint64_t pages = divide_up(region_bytes, PAGE_BYTES);
  *board = (struct board){.mask = borrower ? UINT64_C(1) << borrower % 64 : 0,
                          .region_bytes = region_bytes};
  board->pages = arena_take(arena, pages, sizeof *board->pages);
  board->posts = arena_take(arena, pages, sizeof *board->posts);
  board->tickets = arena_take(arena, BOARD_TICKETS, sizeof *board->tickets);
  board->head = arena_take(arena, 1, sizeof *board->head);
}

void board_arm(struct board *board, bool armed) {
  board->head->armed = armed;
}

bool board_is_armed(const struct board *board) {
  return board->head->armed;
}

uint16_t board_issue(struct board *board) {
  for (int tries = 1; tries < SPARE_TICKET; tries++) {
    board->last_ticket = 1 + board->last_ticket % (SPARE_TICKET - 1);
    struct board_ticket *ticket = &board->tickets[board->last_ticket];
    if (!ticket->issued) {
      *ticket = (struct board_ticket){.issued = true};
      return board->last_ticket;
    }
  }
  return SPARE_TICKET;
}

static _Atomic uint16_t *slot_at(const struct board *board, uint64_t offset) {
  return &board->pages[offset / PAGE_BYTES].tickets[offset % PAGE_BYTES / SLOT_BYTES];
}

static uint8_t *original_at(const struct board *board, uint64_t offset) {
  return board->pages[offset / PAGE_BYTES].original + offset % PAGE_BYTES;
}

/* The first posted slot from `at` on, or else `end`. It reads no page that has none. */
static uint64_t next_post(const struct board *board, uint64_t at, uint64_t end) {
  while (at < end && !(board->posts[at / PAGE_BYTES] && *slot_at(board, at)))
    at = board->posts[at / PAGE_BYTES] ? at + SLOT_BYTES : round_up(at + 1, PAGE_BYTES);
  return min_u64(at, end);
}

/* A word that is struck again keeps its original, and passes to the later fault. */
void board_post(struct board *board, uint16_t ticket, uint64_t offset, const uint8_t *original,
                uint64_t bytes) {
  for (uint64_t at = offset; at < offset + bytes; at += SLOT_BYTES) {
    uint16_t before = *slot_at(board, at);
    if (before) {
      board->tickets[before].posts--;
    } else {
      memcpy(original_at(board, at), original + (at - offset), SLOT_BYTES);
      board->posts[at / PAGE_BYTES]++;
      board->head->posts++;
    }
    board->tickets[ticket].posts++;
    *slot_at(board, at) = ticket;
  }
  atomic_thread_fence(memory_order_seq_cst); /* before the strike */
}

bool board_withdraw(struct board *board, uint64_t offset, uint64_t bytes) {
  uint64_t before = board->head->posts;
  for (uint64_t at = offset;
       board->head->posts && (at = next_post(board, at, offset + bytes)) < offset + bytes;) {
    board->tickets[atomic_exchange(slot_at(board, at), 0)].posts--;
    board->head->posts--;
    if (--board->posts[at / PAGE_BYTES] == 0 && sysconf(_SC_PAGESIZE) <= BOARD_PAGE_BYTES)
      madvise(&board->pages[at / PAGE_BYTES], sizeof *board->pages, MADV_REMOVE);
  }
  return board->head->posts < before;
}

struct sightings board_collect(struct board *board, uint16_t number) {
  struct board_ticket *ticket = &board->tickets[number];
  if (number == SPARE_TICKET)
    return (struct sightings){.over = true};
  ticket->issued = ticket->posts > 0;
  return (struct sightings){atomic_exchange(&ticket->corrected, 0),
                            atomic_exchange(&ticket->detected, 0),
                            ticket->first_ns,
                            atomic_exchange(&ticket->used_step, 0),
                            __builtin_popcountll(ticket->met),
                            !ticket->issued};
}

static void set_if_first(_Atomic uint64_t *field, uint64_t value) {
  atomic_compare_exchange_strong(field, &(uint64_t){0}, value);
}

bool board_notice(struct board *board, const struct finding *finding) {
  uint64_t end = finding->span.offset + finding->span.bytes;
  atomic_thread_fence(memory_order_acquire);
  uint64_t at = next_post(board, finding->span.offset, end);
  if (at == end)
    return false;
  struct board_ticket *ticket = &board->tickets[*slot_at(board, at)];
  ticket->met |= board->mask;
  ticket->corrected += finding->state == WORD_CORRECTED;
  ticket->detected += finding->state == WORD_UNCORRECTABLE;
  set_if_first(&ticket->first_ns, finding->found_ns);
  return true;
}

bool board_witness(struct board *board, uint64_t offset, uint64_t bytes, const uint8_t *delivered) {
  bool misled = false;
  atomic_thread_fence(memory_order_acquire);
  for (uint64_t at = offset; (at = next_post(board, at, offset + bytes)) < offset + bytes;
       at += SLOT_BYTES) {
    if (memcmp(delivered + (at - offset), original_at(board, at), SLOT_BYTES) != 0) {
      struct board_ticket *ticket = &board->tickets[*slot_at(board, at)];
      ticket->met |= board->mask;
      ticket->misled |= board->mask;
      misled = true;
    }
  }
  return misled;
}

void board_settle(struct board *board, bool kept, uint64_t step) {
  for (struct board_ticket *ticket = board->tickets; ticket < board->tickets + BOARD_TICKETS;
       ticket++) {
    if (ticket->misled & board->mask) {
      ticket->misled &= ~board->mask;
      set_if_first(&ticket->used_step, kept ? step : 0);
    }
  }
}
