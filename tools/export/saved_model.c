#include "tools/export/saved_model.h"

#include <stdlib.h>

#include "fault/checkpoint/checkpoint_store.h"
#include "report/folder/run_folder.h"
#include "run/job/model_fit.h"
#include "run/job/run_identity.h"

#define HOW_TO_SAVE "with compute=real and checkpoint.every=auto"

static bool has_file(const char *folder, const char *name) {
  return path_exists(path_join(folder, name).text);
}

static bool check_is_run(const char *folder, struct error *error) {
  if (!path_is_folder(folder))
    return fail_input(error, "%s is not a folder; name a run's output folder", folder);
  if (has_file(folder, SWEEP_FILE))
    return fail_input(error, "%s holds a sweep; name one of its runs, such as %s", folder,
                      path_join(folder, "row1-run1").text);
  if (run_folder_holds_campaign(folder))
    return fail_input(error,
                      "%s holds a campaign, whose trials keep no weights; inject the fault with "
                      "`trainmem run` " HOW_TO_SAVE ", and export that run",
                      folder);
  return has_file(folder, RESULT_FILE) || has_file(folder, CHECKPOINTS_FOLDER) ||
         fail_input(error,
                    "%s is not a run's output folder, or a checkpoint in one: it has no %s or %s",
                    folder, RESULT_FILE, MANIFEST_FILE);
}

static bool find_newest(struct saved_model *saved, const char *run, struct error *error) {
  if (!check_is_run(run, error))
    return false;
  struct path store = path_join(run, CHECKPOINTS_FOLDER);
  uint64_t step = checkpoint_store_newest_before(store.text, NO_CHECKPOINT);
  saved->run = path_join("", run);
  saved->checkpoint = checkpoint_store_path(store.text, step);
  return step != NO_CHECKPOINT ||
         fail_input(error,
                    "the run in %s has no checkpoint; a short run takes none by default, so run it "
                    "again " HOW_TO_SAVE,
                    run);
}

static bool find_run_of(struct saved_model *saved, const char *checkpoint, struct error *error) {
  struct path real;
  if (!realpath(checkpoint, real.text))
    return fail_read(error, checkpoint);
  saved->checkpoint = path_join("", checkpoint);
  saved->run = path_parent(path_parent(real.text).text);
  return has_file(saved->run.text, SCENARIO_FILE) ||
         fail_input(error, "%s needs its run's %s to name the model; copy that file to %s",
                    checkpoint, SCENARIO_FILE, saved->run.text);
}

static bool read_records(struct saved_model *saved, struct error *error) {
  struct path manifest = path_join(saved->checkpoint.text, MANIFEST_FILE);
  struct path scenario = path_join(saved->run.text, SCENARIO_FILE);
  if (!json_read_checksummed(manifest.text, CHECKPOINT_FORMAT, &saved->manifest, error))
    return false;
  run_history_from_json(&saved->history, json_at(saved->manifest, "sections." HISTORY_SECTION));
  if (!saved->history.identity)
    return fail_damaged(error, "%s does not say which run it is of", manifest.text);
  if (!run_identity_upgrade(&saved->history, error))
    return false;
  saved->scenario = scenario_read_saved(scenario.text);
  return saved->scenario ||
         fail_input(error, "%s, which names the model, is missing or not valid", scenario.text);
}

/* One of the fields that decided the training. Their names have dots, but are not paths. */
static const json_t *trained_with(const struct saved_model *saved, const char *field) {
  return json_object_get(json_at(saved->history.identity, "binding"), field);
}

static uint64_t trained_count(const struct saved_model *saved, const char *field) {
  return (uint64_t)json_integer_value(trained_with(saved, field));
}

static bool check_is_real(const struct saved_model *saved, struct error *error) {
  const char *compute = json_text_at(saved->history.identity, "binding.compute");
  return strcmp(compute, "real") == 0 ||
         fail_input(error,
                    "the run in %s has compute=%s, which makes training's memory accesses but "
                    "trains no model; run it again with compute=real",
                    saved->run.text, compute);
}

static bool restore_fit(const struct saved_model *saved, struct shape *shape, struct error *error) {
  struct scenario scenario = {0};
  if (!run_identity_restore(&scenario, &saved->history, error))
    return false;
  if (scenario.fitted_size.layers)
    model_fit_restore(&(struct job){.scenario = &scenario}, shape);
  return true;
}

static bool has_trained_size(const struct saved_model *saved) {
  return saved->model.parameters == trained_count(saved, "model.parameters");
}

static bool is_trained_model(const struct saved_model *saved) {
  const struct shape *shape = &saved->model.shape;
  json_t *hash = json_hex(model_fingerprint(&saved->model));
  bool same_hash = json_equal(hash, trained_with(saved, "model.hash"));
  json_decref(hash);
  return same_hash && has_trained_size(saved) && !shape->real_lacks[0] &&
         shape->heads == trained_count(saved, "model.heads");
}

static bool build_model(struct saved_model *saved, struct error *error) {
  const char *source = json_text_at(saved->scenario, "model");
  struct path file = shape_config_file(source);
  struct shape shape;
  if (file.text[0] && !path_exists(file.text))
    return fail_input(error, "the model's config, %s, is gone", file.text);
  if (!shape_load(&shape, source, error) || !restore_fit(saved, &shape, error) ||
      !model_build(&saved->model, &shape, error))
    return false;
  /* A run unties the head if its `weights` have one that differs from the embedding. */
  if (shape.tied && !has_trained_size(saved)) {
    shape.tied = false;
    model_free(&saved->model);
    if (!model_build(&saved->model, &shape, error))
      return false;
  }
  return is_trained_model(saved) ||
         fail_input(error, "%s does not describe the model that was trained", source);
}

static bool explain_lost_config(const struct saved_model *saved, struct error *error) {
  text_append(error->message, sizeof error->message,
              "; set `model` in %s to the config.json that the run began with",
              path_join(saved->run.text, SCENARIO_FILE).text);
  return false;
}

bool saved_model_open(struct saved_model *saved, const char *folder, struct error *error) {
  *saved = (struct saved_model){0};
  run_history_init(&saved->history);
  bool found = has_file(folder, MANIFEST_FILE) ? find_run_of(saved, folder, error)
                                               : find_newest(saved, folder, error);
  if (!found || !read_records(saved, error) || !check_is_real(saved, error))
    return false;
  if (!build_model(saved, error))
    return explain_lost_config(saved, error);
  saved->tensor_ranks = (int)trained_count(saved, "parallel.tensor");
  struct slicing slicing = {.tensor = saved->tensor_ranks, .expert = 1, .vocabulary_multiple = 1};
  return model_slice(&saved->slice, &saved->model, &slicing, error);
}

void saved_model_close(struct saved_model *saved) {
  model_free(&saved->slice);
  model_free(&saved->model);
  json_decref(saved->scenario);
  json_decref(saved->manifest);
  run_history_free(&saved->history);
}

uint64_t saved_model_step(const struct saved_model *saved) {
  return json_count_at(saved->manifest, "step");
}
