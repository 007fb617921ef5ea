#include "cli/command.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"

enum { MAX_RANKS = 1 << 20, MAX_REPEATS = 1000, EVERYWHERE = FLAG_JSON | FLAG_HELP };

#define MAX_TRIALS UINT64_C(1000000000000)

const struct flag_row flag_rows[] = {
    {FLAG_RANKS, "--ranks", "N", "The number of ranks."},
    {FLAG_RANK_LIST, "--ranks", "N,M",
     "The numbers of ranks to try. By default one rank, without MPI."},
    {FLAG_REPEAT, "--repeat", "N", "Runs of each combination. By default 1."},
    {FLAG_OUT, "--out", "DIR",
     "The output folder. By default a new runs/TIMESTAMP; probe saves nothing without it."},
    {FLAG_RESUME, "--resume", NULL,
     "Go on with the run in --out from its last checkpoint, or start it if there is none."},
    {FLAG_MPI_ARGS, "--mpi-args", "\"...\"", "More arguments for mpirun, quoted as for a shell."},
    {FLAG_ERRORS, "--errors", "N",
     "Wrong bits in each pattern, or symbols for a symbol code. By default 1."},
    {FLAG_TRIALS, "--trials", "T",
     "How many trials. A campaign has 100 by default, and each litmus test 1000; ecc without it "
     "tries every pattern."},
    {FLAG_SEED, "--seed", "N", "Decides which patterns are sampled. By default 1."},
    {FLAG_TOLERANCE, "--tolerance", "X",
     "The rise in loss that still counts as within tolerance. By default 1e-3."},
    {FLAG_EXPORT, "--export", "DIR", "Also write each figure there, as SVG and as CSV."},
    {FLAG_MARGIN, "--margin", "X", "The least slowdown that counts, as a share. By default 0.05."},
    {FLAG_FROM, "--from", "DIR", "Take the costs that the run in this folder measured."},
    {FLAG_GPUS, "--gpus", "N", "The size of the cluster, which sets its rate of failures."},
    {FLAG_MTBF, "--mtbf", "T", "The whole job's mean time between failures."},
    {FLAG_CHECKPOINT_COST, "--checkpoint-cost", "T", "How long a checkpoint stalls training."},
    {FLAG_RESTART_COST, "--restart-cost", "T",
     "From a failure until training goes on from a checkpoint."},
    {FLAG_MAN, "--man", NULL, "Print the man page."},
    {FLAG_BASH, "--bash", NULL, "Print the completion script for bash."},
    {FLAG_MARKDOWN, "--markdown", NULL, "Print the scenario keys as Markdown tables."},
    {FLAG_JSON, "--json", NULL, "Print one JSON object, alone, on standard output."},
    {FLAG_HELP, "--help", NULL, "Print this help."},
    {FLAG_HELP, "-h", NULL, NULL},
    {FLAG_SUPERVISED, "--supervised", NULL, NULL},
    {FLAG_RELAUNCH, "--relaunch", "JSON", NULL},
    {0, NULL, NULL, NULL},
};

