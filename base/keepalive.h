/* A callback that a long-running function calls regularly, so that its caller can keep sending
 * heartbeats. */
#pragma once

struct keepalive {
  void (*beat)(void *context); /* may be NULL */
  void *context;
};

/* Long-running work should call this every few milliseconds. */
static inline void keepalive_call(struct keepalive keepalive) {
  if (keepalive.beat)
    keepalive.beat(keepalive.context);
}
