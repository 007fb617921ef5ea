/* The loops of struct kernels, written in plain C for the compiler to vectorise. */
#include <float.h>
#include <math.h>
#include <string.h>

#include "workload/compute/kernels.h"

/* Sums run in this many independent lanes on every instruction set. */
enum { LANES = 16 };

typedef uint64_t word __attribute__((may_alias, aligned(4)));

static void add(float *restrict sum, const float *restrict term, size_t count) {
  for (size_t i = 0; i < count; i++)
    sum[i] += term[i];
}

static void xor_into(void *restrict target, const void *restrict source, size_t bytes) {
  for (size_t i = 0; i < bytes / sizeof(word); i++)
    ((word *)target)[i] ^= ((const word *)source)[i];
}

static uint64_t fold(const void *data, size_t bytes) {
  uint64_t sum = 0;
  for (size_t i = 0; i < bytes / sizeof(word); i++)
    sum += ((const word *)data)[i];
  return sum;
}

static void noise(float *out, uint32_t key, size_t count) {
  for (size_t i = 0; i < count; i++, key += NOISE_STRIDE)
    out[i] = noise_of(key);
}

static void add_noise(float *sum, uint32_t key, size_t count) {
  for (size_t i = 0; i < count; i++, key += NOISE_STRIDE)
    sum[i] += noise_of(key);
}

/* e^x to within 3e-7 of its value, in a form that compilers can vectorise. It gives 0 well before
 * the subnormals, which are slow on many processors. */
static inline float exponential(float x) {
  const float round_by = 0x1.8p23F; /* adding it leaves the nearest integer in the low bits */
  float clamped = x > 88.0F ? 88.0F : x;
  float shifted = clamped * 1.44269504F + round_by;
  float whole = shifted - round_by;
  float r = clamped - whole * 0.693359375F + whole * 2.12194440e-4F;
  float series = 1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040));
  series = 1 + r * (1 + r * (0.5F + r * (1.0F / 6 + r * (1.0F / 24 + r * series))));
  uint32_t bits = 0;
  memcpy(&bits, &shifted, sizeof bits);
  float value = series * float_of((bits + 127U) << 23);
  return x < -64.0F ? 0.0F : value;
}

static inline float sigmoid(float x) {
  float value = 1 / (1 + exponential(-x));
  return x < -64.0F ? 0.0F : value;
}

static float total_of(const float *lanes) {
  float total = 0;
  for (size_t lane = 0; lane < LANES; lane++)
    total += lanes[lane];
  return total;
}

static float dot(const float *a, const float *b, size_t count) {
  float lanes[LANES] = {0};
  size_t i = 0;
  for (; i + LANES <= count; i += LANES)
    for (size_t lane = 0; lane < LANES; lane++)
      lanes[lane] += a[i + lane] * b[i + lane];
  for (; i < count; i++)
    lanes[i % LANES] += a[i] * b[i];
  return total_of(lanes);
}

typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));

/* The sum of LANES values, added as a tree, which is quicker than total_of() but rounds otherwise.
 */
static inline float tree_total_of(const float *lanes) {
  const quad *quads = (const quad *)lanes;
  quad sum = (quads[0] + quads[1]) + (quads[2] + quads[3]);
  return (sum[0] + sum[1]) + (sum[2] + sum[3]);
}

/* Half the lanes, in a form that keeps running sums in registers. */
typedef float octet __attribute__((vector_size(32), aligned(4), may_alias));
typedef uint32_t octet_bits __attribute__((vector_size(32), aligned(4), may_alias));

