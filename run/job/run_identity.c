#include "run/job/run_identity.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/text.h"
#include "report/folder/run_folder.h"
#include "run/job/identity.h"

enum { IDENTITY_VERSION = 4, SAMPLED_TOKENS = 256, TOKEN_SAMPLES = 16 };

/* The scenario keys that a resumed run must keep. */
static const char *const fixed_keys[] = {"precision",
                                         "framework",
                                         "parallel.tensor",
                                         "parallel.sequence",
                                         "parallel.context",
                                         "parallel.expert",
                                         "world.ranks",
                                         "world.first",
                                         "sync.mode",
                                         "sparse.zipf",
                                         "seed",
                                         "compute",
                                         "layout",
                                         "fit",
                                         "batch.seq_len",
                                         "batch.micro_size",
                                         "data.order",
                                         "optimizer.lr",
                                         "optimizer.beta1",
                                         "optimizer.beta2",
                                         "optimizer.eps",
                                         "optimizer.weight_decay",
                                         "optimizer.clip",
                                         NULL};

/* The identity's `binding` object holds the fields that decide the training. These four are not
 * scenario or result keys, so messages call them by a label. Version 1 stored them under these
 * labels, so the labels cannot change. */
static const struct derived {
  const char *field, *label;
} derived_fields[] = {{"batch.global", "the global batch (replicas x microbatches x micro_size)"},
                      {"weights.given", "starting from `weights`"},
                      {"model.hash", "a hash of the model's tensors and constants"},
                      {"data.hash", "a hash of the tokens"}};

static void rename_version_1_fields(json_t *binding) {
  for (size_t i = 0; i < COUNT_OF(derived_fields); i++) {
    const struct derived *derived = &derived_fields[i];
    json_object_set(binding, derived->field, json_object_get(binding, derived->label));
    json_object_del(binding, derived->label);
  }
}

/* Version 1 did not count the rank deaths in a burn-in that could not be attributed to a host. Each
 * such death ended a trial, so the count of losses stands in. */
static void count_unattributed_losses(struct run_history *history) {
  bool per_host = strcmp(json_text_at(history->identity, "binding.layout"), "per-host") == 0;
  bool any_charged = false;
  for (size_t i = 0; i < history->host_count; i++)
    any_charged |= history->hosts[i].lost_ranks || history->hosts[i].dead;
  if (per_host && !any_charged)
    history->stats.unattributed_losses = history->state.losses;
}

/* Versions 1 and 2 had only stages and replicas, under the native framework. */
static void add_default_mesh(json_t *binding) {
  json_object_update_missing_new(binding, json_pack("{ss si sb si si sn si}", "framework", "native",
                                                    "parallel.tensor", 1, "parallel.sequence",
                                                    false, "parallel.context", 1, "parallel.expert",
                                                    1, "world.ranks", "world.first", 0));
}

bool run_identity_upgrade(struct run_history *history, struct error *error) {
  json_t *identity = history->identity;
  uint64_t version = json_count_at(identity, "version");
  if (version > IDENTITY_VERSION)
    return fail_input(error, "a later trainmem has stored this run; use that one");
  if (version == 0) { /* version 1 stored no number */
    rename_version_1_fields(json_at(identity, "binding"));
    count_unattributed_losses(history);
  }
  if (version < 3)
    add_default_mesh(json_at(identity, "binding"));
  if (version < 4)
    json_object_set_new(json_at(identity, "binding"), "optimizer.clip", json_null());
  json_put(identity, "version", json_integer(IDENTITY_VERSION));
  return true;
}

bool run_identity_key_affects_training(const char *key) {
  for (const char *const *fixed = fixed_keys; *fixed; fixed++)
    if (strcmp(*fixed, key) == 0 || option_is_under(*fixed, key))
      return true;
  return false;
}

/* Hashes the keys of a fault entry that differ from their defaults, so that a key which a later
 * version adds changes nothing. Files count by name, not by folder. */
static uint64_t entry_hash(const struct fault_spec *spec) {
  json_t *entry = options_echo(&fault_options, spec);
  struct fault_spec unset = {0};
  options_reset(&fault_options, &unset);
  json_t *defaults = options_echo(&fault_options, &unset);
  const char *key = NULL;
  json_t *value = NULL;
  void *next = NULL;
  json_object_foreach_safe(entry, next, key, value) {
    const char *text = json_string_value(value);
    const char *last_slash = text ? strrchr(text, '/') : NULL;
    if (json_equal(value, json_object_get(defaults, key)))
      json_object_del(entry, key);
    else if (last_slash && (text[0] == '/' || text_starts_with(text, "file://")))
      json_object_set_new(entry, key, json_text(last_slash));
  }
  json_decref(defaults);
  uint64_t hash = json_hash(entry);
  json_decref(entry);
  return hash;
}

