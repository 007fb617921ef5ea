/* What a run hands over to be reported. All of it is plain data, so ranks can send it as bytes. */
#ifndef REPORT_RECORDS_H
#define REPORT_RECORDS_H

#include "base/histogram.h"
#include "base/json.h"
#include "fault/inject/fault.h"
#include "fault/recover/ladder.h"
#include "memory/edac.h"
#include "memory/host.h"

enum event_kind {
  EVENT_DETECTION,
  EVENT_REPAIR,
  EVENT_LOSS,
  EVENT_RETIREMENT,
  EVENT_NO_SPARES,
  EVENT_HARDWARE,
  EVENT_SUPPRESSED
};

struct event {
  enum event_kind kind;
  uint64_t t_ns;
  uint64_t step;
  struct span span;
  char name[80];                           /* of the tensor there, or of a DIMM */
  bool correctable, unexpected, bus_error; /* of a detection */
  uint64_t syndrome;
  enum rung rung; /* of a repair */
  uint64_t phases_ns[PHASE_COUNT];
  struct edac_counts rise;
  uint64_t suppressed[REGION_COUNT];
};

/* One step of the whole job. */
struct step_record {
  uint64_t step;
  uint64_t t_ns;        /* at its end */
  uint64_t duration_ns; /* on the slowest rank */
  uint64_t useful_bytes;
  double loss; /* NaN when there is none */
};

/* One rank's totals, from step 1 on. */
struct rank_record {
  struct host_facts host;
  int host_index; /* hosts are numbered in order of their first ranks */
  struct place place;
  bool bound;
  uint64_t time_ns[ACTIVITY_COUNT];
  uint64_t stall_ns;
  uint64_t useful_bytes, protection_bytes, replay_bytes;
  uint64_t planned_bytes, state_bytes, peak_rss_bytes, huge_page_bytes;
  double ceiling_gbps; /* its share of its host's */
  struct fault_counts faults;
  uint64_t unexpected;
  struct retirement retirement;
  uint64_t scrubbed_bytes, scrub_ns;
  double scrub_passes;
  bool edac_read; /* by one rank of each host that has counters */
  struct edac_counts edac;
  char edac_label[80]; /* of the last DIMM whose counts rose */
  uint64_t sent_messages[TAG_COUNT], sent_bytes[TAG_COUNT];
  uint64_t acquired, hits;
};

struct rung_record {
  struct histogram total_ns;
  uint64_t phases_ns[PHASE_COUNT]; /* summed over its recoveries */
};

/* How the run ended, before the ledger has its say. */
enum ending { ENDING_NONE, ENDING_COMPLETED, ENDING_STOPPED, ENDING_LOST, ENDING_FAILED };

struct run_record {
  json_t *setting; /* scenario, model, data, machine, pipeline and warnings: known at the start */
  enum ending ending;
  struct error error; /* when lost or failed */
  uint64_t steps_completed;
  bool has_digest;
  uint64_t digest;
  double first_loss, last_loss;
  uint64_t wall_ns;
  struct histogram step_ns;
  struct histogram latency_ns;
  struct rung_record rungs[RUNG_COUNT];
  struct rank_record *ranks;
  int rank_count;
};

#endif
