#include "run/job/resume.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "fault/checkpoint/checkpoint_store.h"
#include "report/folder/run_folder.h"
#include "run/job/identity.h"
#include "run/job/run_identity.h"

bool resume_uses_saved_scenario(const struct arguments *arguments) {
  if (!(arguments->flags & FLAG_RESUME) || arguments->subject || !arguments->out[0])
    return false;
  for (size_t i = 0; i < arguments->override_count; i++) {
    const char *override = arguments->overrides[i];
    char key[160];
    text_format(key, sizeof key, "%.*s", (int)strcspn(override, "="), override);
    if (run_identity_key_affects_training(key))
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
  bool ok = run_folder_read_history(folder, history, error) &&
            (!history->identity || run_identity_upgrade(history, error));
  return ok || fail_within(error, "--resume: ");
}

bool resume_check_folder(const struct arguments *arguments, const struct run_history *history,
                         struct error *error) {
  return history->identity || output_folder_check_free(arguments->out, error);
}

/* A copy of a scenario echo without the keys whose changes deserve no warning. A length that the
 * user typed is no surprise, unlike one that fell back to the default. */
static json_t *notable_keys(const json_t *echo, const struct scenario *scenario) {
  json_t *keys = json_deep_copy(echo);
  identity_drop_paths(keys);
  if (scenario_gives(scenario, "steps") || scenario_gives(scenario, "duration")) {
    json_object_del(keys, "steps");
    json_object_del(keys, "duration");
  }
  return keys;
}

static bool is_replicated(const json_t *scenario) {
  return strcmp(json_text_at(scenario, "sharding.placement"), "replicated") == 0;
}

static bool differs(const json_t *saved, const json_t *asked, const char *key) {
  return !json_equal(json_at(saved, key), json_at(asked, key));
}

/* Of the changes that a resumed `bsp` run may make, only these alter the arithmetic. */
static const char *why_digest_changes(const json_t *saved, const json_t *asked,
                                      const struct job *job, const struct run_history *history) {
  const struct partition *partition = &job->partition;
  if (json_count_at(history->identity, "replicas") != (uint64_t)partition->shards.mesh.replicas)
    return "the replicas changed on resuming, so gradients add up in another order";
  if (!saved)
    return "";
  bool replication_changed = is_replicated(saved) != is_replicated(asked);
  if (differs(saved, asked, "sharding.zero") || differs(saved, asked, "sharding.group") ||
      (replication_changed && partition->access_options.framework))
    return "the sharding changed on resuming, so gradients add up in another order";
  if (job->model.shape.bf16 && replication_changed)
    return "sharding.placement changed on resuming, and in bf16 only `replicated` rounds the sums "
           "of gradients";
  bool sums_by_layout = partition->shards.sharded_gradients || partition->shards.group ||
                        partition->access_options.framework;
  if (sums_by_layout &&
      (differs(saved, asked, "pipeline") || differs(saved, asked, "cache.block_size")))
    return "the pipeline or the blocks changed on resuming, so gradients add up in another order";
  return "";
}

void resume_find_changes(struct resume_changes *changes, const char *folder, const json_t *asked,
                         const struct job *job, const struct run_history *history) {
  json_t *saved = scenario_read_saved(path_join(folder, SCENARIO_FILE).text);
  *changes = (struct resume_changes){"", ""};
  if (saved) {
    struct identity_diff diff = identity_compare(notable_keys(saved, job->scenario),
                                                 notable_keys(asked, job->scenario), "is now");
    text_format(changes->keys, sizeof changes->keys, "%s", diff.text);
  }
  text_format(changes->digest, sizeof changes->digest, "%s",
              why_digest_changes(saved, asked, job, history));
  json_decref(saved);
}

/* The history is marked complete just before result.json is written, and a kill may have come
 * between the two. */
static bool was_completed(const char *folder, const struct run_history *history) {
  struct error ignored;
  json_t *result = NULL;
  bool completed = history->state.completed && run_folder_read_result(folder, &result, &ignored) &&
                   json_text_at(result, "digest")[0];
  json_decref(result);
  return completed;
}

static bool is_out_of_time(const struct scenario *scenario, const struct run_history *history) {
  return scenario->duration_ns && history->state.wall_ns >= scenario->duration_ns;
}

bool resume_is_done(const char *folder, const struct scenario *scenario,
                    const struct run_history *history) {
  bool at_end = history->state.steps >= scenario->steps || is_out_of_time(scenario, history);
  return history->identity && at_end && was_completed(folder, history);
}

bool resume_check(const char *folder, struct job *job, const struct run_history *history,
                  struct error *error) {
  const struct scenario *scenario = job->scenario;
  if (!history->identity)
    return true;
  if (!run_identity_check(folder, job, history, error))
    return false;
  uint64_t newest =
      checkpoint_store_newest_before(path_join(folder, CHECKPOINTS_FOLDER).text, NO_CHECKPOINT);
  bool completed = was_completed(folder, history);
  uint64_t reached = completed ? history->state.steps : newest;
  if (reached != NO_CHECKPOINT && reached > scenario->steps)
    return fail_key(scenario, "steps", error,
                    "the run in %s is at step %" PRIu64 " already; ask for at least that many",
                    folder, reached);
  if (newest != NO_CHECKPOINT)
    return true;
  if (!completed && scenario->on_loss == ON_LOSS_STOP && is_out_of_time(scenario, history))
    return fail_key(
        scenario, "duration", error,
        "the run in %s has used it up, and has no checkpoint; ask for more, or name another folder",
        folder);
  if (completed && !resume_is_done(folder, scenario, history))
    return fail_input(
        error,
        "--resume: the run in %s was completed with no checkpoint to go on from; name "
        "another folder, and set checkpoint.every",
        folder);
  return true;
}
