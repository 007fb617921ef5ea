#include "report/export/dramsim3_trace.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/heap.h"
#include "memory/dram/bus_monitor.h"

enum { REFRESH_CYCLES = 1024 }; /* a refresh may delay even the first burst by this much */

enum { LOADS_BETWEEN_RELEASES = 256 };

/* Addresses that share a slot only make a store wait longer. It is a prime, because tensors often
 * lie a power of two apart. */
enum { SLOTS = 262139 };

struct dramsim3_trace {
  FILE *out;
  uint64_t cycle;      /* of the next line */
  uint64_t slow_cycle; /* by when a slow memory has served all the lines so far */
  uint64_t loads;
  uint64_t served_loads;     /* those before the last pause */
  uint64_t last_load[SLOTS]; /* counted from 1 */
  uint64_t held[DRAMSIM3_MAX_HELD];
  uint64_t held_count;
};

struct dramsim3_trace *dramsim3_trace_open(FILE *out) {
  struct dramsim3_trace *trace = heap_calloc(1, sizeof *trace);
  trace->out = out;
  return trace;
}

static uint64_t slot_of(uint64_t address) {
  return address / BURST_BYTES % SLOTS;
}

static void write_line(struct dramsim3_trace *trace, uint64_t address, const char *operation) {
  fprintf(trace->out, "0x%" PRIX64 " %s %" PRIu64 "\n", address, operation, trace->cycle);
  trace->cycle += DRAMSIM3_BURST_CYCLES;
  trace->slow_cycle += DRAMSIM3_SLOW_BURST_CYCLES;
}

static bool was_just_loaded(const struct dramsim3_trace *trace, uint64_t address) {
  uint64_t load = trace->last_load[slot_of(address)];
  return load > trace->served_loads && trace->loads - load < DRAMSIM3_LOAD_DISTANCE;
}

static void write_stores_that_are_safe(struct dramsim3_trace *trace) {
  uint64_t kept = 0;
  for (uint64_t i = 0; i < trace->held_count; i++) {
    if (was_just_loaded(trace, trace->held[i]))
      trace->held[kept++] = trace->held[i];
    else
      write_line(trace, trace->held[i], "WRITE");
  }
  trace->held_count = kept;
}

static void pause_and_write_stores(struct dramsim3_trace *trace) {
  trace->slow_cycle += REFRESH_CYCLES;
  trace->cycle = trace->slow_cycle;
  trace->served_loads = trace->loads;
  write_stores_that_are_safe(trace);
}

void dramsim3_trace_load(struct dramsim3_trace *trace, uint64_t address) {
  write_line(trace, address, "READ");
  trace->last_load[slot_of(address)] = ++trace->loads;
  if (trace->loads % LOADS_BETWEEN_RELEASES == 0)
    write_stores_that_are_safe(trace);
}

void dramsim3_trace_store(struct dramsim3_trace *trace, uint64_t address) {
  if (was_just_loaded(trace, address))
    trace->held[trace->held_count++] = address;
  else
    write_line(trace, address, "WRITE");
  if (trace->held_count == DRAMSIM3_MAX_HELD)
    pause_and_write_stores(trace);
}

void dramsim3_trace_close(struct dramsim3_trace *trace) {
  pause_and_write_stores(trace);
  free(trace);
}
