#include "run/scenario/scenario.h"

#include <stdlib.h>
#include <string.h>

#include "base/builtin_files.h"
#include "base/clock.h"
#include "base/numbers.h"
#include "base/text.h"
#include "comm/coherence/coherence.h"

enum { MAX_KEY_BYTES = 160, MAX_FAULT_SPECS = 10000, USUAL_STEPS = 20 };

/* Where values are coming from: the file, or an override. */
struct source {
  struct scenario *scenario;
  const char *folder;
  bool is_file;
  struct error *error;
};

static void blame(const struct scenario *scenario, int line, const char *key, struct error *error) {
  if (line > 0)
    error_prefix(error, "%s:%d: %s: ", scenario->file.text, line, key);
  else
    error_prefix(error, "%s: ", key);
}

void scenario_blame(const struct scenario *scenario, const char *key, struct error *error) {
  struct error ignored;
  const struct option *option = options_find(&scenario_options, key, &ignored);
  blame(scenario, option ? scenario->lines[option - scenario_options.options] : 0, key, error);
}

void scenario_blame_place(const struct scenario *scenario, enum region_id region,
                          struct error *error) {
  char key[32];
  text_format(key, sizeof key, "memory.place.%s", region_names[region]);
  scenario_blame(scenario, key, error);
}

void scenario_blame_fault(const struct scenario *scenario, size_t fault, struct error *error) {
  char key[32];
  text_format(key, sizeof key, "faults.%zu", fault);
  blame(scenario, scenario->faults[fault].line, key, error);
}

static bool apply(const struct source *source, struct entry entry);

static int line_of(const struct source *source, struct entry entry) {
  return source->is_file ? entry.line : 0;
}

static bool fail_at(const struct source *source, struct entry entry) {
  blame(source->scenario, line_of(source, entry), entry.key, source->error);
  return false;
}

/* Applies each entry of a map or list under its own dotted key. The root's key is "". */
static bool apply_each(const struct source *source, struct entry parent) {
  for (size_t i = 0; i < parent.value->count; i++) {
    char key[MAX_KEY_BYTES];
    struct entry child = parent.value->entries[i];
    if (child.key)
      text_format(key, sizeof key, "%s%s%s", parent.key, parent.key[0] ? "." : "",
                  child.key[0] ? child.key : "''");
    else
      text_format(key, sizeof key, "%s.%zu", parent.key, i);
    child.key = key;
    if (!apply(source, child))
      return false;
  }
  return true;
}

static bool apply_faults(const struct source *source, struct entry entry) {
  source->scenario->fault_count = 0;
  if (entry.value->kind == NODE_LIST || entry.value->kind == NODE_NULL)
    return apply_each(source, entry);
  error_set(source->error, CODE_BAD_INPUT, "must be a list, such as [{kind: bit, step: 3}]");
  return fail_at(source, entry);
}

static bool append_fault(struct scenario *scenario, struct error *error) {
  if (scenario->fault_count == MAX_FAULT_SPECS)
    return fail_input(error, "the list holds at most %d entries; use count or rate",
                      MAX_FAULT_SPECS);
  struct fault_spec *faults =
      realloc(scenario->faults, (scenario->fault_count + 1) * sizeof *faults);
  if (!faults)
    return fail_memory(error);
  scenario->faults = faults;
  faults[scenario->fault_count] = (struct fault_spec){0};
  options_reset(&fault_options, &faults[scenario->fault_count++]);
  return true;
}

/* "faults.N" or "faults.N.KEY". N may be one past the last, which adds a fault. */
static bool apply_fault(const struct source *source, struct entry entry) {
  struct scenario *scenario = source->scenario;
  struct error *error = source->error;
  const char *digits = entry.key + strlen("faults.");
  const char *rest = digits + strspn(digits, "0123456789");
  size_t index = strtoull(digits, NULL, 10);
  if (rest == digits || (*rest && *rest != '.') || index > scenario->fault_count) {
    error_set(error, CODE_BAD_INPUT,
              "the list has %zu entries, numbered from 0; faults.%zu adds one",
              scenario->fault_count, scenario->fault_count);
    return fail_at(source, entry);
  }
  if (index == scenario->fault_count && !append_fault(scenario, error))
    return fail_at(source, entry);
  struct fault_spec *spec = &scenario->faults[index];
  if (*rest) {
    const struct option *option = options_find(&fault_options, rest + 1, error);
    return (option && option_set(option, spec, entry.value, source->folder, error)) ||
           fail_at(source, entry);
  }
  options_reset(&fault_options, spec);
  spec->line = line_of(source, entry);
  if (entry.value->kind == NODE_MAP)
    return apply_each(source, entry);
  error_set(error, CODE_BAD_INPUT, "must be a map, such as {kind: bit, step: 3}");
  return fail_at(source, entry);
}

