/* The Monte Carlo of `trainmem lifetime`. Its time goes with the number of faults, and lifetimes
 * without any cost nothing. */
#pragma once

#include "tools/lifetime/lifetime_settings.h"

struct lifetime_counts {
  /* These count lifetimes. One that failed is under the year, from 0, and class of its first
   * failure. */
  uint64_t with_fault;
  uint64_t first_failures[LIFETIME_MAX_YEARS][CLASS_COUNT];

  /* These count events in all lifetimes, in which each module that fails is replaced. */
  uint64_t faults;
  uint64_t failures[CLASS_COUNT];
  uint64_t interruptions; /* failures that were detected, at the first wrong read or a later one */
  uint64_t causes[FAULT_KINDS][FAULT_KINDS + 1]; /* by the `kind` and `earlier_kind` of a failure */
};

void lifetime_run_trials(const struct lifetime_settings *settings, struct lifetime_counts *counts);
