/* Decides whether a job will stay on this host. A wrong yes would confine ranks on several hosts to
 * the loopback interface, while a wrong no only loses some convenient defaults. So the answer is
 * yes only if no setting could name a host, or if a dry run of mpirun says so. */
#ifndef RUN_LAUNCH_MPIRUN_LOCALITY_H
#define RUN_LAUNCH_MPIRUN_LOCALITY_H

#include "run/launch/mpirun.h"

/* A dry run takes about as long as starting a job. No other event loop may be open. */
bool mpirun_stays_local(const struct mpirun *mpirun);

#endif
