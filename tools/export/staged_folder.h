/* An output folder whose files appear only once all of them are on disk. They are written into a
 * staging folder first. Nothing that was there before is replaced. */
#pragma once

#include "base/files.h"

struct staged_folder {
  struct path target, staging;
  bool existed; /* the target was an empty folder, and the staging folder is inside it */
};

/* Refuses a target that exists, unless it is an empty folder. */
bool staged_folder_open(struct staged_folder *folder, const char *target, struct error *error);

/* Publishes the files if `complete`, and otherwise removes them. Returns whether it published. */
bool staged_folder_commit(const struct staged_folder *folder, bool complete, struct error *error);
