/* One rank of a run, from start-up to exit. rank.c takes it through its life, setup.c gives it its
 * job and state, loop.c or drift.c does a step, and tally.c shares the records. What it is for is a
 * mission: one run (training.c), or many short ones (campaign.c). */
#ifndef RUN_RANK_RANK_H
#define RUN_RANK_RANK_H

#include "fault/checkpoint/checkpoint.h"
#include "fault/inject/injector.h"
#include "report/export/folder_lock.h"
#include "report/text/console.h"
#include "run/rank/error_monitor.h"
#include "run/rank/mappings.h"
#include "run/rank/tracer.h"
#include "run/scenario/arguments.h"
#include "workload/optimizer/train_state.h"

#define PUBLISH_EVERY_NS (2 * NS_PER_S)

/* Start-up and the end read and write files, and get at least this long whatever the scenario. */
#define START_TIMEOUT_NS (60 * NS_PER_S)

struct rank;

struct run_kind {
  bool timed; /* it reports speeds, so it needs the ceiling and the warnings about them */
  /* Refuses an output folder that holds something else. It needs no lock, and writes nothing. */
  bool (*check_folder)(const struct arguments *arguments, struct error *error);
  bool (*check)(const struct arguments *arguments, struct job *job,
                const struct run_history *history, struct error *error); /* writes nothing */
  bool (*fill)(struct rank *rank, struct error *error); /* all ranks put the first state in place */
  bool (*claim)(struct rank *rank, struct error *error); /* rank 0 writes the first files */
  void (*work)(struct rank *rank);      /* all ranks, and a spare that is called; sets run.ending */
  json_t *(*finish)(struct rank *rank); /* rank 0 alone makes the result */
};
extern const struct run_kind run_kind_training, run_kind_campaign;

/* A rank's part in one recovery. */
struct timing {
  uint64_t phases_ns[PHASE_COUNT];
};

struct rank {
  const struct run_kind *run_kind;
  struct campaign *campaign; /* on rank 0 of one */
  const struct arguments *arguments;
  struct console console;
  struct comm world, team;
  struct comm *comm; /* the ranks that train together: the world, or under per-host the team */
  struct scenario scenario;
  json_t *asked; /* the scenario before anything in it was resolved */
  struct site site;
  struct job job;
  struct path folder;

  struct mappings mappings;
  struct engine engine;
  struct state state;
  struct extents extents[REGION_COUNT];
  struct edac edac; /* opened by the first rank of each host */
  struct perf_counters misses;
  enum step_part part; /* that they are being counted for */
  struct ledger ledger;
  struct injector injector;
  struct monitor monitor;
  struct tracer tracer;
  struct checkpoint checkpoint;
  uint64_t stall_ns; /* of the checkpoint in hand */
  struct error checkpoint_error;

  bool hollow;    /* a spare that has a rank, and not yet its state */
  bool unsettled; /* the state is being replaced, and is of no one step */
  bool midway;    /* a death cut the update short, so the step goes on from its passes */
  bool beyond_rescue;
  bool books_changed; /* since they were saved, by more than a step */
  bool new_trial;     /* this launch began one */
  bool claimed; /* the folder is ours, so whatever happens from now on belongs in its result */
  bool settled; /* all have agreed on the ending, so rank 0 can write it whatever happens */

  json_t *relaunch;               /* what the supervisor says of this launch, or NULL */
  struct pending_restore arrival; /* how this launch came by its state */

  struct error failure, loss; /* this rank's own and its team's, until a tally spreads them */
  struct folder_lock lock;    /* held by rank 0, unless a supervisor owns the folder */
  int ranks_lock;             /* from folder_lock_join(), or -1 */

