#include "run/scenario/resume.h"

#include <inttypes.h>
#include <string.h>

#include "base/json_diff.h"
#include "base/numbers.h"
#include "base/text.h"
#include "fault/checkpoint/checkpoint_store.h"
#include "report/export/result.h"
#include "report/export/run_folder.h"
#include "run/scenario/run_identity.h"

bool resume_uses_saved_scenario(const struct arguments *arguments) {
  if (!(arguments->flags & FLAG_RESUME) || arguments->subject || !arguments->out[0])
    return false;
  for (size_t i = 0; i < arguments->override_count; i++) {
    const char *override = arguments->overrides[i];
    char key[160];
    text_format(key, sizeof key, "%.*s", (int)strcspn(override, "="), override);
    if (run_identity_decides(key))
      return false;
  }
  return path_exists(path_join(arguments->out, SCENARIO_FILE).text);
}

bool resume_load_scenario(struct scenario *scenario, const struct arguments *arguments,
                          struct error *error) {
  struct path saved = path_join(arguments->out, SCENARIO_FILE);
  const char *source = resume_uses_saved_scenario(arguments) ? saved.text : arguments->subject;
  return scenario_load(scenario, source, arguments->overrides, arguments->override_count, error);
}

bool resume_read(const struct arguments *arguments, struct run_history *history,
                 struct error *error) {
  const char *folder = arguments->out;
  if (!(arguments->flags & FLAG_RESUME))
    return true;
  bool ok = folder_read_history(folder, history, error) &&
            (!history->identity || run_identity_upgrade(history, error));
  return ok || fail_within(error, "--resume: ");
}

bool resume_check_folder(const struct arguments *arguments, const struct run_history *history,
                         struct error *error) {
  return history->identity || folder_check_free(arguments->out, error);
}

static void list_keys(char *out, size_t size, const json_t *saved, const json_t *asked,
                      const struct scenario *scenario) {
  /* A length that was typed is no surprise, unlike one that fell back to the default. */
  bool gives_length = scenario_gives(scenario, "steps") || scenario_gives(scenario, "duration");
  for (size_t i = 0; i < scenario_options.count; i++) {
    const struct option *option = &scenario_options.options[i];
    bool is_length = strcmp(option->key, "steps") == 0 || strcmp(option->key, "duration") == 0;
    bool is_path = option->type == OPTION_PATH || option->type == OPTION_PRESET;
    if (!(is_length && gives_length) && !is_path)
      differences_append(out, size, option->key, json_at(saved, option->key),
                         json_at(asked, option->key), "is now");
  }
  if (!differences_none(json_at(saved, "faults"), json_at(asked, "faults")))
    text_append(out, size, "%sthe fault list is another, of %zu entries where it had %zu",
                out[0] ? "; " : "", json_array_size(json_at(asked, "faults")),
                json_array_size(json_at(saved, "faults")));
}

static bool is_replicated(const json_t *scenario) {
  return strcmp(json_text_at(scenario, "sharding.placement"), "replicated") == 0;
}

/* These are the only changes under `bsp` that alter the arithmetic, and that a run may make. */
static const char *why_digest_changes(const json_t *saved, const json_t *asked,
                                      const struct job *job, const struct run_history *history) {
  uint64_t replicas = (uint64_t)job->partition.shards.mesh.replicas;
  if (json_count_at(history->identity, "replicas") != replicas)
    return "the replicas changed on resuming, so gradients add up in another order";
  if (saved && job->model.shape.bf16 && is_replicated(saved) != is_replicated(asked))
    return "sharding.placement changed on resuming, and in bf16 only `replicated` rounds the sums "
           "of gradients";
  return "";
}

void resume_find_changes(struct resume_changes *changes, const char *folder, const json_t *asked,
                         const struct job *job, const struct run_history *history) {
  json_t *saved = scenario_read_saved(path_join(folder, SCENARIO_FILE).text);
  *changes = (struct resume_changes){"", ""};
  if (saved)
    list_keys(changes->keys, sizeof changes->keys, saved, asked, job->scenario);
  text_format(changes->digest, sizeof changes->digest, "%s",
              why_digest_changes(saved, asked, job, history));
  json_decref(saved);
}

/* The books are closed just before the result is, so a kill may have come between the two. */
static bool was_completed(const char *folder, const struct run_history *history) {
  struct error ignored;
  json_t *result = NULL;
  bool completed = history->state.completed && folder_read_result(folder, &result, &ignored) &&
                   json_text_at(result, "digest")[0];
  json_decref(result);
  return completed;
}

bool resume_is_done(const char *folder, const struct scenario *scenario,
                    const struct run_history *history) {
  return history->identity &&
         (history->state.steps >= scenario->steps ||
          (scenario->duration_ns && history->state.wall_ns >= scenario->duration_ns)) &&
         was_completed(folder, history);
}

bool resume_check(const char *folder, struct job *job, const struct run_history *history,
                  struct error *error) {
  uint64_t newest =
      checkpoint_store_newest_before(path_join(folder, CHECKPOINTS_FOLDER).text, NO_CHECKPOINT);
  if (!history->identity)
    return true;
  if (!run_identity_check(folder, job, history, error))
    return false;
  bool completed = was_completed(folder, history);
  uint64_t reached = completed ? history->state.steps : newest != NO_CHECKPOINT ? newest : 0;
  if (reached > job->scenario->steps)
    return fail_key(job->scenario, "steps", error,
                    "the run in %s is at step %" PRIu64 " already; ask for at least that many",
                    folder, reached);
  if (newest == NO_CHECKPOINT && !completed && job->scenario->on_loss == ON_LOSS_STOP &&
      job->scenario->duration_ns && history->state.wall_ns >= job->scenario->duration_ns)
    return fail_key(
        job->scenario, "duration", error,
        "the run in %s has used it up, and has no checkpoint; ask for more, or name another folder",
        folder);
  return newest != NO_CHECKPOINT || !completed || resume_is_done(folder, job->scenario, history) ||
         fail_input(error,
                    "--resume: the run in %s was completed with no checkpoint to go on from; name "
                    "another folder, and set checkpoint.every",
                    folder);
}
