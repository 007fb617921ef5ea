#include "run/scenario/run_identity.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/json_diff.h"
#include "base/numbers.h"
#include "base/text.h"
#include "report/export/run_folder.h"

enum { IDENTITY_VERSION = 2, SAMPLED_TOKENS = 256, TOKEN_SAMPLES = 16 };

/* The scenario keys that a resumed run must keep. */
static const char *const fixed_keys[] = {"precision",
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
                                         NULL};

/* Fields of `binding` that are not keys of a scenario or a result, and what messages call them. */
static const struct derived {
  const char *field, *label;
} derived_fields[] = {{"batch.global", "the global batch (replicas x microbatches x micro_size)"},
                      {"weights.given", "starting from `weights`"},
                      {"model.hash", "a hash of the model's tensors and constants"},
                      {"data.hash", "a hash of the tokens"}};

/* Version 1 had no number, and stored four fields under these sentences. */
static void migrate_from_version_1(json_t *binding) {
  static const char *const renamed[][2] = {
      {"the global batch (replicas x microbatches x micro_size)", "batch.global"},
      {"starting from `weights`", "weights.given"},
      {"a hash of the model's tensors and constants", "model.hash"},
      {"a hash of the tokens", "data.hash"}};
  for (size_t i = 0; i < COUNT_OF(renamed); i++) {
    json_object_set(binding, renamed[i][1], json_object_get(binding, renamed[i][0]));
    json_object_del(binding, renamed[i][0]);
  }
}

/* Version 1 did not count a burn-in's deaths that no host was charged with, but each ended a trial.
 */
static void count_unattributed_losses(struct run_history *history) {
  bool per_host = strcmp(json_text_at(history->identity, "binding.layout"), "per-host") == 0;
  bool any_charged = false;
  for (size_t i = 0; i < history->host_count; i++)
    any_charged |= history->hosts[i].lost_ranks || history->hosts[i].dead;
  if (per_host && !any_charged)
    history->stats.unattributed_losses = history->state.losses;
}

bool run_identity_upgrade(struct run_history *history, struct error *error) {
  json_t *identity = history->identity;
  uint64_t version = json_count_at(identity, "version");
  if (version > IDENTITY_VERSION)
    return fail_input(error, "a later trainmem has stored this run; use that one");
  if (version == 0) {
    migrate_from_version_1(json_at(identity, "binding"));
    count_unattributed_losses(history);
  }
  json_put(identity, "version", json_integer(IDENTITY_VERSION));
  return true;
}

bool run_identity_decides(const char *key) {
  for (const char *const *fixed = fixed_keys; *fixed; fixed++)
    if (strcmp(*fixed, key) == 0 || option_lies_under(*fixed, key))
      return true;
  return false;
}

/* Of the keys that differ from their defaults, so that a key added later changes nothing; and of
 * the names of its files, but not of where they are. */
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

/* An entry that the run has had keeps its draws, wherever it now stands in the list. A new one gets
 * its own, over what is left of the run. */
static bool adopt_faults(struct scenario *scenario, const struct run_history *history,
                         struct error *error) {
  json_t *known = json_deep_copy(json_at(history->identity, "faults"));
  size_t subjects = json_array_size(known);
  bool ok = true;
  for (size_t i = 0; ok && i < scenario->fault_count; i++) {
    struct fault_spec *spec = &scenario->faults[i];
    uint64_t hash = entry_hash(spec);
    size_t at = 0;
    while (at < json_array_size(known) && json_hex_at(json_array_get(known, at), "hash") != hash)
      at++;
    const json_t *entry = json_array_get(known, at);
    double first = spec->spread.by_clock ? clock_seconds(history->state.wall_ns)
                                         : (double)history->state.furthest_step;
    spec->subject = entry ? at : subjects++;
    spec->spread =
        entry ? (struct spread){json_figure_at(entry, "first"), json_figure_at(entry, "last"),
                                json_is_true(json_at(entry, "by_clock"))}
              : (struct spread){first, fmax(spec->spread.last, first + 1), spec->spread.by_clock};
    ok = entry || spec->step < 0 || (uint64_t)spec->step > history->state.furthest_step ||
         fail_input(
             error,
             "is new, and aimed at a step that the run has passed; aim it after step %" PRIu64,
             history->state.furthest_step);
    if (!ok)
      scenario_blame_fault(scenario, i, error);
    json_array_set_new(known, at, json_null());
  }
  json_decref(known);
  return ok;
}

bool run_identity_adopt(struct scenario *scenario, const struct run_history *history,
                        struct error *error) {
  const json_t *fitting = json_at(history->identity, "fitting");
  scenario->known_hosts = history->host_count;
  scenario->fitting = (struct fitting){
      json_count_at(fitting, "hidden"), json_count_at(fitting, "layers"),
      json_count_at(fitting, "intermediate"), json_count_at(fitting, "expert_intermediate")};
  return !history->identity || adopt_faults(scenario, history, error);
}

static uint64_t model_hash(const struct model *model) {
  const struct shape *shape = &model->shape;
  const double constants[] = {
      shape->norm_eps,        shape->rope.base,         shape->rope.factor,
      shape->rope.low_factor, shape->rope.high_factor,  shape->rope.original_context,
      (double)shape->window,  (double)shape->pad_token, (double)shape->experts.per_token};
  uint64_t hash = hash_bytes(constants, sizeof constants);
  for (const struct tensor *tensor = model->tensors; tensor < model->tensors + model->tensor_count;
       tensor++)
    hash = random_at(random_at(hash ^ hash_bytes(tensor->name, strlen(tensor->name)), tensor->rows),
                     tensor->columns);
  return hash;
}