  struct rank_record record;
  struct counters counters;
  uint64_t max_staleness;
  struct drift *drift; /* under ssp and asp */
  struct run_record run;
  struct message *events;
  struct rank_status *statuses; /* by rank */
  struct rank_status agreed;    /* their flags, each set if any rank's was */
  struct timing *timings;       /* by rank */
  uint64_t tallies;             /* so far; 0 on a spare that has no books */
  uint64_t mark_from_step;      /* before it, faults of later steps may be in the journals */
  int sound_host;               /* under per-host, one whose last digest was the commonest */
  struct json_log steps_log, events_log;
  uint64_t published_ns, saves, saving_debt_ns, forgiven_days;
};

/* Both return the process's exit code. Under a launcher only rank 0 speaks, and only its code is
 * not 0, so that mpirun does not end the job while it is still writing. */
int rank_main(const struct arguments *arguments, const struct run_kind *run_kind,
              const struct transport *transport);
int rank_refuse(const struct arguments *arguments, const struct error *error);

bool rank_stop_requested(void);
bool rank_failed(const struct rank *rank);
bool rank_is_going(const struct rank *rank); /* the ranks can talk, and the run has no ending */
void rank_keep_failure(struct rank *rank, const struct error *error); /* if it is the first */
uint64_t rank_clock_ns(const struct rank *rank);                      /* the run's */

/* Under per-host, whether this rank's host has lost its state and only looks on. */
bool rank_is_benched(const struct rank *rank);

/* The number that the fault list knows a rank by. It stays with its host if others are left out. */
int rank_number(const struct rank *rank, int world_rank);

/* Makes this process the owner of the output folder, unless its supervisor is. */
bool rank_own_folder(struct rank *rank, struct error *error);

/* setup.c. All ranks call the first two together: checks, and then memory. */
bool setup_job(struct rank *rank, struct error *error);
bool setup_memory(struct rank *rank, struct error *error);

/* Joins the ranks' GPUs, if they have any. All call it together, and again after a regrouping. */
bool setup_connect(struct rank *rank);

/* Fits the process to the rank that it now has, with regions that are not yet valid. */
bool setup_seat(struct rank *rank, struct error *error);

/* Puts the state as it is before step 1, in sound memory, and starts the counters afresh. All ranks
 * call it together. */
bool setup_reset(struct rank *rank, struct error *error);

/* Starts the stopwatch, with the run's clock at rank 0's `at_ns`. All ranks call it together. */
void setup_clock(struct rank *rank, uint64_t at_ns);

/* The injector's options for all of the scenario's faults. */
struct injector_options setup_faults(struct rank *rank);

/* loop.c. All ranks call these together. Each ends with a tally, which sets run.ending if the state
 * was lost or a rank failed. */
void loop_step(struct rank *rank); /* the one after those that are kept */
void loop_digest(struct rank *rank);
void loop_snapshot(struct rank *rank);

/* The parts of a step that drift.c shares. Only the last tallies. */
bool loop_meet(struct rank *rank); /* returns whether the run can go on */
struct step_timing loop_describe_step(struct rank *rank);
void loop_digest_if_due(struct rank *rank, struct rank_status *status, uint64_t wall_ns);
void loop_tally_step(struct rank *rank, struct rank_status status);

/* On rank 0, the loss that one more step would have. */
double loop_next_loss(struct rank *rank);

/* tally.c. All ranks call these together. A failure to write is kept in `failure`. */
void tally(struct rank *rank, struct rank_status status);
void tally_collect(struct rank *rank); /* what is too large for a tick */
void tally_save(struct rank *rank);    /* the books */
void tally_publish(struct rank *rank); /* the books and the result */

/* Spreads any rank's failure, and ends the run with it. */
bool tally_all_well(struct rank *rank);

double tally_loss(const struct rank *rank); /* of the last tally */

/* Replaces a recovery's times by those of the rank that it took longest on. */
void tally_slowest(struct rank *rank, struct comm *comm, uint64_t *phases_ns);

/* An event of the whole job, which rank 0 logs. It takes `details`. `about` is a rank, or -1 if not
 * known. */
void tally_event(struct rank *rank, const char *kind, int about, json_t *details);

/* A warning that is shown now, and kept in the result. */
void tally_note(struct rank *rank, const char *format, ...) PRINTF_LIKE(2);

#endif
