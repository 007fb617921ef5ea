#include "tools/forecast/simulation.h"

#include <math.h>

#include "base/heap.h"
#include "base/numbers.h"
#include "base/random.h"

const char *const harm_names[] = {"memory", "rank", "state", "job", NULL};

enum { BATCHES = 20, MAX_DOWN = 32 };

#define STUDENT_T_95 2.093 /* for BATCHES - 1 degrees of freedom */

/* Absorbs the rounding error of a division whose result should be a whole number of steps. */
#define SLACK 1e-9

static enum harm harm_at(const double *shares, double quantile) {
  enum harm last = HARM_JOB;
  for (enum harm harm = 0; harm < HARM_COUNT && quantile > 0; harm++) {
    if (shares[harm] > 0)
      last = harm;
    quantile -= shares[harm];
  }
  return last;
}

/* Latin hypercube sampling: one gap and one harm from each of `count` equally likely slices,
 * shuffled independently. Goodput is so flat near the best interval that simple sampling would hide
 * it. */
static void draw_batch(struct drawn_failure *list, uint64_t count, const double *shares,
                       uint64_t ranks, struct random *random) {
  for (uint64_t i = 0; i < count; i++) {
    uint64_t place = random_below(random, i + 1);
    list[i].gap = list[place].gap;
    list[place].gap = -log(((double)i + random_fraction(random)) / (double)count);
    place = random_below(random, i + 1);
    list[i].harm = list[place].harm;
    list[place].harm = harm_at(shares, ((double)i + random_fraction(random)) / (double)count);
    list[i].rank = (uint32_t)random_below(random, ranks);
  }
}

void simulation_draw(struct drawn_failures *failures, uint64_t count, const double *shares,
                     uint64_t ranks, uint64_t seed) {
  *failures = (struct drawn_failures){heap_calloc(count, sizeof *failures->list), count};
  for (uint64_t batch = 0; batch < BATCHES; batch++) {
    uint64_t first = share_start(count, BATCHES, batch);
    draw_batch(failures->list + first, share_start(count, BATCHES, batch + 1) - first, shares,
               ranks, &(struct random){random_key(seed, PURPOSE_ARRIVALS, batch), 0});
  }
}

/* Training goes round a cycle: an interval of work, then a stall that takes a snapshot. */
struct job_state {
  const struct simulated_job *job;
  struct simulation_result *out;
  double at_s;      /* the time since the cycle began */
  double saved_s;   /* work that a usable checkpoint holds */
  double unsaved_s; /* work of earlier cycles that no usable checkpoint holds yet */
  bool writing;     /* the snapshot that ended the last cycle is not on disk yet */

  enum rung rung; /* of the latest recovery */
  double outage_left_s;
  uint32_t down[MAX_DOWN]; /* the ranks that this recovery is restoring */
  size_t down_count;
  int64_t spares;

  double all_s, stalled_s, redone_s, outages_s[RUNG_COUNT];
};

static double lesser(double a, double b) {
  return a < b ? a : b; /* fmin() is a call, and this is the inner loop */
}

static double cycle_work_s(const struct job_state *state) {
  return lesser(state->at_s, state->out->interval_s);
}

static double kept_s(const struct job_state *state) {
  return state->saved_s + state->unsaved_s + cycle_work_s(state);
}

static void commit_checkpoint(struct job_state *state) {
  state->saved_s += state->unsaved_s;
  state->unsaved_s = 0;
  state->writing = false;
}

static void train(struct job_state *state, double time_s) {
  const struct simulated_job *job = state->job;
  double interval_s = state->out->interval_s;
  double cycle_s = interval_s + job->stall_s;
  double cycles = floor((state->at_s + time_s) / cycle_s);
  state->stalled_s -= state->at_s - cycle_work_s(state);
  state->at_s += time_s - cycles * cycle_s;
  state->stalled_s += cycles * job->stall_s + state->at_s - cycle_work_s(state);
  state->out->training_s += time_s;
  if (cycles > 0) {
    /* A write fits in an interval, so all snapshots but the last are on disk by now. */
    state->unsaved_s += (cycles - 1) * interval_s;
    if (state->writing || cycles > 1)
      commit_checkpoint(state);
    state->unsaved_s += interval_s;
    state->writing = true;
  }
  if (state->writing && state->at_s >= job->write_s)
    commit_checkpoint(state);
}

static void pass_time(struct job_state *state, double gap_s) {
  bool exposed = state->job->failures_in_recovery;
  double outage_s = exposed ? lesser(gap_s, state->outage_left_s) : state->outage_left_s;
  double training_s = exposed ? gap_s - outage_s : gap_s;
  state->outages_s[state->rung] += outage_s;
  state->outage_left_s -= outage_s;
  state->all_s += outage_s + training_s;
  if (state->outage_left_s > 0)
    return;
  state->down_count = 0;
  train(state, training_s);
}

/* Adds a rank to those that are down, unless redundancy cannot cover it too. A stripe is a run of
 * neighbours in a ring of ranks. */
