#include "workload/model/shape.h"

#include <stddef.h>

#include "base/numbers.h"

const char *shape_model_type(const struct shape *shape) {
  return shape->architecture->model_type;
}

bool shape_is_embedding(const struct shape *shape) {
  return shape->architecture->table_only;
}

bool layer_set_has(const struct layer_set *set, uint64_t layer) {
  if (layer < SHAPE_MAX_LISTED && set->listed[layer] != LISTING_NONE)
    return set->listed[layer] == LISTING_IN;
  return set->every > 0 && layer >= set->first && (layer + 1) % set->every == 0;
}

bool shape_has_experts(const struct shape *shape, uint64_t layer) {
  return shape->experts.count > 0 && layer_set_has(&shape->experts.layers, layer);
}

bool shape_has_linear_attention(const struct shape *shape, uint64_t layer) {
  return shape->linear.key_heads > 0 && !layer_set_has(&shape->linear.full_layers, layer);
}

static void scale_widths(struct shape *shape, uint64_t times, uint64_t over) {
  uint64_t *widths[] = {&shape->hidden,
                        &shape->embedding_width,
                        &shape->intermediate,
                        &shape->experts.intermediate,
                        &shape->experts.shared_intermediate,
                        &shape->latent.q_rank,
                        &shape->latent.kv_rank};
  for (size_t i = 0; i < COUNT_OF(widths); i++)
    *widths[i] = divide_up(*widths[i] * times, over);
}

/* Keeps the number of value heads for each key head. */
static void scale_linear_heads(struct linear_attention *linear, uint64_t times, uint64_t over) {
  if (linear->key_heads == 0)
    return;
  uint64_t group = linear->value_heads / linear->key_heads;
  linear->key_heads = divide_up(linear->key_heads * times, over);
  linear->value_heads = group * linear->key_heads;
}

bool shape_widen(struct shape *shape) {
  const uint64_t widths[] = {shape->hidden,
                             shape->embedding_width,
                             shape->intermediate,
                             shape->heads * shape->head_dim,
                             shape->experts.intermediate,
                             shape->experts.shared_intermediate,
                             shape->linear.key_heads * shape->linear.key_dim,
                             shape->linear.value_heads * shape->linear.value_dim};
  for (size_t i = 0; i < COUNT_OF(widths); i++)
    if (2 * widths[i] > SHAPE_MAX_WIDTH)
      return false;
  shape->heads *= 2;
  shape->kv_heads *= 2;
  scale_linear_heads(&shape->linear, 2, 1);
  scale_widths(shape, 2, 1);
  return true;
}

/* Halves the heads until one is left, and then the size of that head. */
bool shape_narrow(struct shape *shape) {
  if (shape->heads > 1) {
    uint64_t heads = divide_up(shape->heads, 2);
    scale_widths(shape, heads, shape->heads);
    scale_linear_heads(&shape->linear, heads, shape->heads);
    shape->kv_heads = divide_up(shape->kv_heads * heads, shape->heads);
    shape->heads = heads;
    while (heads % shape->kv_heads != 0)
      shape->kv_heads--;
    return true;
  }
  if (shape->head_dim % 4 != 0 || shape->head_dim <= 8)
    return false;
  shape->head_dim /= 2;
  shape->rotary_dim /= 2;
  shape->linear.key_dim = divide_up(shape->linear.key_dim, 2);
  shape->linear.value_dim = divide_up(shape->linear.value_dim, 2);
  shape->latent.rope_dim /= 2;
  shape->latent.value_dim = divide_up(shape->latent.value_dim, 2);
  scale_widths(shape, 1, 2);
  return true;
}

size_t shape_split_dimensions(struct shape *shape, struct split_dimension list[SHAPE_MAX_SPLIT]) {
  const struct split_dimension all[] = {
      {"attention heads", &shape->heads},
      {"key and value heads", &shape->kv_heads},
      {"MLP columns", &shape->intermediate},
      {"columns of an expert", &shape->experts.intermediate},
      {"columns of the shared expert", &shape->experts.shared_intermediate},
      {"key heads of linear attention", &shape->linear.key_heads},
      {"value heads of linear attention", &shape->linear.value_heads}};
  _Static_assert(COUNT_OF(all) <= SHAPE_MAX_SPLIT, "the list must have room for all");
  size_t count = 0;
  for (size_t i = 0; i < COUNT_OF(all); i++)
    if (*all[i].size > 0)
      list[count++] = all[i];
  return count;
}
