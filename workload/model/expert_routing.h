/* Chooses which of a layer's experts a microbatch uses. Each token draws its experts by Zipf's
 * law, from the seed and the token's place in the run. Each layer has different popular experts. */
#pragma once

#include "base/arena.h"
#include "workload/data/zipf.h"
#include "workload/model/model.h"

struct routing {
  const struct shape *shape;
  struct zipf zipf;
  uint64_t seed, tokens;
  uint64_t *last_token; /* by expert: 1 + the last token that chose it, or 0 */
};

void routing_allocate(struct routing *routing, const struct shape *shape, uint64_t tokens,
                      uint64_t seed, double exponent, struct arena *arena);

/* Routes a microbatch through one of the model's layers. `sample` numbers the microbatch in the
 * whole run. */
void routing_choose(struct routing *routing, uint64_t layer, uint64_t sample);

/* Whether the last routing uses a tensor of its layer. A tensor of no expert is always used. */
bool routing_uses(const struct routing *routing, const struct tensor *tensor);
