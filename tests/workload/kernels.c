#include <float.h>

#include "memory/bf16.h"
#include "tests/support/support.h"
#include "workload/compute/kernels.h"
#include "workload/optimizer/adamw.h"

enum { COUNT = 1003, ARRAYS = 8 };

/* Runs every kernel, each on the results of those before. */
static void exercise(enum isa isa, float arrays[ARRAYS][COUNT]) {
  const struct kernels *kernels = kernels_for(isa);
  const struct adamw_kernels *adamw = adamw_kernels_for(isa);
  struct adamw_step step = adamw_for_step(&(struct adamw){1e-3, 0.9, 0.999, 1e-8, 0.01}, 7);
  for (size_t i = 0; i < ARRAYS; i++)
    random_floats(i, 0, COUNT, 10, arrays[i]);
  memset(arrays[2], 0, sizeof arrays[2]);
  kernels->noise(arrays[3], (uint32_t)kernels->fold(arrays[0], 4000), COUNT);
  kernels->add_noise(arrays[3], 5, COUNT);
  adamw->update(&step, arrays[0], arrays[1], arrays[2], arrays[3], COUNT);
  adamw->update_moments(&step, arrays[1], arrays[2], arrays[3], COUNT);
  adamw->update_weights(&step, arrays[0], arrays[1], arrays[2], COUNT);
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
  exercise(ISA_SCALAR, reference);
  for (enum isa isa = isa_after(ISA_SCALAR); isa < ISA_COUNT; isa = isa_after(isa)) {
    exercise(isa, arrays);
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

/* Which results are finite is as in PyTorch 2.16, with the `gelu_new` of transformers. */
static void every_isa_carries_what_is_not_finite(void **state) {
  static const struct {
    float value;
    bool activation_finite, gelu_slope_finite, silu_slope_finite, softmax_finite;
  } cases[] = {{1e15F, true, true, true, true},        {-1e15F, true, true, true, true},
               {1.1e19F, true, false, true, true},     {-1.1e19F, true, false, true, true},
               {3e38F, true, false, true, true},       {INFINITY, false, false, false, false},
               {-INFINITY, false, false, false, true}, {NAN, false, false, false, false},
               {-NAN, false, false, false, false}};
  enum { PLACE = 37 };
  float ones[COUNT];
  float in[COUNT];
  float up[COUNT];
  float out[COUNT];
  for (size_t i = 0; i < COUNT; i++)
    ones[i] = 1;
  for (enum isa isa = 0; isa < ISA_COUNT; isa = isa_after(isa)) {
    const struct kernels *kernels = kernels_for(isa);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
      memcpy(in, ones, sizeof in);
      in[PLACE] = cases[i].value;
      kernels->gelu(out, in, COUNT);
      assert_int_equal(isfinite(out[PLACE]) != 0, cases[i].activation_finite);
      kernels->swiglu(out, in, ones, COUNT);
      assert_int_equal(isfinite(out[PLACE]) != 0, cases[i].activation_finite);

      memcpy(out, in, sizeof out);
      kernels->gelu_backward(out, ones, COUNT);
      assert_int_equal(isfinite(out[PLACE]) != 0, cases[i].gelu_slope_finite);

      memcpy(out, in, sizeof out);
      memcpy(up, ones, sizeof up);
      kernels->swiglu_backward(out, up, ones, COUNT);
      assert_int_equal(isfinite(out[PLACE]) != 0, cases[i].silu_slope_finite);

      memcpy(out, in, sizeof out);
      assert_int_equal(isfinite(kernels->softmax(out, COUNT)) != 0, cases[i].softmax_finite);
      assert_int_equal(isfinite(out[0]) != 0, cases[i].softmax_finite);
    }
  }
}

static void rounding_to_bf16_keeps_nan_and_overflows_to_infinity(void **state) {
  float values[] = {float_of(0x7f800001U), float_of(0xffffffffU), FLT_MAX, -INFINITY};
  bf16_round(values, COUNT_OF(values));
  assert_true(isnan(values[0]) && isnan(values[1]));
  assert_true(values[2] == INFINITY && values[3] == -INFINITY);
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
    adamw_kernels_for(isa_best())->update(&adamw, values[0], values[1], values[2], values[3], 64);
    for (size_t i = 0; step % 100 == 0 && i < 64; i++)
      assert_true(isnormal(values[0][i]) && isnormal(values[1][i]) && isnormal(values[2][i]));
  }
}

RUN_TESTS(TEST(every_isa_gives_the_same_bits), TEST(activations_match_the_c_library),
          TEST(every_isa_carries_what_is_not_finite),
          TEST(rounding_to_bf16_keeps_nan_and_overflows_to_infinity),
          TEST(stream_values_stay_normal))
