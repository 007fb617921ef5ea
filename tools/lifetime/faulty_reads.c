#include "tools/lifetime/faulty_reads.h"

#include "base/numbers.h"

enum { LINE_BYTES = 64, MAX_OVERLAPPING = 3 };

/* The codewords that all of a few faults strike. The first member is the newest fault. */
struct overlap {
  const struct footprint *members[MAX_OVERLAPPING];
  int count;
};

void faulty_reader_init(struct faulty_reader *reader, const struct dram *dram, uint64_t seed) {
  static const uint8_t zeros[GRANULE_BYTES];
  *reader = (struct faulty_reader){.dram = dram, .random = {random_key(seed, PURPOSE_PATTERNS, 0)}};
  code_encode_word(dram->code, zeros, reader->codeword);
}

static struct dram_cell random_cell(const struct dram *dram, uint64_t ranks,
                                    struct random *random) {
  struct dram_cell cell = {0};
  cell.rank = random_below(random, ranks);
  cell.bank = random_below(random, dram->shape.banks);
  cell.row = random_below(random, dram->shape.rows);
  cell.column = random_below(random, dram->row_bytes / dram->word_bytes);
  return cell;
}

/* A `double` has its second bit anywhere in the codeword, and a `word` has it in the same chip. */
static void add_second_bit(const struct dram *dram, struct fault *fault, struct random *random) {
  struct range bits = {0, dram->word_bits};
  if (fault->kind == FAULT_WORD)
    bits = dram_chip_bits(dram, (uint64_t)fault->chip);
  uint64_t among = range_length(bits);
  if (among < 2)
    return;
  uint64_t second = (uint64_t)fault->bits[0] - bits.first + 1 + random_below(random, among - 1);
  fault->bits[fault->bit_count++] = (int)(bits.first + second % among);
}

struct footprint faulty_reader_place(const struct faulty_reader *reader, struct fault fault,
                                     uint64_t ranks, struct random *random) {
  const struct dram *dram = reader->dram;
  uint64_t chip = random_below(random, dram->chips);
  struct range bits = dram_chip_bits(dram, chip);
  fault.address = dram_address(dram, random_cell(dram, ranks, random));
  fault.chip = (int)chip;
  fault.bits[0] = (int)(bits.first + random_below(random, range_length(bits)));
  fault.bit_count = 1;
  if (fault.kind == FAULT_DOUBLE || fault.kind == FAULT_WORD)
    add_second_bit(dram, &fault, random);
  for (int i = 0; i < fault.bit_count; i++)
    fault.wrong[i] = !(reader->codeword[fault.bits[i] / 8] >> fault.bits[i] % 8 & 1);
  return footprint_of(&fault, dram, NULL);
}

/* Stuck cells meet other data at each read, so their wrong bits are drawn anew. Those of a
 * transient fault stay as they are. */
static enum fault_class read_word(struct faulty_reader *reader, struct fault_list faults,
                                  struct dram_cell cell) {
  const struct code *code = reader->dram->code;
  uint64_t address = dram_address(reader->dram, cell);
  size_t bytes = code->word_bytes + code->check_bytes;
  uint8_t word[MAX_CODEWORD_BYTES];
  struct stored_bits stored = {word, word + code->word_bytes};
  bool struck = false;
  memcpy(word, reader->codeword, bytes);
  for (size_t i = 0; i < faults.count; i++) {
    const struct footprint *footprint = &faults.footprints[i];
    if (!footprint_covers(footprint, cell))
      continue;
    uint64_t key = footprint->fault.permanent ? random_below(&reader->random, UINT64_MAX)
                                              : random_at(footprint->fault.id, address);
    struct word_flips flips;
    struck |= footprint_flips(footprint, address, stored, key, &flips);
    for (size_t byte = 0; byte < bytes; byte++)
      word[byte] ^= flips.bytes[byte];
  }
  uint64_t syndrome = 0;
  if (struck && code->decode &&
      code->decode(stored.data, stored.check, &syndrome) == WORD_UNCORRECTABLE)
    return CLASS_DUE;
  return memcmp(word, reader->codeword, code->word_bytes) == 0 ? CLASS_NONE : CLASS_SDC;
}

