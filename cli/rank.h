/* One rank of a run, from start-up to exit. rank.c sets it up and takes it down, loop.c runs the
 * steps, and tally.c brings the records to rank 0. What it is for is a mission: one run
 * (training.c), or many short ones (campaign.c). */
#ifndef CLI_RANK_H
#define CLI_RANK_H

#include "cli/console.h"
#include "cli/engine.h"
#include "cli/monitor.h"
#include "fault/inject/injector.h"
#include "workload/state.h"

#define PUBLISH_EVERY_NS (2 * NS_PER_S)

/* Start-up and the end read and write files, and get at least this long whatever the scenario. */
#define START_TIMEOUT_NS (60 * NS_PER_S)

struct rank;

struct mission {
  bool timed; /* it reports speeds, so it needs the ceiling and the warnings about them */
  bool (*check)(const struct arguments *arguments, const struct job *job,
                struct error *error);                    /* writes nothing */
  bool (*claim)(struct rank *rank, struct error *error); /* rank 0 takes the folder */
  void (*work)(struct rank *rank);                       /* all ranks; sets run.ending */
  json_t *(*finish)(struct rank *rank);                  /* rank 0 alone makes the result */
};
extern const struct mission mission_training, mission_campaign;

struct rank {
  const struct mission *mission;
  struct campaign *campaign; /* on rank 0 of one */
  const struct arguments *arguments;
  struct console console;
  struct comm comm;
  struct scenario scenario;
  struct site site;
  struct job job;
  struct path folder;
  bool claimed; /* the folder is ours, so whatever happens from now on belongs in its result */
  struct arena arena;
  struct engine engine;
  struct state state;
  struct extents extents[REGION_COUNT];
  struct edac edac; /* opened by the first rank of each host */
  struct ledger ledger;
  struct injector injector;
  struct monitor monitor;
  struct error failure; /* this rank's own, until a vote spreads it */
  struct rank_record record;
  struct run_record run; /* complete on rank 0 only */
  struct message *events;
  struct tick *ticks;     /* by rank */
  struct timing *timings; /* by rank */
  struct json_log steps_log, events_log;
  long double useful_bytes;
  uint64_t published_ns;
};

/* What a rank tells rank 0 at the end of a step. */
struct tick {
  uint64_t duration_ns;
  uint64_t useful_bytes;
  uint64_t faults; /* struck so far */
  uint64_t events;
  double loss_sum;
};

/* A rank's part in one recovery. */
struct timing {
  uint64_t phases_ns[PHASE_COUNT];
};

/* Both return the process's exit code. Under a launcher only rank 0 speaks, and only its code is
 * not 0, so that mpirun does not end the job while it is still writing. */
int rank_main(const struct arguments *arguments, const struct mission *mission);
int rank_refuse(const struct arguments *arguments, const struct error *error);

/* Puts the state as it is before step 1. All ranks call it together. */
bool rank_reset(struct rank *rank, struct error *error);

/* The injector's options for all of the scenario's faults. */
struct injector_options rank_faults(struct rank *rank);

/* Equal for jobs that are the same but for where their files are. */
uint64_t rank_fingerprint(const struct job *job);

bool rank_stop_requested(void);
bool rank_failed(const struct rank *rank);

/* loop.c: trains until the last step, a stop or a loss, and sets run.ending. */
void loop_run(struct rank *rank);

/* After a completed run: on rank 0, the loss that one more step would have. */
double loop_next_loss(struct rank *rank);

/* tally.c. All ranks call these together. A failure to write is kept in `failure`. */
void tally_step(struct rank *rank, struct tick tick, bool finished);
double tally_loss(const struct rank *rank); /* on rank 0, of the last tally_step() */
bool tally_publish_due(const struct rank *rank);
void tally_collect(struct rank *rank);
void tally_publish(struct rank *rank);

#endif
