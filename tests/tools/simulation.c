/* The forecast's simulation, against closed forms and against a job that is walked second by
 * second. */
#include "tools/forecast/simulation.h"
#include "tests/support/support.h"

enum { RANKS = 64 };

static struct drawn_failures draw(uint64_t count, const double *shares, uint64_t seed) {
  struct drawn_failures failures;
  simulation_draw(&failures, count, shares, RANKS, seed);
  return failures;
}

static struct drawn_failures draw_only(enum harm harm, uint64_t count, uint64_t seed) {
  double shares[HARM_COUNT] = {0};
  shares[harm] = 1;
  return draw(count, shares, seed);
}

static struct simulated_job relaunch_only_job(double mtbf_s, double stall_s, double restart_s) {
  return (struct simulated_job){
      .mtbf_s = mtbf_s,
      .stall_s = stall_s,
      .rung_s[RUNG_RELAUNCH] = restart_s,
      .rung_by_harm = {RUNG_RELAUNCH, RUNG_RELAUNCH, RUNG_RELAUNCH, RUNG_RELAUNCH},
      .ranks = RANKS,
      .stripe = 1,
      .shares = 1,
      .spares = -1,
      .failures_in_recovery = true};
}

/* Daly's expected run time, for a second of work. */
static double daly_run_s(const struct simulated_job *job, double interval_s) {
  return job->mtbf_s * exp(job->rung_s[RUNG_RELAUNCH] / job->mtbf_s) *
         expm1((interval_s + job->stall_s) / job->mtbf_s) / interval_s;
}

static double off_daly(const struct simulated_job *job, const struct drawn_failures *failures,
                       double interval_s) {
  return fabs(1 / simulation_run(job, failures, interval_s).goodput / daly_run_s(job, interval_s) -
              1);
}

static void it_agrees_with_dalys_run_time(void **state) {
  static const double stalls[] = {1e-4, 0.005, 0.1, 0.6};
  static const double restarts[] = {0, 0.03, 0.4, 1.2};
  static const double multiples[] = {0.1, 1, 2};
  const double mtbf_s = 11135;
  struct drawn_failures failures = draw_only(HARM_JOB, 50000, test_random().key);
  double worst = 0;
  for (size_t i = 0; i < COUNT_OF(stalls) * COUNT_OF(restarts); i++) {
    struct simulated_job job = relaunch_only_job(mtbf_s, mtbf_s * stalls[i % COUNT_OF(stalls)],
                                                 mtbf_s * restarts[i / COUNT_OF(stalls)]);
    for (size_t k = 0; k < COUNT_OF(multiples); k++)
      worst = fmax(worst,
                   off_daly(&job, &failures, multiples[k] * daly_interval_s(job.stall_s, mtbf_s)));
  }
  print_message("at worst %.3f%% from Daly's\n", 100 * worst);
  assert_true(worst < 0.02);
  free(failures.list);
}

static void jobs_that_break_dalys_assumptions_are_caught(void **state) {
  struct drawn_failures failures = draw_only(HARM_JOB, 10000, test_random().key);
  const struct simulated_job right = relaunch_only_job(1000, 50, 400);
  struct simulated_job sheltered = right;
  struct simulated_job late = right;
  sheltered.failures_in_recovery = false;
  late.write_s = 50;
  assert_true(off_daly(&right, &failures, 300) < 0.02);
  assert_true(off_daly(&sheltered, &failures, 300) > 0.02);
  assert_true(off_daly(&late, &failures, 300) > 0.02);

  /* Each has a closed form of its own. */
  double kept_s = 300 / expm1(0.35);
  assert_near(simulation_run(&sheltered, &failures, 300).goodput, kept_s / 1400, 0.002);
  assert_near(simulation_run(&late, &failures, 300).goodput, kept_s * exp(-0.45) / 1000, 0.002);

  for (uint64_t i = 0; i < failures.count; i++)
    failures.list[i].gap = 1;
  assert_true(off_daly(&right, &failures, 300) > 0.02);
  free(failures.list);
}

/* A job whose times are all whole seconds, and whose recoveries are not struck. */
struct walk {
  int interval, stall, write, step;
  int work, usable, snapshot, due, stall_left, write_left;
};

static void walk_second(struct walk *walk) {
  if (walk->write_left > 0 && --walk->write_left == 0)
    walk->usable = walk->snapshot;
  if (walk->work < walk->due) {
    walk->work++;
  } else if (--walk->stall_left == 0) {
    walk->snapshot = walk->work;
    walk->due += walk->interval;
    walk->stall_left = walk->stall;
    walk->write_left = walk->write;
  }
}

static void walk_fail(struct walk *walk, enum rung rung) {
  if (rung == RUNG_REBUILD)
    return;
  walk->work = rung == RUNG_REPLACE ? walk->work / walk->step * walk->step : walk->usable;
  walk->due = rung == RUNG_REPLACE ? walk->due : walk->work + walk->interval;
  walk->stall_left = walk->stall;
  walk->write_left = 0;
}

