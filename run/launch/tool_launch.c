#include "run/launch/tool_launch.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "run/launch/child_process.h"
#include "run/launch/mpirun.h"
#include "run/launch/mpirun_output.h"

/* A result travels as lines of "@COMMAND+ PIECE", and a last one of "@COMMAND PIECE". */
enum { RELAY_BYTES = 2048, TIMEOUT_S = 30 };

/* Rank 0 speaks every second once MPI is up. */
#define SILENCE_NS (60 * NS_PER_S)

struct watch {
  const struct tool *tool;
  struct console *console;
  struct event_loop event_loop;
  struct child child;
  struct mpirun_output notices;
  struct relayed said;
  uint64_t heard_ns; /* on the vigil's clock */
  char tag[128];     /* what mpirun puts before rank 0's lines, if it was asked to */
  char *text;        /* of the result, so far */
  size_t length;
  bool whole;
};

static bool relay_result(const char *command, const json_t *result) {
  char *text = json_dumps(result, JSON_STYLE | JSON_COMPACT | JSON_ENSURE_ASCII);
  for (size_t at = 0, length = text ? strlen(text) : 0; at < length; at += RELAY_BYTES)
    printf("@%s%s %.*s\n", command, at + RELAY_BYTES < length ? "+" : "", RELAY_BYTES, text + at);
  bool ok = text != NULL;
  free(text);
  return ok;
}

/* mpirun tags each read of a rank's output, which need not begin where a line does. */
static void remove_all(char *line, const char *tag) {
  for (char *at = line; tag[0] && (at = strstr(at, tag));)
    memmove(at, at + strlen(tag), strlen(at + strlen(tag)) + 1);
}

static bool take_piece(struct watch *watch, const char *tagged) {
  char line[CHILD_LINE_BYTES];
  char mark[32];
  text_format(line, sizeof line, "%s", tagged);
  remove_all(line, watch->tag);
  text_format(mark, sizeof mark, "@%s", watch->tool->command);
  const char *piece = strstr(line, mark);
  piece = piece ? piece + strlen(mark) : "";
  if (watch->whole || (piece[0] != ' ' && !text_starts_with(piece, "+ ")))
    return false;
  bool last = piece[0] == ' ';
  piece += last ? 1 : 2;
  char *text = realloc(watch->text, watch->length + strlen(piece) + 1);
  if (!text) {
    error_set(&watch->said.error, CODE_SYSTEM, "out of memory");
    return true;
  }
  watch->length = (size_t)(stpcpy(text + watch->length, piece) - text);
  watch->text = text;
  watch->whole = last;
  return true;
}

static void on_line(void *context, const char *line) {
  struct watch *watch = context;
  const char *mark = strstr(line, CONSOLE_MARK);
  watch->heard_ns = watch->event_loop.awake_ns;
  if (mark && !watch->notices.job_up)
    text_format(watch->tag, sizeof watch->tag, "%.*s", (int)(mark - line), line);
  if (!console_take_relayed(watch->console, line, &watch->said) && !take_piece(watch, line))
    mpirun_output_take(&watch->notices, line);
  watch->notices.job_up = watch->said.next_within_s > 0;
}

static void build_command(struct argv *command, const char *self, const struct tool *tool) {
  const struct supervision options = {
      .local = !tool->mpi_args || mpirun_stays_local(tool->mpi_args), .blas_kernel = ""};
  struct argv given = {0};
  if (tool->mpi_args) {
    argv_add_all(&given, tool->mpi_args);
  } else {
    argv_add(&given, "--host");
    argv_add_format(&given, "localhost:%d", tool->ranks);
  }
  mpirun_set_defaults(&options, &given);
  mpirun_command(command, self, &options, tool->ranks, &given);
  argv_free(&given);
  argv_add(command, self);
  argv_add(command, tool->command);
  argv_add_all(command, tool->settings);
  argv_add(command, "--supervised");
}

static void await_end(struct watch *watch) {
  do {
    event_loop_turn(&watch->event_loop);
    if (watch->event_loop.stops > 0 || watch->said.lost.why[0] ||
        watch->event_loop.awake_ns - watch->heard_ns > SILENCE_NS) {
      watch->notices.ending = true;
      child_end(&watch->child);
    }
  } while (child_tend(&watch->child));
  mpirun_output_flush(&watch->notices);
}

