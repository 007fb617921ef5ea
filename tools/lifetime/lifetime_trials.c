#include "tools/lifetime/lifetime_trials.h"

#include <math.h>

#include "base/numbers.h"
#include "tools/lifetime/module_life.h"

/* Faults are one Poisson process along a line that is measured in chip-lifetimes. A trial takes
 * `devices` of it, each of its modules a stretch of that, and a module's stretch is its time. So
 * faults arrive sorted by trial, then module, then time. */
struct arrivals {
  const struct lifetime_settings *settings;
  struct random random;
  uint64_t trial;  /* of the next fault; `trials` when there is none */
  double position; /* within that trial */
};

static void advance(struct arrivals *arrivals) {
  const struct lifetime_settings *settings = arrivals->settings;
  double devices = (double)settings->devices;
  double gap = -log(random_fraction(&arrivals->random)) / lifetime_faults_per_chip(settings);
  double reached = arrivals->position + gap;
  arrivals->position = fmod(reached, devices);
  double trials_passed = round((reached - arrivals->position) / devices);
  arrivals->trial += (uint64_t)fmin(trials_passed, (double)(settings->trials - arrivals->trial));
}

static void count_failure(struct lifetime_counts *counts, struct failure failure) {
  counts->failures[failure.first]++;
  counts->interruptions += failure.detected;
  counts->causes[failure.kind][failure.earlier_kind]++;
}

/* Follows the trial that holds the next fault to its end. */
static void run_trial(struct arrivals *arrivals, struct module_life *module, uint64_t fault_key,
                      struct lifetime_counts *counts) {
  const struct lifetime_settings *settings = arrivals->settings;
  uint64_t full_module = lifetime_module_chips(settings);
  uint64_t current_module = UINT64_MAX;
  enum fault_class first_class = CLASS_NONE;
  double first_h = INFINITY;
  for (uint64_t trial = arrivals->trial; arrivals->trial == trial; advance(arrivals)) {
    uint64_t index = (uint64_t)arrivals->position / full_module;
    uint64_t start = index * full_module;
    uint64_t chips = min_u64(full_module, (uint64_t)settings->devices - start);
    double now_h = (arrivals->position - (double)start) / (double)chips * lifetime_hours(settings);
    if (index != current_module)
      module_life_renew(module, chips / settings->dram.chips);
    current_module = index;
    struct failure failure =
        module_life_add_fault(module, random_at(fault_key, counts->faults++), now_h);
    if (failure.first == CLASS_NONE)
      continue;
    count_failure(counts, failure);
    if (now_h < first_h) {
      first_h = now_h;
      first_class = failure.first;
    }
  }
  counts->with_fault++;
  if (first_class != CLASS_NONE) {
    double year = fmin(first_h / (DAYS_PER_YEAR * HOURS_PER_DAY), ceil(settings->years) - 1);
    counts->first_failures[(int)year][first_class]++;
  }
}

void lifetime_run_trials(const struct lifetime_settings *settings, struct lifetime_counts *counts) {
  struct arrivals arrivals = {.settings = settings,
                              .random = {random_key(settings->seed, PURPOSE_ARRIVALS, 0)}};
  uint64_t fault_key = random_key(settings->seed, PURPOSE_FAULTS, 0);
  struct module_life module;
  *counts = (struct lifetime_counts){0};
  module_life_open(&module, settings);
  advance(&arrivals);
  while (arrivals.trial < settings->trials)
    run_trial(&arrivals, &module, fault_key, counts);
  module_life_close(&module);
}
