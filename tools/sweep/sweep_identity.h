/* Checks that a command describes the sweep that its output folder already holds. Fields are
 * compared one by one, so that a later version with more keys can continue the sweep. */
#ifndef TOOLS_SWEEP_SWEEP_IDENTITY_H
#define TOOLS_SWEEP_SWEEP_IDENTITY_H

#include "tools/sweep/sweep_plan.h"

/* Refuses a plan that differs from the sweep that is `stored` in `folder`, and says how. It also
 * sets the plan's `checkpoints_off` if the stored sweep's runs had checkpoints off by default. */
bool sweep_identity_check(const char *folder, const json_t *stored, struct sweep_plan *plan,
                          struct error *error);

#endif