/* An entry that the run already had keeps its random stream, wherever it now stands in the list. A
 * new entry gets a new stream, spread over the rest of the run. */
static bool restore_fault_streams(struct scenario *scenario, const struct run_history *history,
                                  struct error *error) {
  json_t *known = json_deep_copy(json_at(history->identity, "faults"));
  size_t subjects = json_array_size(known);
  uint64_t passed = history->state.furthest_step;
  bool ok = true;
  for (size_t i = 0; ok && i < scenario->fault_count; i++) {
    struct fault_spec *spec = &scenario->faults[i];
    uint64_t hash = entry_hash(spec);
    size_t at = 0;
    while (at < json_array_size(known) && json_hex_at(json_array_get(known, at), "hash") != hash)
      at++;
    const json_t *entry = json_array_get(known, at);
    if (entry) {
      spec->subject = at;
      spec->spread = (struct spread){json_figure_at(entry, "first"), json_figure_at(entry, "last"),
                                     json_is_true(json_at(entry, "by_clock"))};
      json_array_set_new(known, at, json_null()); /* an identical entry must not match it too */
    } else if (spec->step >= 0 && (uint64_t)spec->step <= passed) {
      error_set(error, CODE_BAD_INPUT,
                "is new, and aimed at a step that the run has passed; aim it after step %" PRIu64,
                passed);
      ok = scenario_blame_fault(scenario, i, error);
    } else {
      struct spread *spread = &spec->spread;
      spec->subject = subjects++;
      spread->first = spread->by_clock ? clock_seconds(history->state.wall_ns) : (double)passed;
      spread->last = fmax(spread->last, spread->first + 1);
    }
  }
  json_decref(known);
  return ok;
}

bool run_identity_restore(struct scenario *scenario, const struct run_history *history,
                          struct error *error) {
  const json_t *fitted_size = json_at(history->identity, "fitting");
  scenario->known_hosts = history->host_count;
  scenario->fitted_size = (struct fitted_size){json_count_at(fitted_size, "hidden"),
                                               json_count_at(fitted_size, "layers"),
                                               json_count_at(fitted_size, "intermediate"),
                                               json_count_at(fitted_size, "expert_intermediate")};
  return !history->identity || restore_fault_streams(scenario, history, error);
}

/* Hashes a few stretches from across the token file, which is enough to tell it from another. */
static uint64_t tokens_hash(const struct token_file *file) {
  uint32_t tokens[TOKEN_SAMPLES][SAMPLED_TOKENS] = {{0}};
  uint64_t count = min_u64(SAMPLED_TOKENS, file->count);
  struct error ignored;
  for (uint64_t i = 0; file->fd >= 0 && i < TOKEN_SAMPLES; i++)
    token_file_read(file, (file->count - count) / (TOKEN_SAMPLES - 1) * i, count, tokens[i],
                    &ignored);
  return hash_bytes(tokens, sizeof tokens);
}

/* A share holds only some of the state, and what virtual peers send depends on who they are and on
 * how messages are cut. So it must keep all that decides either. */
static void bind_share(json_t *keys, const json_t *description) {
  identity_copy_keys(keys, description, (const char *[]){"world.real", "sharding.zero", NULL});
  identity_copy_keys(keys, json_at(description, "scenario"),
                     (const char *[]){"pipeline.stages", "pipeline.chunks", "sharding.group",
                                      "cache.block_size", "batch.microbatches", NULL});
}

/* The fields that decide the training. */
static json_t *binding(const struct job *job, const json_t *description) {
  static const char *const found[] = {
      "model.type",     "model.layers",     "model.hidden",     "model.intermediate", "model.heads",
      "model.kv_heads", "model.vocabulary", "model.parameters", "data.tokens",        NULL};
  const struct batch *batch = &job->partition.batch;
  json_t *keys = json_object();
  identity_copy_keys(keys, json_at(description, "scenario"), fixed_keys);
  identity_copy_keys(keys, description, found);
  if (job->scenario->world.ranks > 0)
    bind_share(keys, description);
  json_object_set_new(keys, "batch.global",
                      json_count((uint64_t)job->partition.shards.mesh.replicas *
                                 batch->microbatches * batch->micro_size));
  json_object_set_new(keys, "weights.given", json_boolean(job->weights.model));
  json_object_set_new(keys, "model.hash", json_hex(model_fingerprint(&job->model)));
  json_object_set_new(keys, "data.hash", json_hex(tokens_hash(&job->tokens)));
  return keys;
}

/* Stuck cells are bits of one ECC code's words, at addresses in one DRAM geometry, so a run with
 * permanent faults must keep both. */
