/* Gives memory back to the kernel between steps, so that a rank's resident set stays level over a
 * long run. Bursts of faults, recoveries, checkpoints and reports each leave free pages in the
 * heap, and a failover leaves segments of Open MPI's. */
#pragma once

#include <stdint.h>

#include "comm/transport/mpi_segments.h"

/* It starts zeroed. */
struct memory_trim {
  struct mpi_segments segments;
  uint64_t trimmed_ns;
  uint32_t epoch; /* this and the next are as of the last trim */
  uint64_t saves;
};

/* `epoch` is how often the ranks have regrouped, and `saves` how often this process has saved the
 * history. It acts after each save, which builds the largest trees of JSON, and otherwise a few
 * times a second. Returns whether it did. Not collective. */
bool memory_trim_poll(struct memory_trim *trim, uint32_t epoch, uint64_t saves);
