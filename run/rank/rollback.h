/* What a run does once it has lost training state that redundancy cannot rebuild. It rolls back to
 * a checkpoint; failing that, it begins a new trial (recovery.on_loss=restart), or under per-host
 * goes on without the host. Functions are collective over all ranks unless they only answer a
 * question. */
#pragma once

#include "run/rank/rank.h"

/* After the ladder has given up. Returns false, leaving run.ending as it is, if the run must end.
 */
bool rollback_after_damage(struct rank *rank);

/* The same, for a loss that was detected at `detected_s` on the run's clock. `restore` holds the
 * time that has been spent on it so far. */
bool rollback_or_restart(struct rank *rank, struct pending_restore restore, double detected_s);

/* False under recovery.on_loss=restart if the user asked for no checkpoints. A stop signal writes
 * one anyway, and rolling back to it would make a resumed experiment differ from an unbroken one.
 */
bool rollback_is_allowed(const struct rank *rank);

bool rollback_may_begin_trial(const struct rank *rank);

/* Starts training again from the first state. The lost trial's steps stay in the count. */
bool rollback_begin_trial(struct rank *rank, struct error *error);

/* The state is back. The recovery stays open, and is timed, until the lost steps are done again. */
void restore_begin_replay(struct rank *rank, struct pending_restore restore);

/* Records the open recovery if its steps have been replayed, or with `force` in any case. */
void restore_end_replay(struct rank *rank, bool force);
