/* `probe bandwidth` times STREAM-like kernels, by working set and by number of ranks. These are the
 * formulas that it uses. */
#ifndef TOOLS_PROBE_PROBE_BANDWIDTH_H
#define TOOLS_PROBE_PROBE_BANDWIDTH_H

#include <stdbool.h>
#include <stdint.h>

/* The peak bandwidth of one host's memory channels, or NaN if `channels` is not known. */
double bandwidth_theoretical_gbps(int64_t channels, double million_transfers_per_s,
                                  uint64_t channel_bits);

/* Whether the rank at `local_rank` among a host's `ranks` is one of the `active`, which are spread
 * evenly so that they use all its sockets. */
bool bandwidth_rank_is_active(int local_rank, int ranks, int active);

/* Returns the index of the first rate that is within 5% of the highest. Returns -1 if only the last
 * rate is, since the curve has then not levelled off.  */
int bandwidth_saturation(const double *gbps, int count);

#endif
