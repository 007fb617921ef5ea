/* Finds which hosts on offer are dead, by asking mpirun to run a command on each. So they are
 * reached just as the ranks would be: through the user's ssh agent, or the batch system. */
#ifndef CLI_ROLL_CALL_H
#define CLI_ROLL_CALL_H

#include "cli/offer.h"
#include "cli/supervisor.h"
#include "cli/vigil.h"

/* Marks as dead those that do not answer. If none answers, the fault is likelier here than there,
 * and none is marked; nor is any if a stop is requested meanwhile. `self` is this program. */
bool roll_call(struct offer *offer, struct vigil *vigil, const char *self,
               const struct supervision *options, struct error *error);

#endif