static bool apply_section(const struct source *source, struct entry entry) {
  if (entry.value->kind == NODE_MAP)
    return apply_each(source, entry);
  bool reset = entry.value->kind == NODE_NULL;
  char keys[400] = "";
  for (size_t i = 0; i < scenario_options.count; i++) {
    const char *key = scenario_options.options[i].key;
    if (!text_starts_with(key, entry.key))
      continue;
    text_append(keys, sizeof keys, "%s%s", keys[0] ? ", " : "", key);
    if (reset && !source->is_file) /* in a file it is an empty heading */
      apply(source, (struct entry){key, 0, entry.value});
  }
  if (reset)
    return true;
  error_set(source->error, CODE_BAD_INPUT, "is a section; set one of %s", keys);
  return fail_at(source, entry);
}

static bool apply_part(const struct source *source, const struct option *whole,
                       struct entry entry) {
  source->scenario->given[whole - scenario_options.options] = true;
  return option_set_part(whole, source->scenario, entry.key + strlen(whole->key) + 1, entry.value,
                         source->error) ||
         fail_at(source, entry);
}

/* A map changes a link, and takes the place of a tier. A preset goes first, wherever it stands. */
static bool apply_parts(const struct source *source, const struct option *whole,
                        struct entry entry) {
  if (whole->type == OPTION_TIER)
    option_set(whole, source->scenario, &(struct node){.kind = NODE_NULL}, "", source->error);
  for (int presets = 1; presets >= 0; presets--) {
    for (size_t i = 0; i < entry.value->count; i++) {
      struct node one = {.kind = NODE_MAP, .entries = &entry.value->entries[i], .count = 1};
      if ((strcmp(one.entries->key, "preset") == 0) == presets &&
          !apply_each(source, (struct entry){entry.key, entry.line, &one}))
        return false;
    }
  }
  return true;
}

static bool apply(const struct source *source, struct entry entry) {
  if (strcmp(entry.key, "faults") == 0)
    return apply_faults(source, entry);
  if (text_starts_with(entry.key, "faults."))
    return apply_fault(source, entry);
  const struct option *whole = options_find_whole(&scenario_options, entry.key);
  if (whole)
    return apply_part(source, whole, entry);
  if (options_have_section(&scenario_options, entry.key))
    return apply_section(source, entry);
  const struct option *option = options_find(&scenario_options, entry.key, source->error);
  if (!option)
    return fail_at(source, entry);
  int *line = &source->scenario->lines[option - scenario_options.options];
  if (source->is_file && *line > 0) {
    error_set(source->error, CODE_BAD_INPUT, "is given twice (also on line %d); keep one", *line);
    return fail_at(source, entry);
  }
  source->scenario->given[option - scenario_options.options] = entry.value->kind != NODE_NULL;
  *line = line_of(source, entry);
  if (option_has_parts(option) && entry.value->kind == NODE_MAP)
    return apply_parts(source, option, entry);
  return option_set(option, source->scenario, entry.value, source->folder, source->error) ||
         fail_at(source, entry);
}

static bool refuse_missing(const char *name, struct error *error) {
  char names[256] = "";
  builtin_append_names(names, sizeof names, builtin_scenarios);
  if (builtin_find(builtin_models, name))
    return fail_input(error, "%s is a model, not a scenario; write model=%s", name, name);
  return fail_input(error, "there is no scenario file '%s'; the shipped ones are: %s", name, names);
}

static bool apply_file(struct scenario *scenario, const char *name, struct error *error) {
  const struct builtin_file *shipped =
      path_exists(name) && !path_is_folder(name) ? NULL : builtin_find(builtin_scenarios, name);
  if (!shipped && !path_exists(name))
    return refuse_missing(name, error);
  struct document document;
  struct path folder = shipped ? path_join("", "") : path_parent(name);
  struct source source = {scenario, folder.text, true, error};
  scenario->file = path_join("", name);
  bool ok = shipped ? document_parse(&document, name, shipped->text, strlen(shipped->text), error)
                    : document_read(&document, name, error);
  if (ok && node_get(document.root, "model_type"))
    ok = fail_input(error, "%s is a model, not a scenario; write model=%s", name, name);
  if (ok && document.root->kind != NODE_MAP && document.root->kind != NODE_NULL)
    ok = fail_input(error, "%s:%d: a scenario is a map of keys, such as 'steps: 20'", name,
                    document.root->line);
  /* An empty file is most likely one that was cut short, or never saved. */
  if (ok && document.root->count == 0)
    ok = fail_input(
        error,
        "%s is empty; give it a key such as 'steps: 20', or leave it out to run the defaults",
        name);
  ok = ok && apply_each(&source, (struct entry){"", 0, document.root});
  document_free(&document);
  return ok;
}

