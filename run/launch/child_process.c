#include "run/launch/child_process.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/stop_signal.h"

/* A wrapped child's command line is `trainmem WRAPPER_FLAG PARENT_PID SIGNAL COMMAND...`. */
#define WRAPPER_FLAG "--exec-child"

/* mpirun waits for ever for a host that it cannot reach, so SIGTERM may not be enough. */
#define KILL_AFTER_NS (3 * NS_PER_S)
/* A daemon that left the session may hold the pipes open. */
#define DRAIN_NS (500 * NS_PER_MS)
/* A killed rank takes a while to give back the memory that the next launch needs. */
#define LINGER_NS (60 * NS_PER_S)

enum { WAKEUP_MS = 50, LONGEST_TURN_MS = 4 * WAKEUP_MS };

/* A batch system may send SIGUSR1 many times, so SIGUSR1 never counts as a second request. */
static void on_stop_signal(uv_signal_t *handle, int number) {
  struct event_loop *loop = handle->loop->data;
  uint64_t now_ns = clock_now_ns();
  bool is_repeat = number == SIGUSR1 || now_ns - loop->last_request_ns < STOP_SIGNAL_REPEAT_NS;
  if (loop->stop_requests > 0 && is_repeat)
    return;
  loop->last_request_ns = now_ns;
  loop->stop_requests++;
}

/* The timer only makes uv_run() return, so that the caller can check its deadlines. */
static void on_wakeup(uv_timer_t *timer) {
  (void)timer;
}

bool event_loop_open(struct event_loop *loop, struct error *error) {
  static const int numbers[COUNT_OF(loop->signals)] = {SIGINT, SIGTERM, SIGUSR1};
  *loop = (struct event_loop){.last_turn_ns = clock_now_ns()};
  size_t self_size = sizeof loop->self.text;
  if (uv_exepath(loop->self.text, &self_size) != 0)
    return fail_system(error, "cannot find this program's own path");
  int status = uv_loop_init(&loop->loop);
  if (status != 0)
    return fail_system(error, "cannot start mpirun: %s", uv_strerror(status));
  loop->loop.data = loop;
  uv_timer_init(&loop->loop, &loop->wakeup);
  uv_timer_start(&loop->wakeup, on_wakeup, WAKEUP_MS, WAKEUP_MS);
  signal(SIGPIPE, SIG_IGN); /* a closed log must not end the run */
  for (size_t i = 0; i < COUNT_OF(numbers); i++) {
    uv_signal_init(&loop->loop, &loop->signals[i]);
    uv_signal_start(&loop->signals[i], on_stop_signal, numbers[i]);
  }
  return true;
}

void event_loop_turn(struct event_loop *loop) {
  uv_run(&loop->loop, UV_RUN_ONCE);
  uint64_t now_ns = clock_now_ns();
  loop->awake_ns += min_u64(now_ns - loop->last_turn_ns, LONGEST_TURN_MS * NS_PER_MS);
  loop->last_turn_ns = now_ns;
}

bool event_loop_stop_requested(struct event_loop *loop) {
  uv_run(&loop->loop, UV_RUN_NOWAIT);
  return loop->stop_requests > 0;
}

static void close_handle(uv_handle_t *handle, void *unused) {
  (void)unused;
  if (!uv_is_closing(handle))
    uv_close(handle, NULL);
}

void event_loop_close(struct event_loop *loop) {
  uv_walk(&loop->loop, close_handle, NULL);
  uv_run(&loop->loop, UV_RUN_DEFAULT);
  uv_loop_close(&loop->loop);
}

static void deliver_line(struct child_stream *stream) {
  const struct child_options *options = &stream->child->options;
  stream->line[stream->length] = '\0';
  stream->length = 0;
  options->on_line(options->context, stream->line);
}

static void on_allocate(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
  struct child *child = handle->data;
  (void)suggested;
  *buffer = (uv_buf_t){child->read_buffer, sizeof child->read_buffer};
}

