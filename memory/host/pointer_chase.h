/* Pointer chasing. Each cache line of a buffer holds the address of another, in one cycle over them
 * all, so that no load can begin before the last has ended. A formula gives the line at each place
 * in the cycle, so the line reached after any number of loads can be checked. */
#pragma once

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

/* The caller sets the members from `buffer` to `key`. */
struct chase {
  uint8_t *buffer;
  uint64_t lines;
  enum chase_order order;
  uint64_t stride_lines; /* if strided */
  uint64_t key;          /* if random */
  void *at;
  uint64_t loads; /* so far */
};

/* Writes the cycle of pointers into the buffer, and starts the chase at its first line. */
void chase_link(struct chase *chase, struct keepalive keepalive);

/* Chases for at least this many loads and this long. Returns the mean nanoseconds of a load. */
double chase_time(struct chase *chase, uint64_t least_loads, uint64_t least_ns,
                  struct keepalive keepalive);

/* Fails unless the loads so far have ended on the line that the formula gives. */
bool chase_verify(const struct chase *chase, struct error *error);
