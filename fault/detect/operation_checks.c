#include "fault/detect/operation_checks.h"

#include <sched.h>

#include "base/clock.h"

void operation_checks_allocate(struct operation_checks *checks,
                               const struct operation_checks_options *options,
                               struct arena *arena) {
  *checks = (struct operation_checks){.options = options->detect, .step = options->step};
  if (options->detect.abft)
    abft_allocate(&checks->abft, options->kernels, options->limits.side, arena);
  if (detector_any_on(&options->detect))
    redundant_allocate(&checks->redundant, options->detect.redundant, options->seed,
                       options->limits.output_values, arena);
}

/* The optimizer is sampled by blocks, so that the others can stay on the fused kernels. Their
 * rounds are inverted to keep them apart from the numbers of the passes' operations. */
static bool checks_block(const void *context, uint64_t round) {
  const struct operation_checks *checks = context;
  return redundant_samples(&checks->redundant, *checks->step, ~round);
}

static bool is_sampled(const struct operation_checks *checks, const struct operation *operation) {
  if (operation->site == SITE_OPTIMIZER)
    return checks_block(checks, operation->round);
  return redundant_samples(&checks->redundant, *checks->step, operation->number);
}

static void raise_alarm(struct operation_checks *checks, enum detector detector,
                        const struct operation *operation) {
  struct operation_alarm *alarm = &checks->findings.alarms[detector];
  if (!alarm->raised)
    *alarm = (struct operation_alarm){true,
                                      operation->site,
                                      operation->tensor,
                                      operation->number,
                                      matrix_hash(&operation->output),
                                      sched_getcpu()};
}

static void charge_since(struct operation_checks *checks, enum detector detector,
                         uint64_t start_ns) {
  checks->spent_ns[detector] += clock_now_ns() - start_ns;
}

static void verify_checksums(struct operation_checks *checks, const struct operation *operation) {
  uint64_t start_ns = clock_now_ns();
  enum abft_finding finding = abft_verify(&checks->abft, operation);
  charge_since(checks, DETECTOR_ABFT, start_ns);
  if (finding != ABFT_AGREES)
    raise_alarm(checks, DETECTOR_ABFT, operation);
  checks->findings.proved_wrong |= finding == ABFT_BEYOND_ROUNDING;
}

/* Returns whether the two results agree. */
static bool compute_again(struct operation_checks *checks, const struct arithmetic *arithmetic,
                          const struct operation *operation) {
  uint64_t start_ns = clock_now_ns();
  bool agrees = redundant_verify(&checks->redundant, arithmetic, operation);
  charge_since(checks, DETECTOR_REDUNDANT, start_ns);
  checks->findings.proved_wrong |= !agrees;
  return agrees;
}

/* The passes run to their end whatever is found, and are then replayed as a whole. An update
 * cannot be taken back, so a piece of it that fails is rejected before it is stored. */
static bool run(void *context, const struct arithmetic *arithmetic,
                const struct operation *operation) {
  struct operation_checks *checks = context;
  bool has_checksums = checks->options.abft && operation->is_product;
  bool sampled = is_sampled(checks, operation);
  bool twice = sampled || checks->log;
  if (checks->log)
    operation_log_begin(checks->log, operation);
  if (has_checksums) {
    uint64_t start_ns = clock_now_ns();
    abft_prepare(&checks->abft, operation);
    charge_since(checks, DETECTOR_ABFT, start_ns);
  }
  if (twice) {
    uint64_t start_ns = clock_now_ns();
    redundant_prepare(&checks->redundant, operation);
    charge_since(checks, DETECTOR_REDUNDANT, start_ns);
  }

  arithmetic_compute(arithmetic, operation, operation->output, false);

  if (checks->log)
    operation_log_end(checks->log, operation);
  if (has_checksums)
    verify_checksums(checks, operation);
  if (!twice || compute_again(checks, arithmetic, operation) || !sampled)
    return true;
  raise_alarm(checks, DETECTOR_REDUNDANT, operation);
  return operation->site != SITE_OPTIMIZER || checks->options.action == DETECT_LOG;
}

const struct operation_checker operation_checker = {.run = run, .checks_block = checks_block};