/* A line that is too long for its buffer is delivered in pieces. */
static void on_read(uv_stream_t *handle, ssize_t bytes, const uv_buf_t *buffer) {
  struct child_stream *stream = (struct child_stream *)handle;
  for (ssize_t i = 0; i < bytes; i++) {
    char c = buffer->base[i];
    if (c != '\n' && c != '\0') /* Open MPI 5 ends some messages with a NUL */
      stream->line[stream->length++] = c;
    if (c == '\n' || stream->length == CHILD_LINE_BYTES - 1)
      deliver_line(stream);
  }
  if (bytes >= 0)
    return;
  if (stream->length > 0)
    deliver_line(stream);
  uv_read_stop(handle);
  stream->child->open_streams--;
}

static void on_process_exit(uv_process_t *process, int64_t status, int signal_number) {
  struct child *child = process->data;
  child->exited = true;
  child->exited_ns = child->loop->awake_ns;
  child->status = (int)status;
  child->signal = signal_number;
}

static void on_closed(uv_handle_t *handle) {
  struct child *child = handle->data;
  child->open_handles--;
}

static void close_handles(struct child *child) {
  child->closing = true;
  uv_close((uv_handle_t *)&child->process, on_closed);
  for (int i = 0; i < 2; i++)
    uv_close((uv_handle_t *)&child->streams[i].pipe, on_closed);
}

void child_exec_if_wrapper(int count, char **words) {
  if (count < 5 || strcmp(words[1], WRAPPER_FLAG) != 0)
    return;
  prctl(PR_SET_PDEATHSIG, strtol(words[3], NULL, 10));
  if (getppid() != strtol(words[2], NULL, 10)) /* the parent died before the signal was set */
    _exit(CODE_STOPPED);
  execvp(words[4], words + 4);
  fprintf(stderr, "cannot run %s: %s\n", words[4], strerror(errno));
  _exit(CHILD_EXEC_FAILED);
}

static void add_wrapper(struct argv *words, const char *self, int orphan_signal) {
  argv_add_pair(words, self, WRAPPER_FLAG);
  argv_add_format(words, "%d", (int)getpid());
  argv_add_format(words, "%d", orphan_signal);
}

pid_t child_start_unwatched(const struct argv *arguments, int orphan_signal) {
  struct path self;
  size_t self_size = sizeof self.text;
  if (uv_exepath(self.text, &self_size) != 0)
    return -1;
  struct argv words = {0};
  add_wrapper(&words, self.text, orphan_signal);
  argv_add(&words, self.text);
  argv_add_all(&words, arguments);
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&actions);
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
    posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  pid_t pid = -1;
  int status = posix_spawn(&pid, self.text, &actions, &attributes, words.items, environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  argv_free(&words);
  return status == 0 ? pid : -1;
}

static bool spawn(struct child *child, char **words, struct error *error) {
  uv_loop_t *loop = &child->loop->loop;
  int first_piped = child->options.discard_stdout ? 1 : 0;
  uv_stdio_container_t stdio[3] = {{.flags = UV_IGNORE}, {.flags = UV_IGNORE}};
  for (int i = 0; i < 2; i++) {
    uv_pipe_t *pipe = &child->streams[i].pipe;
    uv_pipe_init(loop, pipe, 0);
    pipe->data = child->streams[i].child = child;
    if (i >= first_piped)
      stdio[1 + i] = (uv_stdio_container_t){UV_CREATE_PIPE | UV_WRITABLE_PIPE,
                                            {.stream = (uv_stream_t *)pipe}};
  }
  uv_process_options_t options = {.exit_cb = on_process_exit,
                                  .file = words[0],
                                  .args = words,
                                  .flags = UV_PROCESS_DETACHED,
                                  .stdio_count = 3,
                                  .stdio = stdio};
  int status = uv_spawn(loop, &child->process, &options);
  child->process.data = child;
  child->open_handles = 3;
  if (status != 0) {
    close_handles(child);
    while (child->open_handles > 0)
      event_loop_turn(child->loop);
    return fail_system(error, "cannot start %s: %s", words[0], uv_strerror(status));
  }
  for (int i = first_piped; i < 2; i++)
    if (uv_read_start((uv_stream_t *)&child->streams[i].pipe, on_allocate, on_read) == 0)
      child->open_streams++;
  return true;
}

