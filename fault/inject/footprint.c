#include "fault/inject/footprint.h"

#include <math.h>

#include "base/numbers.h"
#include "base/random.h"
#include "memory/region.h"

static uint8_t *byte_in(const struct dram *dram, struct stored_bits word, uint64_t byte) {
  return byte < dram->word_bytes ? word.data + byte : word.check + (byte - dram->word_bytes);
}

void footprint_resolve(struct fault *fault, const struct dram *dram, const struct region *region,
                       const struct ledger *ledger) {
  fault->address = region_physical(region, fault->offset);
  for (int i = 0; i < fault->bit_count; i++) {
    uint64_t byte = (uint64_t)fault->bits[i] / 8;
    struct stored_bits word = region_bits(region, fault->offset, dram->word_bytes, TO_READ);
    uint8_t right = *byte_in(dram, word, byte);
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
  const double reach[FAULT_KINDS] = {
      [FAULT_COLUMN] = per_bank, [FAULT_BANK] = per_bank, [FAULT_MULTI_BANK] = per_rank,
      [FAULT_CHIP] = per_rank,   [FAULT_PIN] = per_rank,  [FAULT_MULTI_RANK] = 1};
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
  return cell.bank == home->bank || kind == FAULT_CHIP || kind == FAULT_PIN ||
         kind == FAULT_MULTI_RANK;
}

bool footprint_covers(const struct footprint *footprint, struct dram_cell cell) {
  uint64_t address = dram_address(footprint->dram, cell);
  if (footprint->fault.kind == FAULT_COLUMN && cell.column != footprint->cell.column)
    return false;
  return address >= footprint->first && address < footprint->end && reaches_bank(footprint, cell);
}

void footprint_confine(const struct footprint *footprint, struct dram_cell *cell) {
  const struct dram_cell *home = &footprint->cell;
  enum fault_kind kind = footprint->fault.kind;
  cell->module = home->module;
  if (kind != FAULT_MULTI_RANK)
    cell->rank = home->rank;
  if (kind <= FAULT_BANK)
    cell->bank = home->bank;
  if (kind <= FAULT_WORD || kind == FAULT_ROW)
    cell->row = home->row;
  if (kind <= FAULT_COLUMN)
    cell->column = home->column;
}

/* Returns a mask of the bits in byte `byte` of a codeword that lie from bit `first` up to `end`. */
static uint8_t bits_between(uint64_t byte, uint64_t first, uint64_t end) {
  uint64_t low = min_u64(8, first - min_u64(first, 8 * byte));
  uint64_t high = min_u64(8, end - min_u64(end, 8 * byte));
  return (uint8_t)((1U << high) - (1U << low));
}

/* The same for the bits that share an aligned group of `lanes` lanes with bit `named`. */
static uint8_t bits_on_lanes(const struct dram *dram, uint64_t byte, uint64_t named,
                             uint64_t lanes) {
  uint64_t group = dram_lane(dram, named) / lanes;
  uint8_t mask = 0;
  for (unsigned bit = 0; bit < 8; bit++)
    mask |= (uint8_t)((dram_lane(dram, 8 * byte + bit) / lanes == group) << bit);
  return mask;
}

static uint64_t lanes_of(const struct fault *fault) {
  return fault->kind == FAULT_PIN ? 1 : (uint64_t)fault->lanes;
}

static uint8_t random_flips(const struct footprint *footprint, struct stored_bits word,
                            uint64_t key, uint64_t byte) {
  uint8_t pattern = (uint8_t)random_at(key, byte);
  return footprint->fault.permanent ? *byte_in(footprint->dram, word, byte) ^ pattern : pattern;
}

static void flip_chip(const struct footprint *footprint, struct range bits, struct stored_bits word,
                      uint64_t key, struct word_flips *flips) {
  const struct fault *fault = &footprint->fault;
  for (uint64_t byte = bits.first / 8; 8 * byte < bits.end; byte++) {
    uint8_t cells = bits_between(byte, bits.first, bits.end);
    if (lanes_of(fault))
      cells &= bits_on_lanes(footprint->dram, byte, (uint64_t)fault->bits[0], lanes_of(fault));
    flips->bytes[byte] = cells & random_flips(footprint, word, key, byte);
  }
}

static void flip_named_bits(const struct footprint *footprint, struct stored_bits word,
                            struct word_flips *flips) {
  const struct fault *fault = &footprint->fault;
  for (int i = 0; i < fault->bit_count; i++) {
    uint64_t byte = (uint64_t)fault->bits[i] / 8;
    uint8_t bit = (uint8_t)(1 << fault->bits[i] % 8);
    uint8_t cell = *byte_in(footprint->dram, word, byte);
    flips->bytes[byte] &= (uint8_t)~bit;
    flips->bytes[byte] |= bit & (fault->wrong[i] ? ~cell : cell);
  }
}

/* A fault of the bus changes bits after the chip has checked them. The on-die code is linear, so
 * adding the check byte of those flips leaves its syndrome as it was. A fault of all the chip's
 * lanes in the array strikes the on-die check bits like any others. */
static void flip_on_die_checks(const struct footprint *footprint, struct range bits,
                               struct stored_bits word, uint64_t key, struct word_flips *flips) {
  const struct fault *fault = &footprint->fault;
  const struct dram *dram = footprint->dram;
  const uint64_t word_bits = 8ULL * ON_DIE_WORD_BYTES;
  for (uint64_t index = bits.first / word_bits; index * word_bits < bits.end; index++) {
    uint64_t byte = dram->word_bits / 8 + index;
    if (fault->kind == FAULT_PIN || fault->kind == FAULT_MULTI_RANK)
      flips->bytes[byte] = dram->code->on_die_check(flips->bytes + index * ON_DIE_WORD_BYTES);
    else if (!lanes_of(fault))
      flips->bytes[byte] = random_flips(footprint, word, key, byte);
  }
}

bool footprint_flips(const struct footprint *footprint, uint64_t address, struct stored_bits word,
                     uint64_t key, struct word_flips *flips) {
  const struct fault *fault = &footprint->fault;
  const struct dram *dram = footprint->dram;
  uint64_t bytes = dram->word_bytes + dram->code->check_bytes;
  struct range chip = dram_chip_bits(dram, (uint64_t)fault->chip);
  bool across_chip = fault->kind >= FAULT_WORD;
  bool names_bits = address == fault->address && fault->bit_count > 0;
  memset(flips->bytes, 0, bytes);
  if (across_chip)
    flip_chip(footprint, chip, word, key, flips);
  if (names_bits)
    flip_named_bits(footprint, word, flips);
  if (across_chip && dram->code->on_die_check)
    flip_on_die_checks(footprint, chip, word, key, flips);
  uint8_t any = 0;
  for (uint64_t byte = 0; byte < bytes; byte++)
    any |= flips->bytes[byte];
  /* A transient fault's named bit counts as struck even if it is already wrong. */
  return any || (names_bits && !fault->permanent);
}

static void strike_word(const struct footprint *footprint, struct ledger *ledger,
                        struct region *region, uint64_t offset, uint64_t address) {
  const struct code *code = region->code;
  struct stored_bits word = region_bits(region, offset, code->word_bytes, TO_ALTER);
  struct word_flips flips;
  if (!footprint_flips(footprint, address, word, random_at(footprint->fault.id, address), &flips))
    return;
  ledger_taint(ledger, footprint->entry, region, offset);
  for (uint64_t byte = 0; byte < code->word_bytes + code->check_bytes; byte++)
    if (flips.bytes[byte])
      *byte_in(footprint->dram, word, byte) ^= flips.bytes[byte];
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
