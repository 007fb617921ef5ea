#include "cli/resume.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/text.h"
#include "fault/recover/shelf.h"
#include "report/folder.h"

#include "report/result.h"

enum { SAMPLED_TOKENS = 256, TOKEN_SAMPLES = 16 };

bool resume_read(const struct arguments *arguments, struct books *books, struct error *error) {
  const char *folder = arguments->out;

  if (!(arguments->flags & FLAG_RESUME))
    return true;
  if (!folder[0])
    return arguments->flags & FLAG_RELAUNCH ||
           fail_input(error, "--resume needs --out, to name the run's folder");
  if (folder_holds_campaign(folder))
    return fail_input(
        error, "--resume: %s holds a campaign; give it to `trainmem campaign --out` to go on",
        folder);
  return folder_read_books(folder, books, error) || fail_within(error, "--resume: ");
}

/* Of the keys that it sets, and not of where its files are. */
static uint64_t entry_hash(const struct fault_spec *spec) {
  json_t *entry = options_echo(&fault_options, spec);
  const char *key = NULL;
  json_t *value = NULL;
  void *next = NULL;
  json_object_foreach_safe(entry, next, key, value) {
    if (json_is_null(value) || json_is_false(value))
      json_object_del(entry, key);
    else if (json_is_string(value) &&
             strchr(json_string_value(value), '/') == json_string_value(value))
      json_object_set_new(entry, key, json_text(strrchr(json_string_value(value), '/')));
  }
  uint64_t hash = json_hash(entry);
  json_decref(entry);
  return hash;
}

/* An entry that the run has had keeps its draws, wherever it now stands in the list. A new one gets
 * its own, over what is left of the run. */
static bool adopt_faults(struct scenario *scenario, const struct books *books,
                         struct error *error) {
  json_t *known = json_deep_copy(json_at(books->identity, "faults"));
  size_t subjects = json_array_size(known);
  bool ok = true;
  for (size_t i = 0; ok && i < scenario->fault_count; i++) {
    struct fault_spec *spec = &scenario->faults[i];
    uint64_t hash = entry_hash(spec);
    size_t at = 0;
    while (at < json_array_size(known) && json_hex_at(json_array_get(known, at), "hash") != hash)
      at++;
    const json_t *entry = json_array_get(known, at);
    double first =
        spec->spread.by_clock ? clock_seconds(books->wall_ns) : (double)books->furthest_step;
    spec->subject = entry ? at : subjects++;
    spec->spread =
        entry ? (struct spread){json_figure_at(entry, "first"), json_figure_at(entry, "last"),
                                json_is_true(json_at(entry, "by_clock"))}
              : (struct spread){first, fmax(spec->spread.last, first + 1), spec->spread.by_clock};
    ok = entry || spec->step < 0 || (uint64_t)spec->step > books->furthest_step ||
         fail_input(
             error,
             "is new, and aimed at a step that the run has passed; aim it after step %" PRIu64,
             books->furthest_step);
    if (!ok)
      scenario_blame_fault(scenario, i, error);
    json_array_set_new(known, at, json_null());
  }
  json_decref(known);
  return ok;
}