static bool apply_override(struct scenario *scenario, const char *text, struct error *error) {
  char key[MAX_KEY_BYTES];
  struct document document;
  struct source source = {scenario, "", false, error};
  const char *value = strchr(text, '=') + 1;
  text_format(key, sizeof key, "%.*s", (int)(value - 1 - text), text);
  /* An empty value is most likely a shell variable that was never set. */
  if (!value[0])
    return fail_input(error, "%s: no value follows '='; write %s=null for the default", key, key);
  bool ok = (document_parse(&document, NULL, value, strlen(value), error) ||
             fail_within(error, "%s: ", key)) &&
            apply(&source, (struct entry){key, 0, document.root});
  document_free(&document);
  return ok;
}

static bool overrides_key(char *const *overrides, size_t count, const char *key_and_sign) {
  for (size_t i = 0; i < count; i++)
    if (text_starts_with(overrides[i], key_and_sign))
      return true;
  return false;
}

/* A duration on the command line takes the place of a file's steps. */
static void resolve_length(struct scenario *scenario, char *const *overrides, size_t count) {
  if (scenario->duration_ns && overrides_key(overrides, count, "duration=") &&
      !overrides_key(overrides, count, "steps="))
    scenario->given_steps = -1;
  if (scenario->given_steps < 0 && !scenario->duration_ns)
    scenario->given_steps = USUAL_STEPS;
  bool timed = scenario->given_steps < 0;
  scenario->steps = timed ? SCENARIO_MAX_STEPS : (uint64_t)scenario->given_steps;
  for (size_t i = 0; i < scenario->fault_count; i++) {
    scenario->faults[i].subject = i;
    scenario->faults[i].spread = (struct spread){
        0, timed ? clock_seconds(scenario->duration_ns) : (double)scenario->steps, timed};
  }
}

/* A GPU gets through a small block in less time than a launch takes, and through a step in less
 * than the row model needs. */
static void resolve_device(struct scenario *scenario) {
  bool cached =
      scenario->cache_bytes || scenario->protocol != PROTOCOL_PUSH || scenario->sync != SYNC_BSP;
  if (scenario->device != DEVICE_CUDA)
    return;
  if (!scenario_gives(scenario, "cache.block_size") && !cached)
    scenario->block_bytes = 32 * MIB;
  if (!scenario_gives(scenario, "dram.row_model"))
    scenario->row_model = ROW_MODEL_OFF;
}

bool scenario_load(struct scenario *scenario, const char *source, char *const *overrides,
                   size_t override_count, struct error *error) {
  *scenario = (struct scenario){0};
  options_reset(&scenario_options, scenario);
  bool ok = !source || apply_file(scenario, source, error);
  for (size_t i = 0; ok && i < override_count; i++)
    ok = apply_override(scenario, overrides[i], error);
  resolve_length(scenario, overrides, override_count);
  resolve_device(scenario);
  scenario->checkpoints_unset = !scenario_gives(scenario, "checkpoint.every");
  return ok;
}

json_t *scenario_bring_up_to_date(const json_t *stored, struct error *error) {
  struct scenario scenario = {0};
  struct source source = {&scenario, "", false, error};
  struct document document = {0};
  char *text = json_is_object(stored) ? json_dumps(stored, JSON_STYLE) : NULL;
  options_reset(&scenario_options, &scenario);
  bool ok = (text || fail_input(error, "it is missing")) &&
            document_parse(&document, NULL, text, strlen(text), error) &&
            apply_each(&source, (struct entry){"", 0, document.root});
  scenario.checkpoints_unset = !scenario_gives(&scenario, "checkpoint.every");
  json_t *echo = ok ? scenario_echo(&scenario) : NULL;
  scenario_free(&scenario);
  document_free(&document);
  free(text);
  return echo;
}

json_t *scenario_read_saved(const char *file) {
  struct error ignored;
  json_t *stored = json_load_file(file, 0, NULL);
  json_t *echo = scenario_bring_up_to_date(stored, &ignored);
  json_decref(stored);
  return echo;
}

void scenario_free(struct scenario *scenario) {
  free(scenario->faults);
  scenario->faults = NULL;
  scenario->fault_count = 0;
}

bool scenario_gives(const struct scenario *scenario, const char *key) {
  struct error ignored;
  const struct option *option = options_find(&scenario_options, key, &ignored);
  return option && scenario->given[option - scenario_options.options];
}

bool scenario_has_fit(const struct scenario *scenario) {
  return scenario->fit.bytes > 0 || scenario->fit.share > 0;
}

bool scenario_has_checkpoints(const struct scenario *scenario) {
  const struct period *every = &scenario->checkpoint_every;
  return every->steps > 0 || every->ns > 0 || every->automatic;
}

json_t *scenario_echo(const struct scenario *scenario) {
  json_t *echo = options_echo(&scenario_options, scenario);
  if (scenario->checkpoints_unset)
    json_put(echo, "checkpoint.every", json_null());
  json_t *faults = json_array();
  for (size_t i = 0; i < scenario->fault_count; i++)
    json_array_append_new(faults, options_echo(&fault_options, &scenario->faults[i]));
  json_put(echo, "faults", faults);
  return echo;
}
