/* The calls with which a layer's lists of accesses are made. The builder notes when each buffer is
 * first and last used. What a later pass uses is thereby saved, and all else is a temporary. */
#pragma once

#include "workload/access/layer_accesses.h"

struct access_builder {
  const struct access_options *options;
  const struct model_layer *layer;
  uint64_t layer_index;
  struct layer_accesses *out;
  struct mem_accesses *pass; /* the list being made */
  enum occasion occasion;    /* of the accesses and buffers that are added from now on */
  uint64_t time;
  uint32_t next_id; /* for a kernel or a collective */
};

/* Kernels and collectives are numbered from these, so that a recomputed one keeps its number. */
enum { FIRST_FORWARD_ID = 1, FIRST_BACKWARD_ID = 1 << 24 };

void access_begin_pass(struct access_builder *builder, enum pass_kind pass);

/* Goes on to the next kernel. All the buffers that one kernel uses are alive together. */
void access_advance_time(struct access_builder *builder);

bool access_layer_is_first(const struct access_builder *builder);
bool access_layer_is_last(const struct access_builder *builder);

/* Whether the backward pass runs the layer's forward pass again. */
bool access_layer_is_recomputed(const struct access_builder *builder);

/* Makes a buffer that is alive now, of `bytes` padded to granules, and returns all of it. */
struct view access_new_buffer(struct access_builder *builder, enum tensor_use use, uint64_t bytes);
struct buffer *access_buffer(const struct access_builder *builder, struct view view);

/* Keeps a view's buffer alive until now. */
void access_touch(struct access_builder *builder, struct view view);

/* These append an access: to nothing or to a tensor, to a view, and to what `detail` names. */
void access_add(struct access_builder *builder, enum mem_access_kind kind, uint64_t tensor);
void access_add_view(struct access_builder *builder, enum mem_access_kind kind, struct view view);
void access_add_detail(struct access_builder *builder, enum mem_access_kind kind, uint64_t tensor,
                       uint32_t detail);

/* Reads a tensor's weights, or the rows of a table. */
void access_add_weights(struct access_builder *builder, uint64_t tensor);

/* Gives each buffer its area and offset. Temporaries that are never alive together may overlap. */
void access_place_buffers(struct access_builder *builder);
