#include "tools/forecast/simulation.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/random.h"

const char *const harm_names[] = {"memory", "rank", "state", "job", NULL};

enum { BATCHES = 20, MOST_DOWN = 32 };

#define STUDENT_T_95 2.093 /* for BATCHES - 1 degrees of freedom */

/* Keeps a whole number of steps whole, through the rounding of a division. */
#define SLACK 1e-9

static enum harm harm_at(const double *shares, double quantile) {
  enum harm last = HARM_JOB;
  for (enum harm harm = 0; harm < HARM_COUNT && quantile > 0; harm++) {
    last = shares[harm] > 0 ? harm : last;
    quantile -= shares[harm];
  }
  return last;
}

/* A Latin hypercube: one gap and one harm from each of `count` equally likely slices, shuffled
 * apart. Goodput is so flat near the best interval that plain draws would hide where that is. */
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

bool simulation_draw(struct drawn_failures *failures, uint64_t count, const double *shares,
                     uint64_t ranks, uint64_t seed, struct error *error) {
  *failures = (struct drawn_failures){calloc(count, sizeof *failures->list), count};
  if (!failures->list)
    return fail_memory(error);
  for (uint64_t batch = 0; batch < BATCHES; batch++) {
    uint64_t first = share_start(count, BATCHES, batch);
    draw_batch(failures->list + first, share_start(count, BATCHES, batch + 1) - first, shares,
               ranks, &(struct random){random_key(seed, PURPOSE_ARRIVALS, batch), 0});
  }
  return true;
}

/* Training goes round a cycle: an interval of work, then a stall that takes a snapshot. */
struct course {
  const struct simulated_job *job;
  struct simulated *out;
  double at_s;      /* how far through the cycle */
  double saved_s;   /* work that a usable checkpoint holds */
  double unsaved_s; /* work of earlier cycles that none does */
  bool writing;     /* the snapshot that ended the last cycle */

  enum rung rung; /* of the latest recovery */
  double outage_left_s;
  uint32_t down[MOST_DOWN]; /* the ranks that it is mending */
  size_t down_count;
  int64_t spares;

  double all_s, stalled_s, redone_s, outages_s[RUNG_COUNT];
};

static double lesser(double a, double b) {
  return a < b ? a : b; /* fmin() is a call, and this is the inner loop */
}

static double cycle_work_s(const struct course *course) {
  return lesser(course->at_s, course->out->interval_s);
}

static double kept_s(const struct course *course) {
  return course->saved_s + course->unsaved_s + cycle_work_s(course);
}

static void publish(struct course *course) {
  course->saved_s += course->unsaved_s;
  course->unsaved_s = 0;
  course->writing = false;
}

static void train(struct course *course, double time_s) {
  const struct simulated_job *job = course->job;
  double interval_s = course->out->interval_s;
  double cycle_s = interval_s + job->stall_s;
  double cycles = floor((course->at_s + time_s) / cycle_s);
  course->stalled_s -= course->at_s - cycle_work_s(course);
  course->at_s += time_s - cycles * cycle_s;
  course->stalled_s += cycles * job->stall_s + course->at_s - cycle_work_s(course);
  course->out->training_s += time_s;
  if (cycles > 0) {
    /* A write fits in an interval, so all snapshots but the last are on disk by now. */
    course->unsaved_s += (cycles - 1) * interval_s;
    if (course->writing || cycles > 1)
      publish(course);
    course->unsaved_s += interval_s;
    course->writing = true;
  }
  if (course->writing && course->at_s >= job->write_s)
    publish(course);
}

static void pass_time(struct course *course, double gap_s) {
  bool exposed = course->job->failures_in_recovery;
  double outage_s = exposed ? lesser(gap_s, course->outage_left_s) : course->outage_left_s;
  double training_s = exposed ? gap_s - outage_s : gap_s;
  course->outages_s[course->rung] += outage_s;
  course->outage_left_s -= outage_s;
  course->all_s += outage_s + training_s;
  if (course->outage_left_s > 0)
    return;
  course->down_count = 0;
  train(course, training_s);
}

/* A stripe is a run of neighbours in a ring of ranks. */
static bool stripes_survive(struct course *course, uint32_t rank) {
  const struct simulated_job *job = course->job;
  uint64_t neighbours = 0;
  for (size_t i = 0; i < course->down_count; i++) {
    uint64_t apart = max_u64(rank, course->down[i]) - min_u64(rank, course->down[i]);
    if (apart == 0)
      return true;
    neighbours += min_u64(apart, job->ranks - apart) < job->stripe + job->shares;
  }
  if (neighbours >= job->shares || course->down_count == MOST_DOWN)
    return false;
  course->down[course->down_count++] = rank;
  return true;
}

