#include "base/stop_signal.h"

#include <signal.h>
#include <stddef.h>

static _Atomic uint64_t first_signal_ns;

static void on_signal(int number) {
  uint64_t now = clock_now_ns();
  if (!first_signal_ns) {
    first_signal_ns = now;
  } else if (number != SIGUSR1 && now - first_signal_ns > STOP_SIGNAL_REPEAT_NS) {
    signal(number, SIG_DFL);
    raise(number);
  }
}

void stop_signal_catch(void) {
  struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
  sigaction(SIGUSR1, &action, NULL);
  sigaction(SIGINT, &action, NULL);
  sigaction(SIGTERM, &action, NULL);
}

bool stop_signal_received(void) {
  return first_signal_ns != 0;
}
