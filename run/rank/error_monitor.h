/* Collects what a rank's decoders, ladder and host report, until it is sent to rank 0 at the end of
 * the step. It also asks the ledger whether each finding was injected; the answer goes only into
 * the record, and changes nothing that is done about it.
 *
 * A storm must not fill the disk. After a first burst a rank logs one event a second, and counts
 * the rest into a summary every few seconds. The result's totals always count them all. */
#ifndef RUN_RANK_ERROR_MONITOR_H
#define RUN_RANK_ERROR_MONITOR_H

#include "fault/inject/ledger.h"
#include "report/records/run_history.h"
#include "workload/parallel/tensor_extents.h"

enum { MONITOR_BURST = 4000, MONITOR_MAX_EVENTS = MONITOR_BURST + 96 };

struct monitor {
  struct ledger *ledger;
  const struct memory *memory;
  const struct extents *extents; /* by region */
  struct rank_record *record;
  struct counters *counters;
  struct json_log retired;
  uint64_t trial;
  struct rung_record
      rungs[RUNG_REPLACE]; /* not yet in the books. A team's are on its first rank. */
  struct event *events;
  size_t event_count;
  uint64_t full_at_ns; /* when the allowance of events will be whole again */
  struct event summary;
  uint64_t ticked_ns;
};

struct memory_listener monitor_listener(struct monitor *monitor);

/* Stamps the event with the time, step and tensor. */
void monitor_add(struct monitor *monitor, struct event event);

/* Does what is due every few seconds: reads the machine's counters, and sums up what was not
 * logged. */
void monitor_tick(struct monitor *monitor, struct edac *edac, bool last);

#endif
