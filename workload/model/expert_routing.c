#include "workload/model/expert_routing.h"

#include <string.h>

void routing_allocate(struct routing *routing, const struct shape *shape, uint64_t tokens,
                      uint64_t seed, double exponent, struct arena *arena) {
  *routing = (struct routing){.shape = shape, .seed = seed, .tokens = tokens};
  zipf_start(&routing->zipf, experts_held(&shape->experts), exponent);
  routing->last_token =
      arena_alloc(arena, experts_held(&shape->experts), sizeof *routing->last_token);
}

/* A token that draws an expert twice takes the next expert instead. */
void routing_choose(struct routing *routing, uint64_t layer, uint64_t sample) {
  const struct experts *experts = &routing->shape->experts;
  if (layer == 0 || layer > routing->shape->layers || !shape_has_experts(routing->shape, layer - 1))
    return;
  uint64_t key = random_key(routing->seed, PURPOSE_ROUTING, layer);
  struct random random = {random_at(key, sample), 0};
  uint64_t count = experts_held(experts);
  uint64_t unused = count;
  memset(routing->last_token, 0, count * sizeof *routing->last_token);
  for (uint64_t i = 0; i < routing->tokens * experts->per_token && unused > 0; i++) {
    uint64_t token = 1 + i / experts->per_token;
    uint64_t expert = (zipf_draw(&routing->zipf, &random) + key % count) % count;
    while (routing->last_token[expert] == token)
      expert = (expert + 1) % count;
    if (routing->last_token[expert] == 0)
      unused--;
    routing->last_token[expert] = token;
  }
}

bool routing_uses(const struct routing *routing, const struct tensor *tensor) {
  return tensor->expert == 0 || routing->last_token[tensor->expert - 1] > 0;
}
