/* Strikes this rank's regions, through their observer hook, and tells only the ledger.
 *
 * An aimed fault strikes a data word just before a load of it. Any other strikes a uniformly drawn
 * bit, check bits included, whether or not it is live. Progress through a step is measured in bytes
 * moved, so that the same seed gives the same strikes on any machine.
 *
 * A permanent fault's cells are forced to their values before every read, which no reader can tell
 * from their returning after every write. It stays with its frames when a page is retired. */
#ifndef FAULT_INJECT_INJECTOR_H
#define FAULT_INJECT_INJECTOR_H

#include "comm/comm.h"
#include "fault/inject/footprint.h"
#include "fault/inject/source.h"
#include "workload/analysis/traffic.h"

/* The faults that arrived before this process began: all up to a step and a time, and some more. */
struct arrived {
  uint64_t step, clock_ns;
  json_t *ids;
};

struct injector_options {
  const struct source *sources;
  size_t source_count;
  bool single; /* each source gives exactly one fault, whatever its rate or count */
  uint64_t seed;
  int rank; /* among all copies of the grid */

  const struct partition *partition;
  const struct dram *dram;
  const struct extents *extents; /* by region */
  struct comm *comm;
  struct memory *memory;
  struct ledger *ledger;
  struct board *board; /* NULL unless the weights are lent or borrowed */
  struct arrived arrived;
};

struct injector {
  struct injector_options options;
  struct feed *feeds;     /* one for each source */
  struct traffic planned; /* this rank's, in one step */
  uint64_t planned_bytes;
  struct shot *shots; /* this rank's aimed faults, by step */
  size_t shot_count;
  size_t first_armed, end_armed; /* those of the step in hand that have yet to strike */
  struct footprint *stuck;       /* permanent faults */
  size_t stuck_count;
  uint64_t step;
  uint64_t ended_clock_ns; /* all that were due by then have arrived */
  uint64_t began_ns, longest_step_ns;
  uint64_t moved_bytes; /* so far in the step, outside `redundancy` */
  uint64_t loaded_bytes[REGION_COUNT];
  uint64_t check_at_bytes; /* when next to look for arrivals */
};

bool injector_open(struct injector *injector, const struct injector_options *options,
                   struct error *error);

/* Puts back the permanent faults that a journal has for this rank. */
bool injector_revive(struct injector *injector, const char *folder, struct error *error);

/* Steps are the run's, and may repeat. No new fault strikes between an end, or a pause, and the
 * next beginning. */
void injector_begin_step(struct injector *injector, uint64_t step);
void injector_end_step(struct injector *injector);
void injector_pause(struct injector *injector);

/* After an outage. A rate by the clock would strike all that it owes at once, though there was no
 * state to strike. */
void injector_skip_to_now(struct injector *injector);

/* For a new trial, on sound memory. */
void injector_heal(struct injector *injector);

/* Tells the ledger of the faults whose step never came. */
void injector_close(struct injector *injector);

#endif