/* A recovery that is struck begins again, on the higher of the two rungs. */
static enum rung choose_rung(struct course *course, const struct drawn_failure *failure) {
  enum rung rung = course->job->answers[failure->harm];
  if (rung == RUNG_REPLACE && course->spares-- == 0)
    return RUNG_RELAUNCH;
  if (course->outage_left_s > 0 && course->rung > rung)
    rung = course->rung;
  if (rung > RUNG_REPLACE || stripes_survive(course, failure->rank))
    return rung;
  course->out->stripes_lost++;
  return course->job->answers[HARM_STATE];
}

/* A dead rank's part of a snapshot dies with it, whether it was being taken or written. */
static void lose_step(struct course *course) {
  double step_s = course->job->step_s;
  double work_s = cycle_work_s(course);
  course->at_s = step_s > 0 ? lesser(work_s, floor(work_s / step_s + SLACK) * step_s) : work_s;
  course->redone_s += work_s - course->at_s;
  course->writing = false;
}

static void lose_unsaved(struct course *course) {
  double lost_s = course->unsaved_s + cycle_work_s(course);
  course->out->setbacks += lost_s > 0;
  course->redone_s += lost_s;
  course->unsaved_s = course->at_s = 0;
  course->writing = false;
}

static void strike(struct course *course, const struct drawn_failure *failure) {
  enum rung rung = choose_rung(course, failure);
  course->out->second_failures += course->outage_left_s > 0;
  course->out->answered[rung]++;
  course->rung = rung;
  course->outage_left_s = course->job->rung_s[rung];
  if (rung == RUNG_REPLACE)
    lose_step(course);
  if (rung > RUNG_REPLACE)
    lose_unsaved(course);
  if (rung == RUNG_RELAUNCH)
    course->spares = course->job->spares;
}

/* By batch means, for a ratio. Each array holds running totals, from 0. */
static double sampling_error(const double *kept, const double *all) {
  double share = kept[BATCHES] / all[BATCHES];
  double squares = 0;
  for (int batch = 0; batch < BATCHES; batch++) {
    double residual = kept[batch + 1] - kept[batch] - share * (all[batch + 1] - all[batch]);
    squares += residual * residual;
  }
  return STUDENT_T_95 * sqrt(squares * BATCHES / (BATCHES - 1)) / all[BATCHES];
}

static void conclude(const struct course *course, double error) {
  struct simulated *out = course->out;
  double kept = kept_s(course) / course->all_s;
  double useful = 1 / (1 + course->job->overhead);
  out->goodput = kept * useful;
  out->sampling = (struct interval){fmax(0, kept - error) * useful, fmin(1, kept + error) * useful};
  out->redundancy = kept - out->goodput;
  out->stalled = fmax(0, course->stalled_s) / course->all_s;
  out->redone = course->redone_s / course->all_s;
  for (int rung = 0; rung < RUNG_COUNT; rung++)
    out->outages[rung] = course->outages_s[rung] / course->all_s;
}

double simulation_feasible_s(const struct simulated_job *job, double interval_s) {
  double least_s = fmax(interval_s, job->write_s);
  return job->step_s > 0 ? fmax(1, ceil(least_s / job->step_s - SLACK)) * job->step_s : least_s;
}

struct simulated simulation_run(const struct simulated_job *job,
                                const struct drawn_failures *failures, double interval_s) {
  struct simulated out = {.interval_s = simulation_feasible_s(job, interval_s)};
  struct course course = {.job = job, .out = &out, .spares = job->spares};
  double kept[BATCHES + 1] = {0};
  double all[BATCHES + 1] = {0};
  uint64_t next = 0;
  for (uint64_t batch = 1; batch <= BATCHES; batch++) {
    for (uint64_t end = share_start(failures->count, BATCHES, batch); next < end; next++) {
      pass_time(&course, failures->list[next].gap * job->mtbf_s);
      strike(&course, &failures->list[next]);
    }
    kept[batch] = kept_s(&course);
    all[batch] = course.all_s;
  }
  conclude(&course, sampling_error(kept, all));
  return out;
}
