#include "workload/model/shape.h"

#include <stddef.h>

#include "base/numbers.h"

const char *shape_model_type(const struct shape *shape) {
  return shape->architecture->model_type;
}

bool shape_is_embedding(const struct shape *shape) {
  return shape->architecture->table_only;
}

bool shape_has_experts(const struct shape *shape, uint64_t layer) {
  const struct experts *experts = &shape->experts;
  return experts->count > 0 && layer >= experts->first_layer && (layer + 1) % experts->every == 0 &&
         !(layer < SHAPE_MAX_LISTED && experts->dense[layer]);
}

static void scale_widths(struct shape *shape, uint64_t times, uint64_t over) {
  uint64_t *widths[] = {&shape->hidden, &shape->intermediate, &shape->experts.intermediate,
                        &shape->latent.q_rank, &shape->latent.kv_rank};
  for (size_t i = 0; i < COUNT_OF(widths); i++)
    *widths[i] = divide_up(*widths[i] * times, over);
}

bool shape_widen(struct shape *shape) {
  uint64_t widest = max_u64(max_u64(shape->hidden, shape->intermediate),
                            max_u64(shape->heads * shape->head_dim, shape->experts.intermediate));
  if (2 * widest > SHAPE_MAX_WIDTH)
    return false;
  shape->heads *= 2;
  shape->kv_heads *= 2;
  scale_widths(shape, 2, 1);
  return true;
}

/* Halves the heads until one is left, and then the size of that head. */
bool shape_narrow(struct shape *shape) {
  if (shape->heads > 1) {
    uint64_t heads = divide_up(shape->heads, 2);
    scale_widths(shape, heads, shape->heads);
    shape->kv_heads = divide_up(shape->kv_heads * heads, shape->heads);
    shape->heads = heads;
    while (heads % shape->kv_heads != 0)
      shape->kv_heads--;
    return true;
  }
  if (shape->head_dim % 4 != 0 || shape->head_dim <= 8)
    return false;
  shape->head_dim /= 2;
  shape->latent.rope_dim /= 2;
  shape->latent.value_dim = divide_up(shape->latent.value_dim, 2);
  scale_widths(shape, 1, 2);
  return true;
}

size_t shape_split_dimensions(struct shape *shape, struct split_dimension list[SHAPE_MAX_SPLIT]) {
  const struct split_dimension all[] = {{"attention heads", &shape->heads},
                                        {"key and value heads", &shape->kv_heads},
                                        {"MLP columns", &shape->intermediate},
                                        {"columns of an expert", &shape->experts.intermediate}};
  _Static_assert(COUNT_OF(all) <= SHAPE_MAX_SPLIT, "the list must have room for all");
  size_t count = 0;
  for (size_t i = 0; i < COUNT_OF(all); i++)
    if (*all[i].size > 0)
      list[count++] = all[i];
  return count;
}
