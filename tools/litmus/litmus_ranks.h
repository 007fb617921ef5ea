/* Runs the litmus tests on real ranks, with coherence messages sent as active messages. Hundreds of
 * trials go on at once, each with caches of its own, so that ranks which share a core seldom have
 * to wait for one another. */
#pragma once

#include "comm/comm.h"
#include "run/scenario/scenario.h"
#include "tools/litmus/litmus.h"

/* Collective: every rank must call it. It runs each test `runs` times, and adds to `seen` how often
 * each showed its outcome. */
bool litmus_run(struct comm *comm, const struct scenario *scenario, uint64_t runs,
                uint64_t seen[LITMUS_TESTS], struct error *error);
