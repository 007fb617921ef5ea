#include "comm/coherence/store_buffer.h"

#include <string.h>

bool store_buffer_add(struct store_buffer *stores, uint64_t line, struct patch patch) {
  if (stores->count == (stores->model == CONSISTENCY_SC ? 1 : STORE_BUFFER_DEPTH))
    return false;
  stores->buffer[stores->count++] = (struct store){.line = line, .patch = patch};
  return true;
}

static bool is_among_oldest(const struct store_buffer *stores, int count, uint64_t line) {
  for (int i = 0; i < count; i++)
    if (stores->buffer[i].line == line)
      return true;
  return false;
}

static bool may_begin(const struct store_buffer *stores, int at) {
  if (stores->model != CONSISTENCY_RELEASE)
    return at == 0;
  return !is_among_oldest(stores, at, stores->buffer[at].line);
}

void store_buffer_drain(struct store_buffer *stores, struct random *jitter) {
  for (int i = 0; i < stores->count;) {
    struct store *store = &stores->buffer[i];
    if (!store->begun && may_begin(stores, i) && (!jitter || random_below(jitter, 2) == 0))
      store->begun = coherence_write(stores->node, store->line, store->patch);
    if (store->begun && !coherence_is_busy(stores->node, store->line)) {
      stores->count--;
      memmove(store, store + 1, (size_t)(stores->count - i) * sizeof *store);
    } else {
      i++;
    }
  }
}

/* Only the port knows what a patch means, so a load cannot take its value from the buffer. */
bool store_buffer_allows_load(const struct store_buffer *stores, uint64_t line) {
  if (stores->model == CONSISTENCY_SC)
    return stores->count == 0;
  return !is_among_oldest(stores, stores->count, line);
}
