#include "cli/litmus_launch.h"

#include <string.h>

#include "base/clock.h"
#include "cli/child.h"
#include "cli/litmus.h"
#include "cli/mpirun.h"
#include "cli/notices.h"

#define RESULT_MARK "@litmus "

/* Rank 0 speaks many times a second once MPI is up. */
#define SILENCE_NS (60 * NS_PER_S)

struct watch {
  struct console *console;
  struct vigil vigil;
  struct child child;
  struct notices notices;
  struct relayed said;
  uint64_t heard_ns; /* on the vigil's clock */
  json_t *result;
};

void litmus_relay(const json_t *result) {
  fputs(RESULT_MARK, stdout);
  json_dumpf(result, stdout, JSON_STYLE);
  fputc('\n', stdout);
}

static void on_line(void *context, const char *line) {
  struct watch *watch = context;
  const char *mark = strstr(line, RESULT_MARK);
  watch->heard_ns = watch->vigil.awake_ns;
  if (mark && !watch->result)
    watch->result = json_loads(mark + strlen(RESULT_MARK), JSON_DISABLE_EOF_CHECK, NULL);
  else if (!console_take_relayed(watch->console, line, &watch->said))
    notices_take(&watch->notices, line);
  watch->notices.job_up = watch->said.next_within_s > 0;
}

/* The host is named, or in a batch job mpirun would spread the ranks over the allocation. */
static void build_command(struct words *command, const char *self, const struct words *settings) {
  const struct supervision options = {.local = true, .blas_kernel = ""};
  struct words given = {0};
  words_add(&given, "--host");
  words_add_format(&given, "localhost:%d", LITMUS_THREADS);
  mpirun_set_defaults(&options, &given);
  mpirun_command(command, self, &options, LITMUS_THREADS, &given);
  words_free(&given);
  words_add(command, self);
  words_add(command, "litmus");
  words_add_all(command, settings);
  words_add(command, "--supervised");
}

static void await_end(struct watch *watch) {
  do {
    vigil_turn(&watch->vigil);
    if (watch->vigil.stops > 0 || watch->said.lost.why[0] ||
        watch->vigil.awake_ns - watch->heard_ns > SILENCE_NS) {
      watch->notices.ending = true;
      child_end(&watch->child);
    }
  } while (child_tend(&watch->child));
  notices_flush(&watch->notices);
}

static bool explain(const struct watch *watch, struct error *error) {
  const char *why = watch->said.lost.why[0] ? watch->said.lost.why : watch->notices.why;
  if (watch->said.error.code != CODE_OK)
    *error = watch->said.error;
  else if (watch->vigil.stops > 0)
    error_set(error, CODE_STOPPED, "stopped on a signal before the tests had ended");
  else if (why[0])
    error_set(error, CODE_SYSTEM, "%s", why);
  else if (watch->child.ending)
    error_set(error, CODE_SYSTEM, "the ranks were silent for %.0f s", clock_seconds(SILENCE_NS));
  else
    error_set(error, CODE_SYSTEM, "mpirun ended with status %d before the tests had%s",
              watch->child.status,
              watch->notices.job_up ? " ended" : " begun; TRAINMEM_MPIRUN can name another");
  return false;
}

bool litmus_launch(struct console *console, const struct words *settings, json_t **result,
                   struct error *error) {
  struct watch watch = {.console = console, .notices.console = console};
  struct words command = {0};
  struct path self;
  size_t self_size = sizeof self.text;
  if (uv_exepath(self.text, &self_size) != 0)
    return fail_system(error, "cannot find this program's own path");
  if (!vigil_open(&watch.vigil, error))
    return false;
  watch.heard_ns = watch.vigil.awake_ns;
  build_command(&command, self.text, settings);
  bool started = child_start(&watch.child, &watch.vigil, &command, on_line, &watch, error);
  if (started)
    await_end(&watch);
  words_free(&command);
  vigil_close(&watch.vigil);
  *result = watch.result;
  return started && (watch.result || explain(&watch, error));
}
