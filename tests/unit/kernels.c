#include "tests/support.h"
#include "workload/optimizer.h"

enum { COUNT = 1003, ARRAYS = 8 };

/* Runs every kernel, each on the results of those before. */
static void exercise(const struct kernels *kernels, float arrays[ARRAYS][COUNT]) {
  struct adamw_step step = adamw_for_step(&(struct adamw){1e-3, 0.9, 0.999, 1e-8, 0.01}, 7);
  for (size_t i = 0; i < ARRAYS; i++)
    random_floats(i, 0, COUNT, 10, arrays[i]);
  memset(arrays[2], 0, sizeof arrays[2]);
  kernels->noise(arrays[3], (uint32_t)kernels->fold(arrays[0], 4000), COUNT);
  kernels->add_noise(arrays[3], 5, COUNT);
  kernels->adamw(&step, arrays[0], arrays[1], arrays[2], arrays[3], COUNT);
  kernels->add(arrays[3], arrays[0], COUNT);
  kernels->gelu(arrays[4], arrays[0], COUNT);
  kernels->gelu_backward(arrays[5], arrays[4], COUNT);
  kernels->swiglu(arrays[4], arrays[5], arrays[6], COUNT);
  kernels->swiglu_backward(arrays[6], arrays[7], arrays[4], COUNT);
  arrays[2][0] = kernels->dot(arrays[6], arrays[7], COUNT) + kernels->softmax(arrays[1], COUNT);
  kernels->xor_into(arrays[5], arrays[1], 4000);
}

static void every_isa_gives_the_same_bits(void **state) {
  static float reference[ARRAYS][COUNT];
  static float arrays[ARRAYS][COUNT];
  exercise(kernels_for(ISA_SCALAR), reference);
  for (enum isa isa = isa_after(ISA_SCALAR); isa < ISA_COUNT; isa = isa_after(isa)) {
    exercise(kernels_for(isa), arrays);
    assert_memory_equal(arrays, reference, sizeof arrays);
  }
}

static void activations_match_the_c_library(void **state) {
  const struct kernels *kernels = kernels_for(isa_best());
  float in[COUNT];
  float out[COUNT];
  double total = 0;
  random_floats(1, 0, COUNT, 8, in);
  in[0] = -3e4F;
  kernels->gelu(out, in, COUNT);
  for (size_t i = 0; i < COUNT; i++) {
    double x = in[i];
    assert_near(out[i], x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))), 3e-6);
    total += exp(x);
  }
  memcpy(out, in, sizeof in);
  assert_near(kernels->softmax(out, COUNT), log(total), 1e-5);
  for (size_t i = 0; i < COUNT; i++)
    assert_near(out[i], exp((double)in[i]) / total, 1e-5 * out[i]);
}

/* What lets `stream` run for days: a NaN would hide every later fault, and subnormals are slow. */
static void stream_values_stay_normal(void **state) {
  const struct kernels *kernels = kernels_for(isa_best());
  float values[4][64] = {{0}};
  random_floats(1, 0, 64, 0.02F, values[0]);
  for (uint64_t step = 1; step <= 300000; step++) {
    struct adamw_step adamw = adamw_for_step(&(struct adamw){1e-3, 0.9, 0.999, 1e-8, 0.01}, step);
    kernels->noise(values[3], (uint32_t)random_at(1, step), 64);
    kernels->add_noise(values[3], (uint32_t)random_at(2, step), 64);
    kernels->adamw(&adamw, values[0], values[1], values[2], values[3], 64);
    for (size_t i = 0; step % 100 == 0 && i < 64; i++)
      assert_true(isnormal(values[0][i]) && isnormal(values[1][i]) && isnormal(values[2][i]));
  }
}

RUN_TESTS(TEST(every_isa_gives_the_same_bits), TEST(activations_match_the_c_library),
          TEST(stream_values_stay_normal))
