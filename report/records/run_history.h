/* A run's books: all that it has measured, over every launch. Each rank keeps the same copy, by
 * entering the same ticks, so they outlive any one rank. Rank 0 saves them, so they outlive them
 * all, and each checkpoint has them too.
 *
 * A restore takes back only `kept`. Whatever else happened still did. */
#ifndef REPORT_RECORDS_RUN_HISTORY_H
#define REPORT_RECORDS_RUN_HISTORY_H

#include "fault/recover/run_state.h"
#include "report/records/records.h"

enum { HISTORY_FORMAT = 1, SERIES_POINTS = 128, MAX_STRAGGLERS = 16, MAX_NOTES = 16 };

/* Of the steps that the state reflects. */
struct kept_steps {
  long double useful_bytes;
  double time_s[ACTIVITY_COUNT]; /* the mean over workers */
  uint64_t pushes_sent, pushes_applied;
  double first_loss, last_loss;
  uint64_t wrong_step; /* the first that used wrong data, or 0: a checkpoint must say so itself */
  struct histogram step_ns;
};

struct rung_record {
  struct histogram total_ns;
  uint64_t phases_ns[PHASE_COUNT]; /* summed over its recoveries */
};

/* A replacement, rollback or relaunch that lasts until `until_step` is finished. */
struct pending_restore {
  bool open;
  enum rung rung;
  uint64_t phases_ns[PHASE_COUNT];
  uint64_t from_step, until_step;
  uint64_t resumed_ns;
  bool loaded, cached; /* from a checkpoint, and perhaps through the page cache */
};

struct checkpoint_stats {
  uint64_t published, failed, damaged;
  uint64_t loads, cached_loads;
  uint64_t bytes;
  struct histogram stall_ns, write_ns;
  uint64_t stall_total_ns;
  bool state_nonfinite; /* the newest holds a NaN or an infinity */
};

struct host_record {
  char name[72];
  int ranks; /* now */
  uint64_t total_bytes, state_bytes;
  double gbps, ceiling_gbps;
  double earlier_gbps; /* under per-host, over the launches before this one; not saved */
  uint64_t unexpected;
  bool edac_read;
  struct edac_counts edac;
  char edac_label[80];
  uint64_t lost_ranks; /* that died or hung */
  bool dead;
  uint64_t lost_step; /* in which its own copy of the job was lost, or 0 */
  bool benched;       /* it sits out the rest of this launch */
  bool has_digest;
  uint64_t digest;
  bool diverged, outvoted; /* from another host, and from most of them */
  uint64_t diverged_step;
};

struct straggler {
  int rank, host_index;
  uint64_t steps, last_step;
  double lost_s, last_busy_s, last_usual_s;
  bool just_now;
};

/* Finished steps, by when they ended. The points widen as the run goes on. */
struct series {
  uint64_t width_ns;
  double bytes[SERIES_POINTS], seconds[SERIES_POINTS];
};

struct run_stats {
  json_t *notes;
  double started_unix_s;
  struct kept_steps kept;
  struct step_record last;
  uint64_t stopped_trials;
  uint64_t unattributed_losses;
  bool realign;
  long double sums[COUNTER_COUNT];
  double scrub_s, scrub_passes, stall_s;
  double pipeline_busy_s, pipeline_s;
  uint64_t max_staleness;
  struct histogram latency_ns;
  struct rung_record rungs[RUNG_COUNT];
  struct pending_restore pending_restore;
  struct checkpoint_stats checkpoints;
  struct series series;
  struct straggler stragglers[MAX_STRAGGLERS];
};

struct run_history {
  json_t *identity;
  struct run_state state;
  struct run_stats stats;
  struct host_record *hosts;
  size_t host_count;
  double origin_unix_s;
  uint64_t steps_bytes;
  uint64_t marked_step, marked_launch;
  struct journal_mark *marks;
  size_t mark_count;
};

/* How the run ended, before the ledger has its say. */
enum ending { ENDING_NONE, ENDING_COMPLETED, ENDING_STOPPED, ENDING_LOST, ENDING_FAILED };

/* The books, and what belongs to this launch alone. */
struct run_record {
  struct run_history history;
  json_t *setting; /* scenario, model, data, machine, pipeline and warnings: known at the start */
  enum ending ending;
  struct error error;         /* when lost or failed */
  bool has_digest, nonfinite; /* of the final state */
  uint64_t digest;
  bool per_host;
  double slow_below;      /* the share of the median bandwidth under which a host is slow */
  uint64_t earlier_steps; /* of the launches before this one */
  int spares_left;
  int rank_count;
  struct rank_record *ranks;
  struct counters *counters; /* by rank, as last entered */
};

void run_history_init(struct run_history *history);
void run_history_free(struct run_history *history);

json_t *run_history_to_json(const struct run_history *history);
bool run_history_from_json(struct run_history *history, const json_t *object, struct error *error);
void kept_from_json(struct kept_steps *kept, const json_t *history);

/* Finds a host, or adds it. Returns -1 without memory. */
int run_history_host(struct run_history *history, const char *name);

void run_history_add_warning(struct run_history *history, const char *text);

/* Adds what the ranks have counted since their last ticks. Returns the useful bytes among it. */
uint64_t run_stats_add_status(struct run_record *run, const struct rank_status *statuses,
                              bool stepped);
void run_history_add_step(struct run_history *history, const struct step_record *step);

/* Writes off the steps after `kept`. */
void run_history_roll_back(struct run_history *history, uint64_t step,
                           const struct kept_steps *kept);

/* Begins the counts of a new process. Faults that its predecessor left open will be counted anew.
 */
void run_stats_forget_open_faults(struct run_history *history);

void rung_record_add(struct rung_record *record, const uint64_t *phases_ns);

/* Time spent on its own work, not on waiting for others. */
double counters_busy_s(const struct counters *counters);
double counters_gbps(const struct counters *counters);

#endif
