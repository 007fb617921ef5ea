#include "cli/help.h"

#include <stdio.h>
#include <string.h>

#include "base/builtin_files.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/manual.h"
#include "report/text/console.h"
#include "report/text/summary.h"
#include "run/scenario/scenario.h"
#include "tools/forecast/forecast_settings.h"
#include "tools/litmus/litmus_command.h"
#include "tools/probe/probe_run.h"

/* The widths of the left-hand column: for keys and flags, and for shorter names. */
enum { KEY_COLUMNS = 26, NAME_COLUMNS = 13 };

static void show_pair(int indent, const char *label, const char *text) {
  printf("  %-*s", indent - 2, label);
  summary_fold(stdout, indent, text);
}

static void show_shipped(const char *label, const struct builtin_file *list) {
  char names[512] = "";
  builtin_append_names(names, sizeof names, list);
  show_pair(NAME_COLUMNS, label, names);
}

/* `only` is a list of keys, or NULL for all. */
static void show_options(const struct option_table *table, const char *const *only) {
  for (size_t i = 0; i < table->count; i++) {
    const struct option *option = &table->options[i];
    if (!only || text_find(only, option->key) >= 0)
      show_pair(KEY_COLUMNS, option->key, manual_describe_key(option).text);
  }
}

static void show_keys(void) {
  puts("Scenario keys, for a YAML or JSON file or as key=value:");
  show_options(&scenario_options, NULL);
  show_pair(KEY_COLUMNS, "faults",
            "A list of faults, such as 'faults=[{kind: bit, rate: 2/step}]'. faults.0.rate=1/step "
            "reaches into it.");
  puts("\nKeys of a fault; what it leaves out is drawn from the seed:");
  show_options(&fault_options, NULL);
  puts("\nShipped:");
  show_shipped("scenarios", builtin_scenarios);
  show_shipped("models", builtin_models);
  show_shipped("tables", builtin_tables);
}

static void show_table(const char *title, const struct option_table *table) {
  printf("## %s\n\n| Key | Default | Values | Meaning |\n|---|---|---|---|\n", title);
  for (size_t i = 0; i < table->count; i++) {
    const struct option *option = &table->options[i];
    char values[256];
    option_describe(option, values, sizeof values);
    printf("| `%s` | %s | %s | %s |\n", option->key, option->fallback ? option->fallback : "unset",
           values, option->help);
  }
}

static void show_markdown(void) {
  show_table("Keys", &scenario_options);
  putchar('\n');
  show_table("Keys of a fault", &fault_options);
}

static void show_probes(void) {
  for (int id = 0; id < PROBE_COUNT; id++) {
    printf("\n%-11s", probe_names[id]);
    summary_fold(stdout, 11, probe_kinds[id]->help);
    show_options(&probe_options[id], NULL);
  }
}

static void show_command(const struct command *command) {
  printf("Usage: trainmem %s %s [flags]\n\n", command->name, command->usage);
  summary_fold(stdout, 0, command->help);
  puts("\nFlags:");
  for (const struct flag_row *row = flag_rows; row->name; row++) {
    char label[32];
    text_format(label, sizeof label, "%s %s", row->name, row->value ? row->value : "");
    if (row->help && row->flag & command->flags)
      show_pair(KEY_COLUMNS, label, row->help);
  }
  if (command == &commands[COMMAND_LITMUS]) {
    puts("\nThe scenario keys that it takes. Here cache.protocol is directory unless it is set:");
    show_options(&scenario_options, litmus_keys);
  } else if (command == &commands[COMMAND_PROBE]) {
    show_probes();
  } else if (command == &commands[COMMAND_FORECAST]) {
    puts("\nKeys, for a YAML or JSON file or as key=value:");
    show_options(&forecast_options, NULL);
  } else if (command->takes_overrides) {
    putchar('\n');
    show_keys();
  }
}

static void show_overview(void) {
  puts("trainmem emulates what AI training does to memory, and what failing memory does to it.\n\n"
       "Usage: trainmem COMMAND [SCENARIO] [key=value ...] [flags]\n\nCommands:");
  for (const struct command *command = commands; command->name; command++)
    show_pair(NAME_COLUMNS, command->name, command->help);
  puts("\nTry:\n  trainmem run demo --ranks 4\n  trainmem plan model=llama-3-8b pipeline.stages=4 "
       "--ranks 32\n"
       "  trainmem run --help");
}

static json_t *options_as_json(const struct option_table *table) {
  json_t *object = json_object();
  for (size_t i = 0; i < table->count; i++) {
    const struct option *option = &table->options[i];
    char values[256];
    option_describe(option, values, sizeof values);
    json_object_set_new(object, option->key,
                        json_pack("{so ss ss}", "default", json_text(option->fallback), "values",
                                  values, "help", option->help));
  }
  return object;
}

static void show_json(void) {
  json_t *all = json_pack("{s{} so so}", "commands", "keys", options_as_json(&scenario_options),
                          "fault_keys", options_as_json(&fault_options));
  for (const struct command *command = commands; command->name; command++)
    json_put(json_at(all, "commands"), command->name, json_text(command->help));
  json_put(all, "forecast_keys", options_as_json(&forecast_options));
  json_put(all, "probe_keys", json_object());
  for (int id = 0; id < PROBE_COUNT; id++)
    json_put(json_at(all, "probe_keys"), probe_names[id], options_as_json(&probe_options[id]));
  console_json(all);
  json_decref(all);
}

int help_command(const struct arguments *arguments) {
  struct console console = arguments_console(arguments);
  struct error error;
  const char *topic = arguments->flags & FLAG_HELP ? arguments->command : arguments->subject;
  bool keys = topic && strcmp(topic, "scenario") == 0;
  const struct command *command = topic && !keys ? command_find(topic, &error) : NULL;
  if (topic && !keys && !command)
    return console_error(&console, &error);
  if (console.json)
    show_json();
  else if (arguments->flags & FLAG_MARKDOWN)
    show_markdown();
  else if (arguments->flags & FLAG_MAN)
    manual_write_page(stdout);
  else if (arguments->flags & FLAG_BASH)
    manual_write_completion(stdout);
  else if (command)
    show_command(command);
  else if (keys)
    show_keys();
  else
    show_overview();
  return CODE_OK;
}
