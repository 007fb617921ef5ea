/* The cells that a fault strikes, as the DRAM geometry implies, and what it does to them.
 *
 *   bit, double   one or two bits of one codeword
 *   word          one chip's bits of one codeword
 *   column        that chip's bits of the same codeword in each row of its bank
 *   row, bank     that chip's bits of its whole row, or bank
 *   multi-bank    the same of its bank and the next, and of each other with probability 1/2
 *   chip          that chip's bits of every bank
 *   multi-rank    the same lanes in every DRAM rank of its module
 *   pin           one lane of that chip, in every beat of every codeword of its DRAM rank
 *
 * A fault from a FIT table may keep to some of its chip's lanes. `pin` and `multi-rank` are faults
 * of the bus, which an on-die code never sees.
 *
 * A transient fault flips each of its cells with probability 1/2. A permanent one sticks each at a
 * random value. Either way the bits that the fault names are made wrong. */
#pragma once

#include "fault/inject/ledger.h"
#include "memory/dram/geometry.h"

struct footprint {
  struct fault fault;
  const struct dram *dram;
  struct ledger_entry *entry;
  struct dram_cell cell; /* of the codeword that describes the fault */
  uint64_t first, end;   /* the range of physical addresses that can be struck */
};

/* Gives a placed fault its physical address, and the values that make its named bits wrong. */
void footprint_resolve(struct fault *fault, const struct dram *dram, const struct region *region,
                       const struct ledger *ledger);

struct footprint footprint_of(const struct fault *fault, const struct dram *dram,
                              struct ledger_entry *entry);

/* Whether the codeword in this cell has any of the footprint's bits. */
bool footprint_covers(const struct footprint *footprint, struct dram_cell cell);

/* Sets those coordinates of a cell that are the same throughout the footprint. */
void footprint_confine(const struct footprint *footprint, struct dram_cell *cell);

/* What a fault does to one codeword: the bits to flip in its data, and then in its check bytes. */
struct word_flips {
  uint8_t bytes[MAX_CODEWORD_BYTES];
};

/* Works out the flips for the covered codeword at `address`, which now holds `word`. `key` decides
 * the random ones. Returns whether the word counts as struck. */
bool footprint_flips(const struct footprint *footprint, uint64_t address, struct stored_bits word,
                     uint64_t key, struct word_flips *flips);

/* Strikes those cells of the footprint that lie under a span of a region. */
void footprint_apply(const struct footprint *footprint, struct ledger *ledger,
                     struct region *region, uint64_t offset, uint64_t bytes);

/* Returns how many leading bytes of a span certainly have none of the footprint's cells. */
uint64_t footprint_bytes_before(const struct footprint *footprint, const struct region *region,
                                uint64_t offset, uint64_t bytes);

/* Returns the share of a module's pages that a fault of this kind can touch, or 0 if it touches
 * only a few pages. */
double footprint_reach(enum fault_kind kind, const struct dram *dram);
