/* How long work lets its caller keep up with something else, such as heartbeats. */
#ifndef BASE_PULSE_H
#define BASE_PULSE_H

struct pulse {
  void (*beat)(void *context); /* may be NULL */
  void *context;
};

/* Call it every few milliseconds. */
static inline void pulse_beat(struct pulse pulse) {
  if (pulse.beat)
    pulse.beat(pulse.context);
}

#endif
