/* What the detectors of silent corruption have in common. They see only what a trainer could: the
 * loss, the gradients, and the operands and results of its own arithmetic. */
#pragma once

#include <stdbool.h>

/* The first two judge the whole step. The others check single operations, on the rank that runs
 * them. */
enum detector {
  DETECTOR_NONFINITE,
  DETECTOR_SPIKE,
  DETECTOR_ABFT,
  DETECTOR_REDUNDANT,
  DETECTOR_COUNT
};
extern const char *const detector_names[DETECTOR_COUNT + 1];

enum detect_action { DETECT_REPLAY, DETECT_LOG };
extern const char *const detect_action_names[];

/* The `detect` section of a scenario. */
struct detect_options {
  bool nonfinite, spike, abft;
  double redundant; /* the share of operations that are computed twice */
  double spike_factor;
  int action;
};

bool detector_is_on(const struct detect_options *options, enum detector detector);
bool detector_any_on(const struct detect_options *options);
bool detector_checks_operations(enum detector detector);

/* What the first two detectors judge a step by. */
struct step_signals {
  double loss; /* summed over the step's targets; 0 under `stream` */
  double gradient_norm;
};
