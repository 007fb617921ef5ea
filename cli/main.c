/* The entry point of trainmem, which hands each command to the code that carries it out. Commands
 * that need only a call or two and some printing are written here. */
#include "base/heap.h"
#include "base/text.h"
#include "cli/command_line.h"
#include "cli/help.h"
#include "report/export/campaign_trials.h"
#include "report/export/result_common.h"
#include "report/export/sweep_result.h"
#include "report/folder/liveness.h"
#include "report/folder/run_folder.h"
#include "report/html/report.h"
#include "report/text/summary.h"
#include "run/job/resume.h"
#include "run/launch/child_process.h"
#include "run/launch/supervisor.h"
#include "run/rank/run_kind.h"
#include "tools/commands.h"
#include "tools/compare/comparison.h"
#include "tools/forecast/forecast.h"

/* With --ranks and no launcher, this process supervises the ranks. Otherwise it is a rank. */
static int run_or_supervise(const struct arguments *arguments, const struct run_kind *run_kind) {
  if (comm_launched() || !arguments->ranks || arguments->flags & FLAG_SUPERVISED)
    return rank_main(arguments, run_kind, comm_launcher_transport());
  return supervisor_main(arguments, run_kind);
}

static int run_command(const struct arguments *given, struct console *console) {
  struct arguments arguments = *given;
  struct error error;
  bool has_ranks = given->ranks || comm_launched();
  if (!has_ranks && resume_uses_saved_scenario(given) &&
      !supervisor_restore_ranks(&arguments, &error))
    return console_error(console, &error);
  return run_or_supervise(&arguments, &run_kind_training);
}

static int campaign_command(const struct arguments *arguments, struct console *console) {
  (void)console;
  return run_or_supervise(arguments, &run_kind_campaign);
}

/* The exit code of `compare` is about speed alone, so a run that failed deserves a warning. */
static void warn_if_unsound(struct console *console, const json_t *run) {
  struct phrase text =
      phrase_from_json(run, "the run in {folder} has not ended well, and only the steps that it "
                            "logged are compared; see `trainmem status`");
  if (result_exit_code(run) != CODE_OK)
    console_warning(console, text.text);
}

static int compare_command(const struct arguments *arguments, struct console *console) {
  struct error error = {CODE_BAD_INPUT, "name two runs' output folders: trainmem compare A B"};
  json_t *comparison = NULL;
  bool named = arguments->other && arguments->other[0] && arguments->subject[0];
  if (!named || !comparison_build(arguments->subject, arguments->other, arguments->margin,
                                  &comparison, &error))
    return console_error(console, &error);
  warn_if_unsound(console, json_at(comparison, "a"));
  warn_if_unsound(console, json_at(comparison, "b"));
  if (console->json)
    console_json(comparison);
  else
    comparison_show(stdout, comparison);
  int code = result_exit_code(comparison);
  json_decref(comparison);
  return code;
}

static int forecast_command(const struct arguments *arguments, struct console *console) {
  struct forecast_settings settings;
  struct forecast forecast;
  struct error error;
  if (!forecast_settings_load(&settings, arguments, &error))
    return console_error(console, &error);
  forecast_make(&forecast, &settings);
  json_t *object = forecast_describe(&forecast, &settings);
  if (console->json)
    console_json(object);
  else
    summary_of_forecast(stdout, object);
  json_decref(object);
  return CODE_OK;
}

static void show_path(const char *label, const char *name) {
  struct path path = path_join("", name);
  text_make_printable(path.text);
  printf("%s%s\n", label, path.text);
}

static void show_written(const json_t *written, const char *export_to) {
  size_t count = json_array_size(json_at(written, "figures"));
  char label[80];
  show_path("report   ", json_text_at(written, "report"));
  if (json_text_at(written, "trace")[0])
    show_path("trace    ", json_text_at(written, "trace"));
  text_format(label, sizeof label, "figures  %zu, each as SVG and CSV, in ", count);
  if (export_to[0])
    show_path(label, export_to);
}

static int report_command(const struct arguments *arguments, struct console *console) {
  struct error error = {CODE_BAD_INPUT, "name an output folder: trainmem report DIR"};
  json_t *written = NULL;
  if (!arguments->subject ||
      !report_write(arguments->subject, arguments->export_to, &written, &error))
    return console_error(console, &error);
  const json_t *warnings = json_at(written, "warnings");
  for (size_t i = 0; i < json_array_size(warnings); i++)
    console_warning(console, json_string_value(json_array_get(warnings, i)));
  if (console->json)
    console_json(written);
  else
    show_written(written, arguments->export_to);
  json_decref(written);
  return CODE_OK;
}

static int status_command(const struct arguments *arguments, struct console *console) {
  const char *folder = arguments->subject;
  struct error error = {CODE_BAD_INPUT, "name a run's output folder: trainmem status DIR"};
  json_t *result = NULL;
  if (!folder)
    return console_error(console, &error);
  struct path sweep_file = path_join(folder, SWEEP_FILE);
  bool is_sweep = path_exists(sweep_file.text) && !path_exists(path_join(folder, RESULT_FILE).text);
  bool ok = is_sweep ? sweep_read(folder, &result, &error)
                     : run_folder_read_status(folder, &result, &error);
  if (ok && is_sweep)
    liveness_check(&result, sweep_file.text);
  if (ok)
    trials_add_missing_classes(folder, result);
  int code = ok ? console_result(console, result, folder) : console_error(console, &error);
  json_decref(result);
  return code;
}

static int version_command(const struct arguments *arguments, struct console *console) {
  char mpi[128];
  (void)arguments;
  comm_describe(mpi, sizeof mpi);
  json_t *object = json_pack("{ss so}", "version", TRAINMEM_VERSION, "mpi", json_text(mpi));
  if (console->json)
    console_json(object);
  else
    printf("trainmem %s (%s)\n", TRAINMEM_VERSION, mpi);
  json_decref(object);
  return CODE_OK;
}

static int (*const handlers[COMMAND_COUNT])(const struct arguments *, struct console *) = {
    [COMMAND_RUN] = run_command,           [COMMAND_PLAN] = plan_command,
    [COMMAND_CAMPAIGN] = campaign_command, [COMMAND_ECC] = ecc_command,
    [COMMAND_LITMUS] = litmus_command,     [COMMAND_PROBE] = probe_command,
    [COMMAND_SWEEP] = sweep_command,       [COMMAND_COMPARE] = compare_command,
    [COMMAND_FORECAST] = forecast_command, [COMMAND_REPORT] = report_command,
    [COMMAND_STATUS] = status_command,     [COMMAND_HELP] = help_command,
    [COMMAND_VERSION] = version_command,   [COMMAND_LIFETIME] = lifetime_command,
    [COMMAND_EXPORT] = export_command,
};

int main(int count, char **words) {
  child_exec_if_wrapper(count, words);
  json_set_alloc_funcs(heap_malloc, free);
  struct arguments arguments;
  struct error error;
  bool parsed = arguments_parse(&arguments, count, words, &error);
  struct console console = arguments_console(&arguments);
  int code = CODE_OK;
  if (!parsed)
    code = rank_refuse(&arguments, &error);
  else if (arguments.flags & FLAG_HELP)
    code = help_command(&arguments, &console);
  else
    code = handlers[command_find(arguments.command, &error)->id](&arguments, &console);
  arguments_free(&arguments);
  if ((fflush(stdout) != 0 || ferror(stdout)) && code == CODE_OK) {
    perror("trainmem: cannot write to standard output");
    code = CODE_SYSTEM;
  }
  return code;
}
