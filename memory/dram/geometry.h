/* A model of the DRAM under one rank's regions: which cells a physical address lies in.
 *
 * The code fixes how wide the bus is: a codeword crosses it in `beats` beats, check bits included.
 * Each chip drives `chip_width` adjacent data lines, and so holds the same run of bits in every
 * codeword. Consecutive addresses fill a row, then go to the next bank, the next rank, and only
 * then the next row. State larger than one module continues in another.
 *
 * Within a chip's run, the bits of four lanes come together, a beat at a time, and then those of
 * the next four. So a wide chip is laid out like x4 chips side by side, and a lane stays within one
 * symbol of each Reed-Solomon word. */
#pragma once

#include "base/numbers.h"
#include "memory/ecc/code.h"

struct dram_shape {
  uint64_t chip_width; /* bits */
  uint64_t ranks;      /* DRAM ranks in a module, which share its data lines */
  uint64_t banks, rows, columns;
};

enum dram_preset { DRAM_DDR4, DRAM_DDR5, DRAM_HBM };
extern const char *const dram_preset_names[];
extern const struct dram_shape dram_presets[];

struct dram {
  struct dram_shape shape;
  const struct code *code;
  uint64_t word_bytes; /* of data */
  uint64_t word_bits;  /* of data and check bits, less those of an on-die code */
  uint64_t chip_bits;  /* of each codeword */
  uint64_t chips;      /* in a rank */
  uint64_t row_bytes;  /* of data, across a rank's chips */
};

struct dram_cell {
  uint64_t module, rank, bank, row;
  uint64_t column; /* counted in codewords */
};

/* The geometry of DRAM of this shape when it holds this code's words. */
struct dram dram_under(const struct dram_shape *shape, const struct code *code);
struct dram_cell dram_locate(const struct dram *dram, uint64_t address);
uint64_t dram_address(const struct dram *dram, struct dram_cell cell);

/* The bits of every codeword that a chip holds. The last chip may have fewer than the others. */
struct range dram_chip_bits(const struct dram *dram, uint64_t chip);

/* The data line, counted across the whole bus, that carries this bit of every codeword. */
uint64_t dram_lane(const struct dram *dram, uint64_t bit);

/* The chips in the modules that `bytes` of data occupy. */
uint64_t dram_devices(const struct dram *dram, uint64_t bytes);
