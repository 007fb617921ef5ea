/* Gives each loopback job a child process of its own, with a log and a deadline. */
#include "tests/support/loopback.h"

#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/invariant.h"
#include "base/numbers.h"
#include "tests/support/loopback_transport.h"

/* In real time. It ends a job that loops without ever calling the transport or sleeping. */
enum { WATCHDOG_MS = 240000 };

const char *const loopback_ending_names[] = {"crashed", "exited", "aborted", "killed",
                                             "deadlocked"};

static _Noreturn void run_in_child(const struct loopback_job *job,
                                   struct loopback_outcome *outcome) {
  static const int crash_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS};
  /* cmocka's handlers would go on with the next test in this process. */
  for (size_t i = 0; i < COUNT_OF(crash_signals); i++)
    signal(crash_signals[i], SIG_DFL);
  signal(SIGALRM, SIG_IGN); /* a rank's alarm would be for all ranks, and in real time */
  int log = open(LOOPBACK_LOG, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  dup2(log, STDOUT_FILENO);
  dup2(log, STDERR_FILENO);
  /* Loading hwloc's plugins and the real topology would take each rank longer than a small job
   * does. This also keeps hwloc from binding the whole process for one rank. */
  setenv("HWLOC_SYNTHETIC", "pu:1", 1);
  setenv("HWLOC_PLUGINS_PATH", "", 1);
  mallopt(M_ARENA_MAX, 1); /* only one thread runs at a time */
  loopback_simulate(job, outcome);
}

void *loopback_shared_memory(size_t bytes) {
  void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  INVARIANT(memory != MAP_FAILED);
  return memory;
}

struct loopback_outcome loopback_run(const struct loopback_job *job) {
  struct loopback_outcome *shared = loopback_shared_memory(sizeof *shared);
  int lifeline[2]; /* the child's end closes when the child ends */
  int status = pipe(lifeline);
  INVARIANT(status == 0);
  fflush(NULL);
  pid_t child = fork();
  INVARIANT(child >= 0);
  if (child == 0)
    run_in_child(job, shared);
  close(lifeline[1]);
  if (poll(&(struct pollfd){.fd = lifeline[0], .events = POLLIN}, 1, WATCHDOG_MS) == 0)
    kill(child, SIGKILL);
  close(lifeline[0]);
  waitpid(child, NULL, 0);
  struct loopback_outcome outcome = *shared;
  munmap(shared, sizeof *shared);
  return outcome;
}
