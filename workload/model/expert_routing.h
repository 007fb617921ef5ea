/* Which of a layer's experts a microbatch uses. Each token draws its own, by Zipf's law, from the
 * seed and its place in the run; a layer's favourites differ from the next one's. */
#ifndef WORKLOAD_MODEL_EXPERT_ROUTING_H
#define WORKLOAD_MODEL_EXPERT_ROUTING_H

#include "base/arena.h"
#include "workload/data/zipf.h"
#include "workload/model/model.h"

struct routing {
  const struct shape *shape;
  struct zipf zipf;
  uint64_t seed, tokens;
  uint64_t *last_token; /* by expert: 1 + the last that chose it, or 0 */
};

void routing_allocate(struct routing *routing, const struct shape *shape, uint64_t tokens,
                      uint64_t seed, double exponent, struct arena *arena);

/* `sample` numbers the microbatch in the whole run. */
void routing_choose(struct routing *routing, uint64_t unit, uint64_t sample);

/* Of a tensor in the unit that was last chosen for. */
bool routing_uses(const struct routing *routing, const struct tensor *tensor);

#endif