/* Of a few stretches across the file, which is enough to tell it from another. */
static uint64_t tokens_hash(const struct token_file *file) {
  uint32_t tokens[TOKEN_SAMPLES][SAMPLED_TOKENS] = {{0}};
  uint64_t count = min_u64(SAMPLED_TOKENS, file->count);
  struct error ignored;
  for (uint64_t i = 0; file->fd >= 0 && i < TOKEN_SAMPLES; i++)
    token_file_read(file, (file->count - count) / (TOKEN_SAMPLES - 1) * i, count, tokens[i],
                    &ignored);
  return hash_bytes(tokens, sizeof tokens);
}

static void copy_keys(json_t *into, const json_t *from, const char *const *keys) {
  for (; *keys; keys++)
    json_object_set(into, *keys, json_at(from, *keys));
}

/* What decides the training. */
static json_t *binding(const struct job *job, const json_t *description) {
  static const char *const found[] = {
      "model.type",     "model.layers",     "model.hidden",     "model.intermediate", "model.heads",
      "model.kv_heads", "model.vocabulary", "model.parameters", "data.tokens",        NULL};
  const struct batch *batch = &job->partition.batch;
  json_t *keys = json_object();
  copy_keys(keys, json_at(description, "scenario"), fixed_keys);
  copy_keys(keys, description, found);
  json_object_set_new(keys, "batch.global",
                      json_count((uint64_t)job->partition.shards.mesh.replicas *
                                 batch->microbatches * batch->micro_size));
  json_object_set_new(keys, "weights.given", json_boolean(job->weights.model));
  json_object_set_new(keys, "model.hash", json_hex(model_hash(&job->model)));
  json_object_set_new(keys, "data.hash", json_hex(tokens_hash(&job->tokens)));
  return keys;
}

/* Stuck cells are bits of one code's words, at places in one geometry. */
static void bind_geometry(json_t *keys, const json_t *description) {
  copy_keys(keys, json_at(description, "scenario"),
            (const char *[]){"memory.ecc", "memory.share_weights", NULL});
  copy_keys(keys, description,
            (const char *[]){"dram.chip_width", "dram.ranks", "dram.banks", "dram.rows",
                             "dram.columns", NULL});
}

static bool may_stick(const struct job *job) {
  for (size_t i = 0; i < job->source_count; i++)
    for (int kind = 0; !fault_is_of_process(kind); kind++)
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

bool run_identity_check(const char *folder, const struct job *job,
                        const struct run_history *history, struct error *error) {
  json_t *description = job_describe(job);
  json_t *now = binding(job, description);
  char differences[640] = "";
  const char *field = NULL;
  json_t *before = NULL;
  bind_geometry(now, description);
  json_object_foreach(json_at(history->identity, "binding"), field, before) {
    bool says_it_again = differences[0] && text_ends_with(field, ".hash");
    if (!says_it_again)
      differences_append(differences, sizeof differences, label_of(field), before,
                         json_object_get(now, field), "would be");
  }
  json_decref(now);
  json_decref(description);
  return !differences[0] ||
         fail_input(error,
                    "--resume: this is not the run in %s: %s. Its own scenario is %s, with %" PRIu64
                    " replicas",
                    folder, differences, path_join(folder, SCENARIO_FILE).text,
                    json_count_at(history->identity, "replicas"));
}

/* What was counted under another model says nothing of this one. */
static void forget_if_changed(struct run_history *history, const char *key, const json_t *model,
                              size_t first, size_t count) {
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
  if (may_stick(job))
    bind_geometry(json_at(identity, "binding"), description);
  forget_if_changed(history, "tiers", json_at(description, "tiers"), COUNTER(tiers),
                    COUNTER_WORDS(tiers));
  json_t *geometry = json_pack("[OO]", json_at(description, "dram"),
                               json_at(description, "scenario.dram.refresh"));
  forget_if_changed(history, "rows", geometry, COUNTER(rows), COUNTER_WORDS(rows));
  json_decref(geometry);
  json_put(identity, "replicas", json_integer(replicas));
  json_put(identity, "blas_kernel", json_incref(json_at(description, "machine.blas_kernel")));
  if (scenario_has_fit(job->scenario))
    json_put(identity, "fitting",
             json_pack("{so so so so}", "hidden", json_count(shape->hidden), "layers",
                       json_count(shape->layers), "intermediate", json_count(shape->intermediate),
                       "expert_intermediate", json_count(shape->experts.intermediate)));
  for (const struct fault_spec *spec = job->scenario->faults;
       spec && spec < job->scenario->faults + job->scenario->fault_count; spec++)
    if (spec->subject == json_array_size(json_at(identity, "faults")))
      json_array_append_new(json_at(identity, "faults"),
                            json_pack("{so sf sf sb}", "hash", json_hex(entry_hash(spec)), "first",
                                      spec->spread.first, "last", spec->spread.last, "by_clock",
                                      spec->spread.by_clock));
  json_decref(description);
}
