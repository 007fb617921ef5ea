#include "cli/supervisor.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>
#include <uv.h>

#include "base/numbers.h"
#include "base/text.h"
#include "cli/console.h"
#include "report/folder.h"
#include "report/result.h"

enum { EXEC_FAILED = 127, LINE_BYTES = 32768, DRAIN_MS = 2000, KILL_AFTER_MS = 10000 };

static const int stop_signals[] = {SIGINT, SIGTERM, SIGUSR1};

/* One of mpirun's output streams, taken a line at a time. */
struct stream {
  uv_pipe_t pipe;
  char text[LINE_BYTES];
  size_t length;
};

struct supervisor {
  struct console console;
  uv_loop_t loop;
  uv_process_t process;
  uv_signal_t signals[COUNT_OF(stop_signals)];
  uv_timer_t timer;
  struct stream streams[2];
  int open_streams;
  bool exited;
  int64_t exit_status;
  int exit_signal;
  int stops;        /* requests so far */
  uint64_t stop_ns; /* of the last */
  struct relayed said;
};

int supervisor_exec(char **words) {
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  execvp(words[0], words);
  fprintf(stderr, "cannot run %s: %s\n", words[0], strerror(errno));
  return EXEC_FAILED;
}

static void close_handle(uv_handle_t *handle, void *unused) {
  (void)unused;
  if (!uv_is_closing(handle))
    uv_close(handle, NULL);
}

static void on_drained(uv_timer_t *timer) {
  uv_walk(timer->loop, close_handle, NULL);
}

/* A process that mpirun left behind may hold its pipes open, so the wait for them is bounded. */
static void finish_when_drained(struct supervisor *supervisor) {
  if (supervisor->exited)
    uv_timer_start(&supervisor->timer, on_drained, supervisor->open_streams ? DRAIN_MS : 0, 0);
}

static void on_process_exit(uv_process_t *process, int64_t status, int signal_number) {
  struct supervisor *supervisor = process->loop->data;
  supervisor->exited = true;
  supervisor->exit_status = status;
  supervisor->exit_signal = signal_number;
  finish_when_drained(supervisor);
}

static void on_kill_due(uv_timer_t *timer) {
  struct supervisor *supervisor = timer->loop->data;
  uv_process_kill(&supervisor->process, SIGKILL);
}

/* mpirun forwards SIGUSR1 and kills nothing, while SIGTERM leaves ranks a second at most. Ranks
 * that have not started have nothing to save. */
static void on_stop_signal(uv_signal_t *handle, int number) {
  struct supervisor *supervisor = handle->loop->data;
  bool echo = supervisor->stops > 0 &&
              (number == SIGUSR1 || clock_now_ns() - supervisor->stop_ns < SIGNAL_ECHO_NS);
  if (supervisor->exited || echo)
    return;
  supervisor->stop_ns = clock_now_ns();
  bool gently = supervisor->said.folder.text[0] && supervisor->stops == 0;
  supervisor->stops++;
  console_note(&supervisor->console,
               gently ? "stopping after this step; a second Ctrl-C ends the run at once"
                      : "ending the run");
  uv_process_kill(&supervisor->process, gently ? SIGUSR1 : SIGTERM);
  if (!gently)
    uv_timer_start(&supervisor->timer, on_kill_due, KILL_AFTER_MS, 0);
}

static void take_lines(struct supervisor *supervisor, struct stream *stream, bool at_end) {
  char *line = stream->text;
  char *end = stream->text + stream->length;
  while (line < end) {
    char *newline = memchr(line, '\n', (size_t)(end - line));
    if (!newline && !at_end && (line > stream->text || stream->length < LINE_BYTES - 1))
      break;
    newline = newline ? newline : end;
    *newline = '\0';
    if (!console_take_relayed(&supervisor->console, line, &supervisor->said))
      console_note(&supervisor->console, line);
    line = newline < end ? newline + 1 : end;
  }
  stream->length = (size_t)(end - line);
  memmove(stream->text, line, stream->length);
}

