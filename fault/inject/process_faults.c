#include "fault/inject/process_faults.h"

#include <signal.h>
#include <unistd.h>

#include "base/clock.h"

enum { ORPHAN_CHECK_US = 100000 };

/* It stays until it is killed, or until there is no launcher left to kill it. */
static void hang(void) {
  for (pid_t launcher = getppid(); getppid() == launcher;)
    usleep(ORPHAN_CHECK_US);
}

void process_strike(const struct fault *fault, struct comm *comm) {
  if (fault->kind == FAULT_HANG)
    hang();
  if (fault->kind != FAULT_SLOW)
    raise(SIGKILL);
  for (uint64_t start_ns = clock_now_ns();
       clock_now_ns() - start_ns < fault->delay_ns && comm_ok(comm);) {
    comm_beat(comm);
    clock_back_off(clock_now_ns() - start_ns);
  }
}
