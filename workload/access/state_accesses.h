/* Lists how a layer gets its weights and hands on its gradients. Under ZeRO-2, ZeRO-3 and FSDP
 * those are all-gathers and reduce-scatters, which comm/ps/sharded_state.h later performs. */
#pragma once

#include "workload/access/access_builder.h"

/* Gathers the layer's weights at the start of a pass, if that pass needs to. Returns the buffer
 * that stands for them, or an empty view if their lifetime is not followed. */
struct view state_gather_weights(struct access_builder *builder, enum pass_kind pass);

/* The bytes of a layer's weights, as they are stored once gathered. */
uint64_t state_gathered_bytes(const struct access_options *options, uint64_t layer);

/* Writes a tensor's gradient, with MEM_WRITE_GRADIENT or MEM_ADD_ROW_GRADIENTS. */
void state_write_gradient(struct access_builder *builder, enum mem_access_kind kind,
                          uint64_t tensor);

/* Reduce-scatters the gradients of a layer, which need not be the builder's, if they are sharded.
 */
void state_scatter_gradients(struct access_builder *builder, uint64_t layer);

/* Frees the results of reduce-scatters that FSDP2 holds under hybrid sharding. Call it at the end
 * of the first layer's backward pass. */
void state_release_scattered(struct access_builder *builder);

/* Makes a buffer that counts in the peak of memory, but takes no room in `activations`. */
struct view state_note_buffer(struct access_builder *builder, enum tensor_use use, uint64_t bytes);

/* Whether one worker has both the embedding and the head. */
bool state_has_both_ends(const struct access_options *options);

/* The flat buffer that a tensor lies in. */
enum buffer_kind state_buffer_of(const struct model *model, const struct tensor *tensor);
