/* Injects faults into this rank's regions, as the memory's observer. It tells only the ledger
 * where they are, so detection and recovery stay blind. It asks to see only the pieces that hold a
 * fault or in which one is due, so all other accesses run as fast as in a run without faults.
 *
 * An aimed fault strikes a data word just before a load of it. Any other fault strikes a uniformly
 * drawn bit, check bits included, whether or not the bit is live. Progress through a step is
 * measured in bytes moved, so that a seed gives the same faults on any machine.
 *
 * A permanent fault's cells are forced to their stuck values before every read, which a reader
 * cannot tell from cells that ignore writes. When a page is retired, the fault stays behind in the
 * old frame. An intermittent cell is stuck in some steps, and sound in the others.
 *
 * Faults in results and messages are planned here too, and handed to fault/inject/in_flight.h. */
#pragma once

#include "comm/comm.h"
#include "fault/inject/fault_id_set.h"
#include "fault/inject/fault_source.h"
#include "fault/inject/footprint.h"
#include "fault/inject/in_flight.h"
#include "workload/analysis/traffic.h"

/* The faults that earlier processes of this run injected, which must not be repeated: all those up
 * to a step and a time on the run's clock, and also those whose ids are keys of `ids`. */
struct already_injected {
  uint64_t step, clock_ns;
  json_t *ids; /* read only by injector_open() */
};

struct injector_options {
  const struct fault_source *sources;
  size_t source_count;
  bool single; /* each source gives exactly one fault, whatever its rate or count */
  uint64_t seed;
  int rank; /* counted over all copies of the rank grid */

  const struct partition *partition;
  const struct dram *dram;
  const struct extents *extents; /* by region */
  struct comm *comm;
  struct memory *memory;
  struct arithmetic *arithmetic;
  struct ledger *ledger;
  struct shared_ledger *shared_ledger; /* NULL unless the weights are shared between ranks */
  struct already_injected already_injected;
};

struct injector {
  struct injector_options options;
  struct fault_id_set injected_ids; /* by earlier processes */
  struct source_cursor *cursors;    /* one for each source */
  struct traffic planned;           /* this rank's traffic in one step */
  uint64_t planned_bytes;
  struct aimed_fault *aimed; /* sorted by step */
  size_t aimed_count;
  size_t first_armed, end_armed; /* the aimed faults of this step that have yet to strike */
  struct footprint *permanent;
  size_t permanent_count;
  struct in_flight_faults in_flight;
  uint64_t step;
  uint64_t ended_clock_ns; /* all the faults due by this time have been injected */
  uint64_t began_ns, longest_step_ns;
  uint64_t moved_bytes; /* so far in this step, not counting the redundancy region */
  uint64_t loaded_bytes[REGION_COUNT];
  uint64_t due_at_bytes;   /* the `moved_bytes` at which the next fault is due */
  uint64_t clock_at_bytes; /* and at which to read the clock, for faults that are due by it */
};

/* Plans this rank's faults.  */
void injector_open(struct injector *injector, const struct injector_options *options);

/* Reloads this rank's permanent faults from the journal that an earlier process left in
 * `folder`. */
bool injector_reload_permanent(struct injector *injector, const char *folder, struct error *error);

/* `step` is the run's step number, which repeats after a rollback. No new fault strikes from the
 * end of a step, or from a pause, until the next step begins. */
void injector_begin_step(struct injector *injector, uint64_t step);
void injector_end_step(struct injector *injector);
void injector_pause(struct injector *injector);

/* Drops the faults of clock-based rates that fell due during an outage. There was no state for them
 * to strike, and they would otherwise all strike at once. */
void injector_skip_to_now(struct injector *injector);

/* Removes all permanent faults, so that a new trial starts on healthy memory. */
void injector_clear_permanent(struct injector *injector);

/* Records the faults whose step never came as not injected, and frees the injector. */
void injector_close(struct injector *injector);
