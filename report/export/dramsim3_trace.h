/* Writes bursts as a trace that DRAMsim3 can finish.
 *
 * Its controller stops for good if its write buffer fills while the oldest write is to an address
 * whose read is still queued (umd-memsys/DRAMsim3, issue 43). Training stores what it has just
 * loaded all the time. So a store is held back until the last load of its address is long past, as
 * a write-back cache would hold it. Every burst is written once, and loads keep their order. */
#pragma once

#include <stdint.h>
#include <stdio.h>

enum {
  DRAMSIM3_BURST_CYCLES = 4, /* as on a full DDR4 bus */
  /* This many loads must follow an address's load before its store. A read queue holds 32, but
   * over 512 reads have been seen to overtake one whose bank was busy with writes. */
  DRAMSIM3_LOAD_DISTANCE = 4096,
  /* At the end, and when too many stores are held, there are no loads to wait for. The stores then
   * come after a pause, by which a memory that took this long for each burst has caught up. */
  DRAMSIM3_SLOW_BURST_CYCLES = 32,
  DRAMSIM3_MAX_HELD = 4 * DRAMSIM3_LOAD_DISTANCE,
};

struct dramsim3_trace *dramsim3_trace_open(FILE *out);
void dramsim3_trace_load(struct dramsim3_trace *trace, uint64_t address);
void dramsim3_trace_store(struct dramsim3_trace *trace, uint64_t address);

/* Writes the stores that are still held, and frees the trace. The file stays open. */
void dramsim3_trace_close(struct dramsim3_trace *trace);
