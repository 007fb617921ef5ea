/* A model of the row buffers in one rank's DRAM.
 *
 * Every burst that is loaded or stored reaches DRAM, in program order: there is no processor cache
 * and no reordering. A bank keeps its row open until another is wanted or a refresh closes all. */
#ifndef MEMORY_DRAM_ROW_BUFFER_H
#define MEMORY_DRAM_ROW_BUFFER_H

#include "base/arena.h"
#include "memory/dram/geometry.h"

enum { BURST_BYTES = 64 };

/* Which row a burst finds open in its bank: its own, none, or another. */
enum row_outcome { ROW_HIT, ROW_EMPTY, ROW_CONFLICT, ROW_OUTCOMES };
extern const char *const row_outcome_names[ROW_OUTCOMES + 1];

struct row_buffer_model {
  struct dram dram;
  uint64_t refresh_every; /* bursts; 0 for never */
  uint64_t until_refresh;
  uint64_t refreshes; /* counted from 1 */
  uint64_t bank_count;
  struct open_row {
    uint64_t row;
    uint64_t since_refresh; /* the value of `refreshes` when the row was opened */
  } * banks;
};

/* Models the banks of the addresses below `bytes`. Higher addresses wrap around onto those banks.
 */
void row_buffer_allocate(struct row_buffer_model *model, const struct dram *dram, uint64_t bytes,
                         uint64_t refresh_every, struct arena *arena);

/* Adds the bursts of a run of consecutive addresses to `counts`, by outcome. */
void row_buffer_access(struct row_buffer_model *model, uint64_t address, uint64_t bytes,
                       uint64_t *counts);

#endif
