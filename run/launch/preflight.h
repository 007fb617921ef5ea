/* The checks that the supervisor makes before it starts any rank, so that bad input is refused at
 * once and with nothing written. */
#ifndef RUN_LAUNCH_PREFLIGHT_H
#define RUN_LAUNCH_PREFLIGHT_H

#include "run/rank/run_kind.h"

/* Loads the scenario, and the history of a run that is being resumed. The caller frees both either
 * way. Memory, GPUs and instruction sets are checked only if the ranks are `local`, on this host.
 * Otherwise the ranks check those themselves, still before anything is written. */
bool preflight_check(const struct arguments *arguments, const struct run_kind *run_kind, bool local,
                     struct scenario *scenario, struct run_history *history, struct error *error);

#endif
