/* The consistency models, as a store buffer in front of a coherent cache. The model decides how
 * many stores may wait, in what order they begin, and which loads may pass them. */
#pragma once

#include "base/random.h"
#include "comm/coherence/coherence.h"

enum { STORE_BUFFER_DEPTH = 8 };

struct store {
  uint64_t line;
  struct patch patch;
  bool begun;
};

/* Set `node` and `model`, and zero the rest. */
struct store_buffer {
  struct coherence *node;
  enum consistency model;
  struct store buffer[STORE_BUFFER_DEPTH]; /* oldest first */
  int count;
};

/* Returns false if the store must wait, because the buffer holds as many as the model allows. */
bool store_buffer_add(struct store_buffer *stores, uint64_t line, struct patch patch);

/* Retires the stores that are done, and begins those that the model allows. With `jitter` it holds
 * some back at random, which makes the rarer orders common. */
void store_buffer_drain(struct store_buffer *stores, struct random *jitter);

/* Whether the model lets a load of a line go to the cache now. */
bool store_buffer_allows_load(const struct store_buffer *stores, uint64_t line);
