/* Simulates a job of any size under random failures, jumping from one failure to the next. The
 * steps and checkpoints in between are counted, not visited, so the cost of a simulation depends
 * only on the number of failures. docs/reference/forecast.md describes the model. */
#pragma once

#include "base/statistics.h"
#include "fault/recover/ladder.h"

/* What a failure destroys: some memory, one rank, the training state, or the whole job. */
enum harm { HARM_MEMORY, HARM_RANK, HARM_STATE, HARM_JOB, HARM_COUNT };
extern const char *const harm_names[HARM_COUNT + 1];

struct drawn_failure {
  double gap; /* the time since the previous failure, in units of the MTBF */
  uint32_t rank;
  enum harm harm;
};

/* All intervals and policies meet the same failures, so their differences are not luck. */
struct drawn_failures {
  struct drawn_failure *list;
  uint64_t count;
};

enum { SIMULATION_MIN_FAILURES = 1000 };

/* `shares` are the harms' probabilities, which add up to 1. The caller frees `failures->list`. */
void simulation_draw(struct drawn_failures *failures, uint64_t count, const double *shares,
                     uint64_t ranks, uint64_t seed);

struct simulated_job {
  double mtbf_s;
  double stall_s, write_s;   /* a checkpoint's pause, and then its background write */
  double step_s;             /* 0 if work can be cut anywhere */
  double overhead;           /* how much longer redundancy makes a step, as a share */
  double rung_s[RUNG_COUNT]; /* each rung's outage, without the replay of lost steps */
  enum rung rung_by_harm[HARM_COUNT];
  uint64_t ranks, stripe, shares; /* a stripe has `stripe` data ranks, and can lose `shares` */
  int64_t spares;                 /* negative if they never run out */
  bool failures_in_recovery;
};

struct simulation_result {
  double interval_s;
  double goodput;
  struct interval sampling; /* the 95% interval of the goodput, from sampling alone */

  /* The shares of all time that are not goodput. */
  double stalled, redone, redundancy, outages[RUNG_COUNT];

  double training_s; /* all time but the outages */
  uint64_t recoveries[RUNG_COUNT];
  uint64_t second_failures; /* failures that came during a recovery */
  uint64_t stripes_lost;
  uint64_t setbacks; /* times that training went back to a checkpoint */
};

/* Rounds a checkpoint interval up to whole steps, and to no less than the time of a write. */
double simulation_feasible_s(const struct simulated_job *job, double interval_s);

/* `interval_s` is the training time between two checkpoints. It is first made feasible. */
struct simulation_result simulation_run(const struct simulated_job *job,
                                        const struct drawn_failures *failures, double interval_s);
