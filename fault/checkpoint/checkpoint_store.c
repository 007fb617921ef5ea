#include "fault/checkpoint/checkpoint_store.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

#define MANIFEST_FILE "manifest.json"
#define PREFIX "step-"

static struct path named(const char *store, uint64_t step, const char *suffix) {
  char name[96];
  text_format(name, sizeof name, PREFIX "%09" PRIu64 "%s", step, suffix);
  return path_join(store, name);
}

struct path checkpoint_store_path(const char *store, uint64_t step) {
  return named(store, step, "");
}

/* The epoch keeps out a rank that is left over from a launch which was given up. */
struct path checkpoint_store_draft(const char *store, uint64_t step, uint64_t epoch) {
  char suffix[32];
  text_format(suffix, sizeof suffix, ".%" PRIu64 ".part", epoch);
  return named(store, step, suffix);
}

struct path checkpoint_store_shard(const char *checkpoint, size_t shard) {
  char name[48];
  text_format(name, sizeof name, "shard-%05zu.safetensors", shard);
  return path_join(checkpoint, name);
}

struct search {
  uint64_t before, newest;
};

static bool consider(void *context, const char *name, struct error *error) {
  struct search *search = context;
  uint64_t step = text_starts_with(name, PREFIX) ? strtoull(name + strlen(PREFIX), NULL, 10) : 0;
  (void)error;
  if (strcmp(name, checkpoint_store_path("", step).text) == 0 && step < search->before &&
      (search->newest == NO_CHECKPOINT || step > search->newest))
    search->newest = step;
  return true;
}

uint64_t checkpoint_store_newest_before(const char *store, uint64_t step) {
  struct search search = {step, NO_CHECKPOINT};
  struct error ignored;
  folder_each_name(store, consider, &search, &ignored);
  return search.newest;
}

json_t *checkpoint_store_manifest(uint64_t step, bool finite, const struct shard_summary *shards,
                                  size_t count, json_t *sections) {
  json_t *list = json_array();
  for (const struct shard_summary *shard = shards; shard < shards + count; shard++)
    json_array_append_new(list, json_pack("{ss so so so so so so}", "file",
                                          checkpoint_store_shard("", (size_t)(shard - shards)).text,
                                          "header_bytes", json_count(shard->header_bytes),
                                          "values_bytes", json_count(shard->values_bytes),
                                          "tables_bytes", json_count(shard->tables_bytes),
                                          "checksum", json_hex(shard->checksum), "first_tensor",
                                          json_count(shard->first_tensor), "end_tensor",
                                          json_count(shard->end_tensor)));
  return json_pack("{so sb so sO}", "step", json_count(step), "finite", finite, "shards", list,
                   "sections", sections);
}

static struct shard_summary summary_of(const json_t *entry) {
  return (struct shard_summary){
      json_count_at(entry, "header_bytes"), json_count_at(entry, "values_bytes"),
      json_count_at(entry, "tables_bytes"), json_hex_at(entry, "checksum"),
      json_count_at(entry, "first_tensor"), json_count_at(entry, "end_tensor")};
}

bool checkpoint_store_read_manifest(const char *store, uint64_t step, json_t **manifest,
                                    struct error *error) {
  struct path file = path_join(checkpoint_store_path(store, step).text, MANIFEST_FILE);
  if (!json_read_sealed(file.text, CHECKPOINT_FORMAT, manifest, error))
    return false;
  if (json_count_at(*manifest, "step") == step)
    return true;
  json_decref(*manifest);
  *manifest = NULL;
  return fail_damaged(error, "%s is of another step", file.text);
}

