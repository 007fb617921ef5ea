#include "run/launch/event_loop.h"

#include <signal.h>

#include "base/numbers.h"
#include "base/stop_signal.h"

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
