/* The folder that holds a run's checkpoints, called the store. A checkpoint is a folder of shard
 * files and a manifest. It is written under a staging name and published by renaming it, so a
 * folder with a checkpoint's name was once complete and on disk. A checkpoint is removed only after
 * a newer one is published. */
#pragma once

#include "fault/checkpoint/shard_file.h"

enum { CHECKPOINT_FORMAT = 1 };

#define MANIFEST_FILE "manifest.json"
#define NO_CHECKPOINT UINT64_MAX

struct path checkpoint_store_path(const char *store, uint64_t step);
struct path checkpoint_store_staging(const char *store, uint64_t step, uint64_t epoch);
struct path checkpoint_store_shard(const char *checkpoint, size_t shard);

/* The step of the newest checkpoint before `step`, or NO_CHECKPOINT if there is none. Pass
 * NO_CHECKPOINT as `step` for the newest of all. */
uint64_t checkpoint_store_newest_before(const char *store, uint64_t step);

/* Makes a manifest of the summaries that are not empty. It takes ownership of `sections`, an object
 * that is stored for the caller and not interpreted. */
json_t *checkpoint_store_manifest(uint64_t step, bool finite, const struct shard_summary *shards,
                                  size_t count, json_t *sections);
bool checkpoint_store_read_manifest(const char *store, uint64_t step, json_t **manifest,
                                    struct error *error);
struct shard_summary checkpoint_store_summary(const json_t *manifest, size_t shard);
bool checkpoint_store_publish(const char *store, const char *staging, const json_t *manifest,
                              struct error *error);

/* Removes all staging folders, and all but the newest `keep` checkpoints. Unless `keep` is 0, the
 * newest checkpoint whose values are all finite stays too, however old it is. */
void checkpoint_store_prune(const char *store, uint64_t keep);

/* Renames the checkpoints after `step`, which are damaged, so that they no longer count.
 * Any that were set aside earlier are removed. */
void checkpoint_store_set_aside_after(const char *store, uint64_t step);

/* Loads the state that this rank owns from a checkpoint into its regions. `own_shard` is the number
 * of the file that the rank would write, or -1. That file is read first, since it is the only one
 * needed if the layout has not changed. */
bool checkpoint_store_load(const char *store, const json_t *manifest, int own_shard,
                           struct train_state *state, struct shard_load *load, struct error *error);
