/* The detectors and the rerun logic, on their own. */
#include "fault/detect/nonfinite.h"
#include "fault/detect/operation_checks.h"
#include "fault/detect/rerun.h"
#include "fault/detect/spike.h"
#include "tests/support/jobs.h"

enum { MAX_SIDE = 200, MAX_VALUES = MAX_SIDE * (MAX_SIDE + 3) };

/* A product of random sizes, and the checks round it. */
struct bench {
  float left[MAX_VALUES], right[MAX_VALUES], output[MAX_VALUES];
  struct operation product;
  struct arena arena;
  struct operation_checks checks;
  struct arithmetic arithmetic;
  uint64_t step;
  int bit;              /* that the observer flips, or -1 */
  uint64_t row, column; /* of the value that it is in */
  float before, after;
};

static void flip_result(void *context, const struct operation *operation, struct matrix output,
                        bool is_repeat) {
  struct bench *bench = context;
  float *value = &output.data[bench->row * output.stride + bench->column];
  if (bench->bit < 0 || is_repeat)
    return;
  bench->before = *value;
  ((uint8_t *)value)[bench->bit / 8] ^= (uint8_t)(1U << bench->bit % 8);
  bench->after = *value;
}

static void ignore_end(void *context, bool kept) {
}

static struct bench *bench_open(struct detect_options detect) {
  static const struct result_observer observer = {.on_result = flip_result, .on_end = ignore_end};
  struct error error;
  struct bench *bench = calloc(1, sizeof *bench);
  check(bench, "out of memory");
  struct operation_checks_options options = {.detect = detect,
                                             .step = &bench->step,
                                             .kernels = kernels_for(isa_best()),
                                             .limits = {MAX_VALUES, MAX_SIDE}};
  operation_checks_allocate(&bench->checks, &options, &bench->arena);
  assert_ok(arena_map(&bench->arena, false, &error));
  operation_checks_allocate(&bench->checks, &options, &bench->arena);
  bench->arithmetic = (struct arithmetic){&observer, bench, &operation_checker, &bench->checks};
  bench->bit = -1;
  return bench;
}

static void bench_close(struct bench *bench) {
  arena_unmap(&bench->arena);
  free(bench);
}

/* The values that make rounding errors large beside a sum, or make them all lean one way. */
enum values {
  CENTRED,
  OF_ONE_SIGN,
  ALL_EQUAL,
  OF_ALL_SIZES,
  NEAR_UNDERFLOW,
  NEAR_OVERFLOW,
  VALUE_KINDS
};

static float draw_value(struct random *random, enum values kind) {
  double centred = 2 * random_fraction(random) - 1;
  const double values[] = {[CENTRED] = centred,
                           [OF_ONE_SIGN] = 100 + centred,
                           [ALL_EQUAL] = 0.1,
                           [OF_ALL_SIZES] = ldexp(centred, between(random, -20, 20)),
                           [NEAR_UNDERFLOW] = centred * 1e-21,
                           [NEAR_OVERFLOW] = centred * 1e19};
  return (float)values[kind];
}

static struct matrix draw_matrix(struct random *random, enum values kind, float *data,
                                 uint64_t rows, uint64_t columns) {
  struct matrix matrix = {data, rows, columns, columns + random_below(random, 4)};
  for (uint64_t i = 0; i < rows * matrix.stride; i++)
    data[i] = draw_value(random, kind);
  return matrix;
}

static void draw_product(struct bench *bench, struct random *random, enum values left,
                         enum values right) {
  uint64_t rows = (uint64_t)between(random, 1, 24);
  uint64_t depth = (uint64_t)between(random, 1, MAX_SIDE);
  uint64_t width = (uint64_t)between(random, 1, MAX_SIDE);
  bool turned[2] = {between(random, 0, 1), between(random, 0, 1)};
  bench->product = (struct operation){
      .inputs = {draw_matrix(random, left, bench->left, turned[0] ? depth : rows,
                             turned[0] ? rows : depth),
                 draw_matrix(random, right, bench->right, turned[1] ? width : depth,
                             turned[1] ? depth : width)},
      .output = draw_matrix(random, left, bench->output, rows, width),
      .output_use = between(random, 0, 1) ? OUTPUT_READ : OUTPUT_OVERWRITTEN,
      .is_product = true,
      .transposes = {turned[0], turned[1]},
      .scale = between(random, 0, 1) ? 1 : 0.125F};
  bench->row = random_below(random, rows);
  bench->column = random_below(random, width);
}