bool child_start(struct child *child, struct event_loop *loop, const struct argv *command,
                 const struct child_options *options, struct error *error) {
  struct argv words = {0};
  *child = (struct child){.loop = loop, .options = *options, .started_ns = loop->awake_ns};
  if (options->orphan_signal)
    add_wrapper(&words, loop->self.text, options->orphan_signal);
  argv_add_all(&words, command);
  bool ok = spawn(child, words.items, error);
  argv_free(&words);
  return ok;
}

void child_signal(struct child *child, int number) {
  if (!child->exited)
    uv_process_kill(&child->process, number);
}

void child_end(struct child *child) {
  if (child->ending)
    return;
  child->ending = true;
  child->ending_ns = child->loop->awake_ns;
  child_signal(child, SIGTERM);
}

/* A zombie does not count: it holds no memory, and its new parent may never reap it. */
static bool is_running(pid_t pid) {
  char line[512];
  text_format(line, sizeof line, "/proc/%d/stat", (int)pid);
  FILE *file = fopen(line, "re");
  const char *name_end = file && fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
  if (file)
    fclose(file);
  return name_end && name_end[1] && name_end[2] != 'Z';
}

/* Counts the processes of the child's session for which `test` is true. mpirun gives each rank and
 * each ssh a process group of its own, but they stay in mpirun's session, and a session's number
 * cannot be reused while any member lives. */
static int count_in_session(const struct child *child, bool (*test)(const struct child *, pid_t)) {
  int count = 0;
  DIR *listing = opendir("/proc");
  if (!listing)
    return 0;
  for (const struct dirent *entry = NULL; (entry = readdir(listing));) {
    pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
    if (pid > 0 && getsid(pid) == child->process.pid && test(child, pid))
      count++;
  }
  closedir(listing);
  return count;
}

static bool kill_and_check_running(const struct child *child, pid_t pid) {
  (void)child;
  return kill(pid, SIGKILL) == 0 && is_running(pid);
}

static bool runs_this_program(const struct child *child, pid_t pid) {
  char link[64];
  struct path target = {""};
  text_format(link, sizeof link, "/proc/%d/exe", (int)pid);
  return readlink(link, target.text, sizeof target.text - 1) > 0 &&
         strcmp(target.text, child->loop->self.text) == 0;
}

int child_count_ranks(const struct child *child) {
  return count_in_session(child, runs_this_program);
}

bool child_poll(struct child *child) {
  const struct child_options *options = &child->options;
  uint64_t now_ns = child->loop->awake_ns;
  int stop_requests = options->on_turn ? 0 : child->loop->stop_requests;
  bool overdue = options->timeout_ns && now_ns - child->started_ns > options->timeout_ns;
  if (options->on_turn)
    options->on_turn(options->context);
  if (!child->exited && (stop_requests > 0 || overdue))
    child_end(child);
  if (stop_requests > 1 || (child->ending && now_ns - child->ending_ns > KILL_AFTER_NS))
    child_signal(child, SIGKILL);
  if (child->exited && !child->closing) {
    uint64_t waited_ns = now_ns - child->exited_ns;
    int survivors = count_in_session(child, kill_and_check_running);
    bool lingering = survivors > 0 && waited_ns < LINGER_NS;
    if (!lingering && (child->open_streams == 0 || waited_ns > DRAIN_NS))
      close_handles(child);
  }
  return child->open_handles > 0;
}

bool child_run(struct child *child, struct event_loop *loop, const struct argv *command,
               const struct child_options *options, struct error *error) {
  if (!child_start(child, loop, command, options, error))
    return false;
  do
    event_loop_turn(loop);
  while (child_poll(child));
  return true;
}
