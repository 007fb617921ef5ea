#include "memory/dram/geometry.h"

const char *const dram_preset_names[] = {"ddr4", "ddr5", "hbm", NULL};

/* A dual-rank module of 8 Gb x4 chips; one of 16 Gb x4 chips; and an HBM pseudo-channel, which is a
 * single die as wide as the data bus, with 1 KiB rows. */
const struct dram_shape dram_presets[] = {
    [DRAM_DDR4] = {.chip_width = 4, .ranks = 2, .banks = 16, .rows = 131072, .columns = 1024},
    [DRAM_DDR5] = {.chip_width = 4, .ranks = 2, .banks = 32, .rows = 65536, .columns = 2048},
    [DRAM_HBM] = {.chip_width = 72, .ranks = 1, .banks = 16, .rows = 32768, .columns = 128}};

struct dram dram_under(const struct dram_shape *shape, const struct code *code) {
  uint64_t bus_bytes = code->word_bytes + code->check_bytes - code->on_die_check_bytes;
  struct dram dram = {
      .shape = *shape, .code = code, .word_bytes = code->word_bytes, .word_bits = 8 * bus_bytes};
  dram.chip_bits = min_u64(dram.word_bits, shape->chip_width * code->beats);
  dram.chips = divide_up(dram.word_bits, dram.chip_bits);
  dram.row_bytes = divide_up(shape->columns, code->beats) * code->word_bytes;
  return dram;
}

struct dram_cell dram_locate(const struct dram *dram, uint64_t address) {
  const struct dram_shape *shape = &dram->shape;
  uint64_t slice = address / dram->row_bytes;
  uint64_t row = slice / shape->banks / shape->ranks;
  return (struct dram_cell){.module = row / shape->rows,
                            .rank = slice / shape->banks % shape->ranks,
                            .bank = slice % shape->banks,
                            .row = row % shape->rows,
                            .column = address % dram->row_bytes / dram->word_bytes};
}

uint64_t dram_address(const struct dram *dram, struct dram_cell cell) {
  const struct dram_shape *shape = &dram->shape;
  uint64_t row = cell.module * shape->rows + cell.row;
  uint64_t slice = (row * shape->ranks + cell.rank) * shape->banks + cell.bank;
  return slice * dram->row_bytes + cell.column * dram->word_bytes;
}

struct range dram_chip_bits(const struct dram *dram, uint64_t chip) {
  uint64_t first = chip * dram->chip_bits;
  return (struct range){first, min_u64(dram->word_bits, first + dram->chip_bits)};
}

uint64_t dram_lane(const struct dram *dram, uint64_t bit) {
  uint64_t group_lanes = dram->shape.chip_width % 4 ? dram->shape.chip_width : 4;
  return bit / (group_lanes * dram->code->beats) * group_lanes + bit % group_lanes;
}

uint64_t dram_devices(const struct dram *dram, uint64_t bytes) {
  uint64_t modules = bytes ? dram_locate(dram, bytes - 1).module + 1 : 0;
  return modules * dram->shape.ranks * dram->chips;
}