/* One that is there already is the same: a death hid from us that it had been published. */
bool checkpoint_store_publish(const char *store, const char *draft, const json_t *manifest,
                              struct error *error) {
  struct path target = checkpoint_store_path(store, json_count_at(manifest, "step"));
  return json_write_sealed(path_join(draft, MANIFEST_FILE).text, manifest, CHECKPOINT_FORMAT, false,
                           error) &&
         folder_sync(draft, error) &&
         (rename(draft, target.text) == 0 || errno == ENOTEMPTY || errno == EEXIST ||
          fail_write(error, target.text)) &&
         folder_sync(store, error);
}

static bool remove_file(void *folder, const char *name, struct error *error) {
  (void)error;
  unlink(path_join(folder, name).text);
  return true;
}

void checkpoint_store_remove_draft(const char *draft) {
  struct error ignored;
  folder_each_name(draft, remove_file, (char *)draft, &ignored);
  rmdir(draft);
}

struct sweep {
  const char *store, *suffix;
};

static bool remove_if_suffixed(void *context, const char *name, struct error *error) {
  const struct sweep *sweep = context;
  (void)error;
  if (text_starts_with(name, PREFIX) && text_ends_with(name, sweep->suffix))
    checkpoint_store_remove_draft(path_join(sweep->store, name).text);
  return true;
}

static void remove_all(const char *store, const char *suffix) {
  struct error ignored;
  folder_each_name(store, remove_if_suffixed, &(struct sweep){store, suffix}, &ignored);
}

/* A manifest that does not say is from before the check, and gets the benefit of the doubt. */
static uint64_t newest_finite(const char *store) {
  for (uint64_t step = NO_CHECKPOINT;
       (step = checkpoint_store_newest_before(store, step)) != NO_CHECKPOINT;) {
    json_t *manifest = NULL;
    struct error ignored;
    bool finite = checkpoint_store_read_manifest(store, step, &manifest, &ignored) &&
                  !json_is_false(json_at(manifest, "finite"));
    json_decref(manifest);
    if (finite)
      return step;
  }
  return NO_CHECKPOINT;
}

/* An old one becomes a draft first, so that half of it is never taken for a checkpoint. */
void checkpoint_store_tidy(const char *store, uint64_t keep) {
  uint64_t spared = keep > 0 && keep < UINT64_MAX ? newest_finite(store) : NO_CHECKPOINT;
  uint64_t seen = 0;
  for (uint64_t step = NO_CHECKPOINT;
       (step = checkpoint_store_newest_before(store, step)) != NO_CHECKPOINT;)
    if (++seen > keep && step != spared)
      rename(checkpoint_store_path(store, step).text, named(store, step, ".old.part").text);
  remove_all(store, ".part");
}

void checkpoint_store_set_aside_after(const char *store, uint64_t step) {
  remove_all(store, ".damaged");
  for (uint64_t later = NO_CHECKPOINT;
       (later = checkpoint_store_newest_before(store, later)) != NO_CHECKPOINT && later > step;)
    rename(checkpoint_store_path(store, later).text, named(store, later, ".damaged").text);
}

bool checkpoint_store_load(const char *store, const json_t *manifest, size_t likely,
                           struct state *state, struct shard_load *load, struct error *error) {
  struct path folder = checkpoint_store_path(store, json_count_at(manifest, "step"));
  const json_t *shards = json_at(manifest, "shards");
  struct range tensors = shard_tensors(state->model, state->owned);
  uint64_t wanted = 0;
  for (uint64_t i = 0; i < state->owned->count; i++)
    wanted += (uint64_t)state->regions * state->owned->list[i].elements;
  load->values = 0;
  for (size_t i = 0; i < json_array_size(shards) && load->values < wanted; i++) {
    size_t shard = (likely + i) % json_array_size(shards);
    struct shard_summary summary = summary_of(json_array_get(shards, shard));
    if (tensors.first < summary.end_tensor && tensors.end > summary.first_tensor &&
        !shard_read(checkpoint_store_shard(folder.text, shard).text, &summary, state, load, error))
      return false;
  }
  return load->values == wanted ||
         fail_damaged(error, "%s does not hold all of the model", folder.text);
}
