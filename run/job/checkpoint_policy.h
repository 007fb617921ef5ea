/* Whether and when a run takes checkpoints. Every answer follows from the scenario and the run's
 * state, which are the same on all ranks, so the ranks always agree.
 *
 * With checkpoint.every unset, a run takes none until it is known to be long, and from then on
 * takes them as under `auto`. It has no snapshot buffer, so that a short run pays no memory. */
#pragma once

#include "fault/recover/run_state.h"
#include "run/scenario/scenario.h"

/* Whether checkpoints are being taken, because they were asked for or because the run is long. */
bool checkpoint_policy_is_on(const struct scenario *scenario, const struct run_state *state);

/* Whether they are being taken only because the run is long. */
bool checkpoint_policy_is_on_by_default(const struct scenario *scenario,
                                        const struct run_state *state);

/* Whether one is to be taken at once, since there is none to fall back on. */
bool checkpoint_policy_needs_first(const struct scenario *scenario, const struct run_state *state);

/* When the next is due on the run's clock, or UINT64_MAX if they do not go by the clock. */
uint64_t checkpoint_policy_due_ns(const struct scenario *scenario, const struct run_state *state);

bool checkpoint_policy_is_due(const struct scenario *scenario, const struct run_state *state);

/* Whether a run that is stopped by a signal saves its state. A burn-in does not: the state fills
 * the host's memory, and only the verdicts are worth keeping. */
bool checkpoint_policy_saves_on_stop(const struct scenario *scenario);