static void bind_geometry(json_t *keys, const json_t *description) {
  identity_copy_keys(keys, json_at(description, "scenario"),
                     (const char *[]){"memory.ecc", "memory.share_weights", NULL});
  identity_copy_keys(keys, description,
                     (const char *[]){"dram.chip_width", "dram.ranks", "dram.banks", "dram.rows",
                                      "dram.columns", NULL});
}

static bool has_permanent_faults(const struct job *job) {
  for (size_t i = 0; i < job->source_count; i++)
    for (int kind = 0; fault_is_of_memory(kind); kind++)
      if (job->sources[i].kinds[kind][1])
        return true;
  return false;
}

static const char *label_of(const char *field) {
  for (size_t i = 0; i < COUNT_OF(derived_fields); i++)
    if (strcmp(derived_fields[i].field, field) == 0)
      return derived_fields[i].label;
  return field;
}

/* Compares only the fields that were stored, under their labels. */
static struct identity_diff compare_bindings(json_t *stored, const json_t *present,
                                             bool with_hashes) {
  json_t *before = json_object();
  json_t *now = json_object();
  const char *field = NULL;
  json_t *value = NULL;
  json_object_foreach(stored, field, value) {
    if (with_hashes || !text_ends_with(field, ".hash")) {
      json_object_set(before, label_of(field), value);
      json_object_set(now, label_of(field), json_object_get(present, field));
    }
  }
  return identity_compare(before, now, "would be");
}

bool run_identity_check(const char *folder, const struct job *job,
                        const struct run_history *history, struct error *error) {
  json_t *stored = json_at(history->identity, "binding");
  json_t *description = job_describe(job);
  json_t *present = binding(job, description);
  bind_geometry(present, description);
  /* A hash tells the user little, so it is named only if nothing else differs. */
  struct identity_diff diff = compare_bindings(stored, present, false);
  if (!diff.text[0])
    diff = compare_bindings(stored, present, true);
  json_decref(present);
  json_decref(description);
  return !diff.text[0] ||
         fail_input(error,
                    "--resume: this is not the run in %s: %s. Its own scenario is %s, with %" PRIu64
                    " replicas",
                    folder, diff.text, path_join(folder, SCENARIO_FILE).text,
                    json_count_at(history->identity, "replicas"));
}

/* Counters that were gathered under another tier or DRAM model say nothing about the present one.
 */
static void reset_counters_if_changed(struct run_history *history, const char *key,
                                      const json_t *model, size_t first, size_t count) {
  json_t *hash = json_hex(json_hash(model));
  if (!json_equal(json_at(history->identity, key), hash))
    memset(history->stats.sums + first, 0, count * sizeof *history->stats.sums);
  json_put(history->identity, key, hash);
}

void run_identity_record(const struct job *job, struct run_history *history) {
  const struct shape *shape = &job->model.shape;
  int replicas = job->partition.shards.mesh.replicas;
  json_t *description = job_describe(job);
  if (!history->identity)
    history->identity =
        json_pack("{si so so s[]}", "version", IDENTITY_VERSION, "id",
                  json_hex(random_at((uint64_t)(clock_unix_s() * 1e6), (uint64_t)getpid())),
                  "binding", binding(job, description), "faults");

  json_t *identity = history->identity;
  if (has_permanent_faults(job))
    bind_geometry(json_at(identity, "binding"), description);
  reset_counters_if_changed(history, "tiers", json_at(description, "tiers"),
                            COUNTER(hardware.tiers), COUNTER_WORDS(hardware.tiers));
  json_t *geometry = json_pack("[OO]", json_at(description, "dram"),
                               json_at(description, "scenario.dram.refresh"));
  reset_counters_if_changed(history, "rows", geometry, COUNTER(hardware.rows),
                            COUNTER_WORDS(hardware.rows));
  json_decref(geometry);
  json_put(identity, "replicas", json_integer(replicas));
  json_put(identity, "blas_kernel", json_incref(json_at(description, "machine.blas_kernel")));
  if (scenario_has_fit(job->scenario))
    json_put(identity, "fitting",
             json_pack("{so so so so}", "hidden", json_count(shape->hidden), "layers",
                       json_count(shape->layers), "intermediate", json_count(shape->intermediate),
                       "expert_intermediate", json_count(shape->experts.intermediate)));
  for (size_t i = 0; i < job->scenario->fault_count; i++) {
    const struct fault_spec *spec = &job->scenario->faults[i];
    if (spec->subject == json_array_size(json_at(identity, "faults")))
      json_array_append_new(json_at(identity, "faults"),
                            json_pack("{so sf sf sb}", "hash", json_hex(entry_hash(spec)), "first",
                                      spec->spread.first, "last", spec->spread.last, "by_clock",
                                      spec->spread.by_clock));
  }
  json_decref(description);
}
