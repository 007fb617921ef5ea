/* A job of any size under failures, simulated from one failure to the next. The steps and
 * checkpoints between two are counted, not visited, so the time that it takes depends only on how
 * many failures are drawn. docs/forecast.md gives the model. */
#ifndef TOOLS_FORECAST_SIMULATION_H
#define TOOLS_FORECAST_SIMULATION_H

#include "base/statistics.h"
#include "fault/recover/ladder.h"

/* What a failure takes with it. */
enum harm { HARM_MEMORY, HARM_RANK, HARM_STATE, HARM_JOB, HARM_COUNT };
extern const char *const harm_names[HARM_COUNT + 1];

struct drawn_failure {
  double gap; /* since the one before, in mean times between failures */
  uint32_t rank;
  enum harm harm;
};

/* Every interval and policy meets the same failures, so their differences are not luck. */
struct drawn_failures {
  struct drawn_failure *list;
  uint64_t count;
};

enum { SIMULATION_LEAST_FAILURES = 1000 };

/* `shares` is by harm, and adds up to 1. The caller frees the list. */
bool simulation_draw(struct drawn_failures *failures, uint64_t count, const double *shares,
                     uint64_t ranks, uint64_t seed, struct error *error);

struct simulated_job {
  double mtbf_s;
  double stall_s, write_s;
  double step_s;             /* 0 if work can be cut anywhere */
  double overhead;           /* how much longer redundancy makes a step, as a share */
  double rung_s[RUNG_COUNT]; /* until training goes on, without the replay */
  enum rung answers[HARM_COUNT];
  uint64_t ranks, stripe, shares;
  int64_t spares; /* negative if they never run out */
  bool failures_in_recovery;
};

struct simulated {
  double interval_s;
  double goodput;
  struct interval sampling; /* 95% */

  /* The rest of the time, in shares of all of it. */
  double stalled, redone, redundancy, outages[RUNG_COUNT];

  double training_s; /* outside outages */
  uint64_t answered[RUNG_COUNT];
  uint64_t second_failures; /* that struck during a recovery */
  uint64_t stripes_lost;
  uint64_t setbacks; /* times that training went back to a checkpoint */
};

/* The nearest interval that the job can keep: whole steps, and no shorter than a write. */
double simulation_feasible_s(const struct simulated_job *job, double interval_s);

/* The interval is the time spent training between two stalls, and is made feasible first. */
struct simulated simulation_run(const struct simulated_job *job,
                                const struct drawn_failures *failures, double interval_s);

#endif
