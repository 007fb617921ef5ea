/* One run of a campaign's scenario: without faults, as the reference or with another seed, or as a
 * trial with one fault. The functions that run one are collective. They return false if the
 * campaign cannot go on, and then run.ending says why. */
#pragma once

#include "report/export/campaign_trials.h"
#include "run/rank/rank.h"

/* The fault-free run that the others are compared with. Start from zeroes. */
struct reference {
  struct trial trial;
  float *weights;  /* this rank's master weights at the end; NULL under `stream` */
  uint8_t *alarms; /* by step, a bit for each detector that raised one */
};
void reference_free(struct reference *reference);

/* These two add what their steps show of the detectors to `clean`. */
bool trial_run_reference(struct rank *rank, struct reference *reference, struct clean_steps *clean);
bool trial_run_seed(struct rank *rank, const struct reference *reference, uint64_t index,
                    struct clean_steps *clean, struct trial *trial);

/* Trials count from 1. */
bool trial_run(struct rank *rank, const struct reference *reference, uint64_t number,
               struct trial *trial);

/* A trial draws its entry of the fault list in proportion to this: its rate, or else its count. */
double trial_source_weight(const struct fault_source *source);
