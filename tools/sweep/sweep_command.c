/* `trainmem sweep`: runs every combination of some keys' values, and tabulates the results. It runs
 * every row once before it repeats any, so that drift in the machine's speed affects all rows
 * alike. */
#include <signal.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "report/export/result_common.h"
#include "report/export/sweep_result.h"
#include "report/folder/folder_lock.h"
#include "report/folder/run_folder.h"
#include "report/text/phrase.h"
#include "run/launch/child_process.h"
#include "run/rank/rank_process.h"
#include "tools/commands.h"
#include "tools/sweep/sweep_folder.h"

#define ERROR_PREFIX "trainmem: "
#define fail_stopped(error) (error_set(error, CODE_STOPPED, "stopped on a signal"), false)

/* In a log, a short run needs no progress lines: the sweep prints one line when the run ends. */
#define LOG_PROGRESS_AFTER_NS (10 * NS_PER_S)

enum { STATUS_COLUMNS = 79 };

struct sweeper {
  struct console *console;
  struct event_loop loop;
  struct sweep_plan plan;
  struct sweep_folder folder;
  size_t done, done_before, total; /* counts of runs; `done_before` are those of earlier commands */
  uint64_t start_ns;
};

/* One run of the sweep: a `trainmem run` in a child process. */
struct sweep_run {
  struct sweeper *sweeper;
  const char *label; /* goes in front of the run's lines */
  uint64_t start_ns;
  char error_message[sizeof(struct error)]; /* the last that the run printed */
  char first_note[200];                     /* if MPI did not start, this is mpirun's reason */
};

static void announce_run(struct sweeper *sweeper, const char *label, const json_t *row) {
  const json_t *runs = json_at(row, "runs");
  const json_t *run = json_array_get(runs, json_array_size(runs) - 1);
  double each_s = clock_seconds(clock_now_ns() - sweeper->start_ns) /
                  (double)(sweeper->done - sweeper->done_before);
  struct phrase line = phrase_format("%s", label);
  const char *key = NULL;
  json_t *value = NULL;
  json_object_foreach(json_at(row, "values"), key, value) {
    phrase_append(&line, " %s=%.100s", key, json_string_value(value));
  }
  bool failed = json_text_at(run, "error")[0];
  phrase_append_json(&line, run,
                     failed ? "  {status}: {error}" : "  {status}[  {figures.step_s:time} a step]");
  if (sweeper->done < sweeper->total)
    phrase_append(&line, "  %s left",
                  show_seconds(each_s * (double)(sweeper->total - sweeper->done)).text);
  console_notef(sweeper->console, "%s", line.text);
}

static void on_line(void *context, const char *line) {
  struct sweep_run *run = context;
  struct console *console = run->sweeper->console;
  bool is_progress = text_starts_with(line, "step ");
  bool is_long_run = clock_now_ns() - run->start_ns > LOG_PROGRESS_AFTER_NS;
  if (text_starts_with(line, ERROR_PREFIX) && !text_starts_with(line, ERROR_PREFIX "warning: ")) {
    text_format(run->error_message, sizeof run->error_message, "%s", line + strlen(ERROR_PREFIX));
  } else if (is_progress && console->terminal) {
    char text[STATUS_COLUMNS + 1];
    text_format(text, sizeof text, "%s %s", run->label, line);
    text_make_printable(text);
    console_status_line(console, text);
  } else if (!run->sweeper->loop.stop_requests && (!is_progress || is_long_run)) {
    console_notef(console, "%s %s", run->label, line);
    if (!run->first_note[0] && !is_progress && line[strspn(line, "- ")])
      text_format(run->first_note, sizeof run->first_note, "%s", line);
  }
}

/* Gives the reason to record if the run left no result, or left one that is still `running`. */
static struct error explain(const struct sweep_run *run, const struct child *child) {
  struct error reason;
  bool known = child->status > CODE_OK && child->status <= CODE_STOPPED;
  if (child->signal)
    error_set(&reason, CODE_SYSTEM, "the run was killed by signal %d (%s)", child->signal,
              strsignal(child->signal));
  else if (child->status == CODE_SYSTEM && run->error_message[0] && run->first_note[0])
    error_set(&reason, CODE_SYSTEM, "%s (%s)", run->error_message, run->first_note);
  else if (known && run->error_message[0])
    error_set(&reason, (enum exit_code)child->status, "%s", run->error_message);
  else
    error_set(&reason, CODE_SYSTEM, "the run ended with status %d, and left no result",
              child->status);
  return reason;
}

/* Returns the run's result or, if it wrote none, only a status, exit code and error. Returns NULL
 * if the run could not be started. */
