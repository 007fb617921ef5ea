#include "memory/dram/row_buffer.h"

#include "base/numbers.h"

enum { MAX_BANKS = 1 << 20 };

const char *const row_outcome_names[] = {"hit", "empty", "conflict", NULL};

void row_buffer_allocate(struct row_buffer_model *model, const struct dram *dram, uint64_t bytes,
                         uint64_t refresh_every, struct arena *arena) {
  uint64_t banks = dram_devices(dram, max_u64(1, bytes)) / dram->chips * dram->shape.banks;
  *model = (struct row_buffer_model){
      .dram = *dram, .refresh_every = refresh_every, .bank_count = min_u64(MAX_BANKS, banks)};
  model->banks = arena_alloc(arena, model->bank_count, sizeof *model->banks);
}

void row_buffer_access(struct row_buffer_model *model, uint64_t address, uint64_t bytes,
                       uint64_t *counts) {
  const struct dram_shape *shape = &model->dram.shape;
  for (uint64_t at = address, end = address + bytes; at < end;) {
    if (model->until_refresh == 0) {
      model->until_refresh = model->refresh_every ? model->refresh_every : UINT64_MAX;
      model->refreshes++;
    }
    struct dram_cell cell = dram_locate(&model->dram, at);
    struct open_row *bank =
        &model->banks[((cell.module * shape->ranks + cell.rank) * shape->banks + cell.bank) %
                      model->bank_count];
    uint64_t in_row = min_u64(end, round_up(at + 1, model->dram.row_bytes)) - at;
    uint64_t bursts = min_u64(model->until_refresh, divide_up(in_row, BURST_BYTES));
    if (bank->since_refresh != model->refreshes)
      counts[ROW_EMPTY]++;
    else
      counts[bank->row == cell.row ? ROW_HIT : ROW_CONFLICT]++;
    counts[ROW_HIT] += bursts - 1;
    *bank = (struct open_row){cell.row, model->refreshes};
    model->until_refresh -= bursts;
    at += bursts * BURST_BYTES;
  }
}
