/* Starting the real program from a test. Everything runs under `timeout`. */
#pragma once

#include <sys/types.h>

#include "tests/support/support.h"

#define TRAINMEM "'" BUILD_DIR "/trainmem'"
/* With a temporary folder of its own, since Open MPI 4.1's jobs trip over each other in a shared
 * one. */
#define PLAIN_MPIRUN                                                                               \
  "env TMPDIR=\"$PWD\" '" MPIRUN                                                                   \
  "' --allow-run-as-root --oversubscribe --mca odls_base_sigkill_timeout 0"

/* Of `compute=stream steps=3`, on any machine. */
#define STREAM_DIGEST "0d8e370b38e89eca"

/* Another build for the jobs and plans below to use, quoted for a shell. */
void launch_use(const char *program);

struct process {
  pid_t pid; /* of `timeout`, which passes signals on */
  int serial;
  char command[4096];
};

struct exit {
  int code;
  const char *command, *out, *err;
};

/* The format gives a shell command. */
struct process start(const char *format, ...) PRINTF_LIKE(1);
struct exit finish(struct process process);
#define shell(...) finish(start(__VA_ARGS__))

#define assert_exit(exit, expected)                                                                \
  check((exit).code == (expected), "%s\nexited with %d, not %d:\n%.400s\n%s", (exit).command,      \
        (exit).code, expected, (exit).out, (exit).err)

/* A finished `trainmem run`, in an output folder of its own. */
struct run {
  struct exit exit;
  struct path folder;
  json_t *result;
};

/* One rank runs without MPI. Checks what must hold of any run: the printed result is the saved one
 * and gives the exit code, and the ledger balances. */
struct run run_job(int ranks, const char *format, ...) PRINTF_LIKE(2);
json_t *plan_job(int ranks, const char *arguments);

/* The first line of events.jsonl of this kind, which must be there. */
const json_t *first_event(const struct run *run, const char *kind);

json_t *run_lines(const struct run *run, const char *file);
const char *digest_of(const struct run *run);
uint64_t count_of(const struct run *run, const char *path);
void assert_ledger_balances(const char *folder);

/* Waits until a live run has finished a step, then returns the process id of one of its ranks. */
pid_t await_rank(const char *folder, int rank);

/* Waits until a live run's events.jsonl has these words. */
void await_event(const char *folder, const char *words);

/* Waits until a process is in one of the given states of /proc/PID/stat; "X" is also for gone. */
void await_state(pid_t pid, const char *states);

/* Runs a job under a supervisor, and meanwhile kills ranks from outside, each drawn at random and
 * at a random time up to `most_gap_ms` after the last. `kills` says how many to try, and gets how
 * many there were. */
struct run run_with_kills(int ranks, const char *arguments, int most_gap_ms, struct random *random,
                          int *kills);

/* The same command again, with --resume, on the folder of an earlier run. */
struct run resume_job(const struct run *earlier, int ranks, const char *format, ...) PRINTF_LIKE(3);

/* The step in which each fault struck, by its id. */
json_t *struck_faults(const struct run *run);

/* What must hold of a run that recovered, however often: the digest of the run without faults, a
 * line for each step, and no byte counted twice. */
void assert_recovered(const struct run *run, const struct run *clean);

int occurrences(const char *text, const char *words);
