/* Pointer chasing. Each cache line of a buffer holds the address of another, in one cycle over them
 * all, so that no load can begin before the last has ended. Which line has which place in the cycle
 * is a formula, and so it is known where any number of loads must end. */
#ifndef MEMORY_HOST_POINTER_CHASE_H
#define MEMORY_HOST_POINTER_CHASE_H

#include <stdint.h>

#include "base/error.h"
#include "base/keepalive.h"

enum { CHASE_LINE_BYTES = 64 };

enum chase_order {
  CHASE_SEQUENTIAL,
  CHASE_STRIDED, /* through the buffer by strides, and then again from one line further on */
  CHASE_RANDOM,
  CHASE_ORDERS,
};
extern const char *const chase_order_names[CHASE_ORDERS + 1];

/* The caller sets the first five. */
struct chase {
  uint8_t *buffer;
  uint64_t lines;
  enum chase_order order;
  uint64_t stride_lines; /* if strided */
  uint64_t key;          /* if random */
  void *at;
  uint64_t loads; /* so far */
};

void chase_link(struct chase *chase, struct keepalive keepalive);

/* Goes on for at least this many loads and this long. Returns the nanoseconds for each load. */
double chase_time(struct chase *chase, uint64_t least_loads, uint64_t least_ns,
                  struct keepalive keepalive);

/* Fails unless the loads so far have led where they must. */
bool chase_verify(const struct chase *chase, struct error *error);

#endif
