#include "fault/inject/fault.h"

#include <stddef.h>

const char *const fault_kind_names[] = {"bit",  "double",     "word",       "column", "row",
                                        "bank", "multi-bank", "multi-rank", "chip",   "poison",
                                        "kill", "hang",       "slow",       NULL};
const char *const outcome_names[] = {"corrected",   "recovered", "fatal",        "silent",
                                     "overwritten", "latent",    "not_injected", NULL};
const char *const fault_class_names[] = {"masked", "ce", "due", "sdc", NULL};

bool fault_is_of_process(int kind) {
  return kind >= FAULT_KILL;
}

enum fault_class fault_class_of(enum outcome outcome, bool stopped) {
  static const enum fault_class classes[OUTCOME_COUNT] = {
      [OUTCOME_CORRECTED] = CLASS_CE,       [OUTCOME_RECOVERED] = CLASS_DUE,
      [OUTCOME_FATAL] = CLASS_DUE,          [OUTCOME_SILENT] = CLASS_SDC,
      [OUTCOME_OVERWRITTEN] = CLASS_MASKED, [OUTCOME_LATENT] = CLASS_MASKED,
      [OUTCOME_NOT_INJECTED] = CLASS_NONE};
  if (outcome == OUTCOME_SILENT && stopped)
    return CLASS_DUE;
  return (unsigned)outcome < OUTCOME_COUNT ? classes[outcome] : CLASS_NONE;
}
