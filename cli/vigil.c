#include "cli/vigil.h"

#include <signal.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "cli/console.h"

enum { TICK_MS = 50, LONGEST_TURN_MS = 4 * TICK_MS };

static void on_stop_signal(uv_signal_t *handle, int number) {
  struct vigil *vigil = handle->loop->data;
  uint64_t now_ns = clock_now_ns();
  if (vigil->stops > 0 && (number == SIGUSR1 || now_ns - vigil->stop_ns < SIGNAL_ECHO_NS))
    return;
  vigil->stop_ns = now_ns;
  vigil->stops++;
}

/* Waking the loop is all that is wanted. */
static void on_tick(uv_timer_t *timer) {
  (void)timer;
}

bool vigil_open(struct vigil *vigil, struct error *error) {
  static const int numbers[COUNT_OF(vigil->signals)] = {SIGINT, SIGTERM, SIGUSR1};
  *vigil = (struct vigil){.turn_ns = clock_now_ns()};
  int status = uv_loop_init(&vigil->loop);
  if (status != 0)
    return fail_system(error, "cannot start mpirun: %s", uv_strerror(status));
  vigil->loop.data = vigil;
  uv_timer_init(&vigil->loop, &vigil->tick);
  uv_timer_start(&vigil->tick, on_tick, TICK_MS, TICK_MS);
  signal(SIGPIPE, SIG_IGN); /* a closed log must not end the run */
  for (size_t i = 0; i < COUNT_OF(numbers); i++) {
    uv_signal_init(&vigil->loop, &vigil->signals[i]);
    uv_signal_start(&vigil->signals[i], on_stop_signal, numbers[i]);
  }
  return true;
}

void vigil_turn(struct vigil *vigil) {
  uv_run(&vigil->loop, UV_RUN_ONCE);
  uint64_t now_ns = clock_now_ns();
  vigil->awake_ns += min_u64(now_ns - vigil->turn_ns, LONGEST_TURN_MS * NS_PER_MS);
  vigil->turn_ns = now_ns;
}

bool vigil_stop_requested(struct vigil *vigil) {
  uv_run(&vigil->loop, UV_RUN_NOWAIT);
  return vigil->stops > 0;
}

static void close_handle(uv_handle_t *handle, void *unused) {
  (void)unused;
  if (!uv_is_closing(handle))
    uv_close(handle, NULL);
}

void vigil_close(struct vigil *vigil) {
  uv_walk(&vigil->loop, close_handle, NULL);
  uv_run(&vigil->loop, UV_RUN_DEFAULT);
  uv_loop_close(&vigil->loop);
}