const struct command commands[] = {
    {"run", "[SCENARIO] [key=value ...]",
     "Train, inject faults, recover and measure. With --ranks it starts MPI itself; under mpirun "
     "or srun it is a rank; otherwise it is one rank.",
     true,
     EVERYWHERE | FLAG_RANKS | FLAG_OUT | FLAG_RESUME | FLAG_MPI_ARGS | FLAG_SUPERVISED |
         FLAG_RELAUNCH,
     command_run},
    {"plan", "[SCENARIO] [key=value ...]",
     "Work out a run's memory, traffic and idle time, without MPI or allocation.", true,
     EVERYWHERE | FLAG_RANKS, command_plan},
    {"campaign", "[SCENARIO] [key=value ...]",
     "Run many trials of one fault each, drawn from the scenario's, and count what comes of them. "
     "Given the same --out again, it carries on.",
     true,
     EVERYWHERE | FLAG_RANKS | FLAG_OUT | FLAG_MPI_ARGS | FLAG_SUPERVISED | FLAG_TRIALS |
         FLAG_TOLERANCE,
     command_campaign},
    {"ecc", "CODE", "Put error patterns through the decoder that runs use, check bits included.",
     false, EVERYWHERE | FLAG_ERRORS | FLAG_TRIALS | FLAG_SEED, command_ecc},
    {"litmus", "[SCENARIO] [key=value ...]",
     "Run ordering tests, without fences, on the scenario's consistency model and protocol (by "
     "default directory). It starts four ranks itself; under mpirun or srun it is a rank.",
     true, EVERYWHERE | FLAG_TRIALS | FLAG_SUPERVISED, command_litmus},
    {"probe", "WHAT [key=value ...]",
     "Measure this machine: bandwidth, latency, loaded (latency under load), comm or gpu. With "
     "--ranks "
     "it starts MPI itself; under mpirun or srun it is a rank; otherwise it is one process, but "
     "loaded and comm start a rank for each core.",
     true, EVERYWHERE | FLAG_RANKS | FLAG_OUT | FLAG_MPI_ARGS | FLAG_SUPERVISED, command_probe},
    {"sweep", "[SCENARIO] [key=a,b,c ...]",
     "Run each combination of the values, and put the results in one table. Given the same --out "
     "again, it carries on.",
     true, EVERYWHERE | FLAG_RANK_LIST | FLAG_OUT | FLAG_MPI_ARGS | FLAG_REPEAT, command_sweep},
    {"compare", "A B",
     "Show what differs between two runs. The exit code is 7 if B is slower than A beyond noise.",
     false, EVERYWHERE | FLAG_MARGIN, command_compare},
    {"forecast", "[FILE] [key=value ...]",
     "Simulate a large cluster's failures, for its goodput by recovery policy and its best "
     "checkpoint interval.",
     true,
     EVERYWHERE | FLAG_FROM | FLAG_GPUS | FLAG_MTBF | FLAG_CHECKPOINT_COST | FLAG_RESTART_COST,
     command_forecast},
    {"report", "DIR",
     "Write DIR/report.html, one page of figures for a run, campaign, sweep or probe. A run may be "
     "live or killed.",
     false, EVERYWHERE | FLAG_EXPORT, command_report},
    {"status", "DIR", "Print a run's summary, and exit with its code.", false, EVERYWHERE,
     command_status},
    {"help", "[COMMAND | scenario]", "Explain a command, or list every scenario key.", false,
     EVERYWHERE | FLAG_MARKDOWN | FLAG_MAN | FLAG_BASH, command_help},
    {"version", "", "Print the versions of trainmem and of its MPI.", false, EVERYWHERE,
     command_version},
    {NULL, NULL, NULL, false, 0, NULL},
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

static bool read_count(const char *text, uint64_t least, uint64_t most, uint64_t *out,
                       struct error *error) {
  return (parse_count(text, out, error) && *out >= least && *out <= most) ||
         fail_input(error, "'%.60s' is not a whole number from %" PRIu64 " to %" PRIu64, text,
                    least, most);
}

static bool set_value(struct arguments *arguments, enum flag flag, const char *value,
                      struct error *error) {
  uint64_t ranks = 0;
  switch (flag) {
  case FLAG_OUT:
    arguments->out = value;
    return true;
  case FLAG_MPI_ARGS:
    arguments->mpi_args = value;
    return true;
  case FLAG_RELAUNCH:
    arguments->relaunch = value;
    return true;
  case FLAG_RANK_LIST:
    arguments->rank_list = value;
    return true;
  case FLAG_EXPORT:
    arguments->export_to = value;
    return true;
  case FLAG_FROM:
    arguments->from = value;
    return true;
  case FLAG_REPEAT:
    return read_count(value, 1, MAX_REPEATS, &arguments->repeat, error);
  case FLAG_GPUS:
    return read_count(value, 1, MAX_RANKS, &arguments->gpus, error);
  case FLAG_MTBF:
    return parse_time(value, &arguments->mtbf_ns, error);
  case FLAG_CHECKPOINT_COST:
    return parse_time(value, &arguments->checkpoint_ns, error);
  case FLAG_RESTART_COST:
    return parse_time(value, &arguments->restart_ns, error);
  case FLAG_MARGIN:
    return parse_number(value, &arguments->margin, error) &&
           ((arguments->margin >= 0 && arguments->margin < 1) ||
            fail_input(error, "must be a share from 0 to below 1, such as 0.05"));
  case FLAG_TRIALS:
    return read_count(value, 1, MAX_TRIALS, &arguments->trials, error);
  case FLAG_ERRORS:
    return read_count(value, 1, UINT16_MAX, &arguments->errors, error);
  case FLAG_SEED:
    return parse_count(value, &arguments->seed, error);
  case FLAG_TOLERANCE:
    return parse_number(value, &arguments->tolerance, error) &&
           (arguments->tolerance >= 0 || fail_input(error, "must not be negative"));
  default:
    if (!read_count(value, 1, MAX_RANKS, &ranks, error))
      return false;
    arguments->ranks = (int)ranks;
    return true;
  }
}

static bool set_flag(struct arguments *arguments, const struct flag_row *row, const char *value,
                     struct error *error) {
  arguments->flags |= row->flag;
  if (row->value && (!value || (!value[0] && row->flag != FLAG_MPI_ARGS)))
    return fail_input(error, "%s needs a value: %s %s", row->name, row->name, row->value);
  if (!row->value && value)
    return fail_input(error, "%s takes no value", row->name);
  return !value || set_value(arguments, row->flag, value, error) ||
         fail_within(error, "%s: ", row->name);
}

/* Takes "--name", "--name=value" or "--name value", and moves `at` past what it used. */
static bool take_flag(struct arguments *arguments, int *at, struct error *error) {
  const char *word = arguments->words[*at];
  size_t length = strcspn(word, "=");
  char known[192] = "";
  for (const struct flag_row *row = flag_rows; row->name; row++) {
    if (!(row->flag & arguments->accepted_flags))
      continue;
    if (row->help)
      text_append(known, sizeof known, "%s%s", known[0] ? ", " : "", row->name);
    if (strlen(row->name) != length || strncmp(row->name, word, length) != 0)
      continue;
    const char *value = word[length] ? word + length + 1 : NULL;
    const char *next = *at + 1 < arguments->count ? arguments->words[*at + 1] : NULL;
    if (row->value && !value && next &&
        (row->flag == FLAG_MPI_ARGS || !text_starts_with(next, "--")))
      value = arguments->words[++*at];
    return set_flag(arguments, row, value, error);
  }
  return fail_input(error, "%.*s is not a flag of `%s` in this version; these are: %s%s",
                    (int)length, word, arguments->command, known,
                    command_find(arguments->command, error)->takes_overrides
                        ? ". Keys are written key=value"
                        : "");
}

static bool take_word(struct arguments *arguments, char *word, struct error *error) {
  const struct command *command = command_find(arguments->command, error);
  bool has_key = word[strcspn(word, "=/")] == '='; /* runs/a=1/s.yaml is a path */
  if (command->takes_overrides && has_key)
    arguments->overrides[arguments->override_count++] = word;
  else if (arguments->subject && !arguments->other && command->run == command_compare)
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
  /* Known before anything can go wrong, so that an error is reported in the form asked for. */
  for (int at = 1; at < count; at++)
    arguments->flags |= strcmp(words[at], "--json") == 0 ? FLAG_JSON : 0;
  const char *name = count > 1 ? words[1] : "help";
  if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0)
    name = "help";
  const struct command *command =
      command_find(strcmp(name, "--version") == 0 ? "version" : name, error);
  arguments->overrides = calloc((size_t)count + 1, sizeof(char *));
  arguments->command = command ? command->name : NULL;
  arguments->accepted_flags = command ? command->flags : 0;
  bool ok = command && (arguments->overrides || fail_memory(error));
  for (int at = 2; ok && at < count; at++)
    ok = words[at][0] == '-' ? take_flag(arguments, &at, error)
                             : take_word(arguments, words[at], error);
  return ok;
}

void arguments_free(struct arguments *arguments) {
  free(arguments->overrides);
  arguments->overrides = NULL;
}
