/* The folder of a run's checkpoints. Each is a folder of shard files and a manifest, written under
 * a draft name and published by renaming it, so whatever has a checkpoint's name was once whole and
 * on disk. None is removed until a newer one is. */
#ifndef FAULT_CHECKPOINT_CHECKPOINT_STORE_H
#define FAULT_CHECKPOINT_CHECKPOINT_STORE_H

#include "fault/checkpoint/shard_file.h"

enum { CHECKPOINT_FORMAT = 1 };

#define NO_CHECKPOINT UINT64_MAX

struct path checkpoint_store_path(const char *store, uint64_t step);
struct path checkpoint_store_draft(const char *store, uint64_t step, uint64_t epoch);
struct path checkpoint_store_shard(const char *checkpoint, size_t shard);

/* The step of the newest checkpoint before `step`, or NO_CHECKPOINT, which as `step` is after all.
 */
uint64_t checkpoint_store_newest_before(const char *store, uint64_t step);

/* `sections` is an object that belongs to the caller's layer. */
json_t *checkpoint_store_manifest(uint64_t step, bool finite, const struct shard_summary *shards,
                                  size_t count, json_t *sections);
bool checkpoint_store_read_manifest(const char *store, uint64_t step, json_t **manifest,
                                    struct error *error);
bool checkpoint_store_publish(const char *store, const char *draft, const json_t *manifest,
                              struct error *error);

/* Removes all drafts, and all but the newest `keep` checkpoints. Unless `keep` is 0, the newest
 * whose values are all finite stays too, however old it is. */
void checkpoint_store_tidy(const char *store, uint64_t keep);
void checkpoint_store_remove_draft(const char *draft);

/* Renames the checkpoints after `step`, which could not be loaded, so that they no longer count.
 * They take the place of any that were set aside before. */
void checkpoint_store_set_aside_after(const char *store, uint64_t step);

/* Stores this rank's shard from a checkpoint. `likely` is the file to try first. */
bool checkpoint_store_load(const char *store, const json_t *manifest, size_t likely,
                           struct state *state, struct shard_load *load, struct error *error);

#endif
