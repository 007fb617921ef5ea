#include "cli/manual.h"

#include "base/builtin_files.h"
#include "base/text.h"
#include "cli/command.h"
#include "run/scenario/scenario.h"
#include "tools/forecast/forecast_settings.h"
#include "tools/litmus/litmus_command.h"
#include "tools/probe/probe_run.h"

struct key_description manual_describe_key(const struct option *option) {
  struct key_description description;
  char values[256];
  option_describe(option, values, sizeof values);
  text_format(description.text, sizeof description.text, "%s [%s%s%s]", option->help, values,
              option->fallback ? "; default " : "", option->fallback ? option->fallback : "");
  return description;
}

/* Writes one line of roff, escaped so that no text can be taken for a request. */
static void put_line(FILE *out, const char *font, const char *text) {
  fprintf(out, "\\&%s", font);
  for (; *text; text++) {
    if (*text == '-')
      fputs("\\-", out);
    else if (*text == '\\')
      fputs("\\e", out);
    else if (*text == '\'')
      fputs("\\(aq", out);
    else
      fputc(*text, out);
  }
  fputs(font[0] ? "\\fR\n" : "\n", out);
}

static void put_entry(FILE *out, const char *term, const char *text) {
  fputs(".TP\n", out);
  put_line(out, "\\fB", term);
  put_line(out, "", text);
}

static void put_options(FILE *out, const struct option_table *table) {
  for (size_t i = 0; i < table->count; i++)
    put_entry(out, table->options[i].key, manual_describe_key(&table->options[i]).text);
}

static void append_flags(char *out, size_t size, const struct command *command) {
  for (const struct flag_row *row = flag_rows; row->name; row++)
    if (row->help && row->flag & command->flags)
      text_append(out, size, " %s", row->name);
}

static void put_commands(FILE *out) {
  char term[96];
  fputs(".SH COMMANDS\n", out);
  for (const struct command *command = commands; command->name; command++) {
    char text[768];
    text_format(term, sizeof term, "%s %s", command->name, command->usage);
    text_format(text, sizeof text, "%s Flags:", command->help);
    append_flags(text, sizeof text, command);
    put_entry(out, term, text);
  }
  fputs(".SH OPTIONS\n", out);
  for (const struct flag_row *row = flag_rows; row->name; row++) {
    text_format(term, sizeof term, "%s %s", row->name, row->value ? row->value : "");
    if (row->help)
      put_entry(out, term, row->help);
  }
}

static void put_exit_codes(FILE *out) {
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
  fputs(".SH \"EXIT STATUS\"\n", out);
  for (int code = 0; meanings[code]; code++)
    put_entry(out, (char[]){(char)('0' + code), '\0'}, meanings[code]);
}

void manual_write_page(FILE *out) {
  fputs(".TH TRAINMEM 1 \"\" \"trainmem " TRAINMEM_VERSION "\"\n.nh\n.ad l\n"
        ".SH NAME\ntrainmem \\- emulate what AI training does to memory, and what failing memory "
        "does to it\n"
        ".SH SYNOPSIS\n.B trainmem\n.I COMMAND\n[\\fISCENARIO\\fR] [\\fIkey\\fR=\\fIvalue\\fR ...] "
        "[\\fIflags\\fR]\n"
        ".SH DESCRIPTION\n"
        "MPI ranks run pipelined, data-parallel training with all state under an error-correcting "
        "code.\n"
        "trainmem injects faults, recovers from them, and measures bandwidth and recovery time.\n"
        ".PP\nSCENARIO is a YAML or JSON file of the keys below, and key=value overrides one.\n"
        "It may also be one that is shipped:\n",
        out);
  char names[512] = "";
  builtin_append_names(names, sizeof names, builtin_scenarios);
  put_line(out, "", names);
  put_commands(out);
  fputs(".SH \"SCENARIO KEYS\"\n", out);
  put_options(out, &scenario_options);
  fputs(".SH \"KEYS OF A FAULT\"\n", out);
  put_line(out, "",
           "The key faults is a list of them, such as 'faults=[{kind: bit, rate: 2/step}]'.");
  put_options(out, &fault_options);
  fputs(".SH \"KEYS OF FORECAST\"\n", out);
  put_options(out, &forecast_options);
  fputs(".SH PROBES\n", out);
  for (int id = 0; id < PROBE_COUNT; id++) {
    fprintf(out, ".SS %s\n", probe_names[id]);
    put_line(out, "", probe_kinds[id]->help);
    put_options(out, &probe_options[id]);
  }
  put_exit_codes(out);
  fputs(".SH ENVIRONMENT\n", out);
  put_entry(out, "TRAINMEM_MPIRUN",
            "The mpirun to start ranks with, in place of that of the MPI it was built with.");
  fputs(".SH \"SEE ALSO\"\n.BR mpirun (1),\nand the manual in share/doc/trainmem.\n", out);
}

