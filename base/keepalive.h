/* How long work lets its caller keep up with something else, such as heartbeats. */
#ifndef BASE_KEEPALIVE_H
#define BASE_KEEPALIVE_H

struct keepalive {
  void (*beat)(void *context); /* may be NULL */
  void *context;
};

/* Call it every few milliseconds. */
static inline void keepalive_call(struct keepalive keepalive) {
  if (keepalive.beat)
    keepalive.beat(keepalive.context);
}

#endif
