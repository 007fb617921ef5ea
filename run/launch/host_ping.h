/* Finds which hosts on offer are dead, by asking mpirun to run a command on each. So they are
 * reached just as the ranks would be: through the user's ssh agent, or the batch system. */
#ifndef RUN_LAUNCH_HOST_PING_H
#define RUN_LAUNCH_HOST_PING_H

#include "run/launch/event_loop.h"
#include "run/launch/hostlist.h"
#include "run/launch/supervisor.h"

/* Marks as dead those that do not answer. If none answers, the fault is likelier here than there,
 * and none is marked; nor is any if a stop is requested meanwhile. `self` is this program. */
bool roll_call(struct hostlist *hostlist, struct event_loop *event_loop, const char *self,
               const struct supervision *options, struct error *error);

#endif
