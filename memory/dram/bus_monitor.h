/* Listens to the addresses that a rank's regions put on the modelled memory bus: for the row model,
 * and to record a window of them for other simulators. */
#ifndef MEMORY_DRAM_BUS_MONITOR_H
#define MEMORY_DRAM_BUS_MONITOR_H

#include "memory/damage.h"
#include "memory/dram/row_buffer.h"

enum { BUS_STORE = 1 }; /* added to a burst's address */

struct bus {
  bool modelling, recording; /* its owner turns these on and off */
  struct rows_model rows;
  uint64_t outcomes[REGION_COUNT][ROW_OUTCOMES];
  uint64_t *window;
  uint64_t skip, recorded, capacity; /* bursts */
};

struct bus_options {
  const struct dram *dram; /* NULL for no row model */
  uint64_t refresh_every;
  uint64_t skip, capacity;
};

void bus_allocate(struct bus *bus, const struct bus_options *options, uint64_t bytes,
                  struct arena *arena);

static inline bool bus_is_on(const struct bus *bus) {
  return bus->modelling || bus->recording;
}

/* A run of consecutive addresses. Recording ends by itself when the window is full. */
void bus_carry(struct bus *bus, enum region_id region, uint64_t address, uint64_t bytes,
               bool store);

#endif
