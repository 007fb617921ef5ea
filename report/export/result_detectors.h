/* The `detect` section of a run's result. */
#pragma once

#include "report/records/run_history.h"

/* Whether a result's scenario has the detector on. */
bool result_has_detector(const json_t *result, enum detector detector);

/* The section is null if no detector is on and none ever raised an alarm. */
void result_set_detectors(json_t *result, const struct run_stats *stats);
