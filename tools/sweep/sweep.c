#include "tools/sweep/sweep.h"

#include <math.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "report/export/sweep_rows.h"
#include "run/rank/rank.h"
#include "tools/sweep/sweep_child.h"
#include "tools/sweep/sweep_folder.h"

struct sweeper {
  struct console console;
  struct event_loop loop;
  struct sweep_plan plan;
  struct sweep_folder folder;
  size_t done, done_before, total; /* counts of runs; `done_before` are those of earlier commands */
  uint64_t start_ns;
};

static const json_t *row_of(const struct sweeper *sweeper, size_t row) {
  return json_array_get(json_at(sweeper->folder.sweep, "rows"), row);
}

static void announce_run(struct sweeper *sweeper, const char *label, const json_t *row) {
  const json_t *runs = json_at(row, "runs");
  const json_t *run = json_array_get(runs, json_array_size(runs) - 1);
  double step_s = json_figure_at(run, "figures.step_s");
  double each_s = clock_seconds(clock_now_ns() - sweeper->start_ns) /
                  (double)(sweeper->done - sweeper->done_before);
  char text[1600];
  const char *key = NULL;
  json_t *value = NULL;
  text_format(text, sizeof text, "%s", label);
  json_object_foreach(json_at(row, "values"), key, value) {
    text_append(text, sizeof text, " %s=%.100s", key, json_string_value(value));
  }
  text_append(text, sizeof text, "  %s", json_text_at(run, "status"));
  if (json_text_at(run, "error")[0])
    text_append(text, sizeof text, ": %s", json_text_at(run, "error"));
  else if (isfinite(step_s))
    text_append(text, sizeof text, "  %s a step", show_seconds(step_s).text);
  if (sweeper->done < sweeper->total)
    text_append(text, sizeof text, "  %s left",
                show_seconds(each_s * (double)(sweeper->total - sweeper->done)).text);
  console_notef(&sweeper->console, "%s", text);
}

static bool fail_stopped(struct error *error) {
  error_set(error, CODE_STOPPED, "stopped on a signal");
  return false;
}

static json_t *run_row(struct sweeper *sweeper, size_t row, const char *label,
                       struct error *error) {
  struct path run_folder;
  struct argv arguments = {0};
  struct sweep_child child = {.loop = &sweeper->loop,
                              .console = &sweeper->console,
                              .label = label,
                              .folder = run_folder.text};
  if (!sweep_plan_check_unchanged(&sweeper->plan, error) ||
      !sweep_folder_begin_run(&sweeper->folder, row, &run_folder, error))
    return NULL;
  sweep_plan_add_arguments(&sweeper->plan, row, &arguments);
  json_t *result = sweep_child_run(&child, &arguments, error);
  argv_free(&arguments);
  return result;
}

/* A signal that stops the current run also stops the sweep, even if only the run received it. */
static bool do_run(struct sweeper *sweeper, size_t row, struct error *error) {
  char label[48];
  text_format(label, sizeof label, "[%zu/%zu]", sweeper->done + 1, sweeper->total);
  if (event_loop_stop_requested(&sweeper->loop))
    return fail_stopped(error);
  json_t *result = run_row(sweeper, row, label, error);
  if (!result)
    return false;
  bool stopped = event_loop_stop_requested(&sweeper->loop) ||
                 json_count_at(result, "exit_code") == CODE_STOPPED;
  if (!stopped) {
    sweep_folder_enter_run(&sweeper->folder, result);
    sweeper->done++;
    announce_run(sweeper, label, row_of(sweeper, row));
  }
  json_decref(result);
  if (!stopped)
    return true;
  return sweep_folder_settle_run(&sweeper->folder, error) && fail_stopped(error);
}

static bool do_runs(struct sweeper *sweeper, struct error *error) {
  uint64_t repeat = json_count_at(sweeper->folder.sweep, "repeat");
  sweeper->total = repeat * sweeper->plan.rows;
  sweeper->done = sweeper->done_before = sweep_count_runs(sweeper->folder.sweep);
  sweeper->start_ns = clock_now_ns();
  console_notef(&sweeper->console, "sweeping into %s: %zu of %zu runs to do",
                sweeper->folder.path.text, sweeper->total - sweeper->done, sweeper->total);
  const char *version = json_text_at(sweeper->folder.sweep, "identity.version");
  if (strcmp(version, TRAINMEM_VERSION) != 0 && sweeper->done < sweeper->total) {
    char text[128];
    text_format(text, sizeof text,
                "version %.20s began this sweep, so its runs may differ in speed from the new ones",
                version);
    console_warning(&sweeper->console, text);
  }
  for (uint64_t round = 0; round < repeat; round++)
    for (size_t row = 0; row < sweeper->plan.rows; row++)
      if (json_array_size(json_at(row_of(sweeper, row), "runs")) == round &&
          !do_run(sweeper, row, error))
        return false;
  return true;
}

static int sweep_and_show(struct sweeper *sweeper) {
  json_t *sweep = sweeper->folder.sweep;
  struct error error;
  struct error unsaved;
  bool completed = do_runs(sweeper, &error);
  bool failed = !completed && error.code != CODE_STOPPED;
  enum exit_code code = completed ? CODE_OK : error.code;
  json_put(sweep, "status", json_text(completed ? "completed" : "stopped"));
  json_put(sweep, "exit_code", json_integer(code));
  json_put(sweep, "error", json_text(failed ? error.message : NULL));
  if (!sweep_folder_publish(&sweeper->folder, &unsaved))
    return console_error(&sweeper->console, &unsaved);
  return console_result(&sweeper->console, sweep, sweeper->folder.path.text);
}

static int open_and_sweep(struct sweeper *sweeper) {
  struct error error;
  if (!event_loop_open(&sweeper->loop, &error))
    return console_error(&sweeper->console, &error);
  bool opened = sweep_folder_open(&sweeper->folder, &sweeper->plan, &error) &&
                sweep_folder_settle_run(&sweeper->folder, &error);
  int code = opened ? sweep_and_show(sweeper) : console_error(&sweeper->console, &error);
  sweep_folder_close(&sweeper->folder);
  event_loop_close(&sweeper->loop);
  return code;
}

int sweep_command(const struct arguments *arguments) {
  struct sweeper sweeper = {.console = arguments_console(arguments)};
  struct error error = {CODE_BAD_INPUT, "`sweep` starts MPI itself, for each run; start it "
                                        "without mpirun or srun, and give --ranks"};
  if (comm_launched())
    return rank_refuse(arguments, &error);
  int code = sweep_plan_make(&sweeper.plan, arguments, &error)
                 ? open_and_sweep(&sweeper)
                 : console_error(&sweeper.console, &error);
  sweep_plan_free(&sweeper.plan);
  return code;
}