static void on_allocate(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
  struct stream *stream = handle->data;
  (void)suggested;
  *buffer = (uv_buf_t){stream->text + stream->length, LINE_BYTES - 1 - stream->length};
}

static void on_read(uv_stream_t *handle, ssize_t bytes, const uv_buf_t *buffer) {
  struct supervisor *supervisor = handle->loop->data;
  struct stream *stream = handle->data;
  (void)buffer;
  stream->length += bytes > 0 ? (size_t)bytes : 0;
  take_lines(supervisor, stream, bytes < 0);
  if (bytes < 0) {
    uv_read_stop(handle);
    supervisor->open_streams--;
    finish_when_drained(supervisor);
  }
}

/* The mpirun of the MPI that we were built with, if it is still there. */
static char *find_mpirun(void) {
  char *chosen = getenv("TRAINMEM_MPIRUN");
  if (chosen && chosen[0])
    return chosen;
  return access(TRAINMEM_BUILD_MPIRUN, X_OK) == 0 ? TRAINMEM_BUILD_MPIRUN : "mpirun";
}

static bool mentions(char *const *words, size_t count, const char *text) {
  for (size_t i = 0; i < count; i++)
    if (strstr(words[i], text))
      return true;
  return false;
}

static char **build_command(const struct arguments *arguments, char *self, char *ranks,
                            char *const *words, size_t word_count, bool local) {
  char **command = calloc((size_t)arguments->count + word_count + 16, sizeof *command);
  size_t count = 0;
  if (!command)
    return NULL;
  command[count++] = self;
  command[count++] = SUPERVISOR_EXEC_WORD;
  command[count++] = find_mpirun();
  command[count++] = "-n";
  command[count++] = ranks;
  command[count++] = "-x";
  command[count++] = "OPENBLAS_NUM_THREADS=1";
  if (geteuid() == 0 && !mentions(words, word_count, "allow-run-as-root"))
    command[count++] = "--allow-run-as-root";
  if (local && !mentions(words, word_count, "oversubscribe") &&
      !mentions(words, word_count, "map-by"))
    command[count++] = "--oversubscribe";
  if (!mentions(words, word_count, "bind-to") && !mentions(words, word_count, "map-by")) {
    command[count++] = "--bind-to"; /* the ranks bind themselves, as memory.bind says */
    command[count++] = "none";
  }
  for (size_t i = 0; i < word_count; i++)
    command[count++] = words[i];
  command[count++] = self;
  /* The ranks get our own arguments, but for --mpi-args, whose value mpirun might take for its own.
   */
  for (int i = 1; i < arguments->count; i++) {
    if (text_starts_with(arguments->words[i], "--mpi-args"))
      i += !strchr(arguments->words[i], '=');
    else
      command[count++] = arguments->words[i];
  }
  command[count] = "--supervised";
  return command;
}

static bool spawn(struct supervisor *supervisor, char **command, struct error *error) {
  uv_stdio_container_t stdio[3] = {{.flags = UV_IGNORE}};
  for (int i = 0; i < 2; i++) {
    uv_pipe_t *pipe = &supervisor->streams[i].pipe;
    uv_pipe_init(&supervisor->loop, pipe, 0);
    pipe->data = &supervisor->streams[i];
    stdio[1 + i] =
        (uv_stdio_container_t){UV_CREATE_PIPE | UV_WRITABLE_PIPE, {.stream = (uv_stream_t *)pipe}};
  }
  /* Detached, so that Ctrl-C reaches us alone. */
  uv_process_options_t options = {.exit_cb = on_process_exit,
                                  .file = command[0],
                                  .args = command,
                                  .flags = UV_PROCESS_DETACHED,
                                  .stdio_count = 3,
                                  .stdio = stdio};
  int status = uv_spawn(&supervisor->loop, &supervisor->process, &options);
  if (status != 0)
    return fail_system(error, "cannot start mpirun: %s", uv_strerror(status));
  for (int i = 0; i < 2; i++)
    supervisor->open_streams +=
        uv_read_start((uv_stream_t *)&supervisor->streams[i].pipe, on_allocate, on_read) == 0;
  return true;
}

