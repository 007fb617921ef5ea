#include "run/launch/mpi_tool.h"

#include <stdlib.h>
#include <string.h>

#include "base/heap.h"
#include "base/text.h"
#include "report/export/result_common.h"
#include "run/launch/launch.h"
#include "run/rank/rank_process.h"

/* A result travels as lines of "@COMMAND+ PIECE", and a last line of "@COMMAND PIECE". */
enum { RESULT_PIECE_BYTES = 2048, TIMEOUT_S = 30 };

static void send_result(const char *command, const json_t *result) {
  char *text = heap_check(json_dumps(result, JSON_STYLE | JSON_COMPACT | JSON_ENSURE_ASCII));
  for (size_t at = 0, length = strlen(text); at < length; at += RESULT_PIECE_BYTES)
    printf("@%s%s %.*s\n", command, at + RESULT_PIECE_BYTES < length ? "+" : "", RESULT_PIECE_BYTES,
           text + at);
  free(text);
}

static bool fail_without_result(const struct mpi_tool *tool, const struct launch *launch,
                                struct error *error) {
  if (launch->loop->stop_requests > 0)
    error_set(error, CODE_STOPPED, "stopped on a signal before %s had ended", tool->subject);
  else if (launch->aborted || launch->output.why[0])
    error_set(error, CODE_SYSTEM, "%s", launch->loss.why);
  else if (launch->result_complete)
    error_set(error, CODE_SYSTEM, "mpirun garbled the result; do not ask it to format output");
  else
    error_set(error, CODE_SYSTEM, "mpirun ended with status %d before %s had%s",
              launch->child.status, tool->subject,
              launch_reached_mpi(launch) ? " ended" : " begun; TRAINMEM_MPIRUN can name another");
  return false;
}

static bool launch_for_result(const struct mpi_tool *tool, struct launch *launch,
                              const struct argv *words, json_t **result, struct error *error) {
  char *text = NULL;
  size_t length = 0;
  launch->result = heap_check(open_memstream(&text, &length));
  bool ok = launch_run(launch, words, error) && launch_check_reports(launch, error);
  heap_close_stream(launch->result);
  if (ok && launch->result_complete)
    *result = json_loads(text, JSON_DISABLE_EOF_CHECK, NULL);
  free(text);
  return ok && (*result || fail_without_result(tool, launch, error));
}

static int show_result(const struct mpi_tool *tool, const struct arguments *arguments,
                       json_t *result) {
  struct error error = {CODE_OK, ""};
  if (!tool->finish(arguments, result, &error)) {
    result_set_failure(result, &error);
    fprintf(stderr, "trainmem: %s\n", error.message);
  }
  if (arguments->flags & FLAG_JSON)
    console_json(result);
  else
    tool->print(arguments, result);
  return error.code;
}

bool mpi_tool_open_local(struct mpirun *mpirun, int ranks, struct error *error) {
  char mpi_args[48];
  text_format(mpi_args, sizeof mpi_args, "--host localhost:%d", ranks);
  bool ok = mpirun_open(mpirun, mpi_args, error);
  mpirun->local = true;
  return ok;
}

int mpi_tool_launch(const struct mpi_tool *tool, const struct arguments *arguments,
                    const struct mpirun *mpirun, int ranks, const struct argv *words) {
  struct console console = arguments_console(arguments);
  struct event_loop loop;
  struct error error;
  if (!event_loop_open(&loop, &error))
    return console_error(&console, &error);
  struct launch launch = {.loop = &loop,
                          .console = &console,
                          .mpirun = mpirun,
                          .ranks = ranks,
                          .start_within_ns = LAUNCH_START_WITHIN_NS};
  text_format(launch.result_mark, sizeof launch.result_mark, "@%s", arguments->command);
  struct argv command = {0};
  json_t *result = NULL;
  argv_add(&command, arguments->command);
  argv_add_all(&command, words);
  bool ok = launch_for_result(tool, &launch, &command, &result, &error);
  argv_free(&command);
  event_loop_close(&loop);
  int code = ok ? show_result(tool, arguments, result) : console_error(&console, &error);
  json_decref(result);
  return code;
}

struct tool_rank {
  const struct mpi_tool *tool;
  json_t *result;
};

static bool work(struct rank_process *process, struct error *error) {
  struct tool_rank *rank = process->context;
  struct comm *world = &process->world;
  comm_set_timeout(world, TIMEOUT_S * NS_PER_S);
  bool ok = mpirun_check_launch(process->arguments, world->ranks, error);
  if (!comm_agree(world, ok, error))
    return false;
  return rank->tool->work(process->arguments, &process->console, world, &rank->result, error);
}

static int report(struct rank_process *process) {
  const struct tool_rank *rank = process->context;
  if (!process->console.relayed)
    return show_result(rank->tool, process->arguments, rank->result);
  send_result(process->arguments->command, rank->result);
  return CODE_OK;
}

int mpi_tool_rank_main(const struct mpi_tool *tool, const struct arguments *arguments) {
  static const struct rank_program program = {
      .alive_interval_ns = NS_PER_S, .work = work, .report = report};
  struct tool_rank rank = {.tool = tool};
  struct rank_process process = {.arguments = arguments, .program = &program, .context = &rank};
  int code = rank_process_run(&process, comm_launcher_transport());
  json_decref(rank.result);
  return code;
}
