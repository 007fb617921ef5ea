/* The kinds of layer, and of block within a layer, from which architectures are put together. Each
 * function appends the kind's tensors and operations to the layer that the builder is describing.
 * Sizes come from the builder's shape, and tensor names from its module names. */
#pragma once

#include "workload/model/layer_builder.h"

void layer_add_embedding(struct builder *builder);
void layer_add_output_head(struct builder *builder);

/* A transformer layer: an attention block and a feed-forward block, with their norms. */
void layer_add_decoder(struct builder *builder);

/* These blocks read the activation `input`, and add their result to the residual stream. */
void layer_add_attention(struct builder *builder, int input);
void layer_add_latent_attention(struct builder *builder, int input);
void layer_add_linear_attention(struct builder *builder, int input);
void layer_add_mlp(struct builder *builder, int input);
void layer_add_experts(struct builder *builder, int input);
