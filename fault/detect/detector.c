#include "fault/detect/detector.h"

#include <stddef.h>

const char *const detector_names[] = {"nonfinite", "spike", "abft", "redundant", NULL};
const char *const detect_action_names[] = {"replay", "log", NULL};

bool detector_is_on(const struct detect_options *options, enum detector detector) {
  const bool on[DETECTOR_COUNT] = {[DETECTOR_NONFINITE] = options->nonfinite,
                                   [DETECTOR_SPIKE] = options->spike,
                                   [DETECTOR_ABFT] = options->abft,
                                   [DETECTOR_REDUNDANT] = options->redundant > 0};
  return on[detector];
}

bool detector_any_on(const struct detect_options *options) {
  for (enum detector detector = 0; detector < DETECTOR_COUNT; detector++)
    if (detector_is_on(options, detector))
      return true;
  return false;
}

bool detector_checks_operations(enum detector detector) {
  return detector == DETECTOR_ABFT || detector == DETECTOR_REDUNDANT;
}
