/* The parts of the `real` back end. Shapes are in T tokens, H hidden, S the sequence length and D
 * the size of a head. Matrices are row-major. */
#ifndef WORKLOAD_COMPUTE_REAL_H
#define WORKLOAD_COMPUTE_REAL_H

#include "workload/compute/compute.h"

/* T rows that lie `stride` floats apart. */
struct rows {
  float *data;
  uint64_t stride;
};

/* real_blas.c: OpenBLAS cuts a product differently for each number of threads, which changes its
 * bits, so a rank uses one thread whichever build of OpenBLAS is loaded. */

struct real_blas {
  void (*omp_set_num_threads)(int count); /* NULL unless an OpenMP runtime is loaded */
};

/* Holds OpenBLAS's own pool to one thread, for the whole process. */
struct real_blas real_blas_open(void);

/* Each thread must call this before it multiplies. */
void real_blas_use_one_thread(const struct real_blas *blas);

struct real {
  struct compute *compute;
  const struct shape *shape;
  struct real_blas blas;
  uint64_t unit;
  uint64_t tokens;
  float *saved;             /* what the unit in hand keeps for its backward pass */
  float *deferred;          /* under ZB-H1, what its input gradient keeps for its weight gradient */
  float *normed;            /* (T, H) */
  float *normed_gradient;   /* (T, H) */
  float *wide;              /* (T, widest): the MLP's activations, or gradients within a layer */
  float *attended_gradient; /* (T, heads * D) */
  float *scores, *score_gradients; /* (S, S) */
  float *rotations;                /* (S, D): cosines then sines */
  float *panel;                    /* some rows of a tensor, or of its gradient */
  float *gain, *shift;             /* (H): the norm in hand */
};

/* real_layers.c: the layers with weights. Each finds its tensors by `part` in the unit in hand. */

uint64_t real_panel_bytes(const struct tensor *tensor, uint64_t tokens);

/* These count their time as memory. */
void real_load(struct real *real, enum region_id region, uint64_t offset, uint64_t bytes,
               void *out);
void real_store(struct real *real, enum region_id region, uint64_t offset, uint64_t bytes,
                const void *in);

/* With `add`, the result is added to what is there. */
void linear_forward(struct real *real, enum part part, struct rows in, struct rows out, bool add);
void linear_input_gradient(struct real *real, enum part part, struct rows out_gradient,
                           struct rows in_gradient, bool add);
void linear_weight_gradient(struct real *real, enum part part, struct rows in,
                            struct rows out_gradient);

/* Writes `normed`. The backward pass follows it, takes `normed_gradient`, and adds to
 * `in_gradient`. */
void norm_forward(struct real *real, enum part part, const float *in);
void norm_backward(struct real *real, enum part part, const float *in, float *in_gradient);

/* Adds the looked-up rows to the boundary, or the output's rows to the table's gradient. */
void table_forward(struct real *real, const struct tensor *table);
void table_backward(struct real *real, const struct tensor *table, const float *out_gradient);

/* real_attention.c: causal attention over `qkv`, (T, (heads + 2 kv_heads) * D). */

void rope_prepare(const struct shape *shape, uint64_t seq_len, float *rotations);
void attention_forward(struct real *real, struct rows qkv, struct rows attended);
void attention_backward(struct real *real, struct rows qkv, struct rows attended_gradient,
                        struct rows qkv_gradient);

#endif
