#include "cli/command_line.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"

enum { MAX_RANKS = 1 << 20, MAX_REPEATS = 1000, EVERYWHERE = FLAG_JSON | FLAG_HELP };

#define MAX_TRIALS UINT64_C(1000000000000)

#define INTO(kind, member) .type = (kind), .offset = offsetof(struct arguments, member)

const struct flag_row flag_rows[] = {
    {FLAG_RANKS, "--ranks", "N", "The number of ranks.", INTO(VALUE_INT, ranks), .most = MAX_RANKS},
    {FLAG_RANK_LIST, "--ranks", "N,M",
     "The numbers of ranks to try. By default one rank, without MPI.", INTO(VALUE_TEXT, rank_list)},
    {FLAG_REPEAT, "--repeat", "N", "Runs of each combination. By default 1.",
     INTO(VALUE_COUNT, repeat), .most = MAX_REPEATS},
    {FLAG_OUT, "--out", "DIR",
     "The output folder. By default a new runs/TIMESTAMP; probe saves nothing without it.",
     INTO(VALUE_TEXT, out)},
    {FLAG_RESUME, "--resume", NULL,
     .help = "Go on with the run in --out from its last checkpoint, or start it if there is none."},
    {FLAG_MPI_ARGS, "--mpi-args", "\"...\"", "More arguments for mpirun, quoted as for a shell.",
     INTO(VALUE_TEXT, mpi_args)},
    {FLAG_ERRORS, "--errors", "N",
     "Wrong bits in each pattern, or symbols for a symbol code. By default 1.",
     INTO(VALUE_COUNT, errors), .most = UINT16_MAX},
    {FLAG_TRIALS, "--trials", "T",
     "How many trials. A campaign has 100 by default, and each litmus test 1000; ecc without it "
     "tries every pattern.",
     INTO(VALUE_COUNT, trials), .most = MAX_TRIALS},
    {FLAG_SEED, "--seed", "N", "Decides which patterns are sampled. By default 1.",
     INTO(VALUE_COUNT, seed)},
    {FLAG_TOLERANCE, "--tolerance", "X",
     "The rise in loss that still counts as within tolerance. By default 1e-3.",
     INTO(VALUE_NUMBER, tolerance)},
    {FLAG_EXPORT, "--export", "DIR", "Also write each figure there, as SVG and as CSV.",
     INTO(VALUE_TEXT, export_to)},
    {FLAG_MARGIN, "--margin", "X", "The least slowdown that counts, as a share. By default 0.05.",
     INTO(VALUE_SHARE, margin)},
    {FLAG_FROM, "--from", "DIR", "Take the costs that the run in this folder measured.",
     INTO(VALUE_TEXT, from)},
    {FLAG_GPUS, "--gpus", "N", "The size of the cluster, which sets its rate of failures.",
     INTO(VALUE_COUNT, gpus), .most = MAX_RANKS},
    {FLAG_MTBF, "--mtbf", "T", "The whole job's mean time between failures.",
     INTO(VALUE_TIME, mtbf_ns)},
    {FLAG_CHECKPOINT_COST, "--checkpoint-cost", "T", "How long a checkpoint stalls training.",
     INTO(VALUE_TIME, checkpoint_ns)},
    {FLAG_RESTART_COST, "--restart-cost", "T",
     "From a failure until training goes on from a checkpoint.", INTO(VALUE_TIME, restart_ns)},
    {FLAG_MAN, "--man", NULL, .help = "Print the man page."},
    {FLAG_BASH, "--bash", NULL, .help = "Print the completion script for bash."},
    {FLAG_MARKDOWN, "--markdown", NULL, .help = "Print the scenario keys as Markdown tables."},
    {FLAG_JSON, "--json", NULL, .help = "Print one JSON object, alone, on standard output."},
    {FLAG_HELP, "--help", NULL, .help = "Print this help."},
    {FLAG_HELP, "-h", NULL, .help = NULL},
    {FLAG_SUPERVISED, "--supervised", NULL, .help = NULL},
    {FLAG_RELAUNCH, "--relaunch", "JSON", NULL, INTO(VALUE_TEXT, relaunch)},
    {0},
};

