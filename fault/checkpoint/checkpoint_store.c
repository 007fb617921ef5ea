#include "fault/checkpoint/checkpoint_store.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define PREFIX "step-"

static struct path folder_of(const char *store, uint64_t step, const char *suffix) {
  char name[96];
  text_format(name, sizeof name, PREFIX "%09" PRIu64 "%s", step, suffix);
  return path_join(store, name);
}

struct path checkpoint_store_path(const char *store, uint64_t step) {
  return folder_of(store, step, "");
}

/* The epoch is in the name so that a rank left over from an abandoned launch cannot write here. */
struct path checkpoint_store_staging(const char *store, uint64_t step, uint64_t epoch) {
  char suffix[32];
  text_format(suffix, sizeof suffix, ".%" PRIu64 ".part", epoch);
  return folder_of(store, step, suffix);
}

struct path checkpoint_store_shard(const char *checkpoint, size_t shard) {
  char name[48];
  text_format(name, sizeof name, "shard-%05zu.safetensors", shard);
  return path_join(checkpoint, name);
}

uint64_t checkpoint_store_newest_before(const char *store, uint64_t step) {
  uint64_t newest = NO_CHECKPOINT;
  DIR *folder = opendir(store);
  if (!folder)
    return NO_CHECKPOINT;
  for (struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
    const char *name = entry->d_name;
    uint64_t found = text_starts_with(name, PREFIX) ? strtoull(name + strlen(PREFIX), NULL, 10) : 0;
    bool is_published = strcmp(name, checkpoint_store_path("", found).text) == 0;
    if (is_published && found < step && (newest == NO_CHECKPOINT || found > newest))
      newest = found;
  }
  closedir(folder);
  return newest;
}

json_t *checkpoint_store_manifest(uint64_t step, bool finite, const struct shard_summary *shards,
                                  size_t count, json_t *sections) {
  json_t *list = json_array();
  for (const struct shard_summary *shard = shards; shard < shards + count; shard++) {
    if (shard->header_bytes == 0)
      continue;
    json_t *entry =
        json_pack("{ss}", "file", checkpoint_store_shard("", json_array_size(list)).text);
    json_put(entry, "header_bytes", json_count(shard->header_bytes));
    json_put(entry, "values_bytes", json_count(shard->values_bytes));
    json_put(entry, "tables_bytes", json_count(shard->tables_bytes));
    json_put(entry, "checksum", json_hex(shard->checksum));
    json_put(entry, "first_tensor", json_count(shard->first_tensor));
    json_put(entry, "end_tensor", json_count(shard->end_tensor));
    json_array_append_new(list, entry);
  }
  return json_pack("{so sb so so}", "step", json_count(step), "finite", finite, "shards", list,
                   "sections", sections);
}

struct shard_summary checkpoint_store_summary(const json_t *manifest, size_t shard) {
  const json_t *entry = json_array_get(json_at(manifest, "shards"), shard);
  return (struct shard_summary){.header_bytes = json_count_at(entry, "header_bytes"),
                                .values_bytes = json_count_at(entry, "values_bytes"),
                                .tables_bytes = json_count_at(entry, "tables_bytes"),
                                .checksum = json_hex_at(entry, "checksum"),
                                .first_tensor = json_count_at(entry, "first_tensor"),
                                .end_tensor = json_count_at(entry, "end_tensor")};
}

bool checkpoint_store_read_manifest(const char *store, uint64_t step, json_t **manifest,
                                    struct error *error) {
  struct path file = path_join(checkpoint_store_path(store, step).text, MANIFEST_FILE);
  if (!json_read_checksummed(file.text, CHECKPOINT_FORMAT, manifest, error))
    return false;
  if (json_count_at(*manifest, "step") == step)
    return true;
  json_decref(*manifest);
  *manifest = NULL;
  return fail_damaged(error, "%s is of another step", file.text);
}

bool checkpoint_store_publish(const char *store, const char *staging, const json_t *manifest,
                              struct error *error) {
  struct path file = path_join(staging, MANIFEST_FILE);
  struct path target = checkpoint_store_path(store, json_count_at(manifest, "step"));
  if (!json_write_checksummed(file.text, manifest, CHECKPOINT_FORMAT, false, error) ||
      !folder_sync(staging, error))
    return false;
  /* If the target exists it has the same contents: a rank died just after it was published. */
  if (rename(staging, target.text) != 0 && errno != ENOTEMPTY && errno != EEXIST)
    return fail_write(error, target.text);
  return folder_sync(store, error);
}

struct removal {
  const char *store, *suffix;
};

static bool remove_if_suffixed(void *context, const char *name, struct error *error) {
  const struct removal *removal = context;
  if (text_starts_with(name, PREFIX) && text_ends_with(name, removal->suffix))
    folder_remove_tree(path_join(removal->store, name).text, error);
  return true;
}

static void remove_all(const char *store, const char *suffix) {
  struct error ignored;
  folder_each_name(store, remove_if_suffixed, &(struct removal){store, suffix}, &ignored);
}

/* A manifest that does not say whether its values are finite counts as finite. */
static bool is_finite(const char *store, uint64_t step) {
  json_t *manifest = NULL;
  struct error ignored;
  bool finite = checkpoint_store_read_manifest(store, step, &manifest, &ignored) &&
                !json_is_false(json_at(manifest, "finite"));
  json_decref(manifest);
  return finite;
}

/* A checkpoint is renamed before it is removed, so that half of it is never taken for the whole. */
void checkpoint_store_prune(const char *store, uint64_t keep) {
  bool seeks_finite = keep > 0 && keep < UINT64_MAX;
  uint64_t step = checkpoint_store_newest_before(store, NO_CHECKPOINT);
  for (uint64_t newer = 0; step != NO_CHECKPOINT; newer++) {
    if (seeks_finite && is_finite(store, step))
      seeks_finite = false;
    else if (newer >= keep)
      rename(checkpoint_store_path(store, step).text, folder_of(store, step, ".old.part").text);
    step = checkpoint_store_newest_before(store, step);
  }
  remove_all(store, ".part");
}

void checkpoint_store_set_aside_after(const char *store, uint64_t step) {
  remove_all(store, ".damaged");
  uint64_t later = checkpoint_store_newest_before(store, NO_CHECKPOINT);
  for (; later != NO_CHECKPOINT && later > step;
       later = checkpoint_store_newest_before(store, later))
    rename(checkpoint_store_path(store, later).text, folder_of(store, later, ".damaged").text);
}

bool checkpoint_store_load(const char *store, const json_t *manifest, int own_shard,
                           struct train_state *state, struct shard_load *load,
                           struct error *error) {
  struct path folder = checkpoint_store_path(store, json_count_at(manifest, "step"));
  const json_t *shards = json_at(manifest, "shards");
  struct range tensors = shard_tensors(state->model, state->owned);
  uint64_t wanted = (uint64_t)state->regions * shard_elements(state->owned, 0, state->owned->count);
  size_t first_shard = own_shard < 0 ? 0 : (size_t)own_shard;
  load->values = 0;
  for (size_t i = 0; i < json_array_size(shards) && load->values < wanted; i++) {
    size_t shard = (first_shard + i) % json_array_size(shards);
    struct shard_summary summary = checkpoint_store_summary(manifest, shard);
    if (tensors.first < summary.end_tensor && tensors.end > summary.first_tensor &&
        !shard_load_state(checkpoint_store_shard(folder.text, shard).text, &summary, state, load,
                          error))
      return false;
  }
  return load->values == wanted ||
         fail_damaged(error, "%s does not hold all of the model", folder.text);
}
