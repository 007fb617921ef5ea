/* The arithmetic of the `real` back end, one operation at a time. Shapes are in T tokens, H hidden,
 * S the sequence length and D the size of a head. Matrices are row-major. */
#pragma once

#include "workload/compute/compute.h"

/* T rows that lie `stride` floats apart. */
struct rows {
  float *data;
  uint64_t stride;
};

struct real {
  struct compute *compute;
  const struct shape *shape;
  uint64_t tokens, seq_len;
  void (*omp_set_num_threads)(int count); /* NULL unless an OpenMP runtime is loaded */
  const struct model_layer *layer;        /* the one being run */
  const struct mem_access *next_access;   /* where the search for the next collective begins */
  bool is_forward;       /* it runs the operations forward, perhaps again within a backward pass */
  int recomputed;        /* the activation that the backward pass recomputed last */
  uint32_t has_gradient; /* bit i is set once a projection has written activation i's gradient */
  float *saved;          /* the layer's saved activations */
  float *deferred;       /* under ZB-H1, what its weight gradients need */
  float *set_aside;      /* (T, H): the gradient of a layer's output, while it is recomputed */
  float *token_sums;     /* (4, T): what a loss over a split vocabulary exchanges */
  float *normed;         /* (T, H) */
  float *wide;           /* the MLP's activations or their gradient, or the gradient of q, k, v */
  float *gradients[ACTIVATION_KIND_COUNT]; /* NULL for a kind whose gradient overwrites it */
  float *scores, *score_gradients;         /* (S, S) */
  float *rotations;                        /* (S, D): cosines then sines; NULL without RoPE */
  float *panel;                            /* some rows of a tensor, or of its gradient */
  float *gain, *shift;                     /* (H): the weights of the last norm that was computed */
  float *scaled;                           /* (H): a row of a norm's gradient, times its gain */
};

/* A matrix is multiplied this many rows at a time. */
uint64_t real_panel_rows(const struct tensor *tensor, uint64_t tokens);
uint64_t real_panel_bytes(const struct tensor *tensor, uint64_t tokens);

/* out = in x matrix, or in x its transpose. With `add`, the product is added to `out`. */
void real_multiply(struct real *real, const struct tensor *matrix, bool transpose, struct rows in,
                   struct rows out, bool add);

/* Collective: runs the layer's next all-reduce on `count` values, through protected memory. */
void real_all_reduce(struct real *real, float *values, uint64_t count);

/* A projection by `matrix` and its bias, if any. Of a sum over the tensor axis, only one term may
 * have the bias and what `out` held, so the others are `only_product`. */
void real_linear_forward(struct real *real, const struct tensor *matrix, struct rows in,
                         struct rows out, bool add, bool only_product);
void real_linear_weight_gradient(struct real *real, const struct tensor *matrix, struct rows in,
                                 struct rows out_gradient);

/* Writes `normed`. */
void real_norm_forward(struct real *real, const struct tensor *gain, const float *in);

/* Must follow real_norm_forward() of the same norm. Adds to `in_gradient`. */
void real_norm_backward(struct real *real, const struct tensor *gain, const float *in,
                        float *in_gradient);

/* These add the looked-up rows to the residual stream, and its gradient to those rows'. */
void real_table_forward(struct real *real, const struct tensor *table);
void real_table_backward(struct real *real, const struct tensor *table, const float *out_gradient);

/* Adds to the loss, and replaces the logits by their gradient for the mean over the whole step. */
void real_loss(struct real *real, struct rows logits);

/* real_attention.c: causal attention over `qkv`, which is (T, (heads + 2 kv_heads) * D). */
void real_rope_prepare(const struct shape *shape, uint64_t seq_len, float *rotations);
void real_attention_forward(struct real *real, struct rows qkv, struct rows attended);
void real_attention_backward(struct real *real, struct rows qkv, struct rows attended_gradient,
                             struct rows qkv_gradient);