const struct command commands[] = {
    {COMMAND_RUN, "run", "[SCENARIO] [key=value ...]",
     "Train, inject faults, recover and measure. With --ranks it starts MPI itself; under mpirun "
     "or srun it is a rank; otherwise it is one rank.",
     true,
     EVERYWHERE | FLAG_RANKS | FLAG_OUT | FLAG_RESUME | FLAG_MPI_ARGS | FLAG_SUPERVISED |
         FLAG_RELAUNCH},
    {COMMAND_PLAN, "plan", "[SCENARIO] [key=value ...]",
     "Work out a run's memory, traffic and idle time, without MPI or allocation.", true,
     EVERYWHERE | FLAG_RANKS},
    {COMMAND_CAMPAIGN, "campaign", "[SCENARIO] [key=value ...]",
     "Run many trials of one fault each, drawn from the scenario's, and count what comes of them. "
     "Given the same --out again, it carries on.",
     true,
     EVERYWHERE | FLAG_RANKS | FLAG_OUT | FLAG_MPI_ARGS | FLAG_SUPERVISED | FLAG_TRIALS |
         FLAG_TOLERANCE},
    {COMMAND_ECC, "ecc", "CODE",
     "Put error patterns through the decoder that runs use, check bits included.", false,
     EVERYWHERE | FLAG_ERRORS | FLAG_TRIALS | FLAG_SEED},
    {COMMAND_LITMUS, "litmus", "[SCENARIO] [key=value ...]",
     "Run ordering tests, without fences, on the scenario's consistency model and protocol (by "
     "default directory). It starts four ranks itself; under mpirun or srun it is a rank.",
     true, EVERYWHERE | FLAG_TRIALS | FLAG_SUPERVISED},
    {COMMAND_PROBE, "probe", "WHAT [key=value ...]",
     "Measure this machine: bandwidth, latency, loaded (latency under load), comm or gpu. With "
     "--ranks it starts MPI itself; under mpirun or srun it is a rank; otherwise it is one "
     "process, but loaded and comm start a rank for each core.",
     true, EVERYWHERE | FLAG_RANKS | FLAG_OUT | FLAG_MPI_ARGS | FLAG_SUPERVISED},
    {COMMAND_SWEEP, "sweep", "[SCENARIO] [key=a,b,c ...]",
     "Run each combination of the values, and put the results in one table. Given the same --out "
     "again, it carries on.",
     true, EVERYWHERE | FLAG_RANK_LIST | FLAG_OUT | FLAG_MPI_ARGS | FLAG_REPEAT},
    {COMMAND_COMPARE, "compare", "A B",
     "Show what differs between two runs. The exit code is 7 if B is slower than A beyond noise.",
     false, EVERYWHERE | FLAG_MARGIN},
    {COMMAND_FORECAST, "forecast", "[FILE] [key=value ...]",
     "Simulate a large cluster's failures, for its goodput by recovery policy and its best "
     "checkpoint interval.",
     true,
     EVERYWHERE | FLAG_FROM | FLAG_GPUS | FLAG_MTBF | FLAG_CHECKPOINT_COST | FLAG_RESTART_COST},
    {COMMAND_REPORT, "report", "DIR",
     "Write DIR/report.html, one page of figures for a run, campaign, sweep or probe. A run may be "
     "live or killed.",
     false, EVERYWHERE | FLAG_EXPORT},
    {COMMAND_STATUS, "status", "DIR", "Print a run's summary, and exit with its code.", false,
     EVERYWHERE},
    {COMMAND_HELP, "help", "[COMMAND | scenario]", "Explain a command, or list every scenario key.",
     false, EVERYWHERE | FLAG_MARKDOWN | FLAG_MAN | FLAG_BASH},
    {COMMAND_VERSION, "version", "", "Print the versions of trainmem and of its MPI.", false,
     EVERYWHERE},
    {0},
};

const struct command *command_find(const char *name, struct error *error) {
  char names[192] = "";
  for (const struct command *command = commands; command->name; command++) {
    if (strcmp(command->name, name) == 0)
      return command;
    text_append(names, sizeof names, "%s%s", names[0] ? ", " : "", command->name);
  }
  error_set(error, CODE_BAD_INPUT, "'%.60s' is not a command of this version; these are: %s", name,
            names);
  return NULL;
}

static bool read_count(const struct flag_row *row, const char *text, uint64_t *count,
                       struct error *error) {
  bool parsed = parse_count(text, count, error);
  if (row->most && (!parsed || *count < 1 || *count > row->most))
    return fail_input(error, "'%.60s' is not a whole number from 1 to %" PRIu64, text, row->most);
  return parsed;
}

static bool read_number(const struct flag_row *row, const char *text, double *number,
                        struct error *error) {
  if (!parse_number(text, number, error))
    return false;
  if (row->type == VALUE_SHARE && !(*number >= 0 && *number < 1))
    return fail_input(error, "must be a share from 0 to below 1, such as 0.05");
  return *number >= 0 || fail_input(error, "must not be negative");
}

