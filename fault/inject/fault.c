#include "fault/inject/fault.h"

#include <stddef.h>

const char *const fault_kind_names[] = {"bit",        "double",     "word", "column", "row", "bank",
                                        "multi-bank", "multi-rank", "chip", "poison", NULL};
const char *const outcome_names[] = {"corrected",   "recovered", "fatal",        "silent",
                                     "overwritten", "latent",    "not_injected", NULL};
