/* Locks that keep two commands from writing in the same output folder.
 *
 * A folder has one owner at a time: the supervisor, the sweep, or else rank 0. The owner
 * takes the lock before it reads anything there, and keeps it until it exits, across relaunches.
 * The kernel drops the lock when the owner dies, so a free lock also shows that a run is no longer
 * alive.
 *
 * Ranks outlive a killed supervisor by a moment. They therefore hold a second, shared lock, and a
 * new owner waits for that one too. */
#pragma once

#include "base/files.h"
#include "report/folder/file_names.h"

struct folder_lock {
  bool held;
  int fd;
  struct path file;
  bool made_file;
  bool by_link;         /* the file system has no locks, so a symbolic link stands in for one */
  struct path ancestor; /* the nearest folder above the file that was there before */
};

/* Makes the folder if need be, and becomes its owner. An empty `folder` is set to a new
 * runs/TIMESTAMP. `lock_file` is RUN_LOCK_FILE or SWEEP_LOCK_FILE. Fails with CODE_BAD_INPUT if it
 * has another owner. */
bool folder_lock_take(struct folder_lock *lock, struct path *folder, const char *lock_file,
                      struct error *error);

/* Unless the folder was `used`, this also removes whatever taking the lock made, so that a refused
 * command leaves nothing behind. It does nothing to a lock that is not held. */
void folder_lock_release(struct folder_lock *lock, bool used);

/* Takes the ranks' shared lock, and returns the descriptor that holds it, or -1. Closing the
 * descriptor releases the lock. */
int folder_lock_join(const char *folder);

/* Waits a few seconds for the ranks of an earlier launch to end. Returns false if they have not. */
bool folder_lock_await_ranks(const char *folder);

/* Whether an owner or a rank is alive, as far as this host can see their locks. */
bool folder_lock_is_held(const char *folder, const char *lock_file);