static bool read_value(const struct flag_row *row, const char *text, void *member,
                       struct error *error) {
  uint64_t count = 0;
  switch (row->type) {
  case VALUE_INT:
    if (!read_count(row, text, &count, error))
      return false;
    *(int *)member = (int)count;
    return true;
  case VALUE_COUNT:
    return read_count(row, text, member, error);
  case VALUE_TIME:
    return parse_time(text, member, error);
  case VALUE_NUMBER:
  case VALUE_SHARE:
    return read_number(row, text, member, error);
  default:
    *(const char **)member = text;
    return true;
  }
}

/* Takes "--name", "--name=value" or "--name value", and moves `at` to the last word that it used.
 */
static bool take_flag(struct arguments *arguments, const struct flag_row *row, int *at,
                      struct error *error) {
  const char *equals = strchr(arguments->words[*at], '=');
  const char *value = equals ? equals + 1 : NULL;
  const char *next = *at + 1 < arguments->count ? arguments->words[*at + 1] : NULL;
  bool takes_anything = row->flag == FLAG_MPI_ARGS; /* even "", or what looks like a flag */
  arguments->flags |= row->flag;
  if (!row->value)
    return !value || fail_input(error, "%s takes no value", row->name);
  if (!value && next && (takes_anything || !text_starts_with(next, "--")))
    value = arguments->words[++*at];
  if (!value || (!value[0] && !takes_anything))
    return fail_input(error, "%s needs a value: %s %s", row->name, row->name, row->value);
  return read_value(row, value, (char *)arguments + row->offset, error) ||
         fail_within(error, "%s: ", row->name);
}

static const struct flag_row *find_flag(const struct command *command, const char *word,
                                        struct error *error) {
  size_t length = strcspn(word, "=");
  char known[192] = "";
  for (const struct flag_row *row = flag_rows; row->name; row++) {
    if (!(row->flag & command->flags))
      continue;
    if (strlen(row->name) == length && strncmp(row->name, word, length) == 0)
      return row;
    if (row->help)
      text_append(known, sizeof known, "%s%s", known[0] ? ", " : "", row->name);
  }
  error_set(error, CODE_BAD_INPUT, "%.*s is not a flag of `%s` in this version; these are: %s%s",
            (int)length, word, command->name, known,
            command->takes_overrides ? ". Keys are written key=value" : "");
  return NULL;
}

static bool take_word(struct arguments *arguments, const struct command *command, int *at,
                      struct error *error) {
  char *word = arguments->words[*at];
  if (word[0] == '-') {
    const struct flag_row *row = find_flag(command, word, error);
    return row && take_flag(arguments, row, at, error);
  }
  bool has_key = word[strcspn(word, "=/")] == '='; /* runs/a=1/s.yaml is a path */
  if (command->takes_overrides && has_key)
    arguments->overrides[arguments->override_count++] = word;
  else if (arguments->subject && !arguments->other && command->id == COMMAND_COMPARE)
    arguments->other = word;
  else if (arguments->subject || !command->usage[0])
    return fail_input(error, "'%.60s' is one word too many; the form is: trainmem %s %s", word,
                      command->name, command->usage);
  else
    arguments->subject = word;
  return true;
}

bool arguments_parse(struct arguments *arguments, int count, char **words, struct error *error) {
  *arguments = (struct arguments){.count = count,
                                  .words = words,
                                  .errors = 1,
                                  .seed = 1,
                                  .tolerance = 1e-3,
                                  .margin = 0.05,
                                  .rank_list = "",
                                  .export_to = "",
                                  .from = "",
                                  .out = "",
                                  .mpi_args = "",
                                  .relaunch = ""};
  /* --json is looked for first, so that an error in any other word is reported as JSON. */
  for (int at = 1; at < count; at++)
    if (strcmp(words[at], "--json") == 0)
      arguments->flags |= FLAG_JSON;
  const char *name = count > 1 ? words[1] : "help";
  if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0)
    name = "help";
  else if (strcmp(name, "--version") == 0)
    name = "version";
  const struct command *command = command_find(name, error);
  if (!command)
    return false;
  arguments->command = command->name;
  arguments->overrides = calloc((size_t)count + 1, sizeof(char *));
  if (!arguments->overrides)
    return fail_memory(error);
  for (int at = 2; at < count; at++)
    if (!take_word(arguments, command, &at, error))
      return false;
  return true;
}

void arguments_free(struct arguments *arguments) {
  free(arguments->overrides);
  arguments->overrides = NULL;
}
