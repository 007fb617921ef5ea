/* Consistency models, as a store buffer in front of a coherent cache. */
#ifndef COMM_STORES_H
#define COMM_STORES_H

#include "base/random.h"
#include "comm/coherence.h"

enum { STORES_DEPTH = 8 };

struct store {
  uint64_t line;
  struct patch patch;
  bool begun;
};

struct stores {
  struct coherence *node;
  enum consistency model;
  struct store buffer[STORES_DEPTH]; /* oldest first */
  int count;
};

void stores_start(struct stores *stores, struct coherence *node, enum consistency model);

/* False if the store must wait: the buffer is full, or the model allows no more. */
bool stores_add(struct stores *stores, uint64_t line, struct patch patch);

/* Retires the stores that are done, and begins those that the model allows. With `jitter` it holds
 * some back at random, which makes the rarer orders common. */
void stores_drain(struct stores *stores, struct random *jitter);

/* Whether the model lets a load of a line go to the cache now. */
bool stores_allow_load(const struct stores *stores, uint64_t line);
bool stores_are_empty(const struct stores *stores);

#endif