static bool raises_alarm(struct bench *bench, enum detector detector) {
  bench->checks.findings = (struct operation_findings){0};
  assert_true(arithmetic_run(&bench->arithmetic, &bench->product));
  return bench->checks.findings.alarms[detector].raised;
}

/* Equal values round alike, which is the one case that may pass the usual tolerance. It must still
 * never count as proof. */
static void rounding_raises_no_alarm(void **state) {
  struct random random = test_random();
  struct bench *bench = bench_open((struct detect_options){.abft = true, .redundant = 1});
  for (int round = test_rounds(3000); round > 0; round--) {
    enum values left = (enum values)between(&random, 0, VALUE_KINDS - 1);
    enum values right = (enum values)between(&random, 0, VALUE_KINDS - 1);
    draw_product(bench, &random, left, right);
    bool alarmed = raises_alarm(bench, DETECTOR_ABFT);
    check(!alarmed || right == ALL_EQUAL, "a false alarm for values of kinds %d and %d", left,
          right);
    assert_false(bench->checks.findings.proved_wrong);
  }
  bench_close(bench);
}

/* The terms of a row here add up to under 10,000 in magnitude, so the tolerance is under 0.01. */
static void checksums_find_any_change_beyond_their_tolerance(void **state) {
  struct random random = test_random();
  struct bench *bench = bench_open((struct detect_options){.abft = true});
  int found = 0;
  for (int round = 0; round < 400; round++) {
    draw_product(bench, &random, CENTRED, CENTRED);
    bench->bit = between(&random, 23, 31);
    bool alarmed = raises_alarm(bench, DETECTOR_ABFT);
    check(alarmed || fabsf(bench->after - bench->before) < 0.01F, "missed a change from %g to %g",
          (double)bench->before, (double)bench->after);
    found += alarmed;
    bench->bit = 0;
    assert_false(raises_alarm(bench, DETECTOR_ABFT));
  }
  assert_true(found > 380);
  bench_close(bench);
}

static void a_second_computation_finds_any_bit_in_its_share_of_the_operations(void **state) {
  struct random random = test_random();
  struct bench *bench = bench_open((struct detect_options){.redundant = 0.25});
  int found = 0;
  draw_product(bench, &random, CENTRED, CENTRED);
  bench->product.output_use = OUTPUT_OVERWRITTEN;
  for (uint64_t number = 0; number < 1000; number++) {
    bench->product.number = number;
    bench->bit = (int)(number % 32);
    bool alarmed = raises_alarm(bench, DETECTOR_REDUNDANT);
    assert_int_equal(alarmed, redundant_samples(&bench->checks.redundant, 0, number));
    found += alarmed;
  }
  assert_near(found, 250, 50);
  bench_close(bench);
}

static void logs_conflict_only_where_the_inputs_agree(void **state) {
  struct random random = test_random();
  struct bench *bench = bench_open((struct detect_options){.spike = true});
  struct operation_log logs[4] = {{0}};
  draw_product(bench, &random, CENTRED, CENTRED);
  bench->product.output_use = OUTPUT_OVERWRITTEN;
  for (int i = 0; i < 4; i++) {
    bench->bit = i == 2 ? 3 : -1;
    bench->left[0] += i == 3 ? 1 : 0;
    bench->checks.log = &logs[i];
    assert_false(raises_alarm(bench, DETECTOR_REDUNDANT));
    assert_int_equal(bench->checks.findings.proved_wrong, i == 2);
    assert_int_equal(operation_logs_conflict(&logs[0], &logs[i]), i == 2);
    assert_int_equal(operation_logs_differ(&logs[0], &logs[i]), i >= 2);
  }
  for (int i = 0; i < 4; i++)
    operation_log_clear(&logs[i]);
  bench_close(bench);
}

