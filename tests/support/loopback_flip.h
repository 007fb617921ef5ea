/* Flips bits in the memory of a loopback job's rank, without the program's own injector. */
#pragma once

#include "base/random.h"
#include "tests/support/loopback.h"

/* Strikes a random word of the regions that `rank` has listed in the job's folder, and puts the
 * region's name in `outcome`. */
void loopback_flip(const char *folder, int rank, bool two_bits, struct random *random,
                   struct loopback_outcome *outcome);