static bool stripes_survive(struct job_state *state, uint32_t rank) {
  const struct simulated_job *job = state->job;
  uint64_t neighbours = 0;
  for (size_t i = 0; i < state->down_count; i++) {
    uint64_t apart = max_u64(rank, state->down[i]) - min_u64(rank, state->down[i]);
    if (apart == 0)
      return true;
    neighbours += min_u64(apart, job->ranks - apart) < job->stripe + job->shares;
  }
  if (neighbours >= job->shares || state->down_count == MAX_DOWN)
    return false;
  state->down[state->down_count++] = rank;
  return true;
}

/* A failure during a recovery restarts that recovery, on the higher of the two rungs. */
static enum rung choose_rung(struct job_state *state, const struct drawn_failure *failure) {
  enum rung rung = state->job->rung_by_harm[failure->harm];
  if (rung == RUNG_REPLACE && state->spares == 0)
    return RUNG_RELAUNCH;
  if (rung == RUNG_REPLACE)
    state->spares--;
  if (state->outage_left_s > 0 && state->rung > rung)
    rung = state->rung;
  if (rung > RUNG_REPLACE || stripes_survive(state, failure->rank))
    return rung;
  state->out->stripes_lost++;
  return state->job->rung_by_harm[HARM_STATE];
}

/* A replaced rank costs the unfinished step. Its part of a snapshot that was being taken or written
 * is lost too. */
static void lose_step(struct job_state *state) {
  double step_s = state->job->step_s;
  double work_s = cycle_work_s(state);
  state->at_s = step_s > 0 ? lesser(work_s, floor(work_s / step_s + SLACK) * step_s) : work_s;
  state->redone_s += work_s - state->at_s;
  state->writing = false;
}

static void lose_unsaved(struct job_state *state) {
  double lost_s = state->unsaved_s + cycle_work_s(state);
  state->out->setbacks += lost_s > 0;
  state->redone_s += lost_s;
  state->unsaved_s = state->at_s = 0;
  state->writing = false;
}

static void apply_failure(struct job_state *state, const struct drawn_failure *failure) {
  enum rung rung = choose_rung(state, failure);
  state->out->second_failures += state->outage_left_s > 0;
  state->out->recoveries[rung]++;
  state->rung = rung;
  state->outage_left_s = state->job->rung_s[rung];
  if (rung == RUNG_REPLACE)
    lose_step(state);
  if (rung > RUNG_REPLACE)
    lose_unsaved(state);
  if (rung == RUNG_RELAUNCH)
    state->spares = state->job->spares;
}

/* Half the width of the 95% interval of kept / all, by the method of batch means. Each array holds
 * running totals, starting from 0. */
static double sampling_error(const double *kept, const double *all) {
  double share = kept[BATCHES] / all[BATCHES];
  double squares = 0;
  for (int batch = 0; batch < BATCHES; batch++) {
    double residual = kept[batch + 1] - kept[batch] - share * (all[batch + 1] - all[batch]);
    squares += residual * residual;
  }
  return STUDENT_T_95 * sqrt(squares * BATCHES / (BATCHES - 1)) / all[BATCHES];
}

static void finish_result(const struct job_state *state, double error) {
  struct simulation_result *out = state->out;
  double kept = kept_s(state) / state->all_s;
  double useful = 1 / (1 + state->job->overhead);
  out->goodput = kept * useful;
  out->sampling = (struct interval){fmax(0, kept - error) * useful, fmin(1, kept + error) * useful};
  out->redundancy = kept - out->goodput;
  out->stalled = fmax(0, state->stalled_s) / state->all_s;
  out->redone = state->redone_s / state->all_s;
  for (int rung = 0; rung < RUNG_COUNT; rung++)
    out->outages[rung] = state->outages_s[rung] / state->all_s;
}

double simulation_feasible_s(const struct simulated_job *job, double interval_s) {
  double least_s = fmax(interval_s, job->write_s);
  return job->step_s > 0 ? fmax(1, ceil(least_s / job->step_s - SLACK)) * job->step_s : least_s;
}

struct simulation_result simulation_run(const struct simulated_job *job,
                                        const struct drawn_failures *failures, double interval_s) {
  struct simulation_result out = {.interval_s = simulation_feasible_s(job, interval_s)};
  struct job_state state = {.job = job, .out = &out, .spares = job->spares};
  double kept[BATCHES + 1] = {0};
  double all[BATCHES + 1] = {0};
  uint64_t next = 0;
  for (uint64_t batch = 1; batch <= BATCHES; batch++) {
    for (uint64_t end = share_start(failures->count, BATCHES, batch); next < end; next++) {
      pass_time(&state, failures->list[next].gap * job->mtbf_s);
      apply_failure(&state, &failures->list[next]);
    }
    kept[batch] = kept_s(&state);
    all[batch] = state.all_s;
  }
  finish_result(&state, sampling_error(kept, all));
  return out;
}
