#include "fault/inject/fault.h"

#include <stddef.h>

const char *const fault_kind_names[] = {"bit",  "double",     "word",       "column", "row",
                                        "bank", "multi-bank", "multi-rank", "chip",   "poison",
                                        "kill", "hang",       "slow",       NULL};
const char *const outcome_names[] = {"corrected",   "recovered", "fatal",        "silent",
                                     "overwritten", "latent",    "not_injected", NULL};

bool fault_is_of_process(int kind) {
  return kind >= FAULT_KILL;
}