static bool explain(const struct watch *watch, struct error *error) {
  const char *work = watch->tool->work;
  const char *why = watch->said.lost.why[0] ? watch->said.lost.why : watch->notices.why;
  if (watch->said.error.code != CODE_OK)
    *error = watch->said.error;
  else if (watch->event_loop.stops > 0)
    error_set(error, CODE_STOPPED, "stopped on a signal before %s had ended", work);
  else if (why[0])
    error_set(error, CODE_SYSTEM, "%s", why);
  else if (watch->child.ending)
    error_set(error, CODE_SYSTEM, "the ranks were silent for %.0f s", clock_seconds(SILENCE_NS));
  else if (watch->whole)
    error_set(error, CODE_SYSTEM, "mpirun garbled the result; do not ask it to format output");
  else
    error_set(error, CODE_SYSTEM, "mpirun ended with status %d before %s had%s",
              watch->child.status, work,
              watch->notices.job_up ? " ended" : " begun; TRAINMEM_MPIRUN can name another");
  return false;
}

bool tool_launch(struct console *console, const struct tool *tool, json_t **result,
                 struct error *error) {
  struct watch watch = {.tool = tool, .console = console, .notices.console = console};
  struct argv command = {0};
  struct path self;
  size_t self_size = sizeof self.text;
  if (uv_exepath(self.text, &self_size) != 0)
    return fail_system(error, "cannot find this program's own path");
  if (!event_loop_open(&watch.event_loop, error))
    return false;
  watch.heard_ns = watch.event_loop.awake_ns;
  build_command(&command, self.text, tool);
  bool started = child_start(&watch.child, &watch.event_loop, &command, on_line, &watch, error);
  if (started)
    await_end(&watch);
  argv_free(&command);
  event_loop_close(&watch.event_loop);
  bool arrived = watch.whole && watch.said.error.code == CODE_OK;
  *result = arrived ? json_loads(watch.text, JSON_DISABLE_EOF_CHECK, NULL) : NULL;
  free(watch.text);
  return started && (*result || explain(&watch, error));
}

struct speaker {
  struct console *console;
  uint64_t spoke_ns;
};

/* Seldom, since each line wakes mpirun, which may take a core from a rank that is being timed. */
static void on_keepalive(void *context) {
  struct speaker *speaker = context;
  if (clock_now_ns() - speaker->spoke_ns < NS_PER_S)
    return;
  speaker->spoke_ns = clock_now_ns();
  console_alive(speaker->console, TIMEOUT_S);
}

/* The ranks can no longer talk, so whichever notices must say why. */
static int abandon(struct console *console, const struct comm *comm) {
  struct error reason = comm->error;
  if (comm->lost_rank >= 0)
    error_set(&reason, CODE_SYSTEM, "rank %d has been silent for %d s", comm->lost_rank, TIMEOUT_S);
  return console_error(console, &reason);
}

int tool_serve(const struct arguments *arguments, const struct tool_rank *rank) {
  struct console console = arguments_console(arguments);
  struct speaker speaker = {.console = &console};
  struct comm comm;
  struct error error;
  json_t *result = NULL;
  if (!comm_open(&comm, comm_launcher_transport(), TIMEOUT_S * NS_PER_S, &error))
    return console_error(&console, &error);
  comm.on_keepalive = comm.rank == 0 ? on_keepalive : NULL;
  comm.keepalive_context = &speaker;
  comm_poll(&comm);
  bool ok = comm_agree(&comm, mpirun_check_launch(arguments, comm.ranks, &error), &error) &&
            rank->work(arguments, &console, &comm, &result, &error);
  comm_leave(&comm);
  if (ok && comm_ok(&comm) && comm.rank == 0 && console.relayed)
    ok = relay_result(arguments->command, result) || fail_memory(&error);
  int code = CODE_OK;
  if (!comm_ok(&comm))
    code = abandon(&console, &comm);
  else if (comm.rank == 0 && !ok)
    code = console_error(&console, &error);
  else if (comm.rank == 0 && !console.relayed)
    code = rank->show(arguments, &console, result);
  json_decref(result);
  fflush(stdout);
  comm_close(&comm, code);
  return console.relayed ? CODE_OK : code;
}
