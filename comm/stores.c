#include "comm/stores.h"

#include <string.h>

void stores_start(struct stores *stores, struct coherence *node, enum consistency model) {
  *stores = (struct stores){.node = node, .model = model};
}

bool stores_add(struct stores *stores, uint64_t line, struct patch patch) {
  if (stores->count == (stores->model == CONSISTENCY_SC ? 1 : STORES_DEPTH))
    return false;
  stores->buffer[stores->count++] = (struct store){.line = line, .patch = patch};
  return true;
}

static bool is_among_oldest(const struct stores *stores, int count, uint64_t line) {
  for (int i = 0; i < count; i++)
    if (stores->buffer[i].line == line)
      return true;
  return false;
}

static bool may_begin(const struct stores *stores, int at) {
  if (stores->model != CONSISTENCY_RELEASE)
    return at == 0;
  return !is_among_oldest(stores, at, stores->buffer[at].line);
}

void stores_drain(struct stores *stores, struct random *jitter) {
  for (int i = 0; i < stores->count;) {
    struct store *store = &stores->buffer[i];
    if (!store->begun && may_begin(stores, i) && (!jitter || random_below(jitter, 2) == 0))
      store->begun = coherence_write(stores->node, store->line, store->patch);
    if (store->begun && !coherence_is_busy(stores->node, store->line))
      memmove(store, store + 1, (size_t)(--stores->count - i) * sizeof *store);
    else
      i++;
  }
}

/* Only the port knows what a patch means, so a load cannot take its value from the buffer. */
bool stores_allow_load(const struct stores *stores, uint64_t line) {
  if (stores->model == CONSISTENCY_SC)
    return stores->count == 0;
  return !is_among_oldest(stores, stores->count, line);
}

bool stores_are_empty(const struct stores *stores) {
  return stores->count == 0;
}
