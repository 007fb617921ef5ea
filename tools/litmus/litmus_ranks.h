/* Runs the litmus tests on real ranks, with coherence messages sent as active messages. Hundreds of
 * trials go on at once, each with caches of its own, so that ranks which share a core seldom have
 * to wait for one another. */
#ifndef TOOLS_LITMUS_LITMUS_RANKS_H
#define TOOLS_LITMUS_LITMUS_RANKS_H

#include "comm/comm.h"
#include "tools/litmus/litmus.h"

struct litmus_options {
  enum protocol_kind protocol;
  enum consistency model;
  uint64_t lease, seed;
  uint64_t runs;       /* of each test */
  const int *group_of; /* by rank */
};

/* Collective: every rank must call it, and there must be at least LITMUS_THREADS ranks. Each learns
 * how often each test showed its outcome. */
bool litmus_run(struct comm *comm, const struct litmus_options *options,
                uint64_t seen[LITMUS_TESTS], struct error *error);

#endif
