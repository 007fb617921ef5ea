#include "tools/sweep/sweep_child.h"

#include <signal.h>

#include "base/clock.h"
#include "base/text.h"
#include "report/export/folder_lock.h"
#include "report/export/result.h"
#include "report/export/run_folder.h"
#include "run/launch/child_process.h"

#define ERROR_PREFIX "trainmem: "

/* In a log, a short run needs no progress lines: the sweep prints one line when the run ends. */
#define LOG_PROGRESS_AFTER_NS (10 * NS_PER_S)

enum { STATUS_COLUMNS = 79 };

static void on_line(void *context, const char *line) {
  struct sweep_child *run = context;
  bool is_progress = text_starts_with(line, "step ");
  bool is_long_run = clock_now_ns() - run->start_ns > LOG_PROGRESS_AFTER_NS;
  if (text_starts_with(line, ERROR_PREFIX) && !text_starts_with(line, ERROR_PREFIX "warning: ")) {
    text_format(run->error_message, sizeof run->error_message, "%s", line + strlen(ERROR_PREFIX));
  } else if (is_progress && run->console->terminal) {
    char text[STATUS_COLUMNS + 1];
    text_format(text, sizeof text, "%s %s", run->label, line);
    text_make_printable(text);
    console_status_line(run->console, text);
  } else if (!run->loop->stop_requests && (!is_progress || is_long_run)) {
    console_notef(run->console, "%s %s", run->label, line);
    if (!run->first_note[0] && !is_progress && line[strspn(line, "- ")])
      text_format(run->first_note, sizeof run->first_note, "%s", line);
  }
}

/* Gives the reason to record if the run left no result, or left one that is still `running`. */
static struct error explain(const struct sweep_child *run, const struct child *child) {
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

json_t *sweep_child_run(struct sweep_child *run, const struct argv *arguments,
                        struct error *error) {
  /* An orphaned run is killed outright, since it would be run again anyway and its last step could
   * take long. Its summary is discarded, because the sweep reads result.json. */
  const struct child_options options = {
      .orphan_signal = SIGKILL, .discard_stdout = true, .on_line = on_line, .context = run};
  struct argv command = {0};
  struct child child;
  argv_add_pair(&command, run->loop->self.text, "run");
  argv_add_all(&command, arguments);
  argv_add_format(&command, "--out=%s", run->folder);
  run->start_ns = clock_now_ns();
  bool started = child_run(&child, run->loop, &command, &options, error);
  argv_free(&command);
  if (!started)
    return NULL;
  struct error reason = explain(run, &child);
  if (child.signal) /* ranks outlive a killed supervisor by a moment */
    folder_lock_await_ranks(run->folder);
  json_t *result = folder_abandon(run->folder, &reason);
  if (!result) {
    result = json_object();
    result_set_failure(result, &reason);
  }
  return result;
}