static void counting_cycles_equals_walking_them(void **state) {
  struct random random = test_random();
  for (int round = 0; round < test_rounds(20); round++) {
    struct drawn_failures failures = draw(1000, (double[]){0.3, 0.4, 0.1, 0.2}, random.key + round);
    struct walk walk = {.step = 1 + (int)random_below(&random, 5),
                        .stall = 1 + (int)random_below(&random, 9)};
    walk.due = walk.interval = walk.step * (1 + (int)random_below(&random, 8));
    walk.write = 1 + (int)random_below(&random, (uint64_t)walk.interval);
    walk.stall_left = walk.stall;
    struct simulated_job job = {
        1,
        walk.stall,
        walk.write,
        walk.step,
        .rung_s =
            {[RUNG_REBUILD] = 1, [RUNG_REPLACE] = 2, [RUNG_ROLLBACK] = 5, [RUNG_RELAUNCH] = 9},
        .rung_by_harm = {RUNG_REBUILD, RUNG_REPLACE, RUNG_ROLLBACK, RUNG_RELAUNCH},
        .ranks = RANKS,
        .stripe = 1,
        .shares = 1,
        .spares = -1};
    double all = 0;
    for (struct drawn_failure *one = failures.list; one < failures.list + failures.count; one++) {
      one->gap = floor(30 * one->gap);
      for (int second = 0; second < (int)one->gap; second++)
        walk_second(&walk);
      walk_fail(&walk, job.rung_by_harm[one->harm]);
      all += one->gap + (one > failures.list ? job.rung_s[job.rung_by_harm[one[-1].harm]] : 0);
    }
    struct simulation_result got = simulation_run(&job, &failures, walk.interval);
    double sum = got.goodput + got.stalled + got.redone;
    for (int rung = 0; rung < RUNG_COUNT; rung++)
      sum += got.outages[rung];
    assert_near(got.goodput, walk.work / all, 1e-9);
    assert_near(sum, 1, 1e-9);
    free(failures.list);
  }
}

static struct simulated_job job_with_spares(double replace_s) {
  struct simulated_job job = relaunch_only_job(1000, 1, 0);
  job.rung_by_harm[HARM_RANK] = RUNG_REPLACE;
  job.rung_s[RUNG_REPLACE] = replace_s;
  return job;
}

static void a_second_failure_loses_a_stripe_as_often_as_it_should(void **state) {
  struct drawn_failures failures = draw_only(HARM_RANK, 100000, test_random().key);
  struct simulated_job job = job_with_spares(20);
  job.stripe = 8;
  struct simulation_result single = simulation_run(&job, &failures, 100);
  double second = -expm1(-0.02) * (double)failures.count;
  assert_near(single.second_failures, second, 0.03 * second);
  assert_near(single.stripes_lost, second * 16 / RANKS, 0.2 * second * 16 / RANKS);
  assert_int_equal(single.recoveries[RUNG_RELAUNCH], single.stripes_lost);
  job.shares = 2;
  assert_true(simulation_run(&job, &failures, 100).stripes_lost < single.stripes_lost / 20);
  free(failures.list);
}

static void spares_run_out_and_redundancy_has_its_price(void **state) {
  struct drawn_failures failures = draw_only(HARM_RANK, 2000, 1);
  struct simulated_job job = job_with_spares(0);
  job.overhead = 0.25;
  struct simulation_result endless = simulation_run(&job, &failures, 1e12);
  assert_near(endless.goodput, 0.8, 1e-9);
  assert_near(endless.redundancy, 0.2, 1e-9);
  job.spares = 3;
  struct simulation_result few = simulation_run(&job, &failures, 100);
  assert_int_equal(few.recoveries[RUNG_REPLACE], 1500);
  assert_int_equal(few.recoveries[RUNG_RELAUNCH], 500);
  free(failures.list);
}

static void the_interval_of_goodput_covers_the_truth(void **state) {
  const struct simulated_job job = relaunch_only_job(1000, 50, 400);
  double truth = 1 / daly_run_s(&job, 300);
  uint64_t seed = test_random().key;
  int covered = 0;
  for (int round = 0; round < 100; round++) {
    struct drawn_failures failures = draw_only(HARM_JOB, 1000, seed + round);
    struct interval got = simulation_run(&job, &failures, 300).sampling;
    covered += got.low <= truth && truth <= got.high;
    assert_true(got.high - got.low < 0.1);
    free(failures.list);
  }
  assert_in_range(covered, 84, 100);
}

RUN_TESTS(TEST(it_agrees_with_dalys_run_time), TEST(jobs_that_break_dalys_assumptions_are_caught),
          TEST(counting_cycles_equals_walking_them),
          TEST(a_second_failure_loses_a_stripe_as_often_as_it_should),
          TEST(spares_run_out_and_redundancy_has_its_price),
          TEST(the_interval_of_goodput_covers_the_truth))
