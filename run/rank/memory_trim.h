/* Keeps a rank's resident memory level over a long run. Bursts of faults, recoveries, checkpoints
 * and reports each leave free pages in the heap. And Open MPI 5 never unmaps the shared-memory
 * segment of a peer that has died, or that a rank has met only to regroup.
 *
 * Nothing here is collective, and nothing can fail: what the system refuses is left undone. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* It starts zeroed. */
struct memory_trim {
  uint64_t trimmed_ns;
  bool has_userfaultfd;
  int userfaultfd;
  uint32_t epoch; /* this and the next are as of the last trim */
  uint64_t saves;
};

/* Call it once MPI is up, in a job with spares. In any other, no process outlives a peer. */
void memory_trim_prepare_for_spares(struct memory_trim *trim);

/* Call it between steps. `epoch` is how often the ranks have regrouped, and `saves` how often this
 * process has saved the history. It acts after each save, which builds the largest trees of JSON,
 * and otherwise a few times a second. Returns whether it did. */
bool memory_trim_poll(struct memory_trim *trim, uint32_t epoch, uint64_t saves);

void memory_trim_close(struct memory_trim *trim);
