/* A run's books: all that it has measured, over every launch. Each rank keeps the same copy, by
 * entering the same ticks, so they outlive any one rank. Rank 0 saves them, so they outlive them
 * all, and each checkpoint has them too.
 *
 * A restore takes back only `kept`. Whatever else happened still did. */
#ifndef REPORT_BOOKS_H
#define REPORT_BOOKS_H

#include "report/records.h"

enum { BOOKS_FORMAT = 1, SERIES_POINTS = 128, MAX_STRAGGLERS = 16, MAX_NOTES = 16 };

/* Of the steps that the state reflects. */
struct kept {
  uint64_t steps;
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
struct comeback {
  bool open;
  enum rung rung;
  uint64_t phases_ns[PHASE_COUNT];
  uint64_t from_step, until_step;
  uint64_t resumed_ns;
  bool loaded, cached; /* from a checkpoint, and perhaps through the page cache */
};

struct checkpoint_record {
  uint64_t published, failed, damaged;
  uint64_t loads, cached_loads;
  uint64_t bytes;
  struct histogram stall_ns, write_ns;
  uint64_t stall_total_ns;
  uint64_t taken_step, taken_ns; /* of the last to be begun or loaded */
  bool on_shelf;                 /* this trial has one, of `newest_step` */
  uint64_t newest_step;
  bool by_default;      /* none were asked for, but the run has proved long */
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

struct books {
  json_t *identity; /* what a resumed run must agree with */
  json_t *notes;    /* warnings that arose on the way */
  uint64_t launch, epoch;
  uint64_t wall_ns;
  double started_unix_s; /* of the first launch; 0 if that is not known */
  double origin_unix_s; /* when the run's clock would have read 0; 0 once a launch has ended in good
                           order */
  struct kept kept;
  struct step_record last;
  uint64_t steps_bytes; /* of steps.jsonl, up to a point before or at the last line */
  uint64_t digested_ns; /* when digest.every last fell due */
  uint64_t furthest_step;
  uint64_t retries;             /* restores since that was reached */
  uint64_t losses;              /* trials that ended */
  uint64_t stopped_trials;      /* those of them that a signal ended, and not a loss */
  uint64_t unattributed_losses; /* under per-host, deaths that could not be laid on one host */
  uint64_t trial_base;          /* steps before this one */
  bool completed;               /* the last launch got to the end, whatever its verdict */
  bool stopped;                 /* the last launch ended on a signal, in good order */
  bool realign;                 /* time has passed that no stopwatch saw */
  long double sums[COUNTER_COUNT];
  double scrub_s, scrub_passes, stall_s;
  double pipeline_busy_s, pipeline_s; /* summed over workers */
  uint64_t max_staleness;
  struct histogram latency_ns;
  struct rung_record rungs[RUNG_COUNT];
  struct comeback comeback;
  struct checkpoint_record checkpoints;
  struct series series;
  struct straggler stragglers[MAX_STRAGGLERS];
  struct host_record *hosts;
  size_t host_count;
  uint64_t marked_step, marked_launch; /* where the injectors were, for the processes that follow */
  struct journal_mark *marks;
  size_t mark_count;
};

/* How the run ended, before the ledger has its say. */
enum ending { ENDING_NONE, ENDING_COMPLETED, ENDING_STOPPED, ENDING_LOST, ENDING_FAILED };

/* The books, and what belongs to this launch alone. */
struct run_record {
  struct books books;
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

void books_start(struct books *books);
void books_free(struct books *books);

json_t *books_to_json(const struct books *books);
bool books_from_json(struct books *books, const json_t *object, struct error *error);
void kept_from_json(struct kept *kept, const json_t *books);

/* Finds a host, or adds it. Returns -1 without memory. */
int books_host(struct books *books, const char *name);

void books_note(struct books *books, const char *text);

/* Adds what the ranks have counted since their last ticks. Returns the useful bytes among it. */
uint64_t books_enter(struct run_record *run, const struct tick *ticks, bool stepped);
void books_add_step(struct books *books, const struct step_record *step);

/* Writes off the steps after `kept`. */
void books_take_back(struct books *books, const struct kept *kept);

/* Begins the counts of a new process. Faults that its predecessor left open will be counted anew.
 */
void books_forget_open_faults(struct books *books);

/* The mean time between failures that needed a checkpoint, and Daly's interval for it. Until there
 * is one, the time so far stands in for it, but at least a day; and the interval is at least a
 * minute. */
double books_mtbf_s(const struct books *books);
double books_daly_s(const struct books *books);

void rung_record_add(struct rung_record *record, const uint64_t *phases_ns);

/* Time spent on its own work, not on waiting for others. */
double counters_busy_s(const struct counters *counters);
double counters_gbps(const struct counters *counters);

#endif
