/* Causal, grouped-query attention with rotary positions. The attention weights are not saved: the
 * backward pass computes them again from the queries and keys. */
#include <math.h>
#include <string.h>

#include "workload/compute/real_ops.h"

/* Llama 3 slows the long wavelengths by `factor`, keeps the short ones, and blends between. */
static double rope_frequency(const struct shape *shape, uint64_t pair) {
  const struct rope *rope = &shape->rope;
  double frequency = pow(rope->base, -2.0 * (double)pair / (double)shape->head_dim);
  double kept = 0;
  if (rope->original_context > 0) {
    double turns = rope->original_context * frequency / (2 * M_PI);
    kept = fmin(1, fmax(0, (turns - rope->low_factor) / (rope->high_factor - rope->low_factor)));
  }
  return frequency * (kept + (1 - kept) / rope->factor);
}

void real_rope_prepare(const struct shape *shape, uint64_t seq_len, float *rotations) {
  uint64_t half = shape->head_dim / 2;
  for (uint64_t pair = 0; pair < half; pair++) {
    double frequency = rope_frequency(shape, pair);
    for (uint64_t position = 0; position < seq_len; position++) {
      float *row = rotations + position * shape->head_dim;
      row[pair] = (float)cos((double)position * frequency);
      row[half + pair] = (float)sin((double)position * frequency);
    }
  }
}

/* Rotates queries and keys in place. Direction -1 undoes it, which is also its gradient. */
static void rotate(const struct real *real, struct rows qkv, float direction) {
  const struct shape *shape = real->shape;
  uint64_t half = shape->head_dim / 2;
  for (uint64_t t = 0; real->rotations && t < real->tokens; t++) {
    const float *cosines = real->rotations + t % real->seq_len * shape->head_dim;
    for (uint64_t head = 0; head < shape->heads + shape->kv_heads; head++) {
      float *restrict low = qkv.data + t * qkv.stride + head * shape->head_dim;
      float *restrict high = low + half;
      for (uint64_t i = 0; i < half; i++) {
        float sine = direction * cosines[half + i];
        float first = low[i];
        low[i] = first * cosines[i] - high[i] * sine;
        high[i] = high[i] * cosines[i] + first * sine;
      }
    }
  }
}

/* One head of one sample: each is (S, D). */
struct head {
  struct rows q, k, v;
};

/* One head of the sample that starts at token `first`. */
static struct rows head_rows(const struct real *real, struct rows all, uint64_t first,
                             uint64_t head) {
  return (struct rows){all.data + first * all.stride + head * real->shape->head_dim, all.stride};
}

static struct head head_of(const struct real *real, struct rows qkv, uint64_t first,
                           uint64_t head) {
  const struct shape *shape = real->shape;
  uint64_t group = head / (shape->heads / shape->kv_heads);
  return (struct head){head_rows(real, qkv, first, head),
                       head_rows(real, qkv, first, shape->heads + group),
                       head_rows(real, qkv, first, shape->heads + shape->kv_heads + group)};
}

static struct matrix head_matrix(const struct real *real, struct rows rows) {
  return (struct matrix){rows.data, real->seq_len, real->shape->head_dim, rows.stride};
}

/* square = scale * a b^T */
static void dot_all_pairs(const struct real *real, float scale, struct rows a, struct rows b,
                          float *square) {
  compute_run(real->compute,
              (struct operation){.site = SITE_ATTENTION,
                                 .inputs = {head_matrix(real, a), head_matrix(real, b)},
                                 .output = matrix_dense(square, real->seq_len, real->seq_len),
                                 .is_causal = true,
                                 .is_product = true,
                                 .transposes = {false, true},
                                 .scale = scale});
}

enum orientation { UPRIGHT, TRANSPOSED };

/* out = (square or its transpose) in, plus what `out` held if `use` reads that */
static void weighted_sum(const struct real *real, const float *square, enum orientation orientation,
                         struct rows in, enum output_use use, struct rows out) {
  struct matrix weights = matrix_dense(square, real->seq_len, real->seq_len);
  compute_run(real->compute, (struct operation){.site = SITE_ATTENTION,
                                                .inputs = {weights, head_matrix(real, in)},
                                                .output = head_matrix(real, out),
                                                .output_use = use,
                                                .is_product = true,
                                                .transposes = {orientation == TRANSPOSED},
                                                .scale = 1});
}

static float score_scale(const struct real *real) {
  return 1 / sqrtf((float)real->shape->head_dim);
}

/* Leaves one head's attention weights in `scores`: a softmax over the positions in its window. */
static void compute_scores(struct real *real, struct head head) {
  uint64_t length = real->seq_len;
  uint64_t window = real->shape->window;
  dot_all_pairs(real, score_scale(real), head.q, head.k, real->scores);
  for (uint64_t t = 0; t < length; t++) {
    float *row = real->scores + t * length;
    uint64_t first = window && t >= window ? t + 1 - window : 0;
    memset(row, 0, first * sizeof *row);
    real->compute->kernels->softmax(row + first, t + 1 - first);
    memset(row + t + 1, 0, (length - t - 1) * sizeof *row);
  }
  compute_poll(real->compute);
}

void real_attention_forward(struct real *real, struct rows qkv, struct rows attended) {
  rotate(real, qkv, 1);
  for (uint64_t first = 0; first < real->tokens; first += real->seq_len) {
    for (uint64_t index = 0; index < real->shape->heads; index++) {
      struct head head = head_of(real, qkv, first, index);
      compute_scores(real, head);
      weighted_sum(real, real->scores, UPRIGHT, head.v, OUTPUT_OVERWRITTEN,
                   head_rows(real, attended, first, index));
    }
  }
}

static void softmax_backward(struct real *real) {
  uint64_t length = real->seq_len;
  float scale = score_scale(real);
  for (uint64_t t = 0; t < length; t++) {
    const float *restrict weights = real->scores + t * length;
    float *restrict gradients = real->score_gradients + t * length;
    float expected = real->compute->kernels->dot(weights, gradients, t + 1);
    for (uint64_t i = 0; i < length; i++)
      gradients[i] = scale * weights[i] * (gradients[i] - expected);
  }
}

void real_attention_backward(struct real *real, struct rows qkv, struct rows attended_gradient,
                             struct rows qkv_gradient) {
  const struct shape *shape = real->shape;
  for (uint64_t first = 0; first < real->tokens; first += real->seq_len) {
    for (uint64_t index = 0; index < shape->heads; index++) {
      struct head head = head_of(real, qkv, first, index);
      struct head gradient = head_of(real, qkv_gradient, first, index);
      struct rows incoming = head_rows(real, attended_gradient, first, index);
      /* A group of heads shares its keys and values, so their gradients add up. */
      enum output_use group_use =
          index % (shape->heads / shape->kv_heads) ? OUTPUT_READ : OUTPUT_OVERWRITTEN;
      compute_scores(real, head);
      weighted_sum(real, real->scores, TRANSPOSED, incoming, group_use, gradient.v);
      dot_all_pairs(real, 1, incoming, head.v, real->score_gradients);
      softmax_backward(real);
      weighted_sum(real, real->score_gradients, UPRIGHT, head.k, OUTPUT_OVERWRITTEN, gradient.q);
      weighted_sum(real, real->score_gradients, TRANSPOSED, head.q, group_use, gradient.k);
    }
  }
  rotate(real, qkv_gradient, -1);
}