bool resume_adopt(struct scenario *scenario, const struct books *books, struct error *error) {
  const json_t *fitting = json_at(books->identity, "fitting");
  scenario->known_hosts = books->host_count;
  scenario->fitting = (struct fitting){
      json_count_at(fitting, "hidden"), json_count_at(fitting, "layers"),
      json_count_at(fitting, "intermediate"), json_count_at(fitting, "expert_intermediate")};
  return !books->identity || adopt_faults(scenario, books, error);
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

/* What decides the training, each under the name that a user knows it by. */
static json_t *binding(const struct job *job, const json_t *description) {
  static const char *const asked[] = {"precision",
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
  static const char *const found[] = {
      "model.type",     "model.layers",     "model.hidden",     "model.intermediate", "model.heads",
      "model.kv_heads", "model.vocabulary", "model.parameters", "data.tokens",        NULL};
  const struct batch *batch = &job->partition.batch;
  json_t *keys = json_object();
  copy_keys(keys, json_at(description, "scenario"), asked);
  copy_keys(keys, description, found);
  json_object_set_new(keys, "the global batch (replicas x microbatches x micro_size)",
                      json_count((uint64_t)job->partition.shards.grid.replicas *
                                 batch->microbatches * batch->micro_size));
  json_object_set_new(keys, "starting from `weights`", json_boolean(job->weights.model));
  json_object_set_new(keys, "a hash of the model's tensors and constants",
                      json_hex(model_hash(&job->model)));
  json_object_set_new(keys, "a hash of the tokens", json_hex(tokens_hash(&job->tokens)));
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

static void append_if_changed(char *out, size_t size, const char *key, const json_t *before,
                              const json_t *now, const char *verb) {
  char values[2][64] = {"", ""};
  json_dumpb(before, values[0], sizeof values[0] - 1, JSON_STYLE | JSON_ENCODE_ANY);
  json_dumpb(now, values[1], sizeof values[1] - 1, JSON_STYLE | JSON_ENCODE_ANY);
  if (json_hash(before) != json_hash(now))
    text_append(out, size, "%s%s was %s and %s %s", out[0] ? "; " : "", key, values[0], verb,
                values[1]);
}

void resume_list_changes(const char *folder, const json_t *asked, char *out, size_t size) {
  json_t *saved = json_load_file(path_join(folder, SCENARIO_FILE).text, 0, NULL);
  out[0] = '\0';
  for (size_t i = 0; i < scenario_options.count; i++) {
    const struct option *option = &scenario_options.options[i];
    bool length = strcmp(option->key, "steps") == 0 || strcmp(option->key, "duration") == 0;
    if (json_at(saved, option->key) && !length && option->type != OPTION_PATH &&
        option->type != OPTION_PRESET)
      append_if_changed(out, size, option->key, json_at(saved, option->key),
                        json_at(asked, option->key), "is now");
  }
  if (saved && json_hash(json_at(saved, "faults")) != json_hash(json_at(asked, "faults")))
    text_append(out, size, "%sthe fault list is another, of %zu entries where it had %zu",
                out[0] ? "; " : "", json_array_size(json_at(asked, "faults")),
                json_array_size(json_at(saved, "faults")));
  json_decref(saved);
}

static bool check_binding(const char *folder, const struct job *job, const struct books *books,
                          struct error *error) {
  json_t *description = job_describe(job);
  json_t *now = binding(job, description);
  char differences[640] = "";
  const char *key = NULL;
  json_t *before = NULL;
  /* What a run had before these keys could be set. */
  json_t *bound =
      json_pack("{ss ss sf}", "precision", "fp32", "sync.mode", "bsp", "sparse.zipf", 1.0);
  json_object_update(bound, json_at(books->identity, "binding"));
  bind_geometry(now, description);
  json_object_foreach(bound, key, before) {
    if (!differences[0] || !text_starts_with(key, "a hash")) /* which would only say it again */
      append_if_changed(differences, sizeof differences, key, before, json_object_get(now, key),
                        "would be");
  }
  json_decref(bound);
  json_decref(now);
  json_decref(description);
  return !differences[0] ||
         fail_input(error,
                    "--resume: this is not the run in %s: %s. Its own scenario is %s, with %" PRIu64
                    " replicas",
                    folder, differences, path_join(folder, SCENARIO_FILE).text,
                    json_count_at(books->identity, "replicas"));
}

/* The books are closed just before the result is, so a kill may have come between the two. */
static bool was_completed(const char *folder, const struct books *books) {
  struct error ignored;
  json_t *result = NULL;
  bool completed = books->completed && folder_read_result(folder, &result, &ignored) &&
                   json_text_at(result, "digest")[0];
  json_decref(result);
  return completed;
}

bool resume_is_done(const char *folder, const struct scenario *scenario,
                    const struct books *books) {
  return books->identity &&
         (books->kept.steps >= scenario->steps ||
          (scenario->duration_ns && books->wall_ns >= scenario->duration_ns)) &&
         was_completed(folder, books);
}

bool resume_check(const char *folder, struct job *job, const struct books *books,
                  struct error *error) {
  uint64_t newest = shelf_newest_before(path_join(folder, CHECKPOINTS_FOLDER).text, NO_CHECKPOINT);
  if (!books->identity)
    return true;
  if (!check_binding(folder, job, books, error))
    return false;
  bool completed = was_completed(folder, books);
  uint64_t reached = completed ? books->kept.steps : newest != NO_CHECKPOINT ? newest : 0;
  if (reached > job->scenario->steps)
    return fail_key(job->scenario, "steps", error,
                    "the run in %s is at step %" PRIu64 " already; ask for at least that many",
                    folder, reached);
  if (newest == NO_CHECKPOINT && !completed && job->scenario->on_loss == ON_LOSS_STOP &&
      job->scenario->duration_ns && books->wall_ns >= job->scenario->duration_ns)
    return fail_key(
        job->scenario, "duration", error,
        "the run in %s has used it up, and has no checkpoint; ask for more, or name another folder",
        folder);
  return newest != NO_CHECKPOINT || !completed || resume_is_done(folder, job->scenario, books) ||
         fail_input(error,
                    "--resume: the run in %s was completed with no checkpoint to go on from; name "
                    "another folder, and set checkpoint.every",
                    folder);
}

/* What was counted under another model says nothing of this one. */
static void forget_if_changed(struct books *books, const char *key, const json_t *model,
                              size_t first, size_t count) {
  json_t *hash = json_hex(json_hash(model));
  if (!json_equal(json_at(books->identity, key), hash))
    memset(books->sums + first, 0, count * sizeof *books->sums);
  json_put(books->identity, key, hash);
}

void resume_record(const struct job *job, struct books *books) {
  const struct shape *shape = &job->model.shape;
  int replicas = job->partition.shards.grid.replicas;
  json_t *description = job_describe(job);
  if (!books->identity)
    books->identity =
        json_pack("{so so s[]}", "id",
                  json_hex(random_at((uint64_t)(clock_unix_s() * 1e6), (uint64_t)getpid())),
                  "binding", binding(job, description), "faults");

  json_t *identity = books->identity;
  if (may_stick(job))
    bind_geometry(json_at(identity, "binding"), description);
  forget_if_changed(books, "tiers", json_at(description, "tiers"), COUNTER(tiers),
                    COUNTER_WORDS(tiers));
  json_t *geometry = json_pack("[OO]", json_at(description, "dram"),
                               json_at(description, "scenario.dram.refresh"));
  forget_if_changed(books, "rows", geometry, COUNTER(rows), COUNTER_WORDS(rows));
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
