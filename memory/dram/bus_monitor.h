/* Watches the addresses that a rank's regions put on the modelled memory bus. It feeds them to the
 * row-buffer model, and records a window of them as a trace for other simulators. */
#ifndef MEMORY_DRAM_BUS_MONITOR_H
#define MEMORY_DRAM_BUS_MONITOR_H

#include "memory/damage.h"
#include "memory/dram/row_buffer.h"

enum { BUS_STORE = 1 }; /* added to the recorded address of a burst that is a store */

struct bus_monitor {
  bool modelling, recording; /* the caller turns the row-buffer model and the trace on and off */
  struct row_buffer_model rows;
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

void bus_monitor_allocate(struct bus_monitor *bus, const struct bus_options *options,
                          uint64_t bytes, struct arena *arena);

static inline bool bus_monitor_is_on(const struct bus_monitor *bus) {
  return bus->modelling || bus->recording;
}

/* Reports an access to consecutive addresses. Recording ends by itself when the window is full. */
void bus_monitor_access(struct bus_monitor *bus, enum region_id region, uint64_t address,
                        uint64_t bytes, bool store);

#endif