static void sum_rows(const float *values, size_t rows, size_t columns, size_t stride, float *sums,
                     float *magnitudes) {
  size_t whole = columns - columns % LANES;
  for (size_t row = 0; row < rows; row++, values += stride) {
    octet sum[2] = {{0}};
    octet magnitude[2] = {{0}};
    for (size_t i = 0; i < whole; i += LANES) {
      for (size_t half = 0; half < 2; half++) {
        sum[half] += ((const octet *)(values + i))[half];
        magnitude[half] += (octet)(((const octet_bits *)(values + i))[half] & (uint32_t)INT32_MAX);
      }
    }
    sums[row] = tree_total_of((const float *)sum);
    magnitudes[row] = tree_total_of((const float *)magnitude);
    for (size_t i = whole; i < columns; i++) {
      sums[row] += values[i];
      magnitudes[row] += fabsf(values[i]);
    }
  }
}

static void sum_squares(const float *values, size_t groups, float *sums) {
  const octet *octets = (const octet *)values;
  for (size_t group = 0; group < groups; group++, octets += 8) {
    octet squares[2] = {{0}};
    for (size_t i = 0; i < 8; i++)
      squares[i % 2] += octets[i] * octets[i];
    sums[group] = tree_total_of((const float *)squares);
  }
}

/* The values are compared as integers, which order as floats do once negative ones are reflected.
 */
static float largest(const float *values, size_t count) {
  int32_t most = INT32_MIN;
  for (size_t i = 0; i < count; i++) {
    int32_t bits = 0;
    memcpy(&bits, &values[i], sizeof bits);
    bits ^= bits < 0 ? INT32_MAX : 0;
    most = bits > most ? bits : most;
  }
  return float_of((uint32_t)(most ^ (most < 0 ? INT32_MAX : 0)));
}

static float softmax(float *values, size_t count) {
  float most = largest(values, count);
  for (size_t i = 0; i < count; i++)
    values[i] = exponential(values[i] - most);
  float lanes[LANES] = {0};
  for (size_t i = 0; i < count; i += LANES)
    add(lanes, values + i, count - i < LANES ? count - i : LANES);
  float total = total_of(lanes);
  float scale = 1 / total;
  for (size_t i = 0; i < count; i++)
    values[i] *= scale;
  return most + logf(total);
}

/* GELU's tanh form is x times the sigmoid of this cubic. */
#define GELU_LINEAR 1.5957691216F
#define GELU_CUBIC 0.0713548163F

static void gelu(float *restrict out, const float *restrict up, size_t count) {
  for (size_t i = 0; i < count; i++)
    out[i] = up[i] * sigmoid(up[i] * (GELU_LINEAR + GELU_CUBIC * up[i] * up[i]));
}

static void gelu_backward(float *restrict up, const float *restrict out_gradient, size_t count) {
  for (size_t i = 0; i < count; i++) {
    float x = up[i];
    float s = sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x));
    float slope = s + x * s * (1 - s) * (GELU_LINEAR + 3 * GELU_CUBIC * x * x);
    /* PyTorch differentiates the cube before it scales it, so it overflows sooner. */
    bool overflows = 3 * (x * x) > FLT_MAX;
    up[i] = out_gradient[i] * (overflows ? NAN : slope);
  }
}

static void swiglu(float *restrict out, const float *restrict gate, const float *restrict up,
                   size_t count) {
  for (size_t i = 0; i < count; i++)
    out[i] = gate[i] * sigmoid(gate[i]) * up[i];
}

static void swiglu_backward(float *restrict gate, float *restrict up,
                            const float *restrict out_gradient, size_t count) {
  for (size_t i = 0; i < count; i++) {
    float x = gate[i];
    float s = sigmoid(x);
    gate[i] = out_gradient[i] * up[i] * s * (1 + x * (1 - s));
    up[i] = out_gradient[i] * x * s;
  }
}

const struct kernels ISA_NAME(kernels) = {
    .add = add,
    .xor_into = xor_into,
    .fold = fold,
    .noise = noise,
    .add_noise = add_noise,
    .dot = dot,
    .softmax = softmax,
    .sum_rows = sum_rows,
    .sum_squares = sum_squares,
    .gelu = gelu,
    .gelu_backward = gelu_backward,
    .swiglu = swiglu,
    .swiglu_backward = swiglu_backward,
};
