/* Finds dead hosts, by asking mpirun to run `echo` on each. That reaches a host just as its ranks
 * would be reached: through the user's ssh agent, or through the batch system. */
#ifndef RUN_LAUNCH_HOST_PING_H
#define RUN_LAUNCH_HOST_PING_H

#include "run/launch/child_process.h"
#include "run/launch/hostlist.h"
#include "run/launch/mpirun.h"

/* Marks as dead the hosts that do not answer in about `timeout_ns`. It marks none if a stop is
 * requested meanwhile, or if none answers, since the fault is then likelier to be on this host. */
bool host_ping_all(struct hostlist *hostlist, struct event_loop *loop, const struct mpirun *mpirun,
                   uint64_t timeout_ns, struct error *error);

#endif
