/* One rank of a run, from start-up to exit. The work is in three files: rank.c sets it up and takes
 * it down, loop.c runs the steps, and tally.c brings the records to rank 0 and writes them. */
#ifndef CLI_RANK_H
#define CLI_RANK_H

#include "cli/console.h"
#include "cli/engine.h"
#include "cli/monitor.h"
#include "fault/inject/injector.h"
#include "workload/state.h"

struct rank {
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
int rank_main(const struct arguments *arguments);
int rank_refuse(const struct arguments *arguments, const struct error *error);

bool rank_stop_requested(void);
bool rank_failed(const struct rank *rank);

/* loop.c: trains until the last step, a stop or a loss, and sets run.ending. */
void loop_run(struct rank *rank);

/* tally.c. All ranks call these together. A failure to write is kept in `failure`. */
void tally_step(struct rank *rank, struct tick tick, bool finished);
bool tally_publish_due(const struct rank *rank);
void tally_collect(struct rank *rank);
void tally_publish(struct rank *rank);

#endif