static json_t *run_row(struct sweeper *sweeper, size_t row, const char *label,
                       struct error *error) {
  struct path folder;
  if (!sweep_plan_check_unchanged(&sweeper->plan, error) ||
      !sweep_folder_begin_run(&sweeper->folder, row, &folder, error))
    return NULL;
  struct argv command = {0};
  argv_add_pair(&command, sweeper->loop.self.text, "run");
  sweep_plan_add_arguments(&sweeper->plan, row, &command);
  argv_add_format(&command, "--out=%s", folder.text);
  /* An orphaned run is killed outright, since it would be run again anyway and its last step could
   * take long. Its summary is discarded, because the sweep reads result.json. */
  struct sweep_run run = {.sweeper = sweeper, .label = label, .start_ns = clock_now_ns()};
  const struct child_options options = {
      .orphan_signal = SIGKILL, .discard_stdout = true, .on_line = on_line, .context = &run};
  struct child child;
  bool started = child_run(&child, &sweeper->loop, &command, &options, error);
  argv_free(&command);
  if (!started)
    return NULL;
  struct error reason = explain(&run, &child);
  if (child.signal) /* ranks outlive a killed supervisor by a moment */
    folder_lock_await_ranks(folder.text);
  json_t *result = run_folder_abandon(folder.text, &reason);
  if (!result) {
    result = json_object();
    result_set_failure(result, &reason);
  }
  return result;
}

/* A signal that stops the current run also stops the sweep, even if only the run received it. */
static bool do_run(struct sweeper *sweeper, size_t row, struct error *error) {
  struct phrase label = phrase_format("[%zu/%zu]", sweeper->done + 1, sweeper->total);
  if (event_loop_stop_requested(&sweeper->loop))
    return fail_stopped(error);
  json_t *result = run_row(sweeper, row, label.text, error);
  if (!result)
    return false;
  if (event_loop_stop_requested(&sweeper->loop) || result_exit_code(result) == CODE_STOPPED) {
    json_decref(result);
    return sweep_folder_recover_run(&sweeper->folder, error) && fail_stopped(error);
  }
  sweep_folder_record_run(&sweeper->folder, result);
  json_decref(result);
  sweeper->done++;
  announce_run(sweeper, label.text, sweep_row(sweeper->folder.sweep, row));
  return true;
}

static bool do_runs(struct sweeper *sweeper, struct error *error) {
  uint64_t repeat = json_count_at(sweeper->folder.sweep, "repeat");
  sweeper->total = repeat * sweeper->plan.rows;
  sweeper->done = sweeper->done_before = sweep_count_runs(sweeper->folder.sweep);
  sweeper->start_ns = clock_now_ns();
  console_notef(sweeper->console, "sweeping into %s: %zu of %zu runs to do",
                sweeper->folder.path.text, sweeper->total - sweeper->done, sweeper->total);
  const char *version = json_text_at(sweeper->folder.sweep, "identity.version");
  struct phrase warning = phrase_format(
      "version %.20s began this sweep, so its runs may differ in speed from the new ones", version);
  if (strcmp(version, TRAINMEM_VERSION) != 0 && sweeper->done < sweeper->total)
    console_warning(sweeper->console, warning.text);
  for (uint64_t round = 0; round < repeat; round++)
    for (size_t row = 0; row < sweeper->plan.rows; row++)
      if (json_array_size(sweep_runs(sweeper->folder.sweep, row)) == round &&
          !do_run(sweeper, row, error))
        return false;
  return true;
}

static int sweep_and_show(struct sweeper *sweeper) {
  json_t *sweep = sweeper->folder.sweep;
  struct error error, unsaved;
  bool completed = do_runs(sweeper, &error);
  bool failed = !completed && error.code != CODE_STOPPED;
  result_set_ending(sweep, completed ? RESULT_COMPLETED : RESULT_STOPPED,
                    completed ? CODE_OK : error.code, failed ? error.message : NULL);
  if (!sweep_folder_publish(&sweeper->folder, &unsaved))
    return console_error(sweeper->console, &unsaved);
  return console_result(sweeper->console, sweep, sweeper->folder.path.text);
}

static int open_and_sweep(struct sweeper *sweeper) {
  struct error error;
  if (!event_loop_open(&sweeper->loop, &error))
    return console_error(sweeper->console, &error);
  bool opened = sweep_folder_open(&sweeper->folder, &sweeper->plan, &error) &&
                sweep_folder_recover_run(&sweeper->folder, &error);
  int code = opened ? sweep_and_show(sweeper) : console_error(sweeper->console, &error);
  sweep_folder_close(&sweeper->folder);
  event_loop_close(&sweeper->loop);
  return code;
}

int sweep_command(const struct arguments *arguments, struct console *console) {
  struct sweeper sweeper = {.console = console};
  struct error error = {CODE_BAD_INPUT, "`sweep` starts MPI itself, for each run; start it "
                                        "without mpirun or srun, and give --ranks"};
  if (comm_launched())
    return rank_refuse(arguments, &error);
  int code = sweep_plan_make(&sweeper.plan, arguments, &error) ? open_and_sweep(&sweeper)
                                                               : console_error(console, &error);
  sweep_plan_free(&sweeper.plan);
  return code;
}
