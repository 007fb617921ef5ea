#include "run/launch/event_loop.h"

#include <signal.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "report/text/console.h"

enum { TICK_MS = 50, LONGEST_TURN_MS = 4 * TICK_MS };

static void on_stop_signal(uv_signal_t *handle, int number) {
  struct event_loop *event_loop = handle->loop->data;
  uint64_t now_ns = clock_now_ns();
  if (event_loop->stops > 0 && (number == SIGUSR1 || now_ns - event_loop->stop_ns < SIGNAL_ECHO_NS))
    return;
  event_loop->stop_ns = now_ns;
  event_loop->stops++;
}

/* Waking the loop is all that is wanted. */
static void on_tick(uv_timer_t *timer) {
  (void)timer;
}

bool event_loop_open(struct event_loop *event_loop, struct error *error) {
  static const int numbers[COUNT_OF(event_loop->signals)] = {SIGINT, SIGTERM, SIGUSR1};
  *event_loop = (struct event_loop){.turn_ns = clock_now_ns()};
  int status = uv_loop_init(&event_loop->loop);
  if (status != 0)
    return fail_system(error, "cannot start mpirun: %s", uv_strerror(status));
  event_loop->loop.data = event_loop;
  uv_timer_init(&event_loop->loop, &event_loop->tick);
  uv_timer_start(&event_loop->tick, on_tick, TICK_MS, TICK_MS);
  signal(SIGPIPE, SIG_IGN); /* a closed log must not end the run */
  for (size_t i = 0; i < COUNT_OF(numbers); i++) {
    uv_signal_init(&event_loop->loop, &event_loop->signals[i]);
    uv_signal_start(&event_loop->signals[i], on_stop_signal, numbers[i]);
  }
  return true;
}

void event_loop_turn(struct event_loop *event_loop) {
  uv_run(&event_loop->loop, UV_RUN_ONCE);
  uint64_t now_ns = clock_now_ns();
  event_loop->awake_ns += min_u64(now_ns - event_loop->turn_ns, LONGEST_TURN_MS * NS_PER_MS);
  event_loop->turn_ns = now_ns;
}

bool event_loop_stop_requested(struct event_loop *event_loop) {
  uv_run(&event_loop->loop, UV_RUN_NOWAIT);
  return event_loop->stops > 0;
}

static void close_handle(uv_handle_t *handle, void *unused) {
  (void)unused;
  if (!uv_is_closing(handle))
    uv_close(handle, NULL);
}

void event_loop_close(struct event_loop *event_loop) {
  uv_walk(&event_loop->loop, close_handle, NULL);
  uv_run(&event_loop->loop, UV_RUN_DEFAULT);
  uv_loop_close(&event_loop->loop);
}
