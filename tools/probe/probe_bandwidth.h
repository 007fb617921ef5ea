/* The arithmetic of `probe bandwidth`. */
#ifndef TOOLS_PROBE_PROBE_BANDWIDTH_H
#define TOOLS_PROBE_PROBE_BANDWIDTH_H

#include <stdbool.h>
#include <stdint.h>

double bandwidth_theoretical_gbps(int64_t channels, double million_transfers_per_s,
                                  uint64_t channel_bits);

/* Whether the rank at `place` among a host's `ranks` is one of the `active`, which are spread
 * evenly so that they use all its sockets. */
bool bandwidth_takes_part(int place, int ranks, int active);

/* The first of `count` rates that is within 5% of the highest. -1 if that is the last, which shows
 * no levelling off. */
int bandwidth_saturation(const double *gbps, int count);

#endif
