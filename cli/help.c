#include "cli/help.h"

#include <stdio.h>
#include <string.h>

#include "base/builtin_files.h"
#include "base/text.h"
#include "cli/command_line.h"
#include "report/text/summary.h"
#include "run/scenario/scenario.h"
#include "tools/commands.h"
#include "tools/forecast/forecast_settings.h"
#include "tools/lifetime/lifetime_settings.h"
#include "tools/probe/probe_command.h"

/* The widths of the left-hand column: for keys and flags, and for shorter names. */
enum { KEY_COLUMNS = 26, NAME_COLUMNS = 13 };

static void show_pair(int indent, const char *label, const char *text) {
  if ((int)strlen(label) < indent - 2)
    printf("  %-*s", indent - 2, label);
  else
    printf("  %s\n%*s", label, indent, "");
  summary_fold(stdout, indent, text);
}

static void show_shipped(const char *label, const struct builtin_file *list) {
  char names[512] = "";
  builtin_append_names(names, sizeof names, list);
  show_pair(NAME_COLUMNS, label, names);
}

/* Prints a key or flag with its explanation, as text or as part of the man page. */
typedef void entry_printer(const char *term, const char *text);

static void text_entry(const char *term, const char *text) {
  show_pair(KEY_COLUMNS, term, text);
}

/* `only` is a list of keys, or NULL for all. */
static void print_keys(entry_printer *print, const struct option_table *table,
                       const char *const *only) {
  for (size_t i = 0; i < table->count; i++) {
    const struct option *option = &table->options[i];
    char text[768];
    text_format(text, sizeof text, "%s [%s%s%s]", option->help, option_values(option).text,
                option->default_text ? "; default " : "",
                option->default_text ? option->default_text : "");
    if (!only || text_find(only, option->key) >= 0)
      print(option->key, text);
  }
}

static void print_flags(entry_printer *print, unsigned flags) {
  for (const struct flag_row *row = flag_rows; row->flag; row++) {
    char term[32];
    text_format(term, sizeof term, "%s %s", row->option.key, row->value ? row->value : "");
    if (row->option.help && row->flag & flags)
      print(term, row->option.help);
  }
}

static void show_keys(void) {
  puts("Scenario keys, for a YAML or JSON file or as key=value:");
  print_keys(text_entry, &scenario_options, NULL);
  text_entry("faults",
             "A list of faults, such as 'faults=[{kind: bit, rate: 2/step}]'. faults.0.rate=1/step "
             "reaches into it.");
  puts("\nKeys of a fault; what it leaves out is drawn from the seed:");
  print_keys(text_entry, &fault_options, NULL);
  puts("\nShipped:");
  show_shipped("scenarios", builtin_scenarios);
  show_shipped("models", builtin_models);
  show_shipped("tables", builtin_tables);
}

static void show_markdown_table(const char *title, const struct option_table *table) {
  printf("## %s\n\n| Key | Default | Values | Meaning |\n|---|---|---|---|\n", title);
  for (size_t i = 0; i < table->count; i++) {
    const struct option *option = &table->options[i];
    printf("| `%s` | %s | %s | %s |\n", option->key,
           option->default_text ? option->default_text : "unset", option_values(option).text,
           option->help);
  }
}

static void show_markdown(void) {
  show_markdown_table("Keys", &scenario_options);
  putchar('\n');
  show_markdown_table("Keys of a fault", &fault_options);
}

static void show_probes(void) {
  for (int id = 0; id < PROBE_COUNT; id++) {
    printf("\n%-11s", probe_names[id]);
    summary_fold(stdout, 11, probe_kinds[id]->help);
    print_keys(text_entry, &probe_options[id], NULL);
  }
}

static void show_command(const struct command *command) {
  printf("Usage: trainmem %s %s [flags]\n\n", command->name, command->usage);
  summary_fold(stdout, 0, command->help);
  puts("\nFlags:");
  print_flags(text_entry, command->flags);
  if (command->id == COMMAND_LITMUS) {
    puts("\nThe scenario keys that it takes. Here cache.protocol is directory unless it is set:");
    print_keys(text_entry, &scenario_options, litmus_keys);
  } else if (command->id == COMMAND_LIFETIME) {
    puts("\nKeys, for a scenario file or as key=value:");
    print_keys(text_entry, &lifetime_options, NULL);
    puts(
        "\nThe scenario keys that it takes. Here memory.retire is off unless it is set, a shipped\n"
        "table brings the dram.preset of its name, and each module has its own spare frames:");
    print_keys(text_entry, &scenario_options, lifetime_keys);
  } else if (command->id == COMMAND_PROBE) {
    show_probes();
  } else if (command->id == COMMAND_FORECAST) {
    puts("\nKeys, for a YAML or JSON file or as key=value:");
    print_keys(text_entry, &forecast_options, NULL);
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
    json_object_set_new(object, option->key,
                        json_pack("{so ss ss}", "default", json_text(option->default_text),
                                  "values", option_values(option).text, "help", option->help));
  }
  return object;
}