/* A line with an uncorrectable word is not delivered, so its miscorrected words do no harm. */
static enum fault_class read_line(struct faulty_reader *reader, struct fault_list faults,
                                  struct dram_cell cell) {
  const struct dram *dram = reader->dram;
  uint64_t line_words = divide_up(LINE_BYTES, dram->word_bytes);
  uint64_t first = cell.column - cell.column % line_words;
  uint64_t end = min_u64(first + line_words, dram->row_bytes / dram->word_bytes);
  enum fault_class of_line = CLASS_NONE;
  for (cell.column = first; cell.column < end && of_line != CLASS_DUE; cell.column++) {
    enum fault_class of_word = read_word(reader, faults, cell);
    if (of_word != CLASS_NONE)
      of_line = of_word;
  }
  return of_line;
}

static bool all_cover(const struct overlap *overlap, struct dram_cell cell) {
  for (int i = 0; i < overlap->count; i++)
    if (!footprint_covers(overlap->members[i], cell))
      return false;
  return true;
}

/* Draws a codeword of the overlap, or returns false if it has none. Only faults of several banks
 * can leave a choice of banks, and those are tried in turn. */
static bool draw_cell(struct faulty_reader *reader, const struct overlap *overlap, uint64_t ranks,
                      struct dram_cell *cell) {
  uint64_t banks = reader->dram->shape.banks;
  uint64_t tries = banks;
  *cell = random_cell(reader->dram, ranks, &reader->random);
  for (int i = 0; i < overlap->count; i++) {
    footprint_confine(overlap->members[i], cell);
    if (overlap->members[i]->fault.kind <= FAULT_BANK)
      tries = 1;
  }
  for (; tries > 0; tries--, cell->bank = (cell->bank + 1) % banks)
    if (all_cover(overlap, *cell))
      return true;
  return false;
}

static struct failure read_overlap(struct faulty_reader *reader, struct fault_list faults,
                                   struct overlap overlap, uint64_t ranks, int lines) {
  struct failure failure = {.first = CLASS_NONE,
                            .kind = (int)overlap.members[0]->fault.kind,
                            .earlier_kind = overlap.count > 1 ? (int)overlap.members[1]->fault.kind
                                                              : FAULT_KINDS};
  struct dram_cell cell;
  for (int line = 0; line < lines && !failure.detected && draw_cell(reader, &overlap, ranks, &cell);
       line++) {
    enum fault_class class = read_line(reader, faults, cell);
    if (failure.first == CLASS_NONE)
      failure.first = class;
    failure.detected = class == CLASS_DUE;
  }
  return failure;
}

struct failure faulty_reader_read_newest(struct faulty_reader *reader, struct fault_list faults,
                                         uint64_t ranks, int lines) {
  struct overlap alone = {{&faults.footprints[faults.count - 1]}, 1};
  return read_overlap(reader, faults, alone, ranks, lines);
}

/* A row and a column that lie under a wide fault cross in one codeword, which a sample of either
 * would miss. So the overlaps of three faults are read too. */
struct failure faulty_reader_read_overlaps(struct faulty_reader *reader, struct fault_list faults,
                                           uint64_t ranks, int lines) {
  const struct footprint *all = faults.footprints;
  size_t newest = faults.count - 1;
  struct failure failure = {.first = CLASS_NONE};
  for (size_t i = 0; i < newest && failure.first == CLASS_NONE; i++) {
    struct overlap pair = {{&all[newest], &all[i]}, 2};
    struct dram_cell cell;
    if (!draw_cell(reader, &pair, ranks, &cell))
      continue;
    failure = read_overlap(reader, faults, pair, ranks, lines);
    for (size_t j = 0; j < i && failure.first == CLASS_NONE; j++) {
      struct overlap triple = {{&all[newest], &all[i], &all[j]}, 3};
      failure = read_overlap(reader, faults, triple, ranks, lines);
    }
  }
  return failure;
}