static bool launch(struct supervisor *supervisor, char **command, struct error *error) {
  int status = uv_loop_init(&supervisor->loop);
  if (status != 0)
    return fail_system(error, "cannot start mpirun: %s", uv_strerror(status));
  supervisor->loop.data = supervisor;
  uv_timer_init(&supervisor->loop, &supervisor->timer);
  signal(SIGPIPE, SIG_IGN); /* a closed log must not end the run */
  for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
    uv_signal_init(&supervisor->loop, &supervisor->signals[i]);
    uv_signal_start(&supervisor->signals[i], on_stop_signal, stop_signals[i]);
  }
  bool ok = spawn(supervisor, command, error);
  if (!ok)
    uv_walk(&supervisor->loop, close_handle, NULL);
  uv_run(&supervisor->loop, UV_RUN_DEFAULT);
  uv_loop_close(&supervisor->loop);
  return ok;
}

/* Why the job ended, for when the ranks did not say. */
static void explain_exit(struct supervisor *supervisor) {
  bool started = supervisor->said.folder.text[0];
  struct error *error = &supervisor->said.error;
  if (error->code != CODE_OK)
    return;
  if (supervisor->stops > 0 && !started)
    error_set(error, CODE_STOPPED,
              "stopped on a signal before the first step; nothing was written");
  else if (supervisor->stops > 1)
    error_set(error, CODE_SYSTEM,
              "a second signal ended the run before it could stop in good order");
  else if (supervisor->exit_status == EXEC_FAILED && !started)
    error_set(error, CODE_SYSTEM,
              "cannot run mpirun; install Open MPI, or set TRAINMEM_MPIRUN to its path");
  else
    error_set(error, CODE_SYSTEM, "mpirun ended with %s %d before the run %s",
              supervisor->exit_signal ? "signal" : "status",
              supervisor->exit_signal ? supervisor->exit_signal : (int)supervisor->exit_status,
              started ? "was over: a rank was killed or crashed"
                      : "began; its own message is above");
}

static int conclude(struct supervisor *supervisor) {
  const char *folder = supervisor->said.folder.text;
  explain_exit(supervisor);
  json_t *result = folder[0] ? folder_abandon(folder, &supervisor->said.error) : NULL;
  int code = result ? console_result(&supervisor->console, result, folder)
                    : console_error(&supervisor->console, &supervisor->said.error);
  json_decref(result);
  return code;
}

int supervisor_run(const struct arguments *arguments, const struct supervision *options) {
  char *const *words = options->words;
  size_t word_count = options->word_count;
  bool local = options->local;
  struct supervisor supervisor = {.console = console_for(arguments)};
  struct error error;
  char self[PATH_MAX];
  char ranks[16];
  size_t self_size = sizeof self;
  text_format(ranks, sizeof ranks, "%d", arguments->ranks);
  /* Open MPI 5 otherwise complains of interfaces that ranks on one host would never use. */
  if (local && !mentions(words, word_count, "btl_tcp_if") && !getenv("OMPI_MCA_btl_tcp_if_exclude"))
    setenv("OMPI_MCA_btl_tcp_if_include", "lo", 0);
  char **command = build_command(arguments, self, ranks, words, word_count, local);
  bool ok = (!mentions(words, word_count, "-output-file") ||
             fail_input(&error, "--mpi-args: the ranks report to trainmem on their standard "
                                "output, so it cannot go to files; redirect trainmem's own")) &&
            (command || fail_memory(&error)) &&
            (uv_exepath(self, &self_size) == 0 ||
             fail_system(&error, "cannot find this program's own path")) &&
            launch(&supervisor, command, &error);
  free(command);
  return ok ? conclude(&supervisor) : console_error(&supervisor.console, &error);
}