static void show_json(void) {
  json_t *all = json_pack("{s{} so so}", "commands", "keys", options_as_json(&scenario_options),
                          "fault_keys", options_as_json(&fault_options));
  for (const struct command *command = commands; command->name; command++)
    json_put(json_at(all, "commands"), command->name, json_text(command->help));
  json_put(all, "forecast_keys", options_as_json(&forecast_options));
  json_put(all, "lifetime_keys", options_as_json(&lifetime_options));
  json_put(all, "probe_keys", json_object());
  for (int id = 0; id < PROBE_COUNT; id++)
    json_put(json_at(all, "probe_keys"), probe_names[id], options_as_json(&probe_options[id]));
  console_json(all);
  json_decref(all);
}

/* Writes one line of roff, escaped so that no text can be taken for a request. */
static void man_line(const char *font, const char *text) {
  printf("\\&%s", font);
  for (; *text; text++) {
    if (*text == '-')
      fputs("\\-", stdout);
    else if (*text == '\\')
      fputs("\\e", stdout);
    else if (*text == '\'')
      fputs("\\(aq", stdout);
    else
      putchar(*text);
  }
  fputs(font[0] ? "\\fR\n" : "\n", stdout);
}

static void man_entry(const char *term, const char *text) {
  puts(".TP");
  man_line("\\fB", term);
  man_line("", text);
}

static void append_flags(char *out, size_t size, const struct command *command) {
  for (const struct flag_row *row = flag_rows; row->flag; row++)
    if (row->option.help && row->flag & command->flags)
      text_append(out, size, " %s", row->option.key);
}

static void man_commands(void) {
  puts(".SH COMMANDS");
  for (const struct command *command = commands; command->name; command++) {
    char term[96], text[768];
    text_format(term, sizeof term, "%s %s", command->name, command->usage);
    text_format(text, sizeof text, "%s Flags:", command->help);
    append_flags(text, sizeof text, command);
    man_entry(term, text);
  }
  puts(".SH OPTIONS");
  print_flags(man_entry, ~0U);
}

static void man_exit_codes(void) {
  static const char *const meanings[] = {
      "Completed, with the state intact.",
      "The system failed: disk, MPI or memory.",
      "Bad input, or a request that this machine cannot serve.",
      "Damage was detected, or a rank was lost, and no way to recover was left.",
      "The ledger shows that wrong data was used.",
      "Completed, but errors appeared that were not injected: suspect the hardware.",
      "Stopped on a signal; --resume continues.",
      "compare found a slowdown beyond noise.",
      NULL};
  puts(".SH \"EXIT STATUS\"");
  for (int code = 0; meanings[code]; code++)
    man_entry((char[]){(char)('0' + code), '\0'}, meanings[code]);
}

static void show_man_page(void) {
  puts(".TH TRAINMEM 1 \"\" \"trainmem " TRAINMEM_VERSION "\"\n.nh\n.ad l\n"
       ".SH NAME\ntrainmem \\- emulate what AI training does to memory, and what failing memory "
       "does to it\n"
       ".SH SYNOPSIS\n.B trainmem\n.I COMMAND\n[\\fISCENARIO\\fR] [\\fIkey\\fR=\\fIvalue\\fR ...] "
       "[\\fIflags\\fR]\n"
       ".SH DESCRIPTION\n"
       "MPI ranks run pipelined, data-parallel training with all state under an error-correcting "
       "code.\n"
       "trainmem injects faults, recovers from them, and measures bandwidth and recovery time.\n"
       ".PP\nSCENARIO is a YAML or JSON file of the keys below, and key=value overrides one.\n"
       "It may also be one that is shipped:");
  char names[512] = "";
  builtin_append_names(names, sizeof names, builtin_scenarios);
  man_line("", names);
  man_commands();
  puts(".SH \"SCENARIO KEYS\"");
  print_keys(man_entry, &scenario_options, NULL);
  puts(".SH \"KEYS OF A FAULT\"");
  man_line("", "The key faults is a list of them, such as 'faults=[{kind: bit, rate: 2/step}]'.");
  print_keys(man_entry, &fault_options, NULL);
  puts(".SH \"KEYS OF FORECAST\"");
  print_keys(man_entry, &forecast_options, NULL);
  puts(".SH \"KEYS OF LIFETIME\"");
  print_keys(man_entry, &lifetime_options, NULL);
  puts(".SH PROBES");
  for (int id = 0; id < PROBE_COUNT; id++) {
    printf(".SS %s\n", probe_names[id]);
    man_line("", probe_kinds[id]->help);
    print_keys(man_entry, &probe_options[id], NULL);
  }
  man_exit_codes();
  puts(".SH ENVIRONMENT");
  man_entry("TRAINMEM_MPIRUN",
            "The mpirun to start ranks with, in place of that of the MPI it was built with.");
  puts(".SH \"SEE ALSO\"\n.BR mpirun (1),\nand the manual in share/doc/trainmem.");
}

