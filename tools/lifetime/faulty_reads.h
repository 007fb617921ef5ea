/* Reads a module's faulty cells through the code's decoder, without any memory behind them.
 *
 * Every code is affine, so the outcome depends only on which bits are wrong, and one codeword can
 * stand for all data. A read fetches a line of 64 bytes, or one codeword if that is longer. */
#pragma once

#include "base/random.h"
#include "fault/inject/footprint.h"

struct faulty_reader {
  const struct dram *dram;
  uint8_t codeword[MAX_CODEWORD_BYTES]; /* data, then check bytes */
  struct random random;                 /* decides which lines are read */
};

/* The faults that a module has at one moment, oldest first. */
struct fault_list {
  const struct footprint *footprints;
  size_t count;
};

struct failure {
  enum fault_class first; /* CLASS_DUE or CLASS_SDC, or CLASS_NONE if every read was right */
  bool detected;          /* some read was uncorrectable, whether or not it was the first to fail */
  int kind;               /* of the newest fault */
  int earlier_kind;       /* of the fault that it met, or FAULT_KINDS if it failed alone */
};

void faulty_reader_init(struct faulty_reader *reader, const struct dram *dram, uint64_t seed);

/* Puts a fault, whose id, kind and lanes are known, at a random bit of the first `ranks` ranks. */
struct footprint faulty_reader_place(const struct faulty_reader *reader, struct fault fault,
                                     uint64_t ranks, struct random *random);

/* Reads up to `lines` random lines that the newest fault strikes. */
struct failure faulty_reader_read_newest(struct faulty_reader *reader, struct fault_list faults,
                                         uint64_t ranks, int lines);

/* The same wherever the newest fault shares codewords with one or two of the others. */
struct failure faulty_reader_read_overlaps(struct faulty_reader *reader, struct fault_list faults,
                                           uint64_t ranks, int lines);
