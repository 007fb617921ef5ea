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
  switch (outcome) {
  case OUTCOME_OVERWRITTEN:
  case OUTCOME_LATENT:
    return CLASS_MASKED;
  case OUTCOME_CORRECTED:
    return CLASS_CE;
  case OUTCOME_RECOVERED:
  case OUTCOME_FATAL:
    return CLASS_DUE;
  case OUTCOME_SILENT:
    return stopped ? CLASS_DUE : CLASS_SDC;
  default:
    return CLASS_NONE;
  }
}