static void bash_shipped(const char *before, const struct builtin_file *list) {
  for (; list->name; list++)
    printf(" %s%s", before, list->name);
}

/* Writes "KEY=" for each key, and "KEY=VALUE" for each of its named values. */
static void bash_keys(const struct option_table *table, const char *const *only) {
  static const char *const switches[] = {"on", "off", NULL};
  for (size_t i = 0; i < table->count; i++) {
    const struct option *option = &table->options[i];
    bool is_switch = option->type == OPTION_SWITCH || option->type == OPTION_ON_OFF;
    if (only && text_find(only, option->key) < 0)
      continue;
    printf(" %s=", option->key);
    for (const char *const *name = is_switch ? switches : option->choices; name && *name; name++)
      printf(" %s=%s", option->key, *name);
    if (strcmp(option->key, "model") == 0)
      bash_shipped("model=", builtin_models);
    if (strcmp(option->key, "table") == 0)
      bash_shipped("table=", builtin_tables);
  }
}

static void bash_names(const char *const *names) {
  for (; *names; names++)
    printf(" %s", *names);
}

static void bash_command_names(void) {
  for (const struct command *command = commands; command->name; command++)
    printf(" %s", command->name);
}

static void bash_words(const struct command *command) {
  char flags[256] = "";
  append_flags(flags, sizeof flags, command);
  printf("  %s) words='%s", command->name, flags);
  if (command->id == COMMAND_ECC) {
    bash_names(code_names);
  } else if (command->id == COMMAND_HELP) {
    bash_command_names();
    fputs(" scenario", stdout);
  } else if (command->id == COMMAND_PROBE) {
    bash_names(probe_names);
  } else if (command->id == COMMAND_FORECAST) {
    bash_keys(&forecast_options, NULL);
  } else if (command->id == COMMAND_LIFETIME) {
    bash_keys(&lifetime_options, NULL);
    bash_keys(&scenario_options, lifetime_keys);
  } else if (command->takes_overrides) {
    bash_shipped("", builtin_scenarios);
    bash_keys(&scenario_options, command->id == COMMAND_LITMUS ? litmus_keys : NULL);
  }
  puts("' ;;");
}

/* bash splits words at "=", so the script takes the word being typed from the whole line. With no
 * match, bash offers files. */
static void show_completion(void) {
  puts("# shellcheck shell=bash\n_trainmem() {\n"
       "  local line=${COMP_LINE:0:COMP_POINT} words='' word\n"
       "  local typed=${line##* } before=${line% *}\n"
       "  COMPREPLY=()\n  case ${before##* } in --out | --from | --export) return ;; esac\n"
       "  case ${COMP_WORDS[1]} in");
  for (const struct command *command = commands; command->name; command++)
    bash_words(command);
  puts("  esac\n  case ${COMP_WORDS[1]}.${COMP_WORDS[2]} in");
  for (int id = 0; id < PROBE_COUNT; id++) {
    printf("  probe.%s) words+='", probe_names[id]);
    bash_keys(&probe_options[id], NULL);
    puts("' ;;");
  }
  fputs("  esac\n  ((COMP_CWORD > 1)) || words='", stdout);
  bash_command_names();
  puts("'\n  for word in $words; do\n"
       "    if [[ $word != \"$typed\"* || ($word == -* && $typed != -*) ]]; then continue; fi\n"
       "    if [[ $typed == *=* && $word == *=?* ]]; then\n      COMPREPLY+=(\"${word#*=}\")\n"
       "    elif [[ $typed != *=* && $word != *=?* ]]; then\n      COMPREPLY+=(\"$word\")\n    fi\n"
       "  done\n  [[ ${COMPREPLY[0]:-} != *= ]] || compopt -o nospace 2>/dev/null || true\n"
       "}\ncomplete -o default -F _trainmem trainmem");
}

int help_command(const struct arguments *arguments, struct console *console) {
  struct error error;
  const char *topic = arguments->flags & FLAG_HELP ? arguments->command : arguments->subject;
  bool keys = topic && strcmp(topic, "scenario") == 0;
  const struct command *command = topic && !keys ? command_find(topic, &error) : NULL;
  if (topic && !keys && !command)
    return console_error(console, &error);
  if (console->json)
    show_json();
  else if (arguments->flags & FLAG_MARKDOWN)
    show_markdown();
  else if (arguments->flags & FLAG_MAN)
    show_man_page();
  else if (arguments->flags & FLAG_BASH)
    show_completion();
  else if (command)
    show_command(command);
  else if (keys)
    show_keys();
  else
    show_overview();
  return CODE_OK;
}
