#include "fault/inject/footprint.h"

#include <math.h>

#include "base/numbers.h"
#include "base/random.h"
#include "memory/region.h"

static uint8_t *byte_of(const struct region *region, uint64_t offset, uint64_t byte,
                        enum access_intent intent) {
  uint64_t word_bytes = region->code->word_bytes;
  struct stored_bits bits = region_bits(region, offset, word_bytes, intent);
  return byte < word_bytes ? bits.data + byte : bits.check + (byte - word_bytes);
}

void footprint_resolve(struct fault *fault, const struct dram *dram, const struct region *region,
                       const struct ledger *ledger) {
  fault->address = region_physical(region, fault->offset);
  for (int i = 0; i < fault->bit_count; i++) {
    uint64_t byte = (uint64_t)fault->bits[i] / 8;
    uint8_t right = *byte_of(region, fault->offset, byte, TO_READ);
    if (byte < dram->word_bytes)
      right ^= ledger_wrong_bits(ledger, region, fault->offset + byte);
    fault->wrong[i] = !(right >> fault->bits[i] % 8 & 1);
  }
}

struct footprint footprint_of(const struct fault *fault, const struct dram *dram,
                              struct ledger_entry *entry) {
  struct footprint footprint = {.fault = *fault,
                                .dram = dram,
                                .entry = entry,
                                .cell = dram_locate(dram, fault->address),
                                .end = UINT64_MAX};
  if (fault->kind <= FAULT_WORD || fault->kind == FAULT_ROW) {
    uint64_t bytes = fault->kind == FAULT_ROW ? dram->row_bytes : dram->word_bytes;
    footprint.first = fault->address - fault->address % bytes;
    footprint.end = footprint.first + bytes;
  }
  return footprint;
}

double footprint_reach(enum fault_kind kind, const struct dram *dram) {
  double per_rank = 1 / (double)dram->shape.ranks;
  double per_bank = per_rank / (double)dram->shape.banks;
  double spread = (double)divide_up(PAGE_BYTES, dram->row_bytes); /* a page may hold several rows */
  const double reach[FAULT_KINDS] = {[FAULT_COLUMN] = per_bank,
                                     [FAULT_BANK] = per_bank,
                                     [FAULT_MULTI_BANK] = per_rank,
                                     [FAULT_CHIP] = per_rank,
                                     [FAULT_MULTI_RANK] = 1};
  return fmin(1, reach[kind] * spread);
}

static bool reaches_bank(const struct footprint *footprint, struct dram_cell cell) {
  const struct dram_cell *home = &footprint->cell;
  enum fault_kind kind = footprint->fault.kind;
  if (cell.module != home->module || (cell.rank != home->rank && kind != FAULT_MULTI_RANK))
    return false;
  if (kind == FAULT_MULTI_BANK && (cell.bank == (home->bank + 1) % footprint->dram->shape.banks ||
                                   random_at(~footprint->fault.id, cell.bank) % 2))
    return true;
  return cell.bank == home->bank || kind == FAULT_CHIP || kind == FAULT_MULTI_RANK;
}

/* Returns a mask of the bits in byte `byte` of a codeword that lie from bit `first` up to `end`. */
static uint8_t bits_between(uint64_t byte, uint64_t first, uint64_t end) {
  uint64_t low = min_u64(8, first - min_u64(first, 8 * byte));
  uint64_t high = min_u64(8, end - min_u64(end, 8 * byte));
  return (uint8_t)((1U << high) - (1U << low));
}