static void a_spike_is_measured_against_the_highest_of_the_last_steps(void **state) {
  struct spike_history history = {0};
  assert_false(spike_found(&history, 1, (struct step_signals){1e9, 1e9}, 2));
  spike_record(&history, 1, (struct step_signals){5, 10});
  spike_record(&history, 2, (struct step_signals){4, INFINITY});
  spike_record(&history, 3, (struct step_signals){3, 1});
  assert_false(spike_found(&history, 4, (struct step_signals){10, 20}, 2));
  assert_true(spike_found(&history, 4, (struct step_signals){10.1, 1}, 2));
  assert_true(spike_found(&history, 4, (struct step_signals){1, 20.1}, 2));
  assert_true(spike_found(&history, 4, (struct step_signals){NAN, 1}, 2));
  /* The first step has left the window, and a step that was rolled back is no history. */
  assert_false(spike_found(&history, SPIKE_WINDOW + 1, (struct step_signals){1, 3}, 2));
  assert_true(spike_found(&history, SPIKE_WINDOW + 2, (struct step_signals){1, 3}, 2));
  assert_false(spike_found(&history, 1, (struct step_signals){1e9, 1e9}, 2));
  assert_true(nonfinite_found((struct step_signals){1, INFINITY}));
  assert_false(nonfinite_found((struct step_signals){1e300, 0}));
}

/* `tries` has a letter for each try's result, or a dot for one with no alarm. */
static void assert_verdict(const char *tries, struct blame blame, enum rerun_verdict expected) {
  struct rerun rerun = {0};
  for (const char *at = tries; *at; at++) {
    struct try_result result = {*at != '.', (uint64_t)*at, blame};
    assert_int_equal(rerun_advance(&rerun, &result), at[1] ? VERDICT_NONE : expected);
    assert_int_equal(rerun.stage == RERUN_FIRST_TRY, !at[1]);
  }
  assert_int_equal(rerun.replays, strlen(tries) - 1);
}

static void reruns_tell_the_causes_apart_and_come_to_an_end(void **state) {
  const struct blame nobody = {NO_RANK, NO_RANK, NO_RANK};
  assert_verdict(".", nobody, VERDICT_NONE);
  assert_verdict("a.", nobody, VERDICT_TRANSIENT);
  assert_verdict("abc.", nobody, VERDICT_TRANSIENT);
  assert_verdict("aaxa", nobody, VERDICT_GENUINE);
  assert_verdict("abbxb", nobody, VERDICT_GENUINE);
  assert_verdict("aaxa", (struct blame){1, 0, 0}, VERDICT_BAD_RANK);
  assert_verdict("abcdxe", (struct blame){1, NO_RANK, NO_RANK}, VERDICT_BAD_RANK);
  assert_verdict("aaxa", (struct blame){NO_RANK, 0, 0}, VERDICT_UNRESOLVED);
  assert_verdict("aaxa", (struct blame){NO_RANK, NO_RANK, 0}, VERDICT_UNRESOLVED);
  assert_verdict("abcdxe", nobody, VERDICT_UNRESOLVED);
}

static void a_rank_that_is_always_wrong_alike_is_outvoted_by_its_neighbours(void **state) {
  for (int replicas = 2; replicas <= 4; replicas++) {
    struct mesh mesh = {.stages = 2, .replicas = replicas, .tensor = 2, .context = 1, .expert = 1};
    for (int bad = 0; bad < mesh_ranks(&mesh); bad++) {
      struct rank_evidence evidence[16] = {{0}};
      evidence[bad].conflicts = evidence[rerun_replica_after(&mesh, bad, -1)].conflicts = true;
      assert_int_equal(rerun_blame(&mesh, evidence).rank, replicas > 2 ? bad : NO_RANK);
      assert_int_not_equal(rerun_blame(&mesh, evidence).conflict, NO_RANK);
      evidence[bad].failed_own_checks = true;
      assert_int_equal(rerun_blame(&mesh, evidence).rank, bad);
    }
  }
}

RUN_TESTS(TEST(rounding_raises_no_alarm), TEST(checksums_find_any_change_beyond_their_tolerance),
          TEST(a_second_computation_finds_any_bit_in_its_share_of_the_operations),
          TEST(logs_conflict_only_where_the_inputs_agree),
          TEST(a_spike_is_measured_against_the_highest_of_the_last_steps),
          TEST(reruns_tell_the_causes_apart_and_come_to_an_end),
          TEST(a_rank_that_is_always_wrong_alike_is_outvoted_by_its_neighbours))
