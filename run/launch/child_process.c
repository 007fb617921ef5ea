#include "run/launch/child_process.h"

#include <dirent.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/files.h"
#include "base/text.h"

/* mpirun waits for ever for a host that it cannot reach, so SIGTERM may not be enough. */
#define KILL_AFTER_NS (3 * NS_PER_S)
/* A daemon that left the session may hold the pipes open. */
#define DRAIN_NS (500 * NS_PER_MS)
/* A killed rank takes a while to give back the memory that the next launch needs. */
#define LINGER_NS (60 * NS_PER_S)

/* Open MPI 5 ends some of its messages with a NUL, which would hide the line after them. */
static size_t drop_nuls(char *text, size_t length) {
  size_t kept = 0;
  for (size_t i = 0; i < length; i++)
    if (text[i])
      text[kept++] = text[i];
  return kept;
}

static void take_lines(struct child_stream *stream, bool at_end) {
  const struct child *child = stream->child;
  char *line = stream->text;
  char *end = stream->text + stream->length;
  while (line < end) {
    char *newline = memchr(line, '\n', (size_t)(end - line));
    if (!newline && !at_end && (line > stream->text || stream->length < CHILD_LINE_BYTES - 1))
      break;
    newline = newline ? newline : end;
    *newline = '\0';
    child->listener(child->context, line);
    line = newline < end ? newline + 1 : end;
  }
  stream->length = (size_t)(end - line);
  memmove(stream->text, line, stream->length);
}

static void on_allocate(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
  struct child_stream *stream = (struct child_stream *)handle;
  (void)suggested;
  *buffer = (uv_buf_t){stream->text + stream->length, CHILD_LINE_BYTES - 1 - stream->length};
}

static void on_read(uv_stream_t *handle, ssize_t bytes, const uv_buf_t *buffer) {
  struct child_stream *stream = (struct child_stream *)handle;
  stream->length += bytes > 0 ? drop_nuls(buffer->base, (size_t)bytes) : 0;
  take_lines(stream, bytes < 0);
  if (bytes < 0) {
    uv_read_stop(handle);
    stream->child->open_streams--;
  }
}

static void on_process_exit(uv_process_t *process, int64_t status, int signal_number) {
  struct child *child = process->data;
  child->exited = true;
  child->exited_ns = child->event_loop->awake_ns;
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

bool child_start(struct child *child, struct event_loop *event_loop, const struct argv *command,
                 child_listener *listener, void *context, struct error *error) {
  if (command->failed)
    return fail_memory(error);
  *child = (struct child){
      .event_loop = event_loop, .listener = listener, .context = context, .open_handles = 3};
  uv_stdio_container_t stdio[3] = {{.flags = UV_IGNORE}};
  for (int i = 0; i < 2; i++) {
    uv_pipe_t *pipe = &child->streams[i].pipe;
    uv_pipe_init(&event_loop->loop, pipe, 0);
    pipe->data = child->streams[i].child = child;
    stdio[1 + i] =
        (uv_stdio_container_t){UV_CREATE_PIPE | UV_WRITABLE_PIPE, {.stream = (uv_stream_t *)pipe}};
  }
  uv_process_options_t options = {.exit_cb = on_process_exit,
                                  .file = command->items[0],
                                  .args = command->items,
                                  .flags = UV_PROCESS_DETACHED,
                                  .stdio_count = 3,
                                  .stdio = stdio};
  int status = uv_spawn(&event_loop->loop, &child->process, &options);
  child->process.data = child;
  if (status != 0) {
    for (close_handles(child); child->open_handles > 0;)
      event_loop_turn(event_loop);
    return fail_system(error, "cannot start mpirun: %s", uv_strerror(status));
  }
  for (int i = 0; i < 2; i++)
    child->open_streams +=
        uv_read_start((uv_stream_t *)&child->streams[i].pipe, on_allocate, on_read) == 0;
  return true;
}

void child_signal(struct child *child, int number) {
  if (!child->exited)
    uv_process_kill(&child->process, number);
}

void child_end(struct child *child) {
  if (child->ending)
    return;
  child->ending = true;
  child->ending_ns = child->event_loop->awake_ns;
  child_signal(child, SIGTERM);
}

/* A zombie holds nothing, and its new parent may never collect it. */
static bool is_running(pid_t pid) {
  char line[512];
  text_format(line, sizeof line, "/proc/%d/stat", (int)pid);
  FILE *file = fopen(line, "re");
  const char *name_end = file && fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
  if (file)
    fclose(file);
  return name_end && name_end[1] && name_end[2] != 'Z';
}

typedef bool member_test(pid_t pid, const char *program);

/* mpirun gives each rank and each ssh a process group of its own, but they stay in its session,
 * whose number cannot be used again while any of them lives. */
static int count_members(const struct child *child, member_test *test, const char *program) {
  int count = 0;
  DIR *listing = opendir("/proc");
  for (const struct dirent *entry = NULL; listing && (entry = readdir(listing));) {
    pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
    count += pid > 0 && getsid(pid) == child->process.pid && test(pid, program);
  }
  if (listing)
    closedir(listing);
  return count;
}

static bool outlives_kill(pid_t pid, const char *unused) {
  (void)unused;
  return kill(pid, SIGKILL) == 0 && is_running(pid);
}

static bool runs_program(pid_t pid, const char *program) {
  char link[64];
  struct path target = {""};
  text_format(link, sizeof link, "/proc/%d/exe", (int)pid);
  return readlink(link, target.text, sizeof target.text - 1) > 0 &&
         strcmp(target.text, program) == 0;
}

int child_count_running(const struct child *child, const char *program) {
  return count_members(child, runs_program, program);
}

bool child_tend(struct child *child) {
  uint64_t now_ns = child->event_loop->awake_ns;
  if (child->ending && now_ns - child->ending_ns > KILL_AFTER_NS)
    child_signal(child, SIGKILL);
  if (child->exited && !child->closing) {
    uint64_t waited_ns = now_ns - child->exited_ns;
    bool lingering = count_members(child, outlives_kill, NULL) > 0 && waited_ns < LINGER_NS;
    if (!lingering && (child->open_streams == 0 || waited_ns > DRAIN_NS))
      close_handles(child);
  }
  return child->open_handles > 0;
}