static void strike_word(const struct footprint *footprint, struct ledger *ledger,
                        struct region *region, uint64_t offset, uint64_t address) {
  const struct fault *fault = &footprint->fault;
  const struct dram *dram = footprint->dram;
  bool whole_chip = fault->kind >= FAULT_WORD;
  uint64_t first = whole_chip ? (uint64_t)fault->chip * dram->chip_bits : 0;
  uint64_t end = whole_chip ? min_u64(dram->word_bits, first + dram->chip_bits) : dram->word_bits;
  uint64_t key = random_at(fault->id, address);
  for (uint64_t byte = first / 8; 8 * byte < end; byte++) {
    uint8_t *cell = byte_of(region, offset, byte, TO_ALTER);
    uint8_t pattern = (uint8_t)random_at(key, byte);
    uint8_t random_flips = fault->permanent ? *cell ^ pattern : pattern;
    uint8_t flips = whole_chip ? bits_between(byte, first, end) & random_flips : 0;
    bool claimed = false; /* a named bit counts as struck even if it is already wrong */
    for (int i = 0; address == fault->address && i < fault->bit_count; i++) {
      uint8_t bit = bits_between(byte, (uint64_t)fault->bits[i], (uint64_t)fault->bits[i] + 1);
      flips = (uint8_t)((flips & ~bit) | (bit & (fault->wrong[i] ? ~*cell : *cell)));
      claimed |= bit && !fault->permanent;
    }
    if (flips || claimed) {
      ledger_taint(ledger, footprint->entry, region, offset);
      *cell ^= flips;
    }
  }
}

/* The span lies in one page, so its physical addresses are consecutive from `address`. */
static void strike_page(const struct footprint *footprint, struct ledger *ledger,
                        struct region *region, uint64_t offset, uint64_t address, uint64_t bytes) {
  const struct dram *dram = footprint->dram;
  uint64_t end = min_u64(address + bytes, footprint->end);
  for (uint64_t at = max_u64(address, footprint->first), row_end = 0; at < end; at = row_end) {
    struct dram_cell cell = dram_locate(dram, at);
    row_end = min_u64(end, round_up(at + 1, dram->row_bytes));
    for (bool reached = reaches_bank(footprint, cell); reached && at < row_end;
         at += dram->word_bytes, cell.column++)
      if (footprint->fault.kind != FAULT_COLUMN || cell.column == footprint->cell.column)
        strike_word(footprint, ledger, region, offset + (at - address), at);
  }
}

/* The part of a span that the footprint's addresses can lie under. Only a spare frame can hold a
 * page from just anywhere. */
static struct range reachable_part(const struct footprint *footprint, const struct region *region,
                                   uint64_t offset, uint64_t bytes) {
  uint64_t base = region->first_frame * PAGE_BYTES;
  if (region->sharing == SHARING_READER) /* the region lies in its writer's DRAM */
    return (struct range){0};
  if (footprint->end > region->memory->frames * PAGE_BYTES)
    return (struct range){offset, offset + bytes};
  return (struct range){max_u64(offset, footprint->first - min_u64(footprint->first, base)),
                        min_u64(offset + bytes, footprint->end - min_u64(footprint->end, base))};
}

/* Whether a row that the footprint strikes lies under consecutive physical addresses. */
static bool reaches_rows(const struct footprint *footprint, uint64_t address, uint64_t bytes) {
  const struct dram *dram = footprint->dram;
  uint64_t end = min_u64(address + bytes, footprint->end);
  for (uint64_t at = max_u64(address, footprint->first); at < end;
       at = round_up(at + 1, dram->row_bytes))
    if (reaches_bank(footprint, dram_locate(dram, at)))
      return true;
  return false;
}

uint64_t footprint_bytes_before(const struct footprint *footprint, const struct region *region,
                                uint64_t offset, uint64_t bytes) {
  struct range part = reachable_part(footprint, region, offset, bytes);
  for (uint64_t start = part.first, end = 0; start < part.end; start = end) {
    end = min_u64(part.end, round_up(start + 1, PAGE_BYTES));
    if (reaches_rows(footprint, region_physical(region, start), end - start))
      return start - offset;
  }
  return bytes;
}

void footprint_apply(const struct footprint *footprint, struct ledger *ledger,
                     struct region *region, uint64_t offset, uint64_t bytes) {
  struct range part = reachable_part(footprint, region, offset, bytes);
  for (uint64_t start = part.first, end = 0; start < part.end; start = end) {
    end = min_u64(part.end, round_up(start + 1, PAGE_BYTES));
    strike_page(footprint, ledger, region, start, region_physical(region, start), end - start);
  }
}
