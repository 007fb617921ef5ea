/* The checks that the supervisor makes before it starts any rank, so that bad input is refused at
 * once and with nothing written. They also yield the few settings that the supervisor needs. */
#ifndef RUN_LAUNCH_PREFLIGHT_H
#define RUN_LAUNCH_PREFLIGHT_H

#include "run/rank/run_kind.h"

struct relaunch_policy {
  bool can_relaunch;    /* another launch would have a checkpoint or a new trial to go on with */
  bool has_spares;      /* there are spare ranks, and this MPI can survive a rank's death */
  bool per_host;        /* a dead host takes its share of the ranks with it */
  uint64_t retries;     /* launches in a row that may end before they train */
  uint64_t timeout_ns;  /* recovery.timeout */
  char blas_kernel[64]; /* the OpenBLAS kernel that a resumed run must keep, or "" */
};

/* Memory, GPUs and instruction sets are checked only if the ranks are `local`, on this host.
 * Otherwise the ranks check those themselves, still before anything is written. */
bool preflight_check(const struct arguments *arguments, const struct run_kind *run_kind, bool local,
                     struct relaunch_policy *policy, struct error *error);

#endif