static void put_shipped(FILE *out, const char *before, const struct builtin_file *list) {
  for (; list->name; list++)
    fprintf(out, " %s%s", before, list->name);
}

/* Writes "KEY=" for each key, and "KEY=VALUE" for each of its named values. */
static void put_keys(FILE *out, const struct option_table *table, const char *const *only) {
  static const char *const switches[] = {"on", "off", NULL};
  for (size_t i = 0; i < table->count; i++) {
    const struct option *option = &table->options[i];
    bool is_switch = option->type == OPTION_SWITCH || option->type == OPTION_ON_OFF;
    if (only && text_find(only, option->key) < 0)
      continue;
    fprintf(out, " %s=", option->key);
    for (const char *const *name = is_switch ? switches : option->choices; name && *name; name++)
      fprintf(out, " %s=%s", option->key, *name);
    if (strcmp(option->key, "model") == 0)
      put_shipped(out, "model=", builtin_models);
  }
}

static void put_names(FILE *out, const char *const *names) {
  for (; *names; names++)
    fprintf(out, " %s", *names);
}

static void put_command_names(FILE *out) {
  for (const struct command *command = commands; command->name; command++)
    fprintf(out, " %s", command->name);
}

static void put_words(FILE *out, const struct command *command) {
  char flags[256] = "";
  append_flags(flags, sizeof flags, command);
  fprintf(out, "  %s) words='%s", command->name, flags);
  if (command == &commands[COMMAND_ECC]) {
    put_names(out, code_names);
  } else if (command == &commands[COMMAND_HELP]) {
    put_command_names(out);
    fputs(" scenario", out);
  } else if (command == &commands[COMMAND_PROBE]) {
    put_names(out, probe_names);
  } else if (command == &commands[COMMAND_FORECAST]) {
    put_keys(out, &forecast_options, NULL);
  } else if (command->takes_overrides) {
    put_shipped(out, "", builtin_scenarios);
    put_keys(out, &scenario_options, command == &commands[COMMAND_LITMUS] ? litmus_keys : NULL);
  }
  fputs("' ;;\n", out);
}

/* bash splits words at "=", so the script takes the word being typed from the whole line. With no
 * match, bash offers files. */
void manual_write_completion(FILE *out) {
  fputs("# shellcheck shell=bash\n_trainmem() {\n"
        "  local line=${COMP_LINE:0:COMP_POINT} words='' word\n"
        "  local typed=${line##* } before=${line% *}\n"
        "  COMPREPLY=()\n  case ${before##* } in --out | --from | --export) return ;; esac\n"
        "  case ${COMP_WORDS[1]} in\n",
        out);
  for (const struct command *command = commands; command->name; command++)
    put_words(out, command);
  fputs("  esac\n  case ${COMP_WORDS[1]}.${COMP_WORDS[2]} in\n", out);
  for (int id = 0; id < PROBE_COUNT; id++) {
    fprintf(out, "  probe.%s) words+='", probe_names[id]);
    put_keys(out, &probe_options[id], NULL);
    fputs("' ;;\n", out);
  }
  fputs("  esac\n  ((COMP_CWORD > 1)) || words='", out);
  put_command_names(out);
  fputs(
      "'\n  for word in $words; do\n"
      "    if [[ $word != \"$typed\"* || ($word == -* && $typed != -*) ]]; then continue; fi\n"
      "    if [[ $typed == *=* && $word == *=?* ]]; then\n      COMPREPLY+=(\"${word#*=}\")\n"
      "    elif [[ $typed != *=* && $word != *=?* ]]; then\n      COMPREPLY+=(\"$word\")\n    fi\n"
      "  done\n  [[ ${COMPREPLY[0]:-} != *= ]] || compopt -o nospace 2>/dev/null || true\n"
      "}\ncomplete -o default -F _trainmem trainmem\n",
      out);
}
