/* `trainmem export`: writes a checkpoint's weights as a Hugging Face folder. */
#include <inttypes.h>

#include "base/stop_signal.h"
#include "base/units.h"
#include "fault/checkpoint/checkpoint_store.h"
#include "report/folder/run_folder.h"
#include "report/text/phrase.h"
#include "tools/commands.h"
#include "tools/export/merge_shards.h"
#include "tools/export/staged_folder.h"
#include "tools/export/tokenizer_files.h"
#include "workload/model/config_writer.h"

#define CONFIG_FILE "config.json"
#define WEIGHTS_FILE "model.safetensors"

struct export_state {
  struct saved_model saved;
  struct merge_report weights;
  json_t *tokenizer_files;
};

static bool write_files(struct export_state *state, const char *folder, struct error *error) {
  const struct saved_model *saved = &state->saved;
  return config_write(path_join(folder, CONFIG_FILE).text, &saved->model.shape,
                      json_text_at(saved->scenario, "model"), error) &&
         tokenizer_files_copy(saved->scenario, folder, state->tokenizer_files, error) &&
         merge_shards(saved, path_join(folder, WEIGHTS_FILE).text, &state->weights, error);
}

static bool write_folder(struct export_state *state, const char *out, struct error *error) {
  struct staged_folder folder;
  stop_signal_catch();
  if (!staged_folder_open(&folder, out, error))
    return false;
  bool complete = write_files(state, folder.staging.text, error);
  return staged_folder_commit(&folder, complete, error);
}

/* An earlier checkpoint holds other weights, so it is offered but never taken unasked. */
static void suggest_another(const struct saved_model *saved, struct error *error) {
  struct path store = path_join(saved->run.text, CHECKPOINTS_FOLDER);
  uint64_t damaged = saved->manifest ? saved_model_step(saved)
                                     : checkpoint_store_newest_before(store.text, NO_CHECKPOINT);
  uint64_t earlier = checkpoint_store_newest_before(store.text, damaged);
  if (!path_exists(saved->checkpoint.text))
    text_append(error->message, sizeof error->message,
                "; the run has removed that checkpoint meanwhile, so export again");
  else if (earlier != NO_CHECKPOINT)
    text_append(error->message, sizeof error->message, "; there is an earlier checkpoint, %s",
                checkpoint_store_path(store.text, earlier).text);
}

static void add_warning(json_t *warnings, struct phrase text) {
  json_array_append_new(warnings, json_text(text.text));
}

/* A run that was killed, lost its state or is still going has steps that no checkpoint holds. */
static void warn_if_behind(json_t *warnings, const struct saved_model *saved) {
  struct path store = path_join(saved->run.text, CHECKPOINTS_FOLDER);
  uint64_t step = saved_model_step(saved);
  struct run_history now;
  run_history_init(&now);
  if (step == checkpoint_store_newest_before(store.text, NO_CHECKPOINT) &&
      run_folder_read_history(saved->run.text, &now, &(struct error){0}) && now.state.steps > step)
    add_warning(warnings, phrase_format("the run reached step %" PRIu64
                                        ", but its last checkpoint is of step %" PRIu64,
                                        now.state.steps, step));
  run_history_free(&now);
}

static json_t *list_warnings(const struct export_state *state) {
  const struct value_count *nonfinite = &state->weights.nonfinite;
  const struct value_count *differing = &state->weights.differing;
  json_t *warnings = json_array();
  warn_if_behind(warnings, &state->saved);
  if (nonfinite->values)
    add_warning(warnings, phrase_format("weights that are NaN or infinite are exported as they "
                                        "are: %" PRIu64 ", such as in %s",
                                        nonfinite->values, nonfinite->example->name));
  if (differing->values)
    add_warning(warnings,
                phrase_format("the tensor-parallel ranks' copies of some weights differ, and the "
                              "first rank's are exported: %" PRIu64 ", such as in %s",
                              differing->values, differing->example->name));
  return warnings;
}

static json_t *describe(const struct export_state *state, const char *out) {
  const struct saved_model *saved = &state->saved;
  uint64_t wrong_step = saved->history.stats.kept.wrong_step;
  json_t *result = json_object();
  json_put(result, "out", json_text(out));
  json_put(result, "checkpoint", json_text(saved->checkpoint.text));
  json_put(result, "step", json_count(saved_model_step(saved)));
  json_put(result, "model_type", json_text(shape_model_type(&saved->model.shape)));
  json_put(result, "parameters", json_count(saved->model.parameters));
  json_put(result, "tensors", json_count(state->weights.tensors));
  json_put(result, "bytes", json_count(state->weights.file_bytes));
  json_put(result, "nonfinite_values", json_count(state->weights.nonfinite.values));
  json_put(result, "wrong_data_step", wrong_step ? json_count(wrong_step) : json_null());
  json_put(result, "tokenizer_files", json_incref(state->tokenizer_files));
  json_put(result, "warnings", list_warnings(state));
  return result;
}

static void show_line(const char *label, const char *text) {
  struct path line = path_join("", text);
  text_make_printable(line.text);
  printf("%-12s%s\n", label, line.text);
}

static void show(const json_t *result) {
  const json_t *files = json_at(result, "tokenizer_files");
  uint64_t wrong_step = json_count_at(result, "wrong_data_step");
  char names[256] = "";
  for (size_t i = 0; i < json_array_size(files); i++)
    text_append(names, sizeof names, "%s%s", i ? ", " : "",
                json_string_value(json_array_get(files, i)));
  show_line("exported", json_text_at(result, "out"));
  show_line("checkpoint", json_text_at(result, "checkpoint"));
  show_line("model",
            phrase_format("%s, %s parameters, %s in fp32", json_text_at(result, "model_type"),
                          show_count(json_count_at(result, "parameters")).text,
                          show_size(json_count_at(result, "bytes")).text)
                .text);
  show_line("tokenizer", names[0] ? names : "none was found beside `weights` or `model`");
  if (wrong_step)
    show_line("damage",
              phrase_format("wrong data was first used in step %" PRIu64, wrong_step).text);
}

static void report(struct console *console, const struct export_state *state, const char *out) {
  json_t *result = describe(state, out);
  const json_t *warnings = json_at(result, "warnings");
  for (size_t i = 0; i < json_array_size(warnings); i++)
    console_warning(console, json_string_value(json_array_get(warnings, i)));
  if (console->json)
    console_json(result);
  else
    show(result);
  json_decref(result);
}

int export_command(const struct arguments *arguments, struct console *console) {
  struct error error = {CODE_BAD_INPUT,
                        "name a run and a new folder: trainmem export RUN --out DIR"};
  if (!arguments->subject || !arguments->out[0])
    return console_error(console, &error);
  struct export_state state = {.tokenizer_files = json_array()};
  bool ok = saved_model_open(&state.saved, arguments->subject, &error) &&
            write_folder(&state, arguments->out, &error);
  if (ok)
    report(console, &state, arguments->out);
  else if (error.code == CODE_CORRUPT)
    suggest_another(&state.saved, &error);
  saved_model_close(&state.saved);
  json_decref(state.tokenizer_files);
  return ok ? CODE_OK : console_error(console, &error);
}
