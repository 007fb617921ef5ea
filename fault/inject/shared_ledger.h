/* The part of a lender's ledger that its borrowers' ledgers see, in memory that they all map.
 *
 * Only the lender's injector strikes a lent region. Before it changes a word it posts the original,
 * under its fault's ticket, until the word is next stored. A borrower holds what it finds and loads
 * against the posts, and adds to the ticket what it saw. Stores and borrowers' loads never overlap,
 * so nothing needs a lock. */
#ifndef FAULT_INJECT_SHARED_LEDGER_H
#define FAULT_INJECT_SHARED_LEDGER_H

#include "memory/region.h"

/* Ticket 0 is none. Any faults that find no other free go under the last, which nobody reads. */
enum { BOARD_TICKETS = 1 << 14, BOARD_PAGE_BYTES = 2 * PAGE_BYTES };

struct board {
  struct board_head *head; /* NULL where nothing is lent */
  struct board_ticket *tickets;
  _Atomic uint16_t *posts; /* by page, how many words */
  struct board_page *pages;
  uint64_t mask; /* a borrower's bit; 0 for the lender */
  uint64_t region_bytes;
  uint16_t last_ticket;
};

/* The arena must be of a file, in which pages that are not touched take no room. */
void board_allocate(struct board *board, uint64_t region_bytes, int borrower, struct arena *arena);

/* For the lender. Until it arms the board, its borrowers need not watch their loads. */
void board_arm(struct board *board, bool armed);
uint16_t board_issue(struct board *board);
void board_post(struct board *board, uint16_t ticket, uint64_t offset, const uint8_t *original,
                uint64_t bytes);
bool board_withdraw(struct board *board, uint64_t offset,
                    uint64_t bytes); /* whether any was there */

/* What borrowers have seen since it was last asked. A ticket that is `over` has no posts left, and
 * is taken back. */
struct sightings {
  uint64_t corrected, detected;
  uint64_t first_ns;  /* 0 if there was none */
  uint64_t used_step; /* likewise */
  int borrowers;      /* that have met it so far; no more than 64 are told apart */
  bool over;
};
struct sightings board_collect(struct board *board, uint16_t number);

/* For a borrower. The first returns whether a post explains the finding, and the second whether the
 * load gave wrong bits. Those count as used if the work is then settled as kept. */
bool board_is_armed(const struct board *board);
bool board_notice(struct board *board, const struct finding *finding);
bool board_witness(struct board *board, uint64_t offset, uint64_t bytes, const uint8_t *delivered);
void board_settle(struct board *board, bool kept, uint64_t step);

#endif
