/* Watches the addresses that a rank's regions put on the modelled memory bus. It models the row
 * buffers of DRAM, and records a window of the addresses as a trace for other simulators.
 *
 * Every burst that is loaded or stored reaches DRAM, in program order: there is no processor cache
 * and no reordering. A bank keeps its row open until another is wanted or a refresh closes all. */
#pragma once

#include "base/arena.h"
#include "memory/damage.h"
#include "memory/dram/geometry.h"

enum { BURST_BYTES = 64 };
enum { BUS_STORE = 1 }; /* added to the recorded address of a burst that is a store */

/* Which row a burst finds open in its bank: its own, none, or another. */
enum row_outcome { ROW_HIT, ROW_EMPTY, ROW_CONFLICT, ROW_OUTCOMES };
extern const char *const row_outcome_names[ROW_OUTCOMES + 1];

struct bus_monitor {
  bool modelling, recording; /* the caller turns the row-buffer model and the trace on and off */
  bool paused;               /* accesses are not training's for now, and neither of them sees any */
  struct dram dram;
  uint64_t refresh_every; /* bursts; 0 for never */
  uint64_t until_refresh;
  uint64_t refreshes; /* counted from 1 */
  uint64_t bank_count;
  struct open_row {
    uint64_t row;
    uint64_t since_refresh; /* the value of `refreshes` when the row was opened */
  } * banks;
  uint64_t outcomes[REGION_COUNT][ROW_OUTCOMES];
  uint64_t *window;            /* the trace: an address for each burst */
  uint64_t skip;               /* bursts still to pass before the trace starts */
  uint64_t recorded, capacity; /* in bursts */
};

struct bus_options {
  const struct dram *dram; /* NULL for no row model */
  uint64_t refresh_every;
  uint64_t skip, capacity;
};

/* Models the banks of the addresses below `bytes`. Higher addresses wrap around onto them. */
void bus_monitor_allocate(struct bus_monitor *bus, const struct bus_options *options,
                          uint64_t bytes, struct arena *arena);

static inline bool bus_monitor_is_on(const struct bus_monitor *bus) {
  return (bus->modelling || bus->recording) && !bus->paused;
}

/* Reports an access to consecutive addresses. Recording ends by itself when the window is full. */
void bus_monitor_access(struct bus_monitor *bus, enum region_id region, uint64_t address,
                        uint64_t bytes, bool store);
