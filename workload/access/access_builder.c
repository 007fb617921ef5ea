#include "workload/access/access_builder.h"

#include <stdlib.h>

#include "base/heap.h"

void access_begin_pass(struct access_builder *builder, enum pass_kind pass) {
  builder->pass = &builder->out->passes[pass];
  builder->pass->times.first = builder->time + 1;
  builder->next_id = pass == PASS_FORWARD ? FIRST_FORWARD_ID : FIRST_BACKWARD_ID;
  access_advance_time(builder);
}

void access_advance_time(struct access_builder *builder) {
  builder->time++;
  builder->pass->times.end = builder->time + 1;
}

bool access_layer_is_first(const struct access_builder *builder) {
  return builder->layer_index == 0;
}

bool access_layer_is_last(const struct access_builder *builder) {
  return builder->layer_index + 1 == builder->options->model->layer_count;
}

bool access_layer_is_recomputed(const struct access_builder *builder) {
  return builder->options->recompute == RECOMPUTE_FULL && !access_layer_is_first(builder) &&
         !access_layer_is_last(builder);
}

struct view access_new_buffer(struct access_builder *builder, enum tensor_use use, uint64_t bytes) {
  struct layer_accesses *out = builder->out;
  struct buffer buffer = {.use = use,
                          .area = AREA_WORKSPACE,
                          .bytes = round_up(bytes, GRANULE_BYTES),
                          .first_time = builder->time,
                          .last_time = builder->time,
                          .occasion = builder->occasion};
  ARRAY_APPEND(out->buffers, out->buffer_count, buffer);
  return (struct view){out->buffer_count - 1, 0, buffer.bytes};
}

struct buffer *access_buffer(const struct access_builder *builder, struct view view) {
  return &builder->out->buffers[view.buffer];
}

void access_touch(struct access_builder *builder, struct view view) {
  access_buffer(builder, view)->last_time = builder->time;
}

void access_add_detail(struct access_builder *builder, enum mem_access_kind kind, uint64_t tensor,
                       uint32_t detail) {
  struct mem_access access = {kind, builder->occasion, (uint32_t)tensor, detail};
  ARRAY_APPEND(builder->pass->list, builder->pass->count, access);
  builder->pass->kinds |= 1U << kind;
}

void access_add(struct access_builder *builder, enum mem_access_kind kind, uint64_t tensor) {
  access_add_detail(builder, kind, tensor, 0);
}

void access_add_view(struct access_builder *builder, enum mem_access_kind kind, struct view view) {
  struct layer_accesses *out = builder->out;
  access_touch(builder, view);
  access_add_detail(builder, kind, 0, out->view_count);
  ARRAY_APPEND(out->views, out->view_count, view);
}

void access_add_weights(struct access_builder *builder, uint64_t tensor) {
  bool is_table = builder->options->model->tensors[tensor].form == FORM_TABLE;
  access_add(builder, is_table ? MEM_READ_ROWS : MEM_READ_WEIGHTS, tensor);
}

static bool collide(const struct buffer *a, const struct buffer *b) {
  return a->first_time <= b->last_time && b->first_time <= a->last_time &&
         a->offset < b->offset + b->bytes && b->offset < a->offset + a->bytes;
}

/* Equal sizes keep their order, so that the layout does not depend on the C library's qsort(). */
static int larger_first(const void *a, const void *b) {
  const struct buffer *left = *(const struct buffer *const *)a;
  const struct buffer *right = *(const struct buffer *const *)b;
  return left->bytes == right->bytes ? COMPARE(left, right) : COMPARE(right->bytes, left->bytes);
}

/* Puts each temporary, the largest first, at the lowest offset that is free for all of its life.
 * Returns the size of the workspace. */
static uint64_t pack_workspace(struct buffer **buffers, size_t count) {
  uint64_t bytes = 0;
  qsort((void *)buffers, count, sizeof(struct buffer *), larger_first);
  for (size_t i = 0; i < count; i++) {
    for (size_t other = 0; other < i;) {
      if (!collide(buffers[i], buffers[other])) {
        other++;
        continue;
      }
      buffers[i]->offset = buffers[other]->offset + buffers[other]->bytes;
      other = 0;
    }
    bytes = max_u64(bytes, buffers[i]->offset + buffers[i]->bytes);
  }
  return bytes;
}

void access_place_buffers(struct access_builder *builder) {
  struct layer_accesses *out = builder->out;
  uint64_t forward_end = out->passes[PASS_FORWARD].times.end;
  struct buffer **temporaries = heap_calloc(out->buffer_count, sizeof(struct buffer *));
  size_t count = 0;
  for (struct buffer *buffer = out->buffers; buffer < out->buffers + out->buffer_count; buffer++) {
    bool is_saved = buffer->first_time < forward_end && buffer->last_time >= forward_end;
    if (buffer->area == AREA_WORKSPACE && is_saved) {
      buffer->area = AREA_SLOT;
      buffer->use = USE_ACTIVATIONS;
    }
    if (buffer->area == AREA_WORKSPACE) {
      temporaries[count++] = buffer;
    } else {
      buffer->offset = out->area_bytes[buffer->area];
      out->area_bytes[buffer->area] += buffer->bytes;
    }
  }
  out->area_bytes[AREA_WORKSPACE] = pack_workspace(temporaries, count);
  free((void *)temporaries);
}
