#include "tools/sweep/sweep_child.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "report/export/folder_lock.h"
#include "report/export/result.h"
#include "report/export/run_folder.h"
#include "run/launch/child_process.h"

/* A run is started as `trainmem TIE_WORD PID run ...`. */
#define TIE_WORD "--of-sweep"
#define OUR_PREFIX "trainmem: "

/* In a log, the line at its end is enough for a short run. */
#define LOG_PROGRESS_AFTER_NS (10 * NS_PER_S)

enum { LINE_BYTES = 1200, LIVE_COLUMNS = 79 };

/* SIGKILL, since an orphan would be done again anyway, and its last step could take long. Its
 * summary is of no use to the sweep, which reads result.json. */
bool sweep_child_enter(int *count, char ***words) {
  char **given = *words;
  if (*count < 4 || strcmp(given[1], TIE_WORD) != 0)
    return true;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  bool tied = getppid() == strtol(given[2], NULL, 10);
  given[2] = given[0];
  *words += 2;
  *count -= 2;
  return tied && freopen("/dev/null", "w", stdout);
}

static void on_line(void *context, const char *line) {
  struct sweep_child *run = context;
  char text[LINE_BYTES];
  bool progress = text_starts_with(line, "step ");
  text_format(text, sizeof text, "%s %s", run->label, line);
  text_make_printable(text);
  if (text_starts_with(line, OUR_PREFIX) && !text_starts_with(line, OUR_PREFIX "warning: ")) {
    text_format(run->complaint, sizeof run->complaint, "%s", line + strlen(OUR_PREFIX));
  } else if (progress && run->console->terminal) {
    fprintf(stderr, "\r%.*s\033[K", LIVE_COLUMNS, text);
    run->console->line_open = true;
  } else if (!run->event_loop->stops &&
             (!progress || clock_now_ns() - run->start_ns > LOG_PROGRESS_AFTER_NS)) {
    console_note(run->console, text);
    if (!run->first_note[0] && !progress && line[strspn(line, "- ")])
      text_format(run->first_note, sizeof run->first_note, "%s", line);
  }
}

/* Why it left no result, or one that is still `running`. */
static struct error explain(const struct sweep_child *run, const struct child *child) {
  struct error reason;
  bool known = child->status > CODE_OK && child->status <= CODE_STOPPED;
  if (child->signal)
    error_set(&reason, CODE_SYSTEM, "the run was killed by signal %d (%s)", child->signal,
              strsignal(child->signal));
  else if (child->status == CODE_SYSTEM && run->complaint[0] && run->first_note[0])
    error_set(&reason, CODE_SYSTEM, "%s (%s)", run->complaint, run->first_note);
  else if (known && run->complaint[0])
    error_set(&reason, (enum exit_code)child->status, "%s", run->complaint);
  else
    error_set(&reason, CODE_SYSTEM, "the run ended with status %d, and left no result",
              child->status);
  return reason;
}

static bool see_through(struct sweep_child *run, struct child *child, const struct argv *command,
                        struct error *error) {
  run->start_ns = clock_now_ns();
  if (!child_start(child, run->event_loop, command, on_line, run, error))
    return fail_system(error, "cannot start %s", run->self);
  do {
    event_loop_turn(run->event_loop);
    if (run->event_loop->stops > 0)
      child_end(child);
    if (run->event_loop->stops > 1)
      child_signal(child, SIGKILL);
  } while (child_tend(child));
  return true;
}

json_t *sweep_child_run(struct sweep_child *run, const struct argv *arguments,
                        struct error *error) {
  struct argv command = {0};
  struct child child;
  argv_add(&command, run->self);
  argv_add(&command, TIE_WORD);
  argv_add_format(&command, "%d", (int)getpid());
  argv_add(&command, "run");
  argv_add_all(&command, arguments);
  argv_add_format(&command, "--out=%s", run->folder);
  bool started = see_through(run, &child, &command, error);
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
