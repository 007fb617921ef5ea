/* Megatron-LM, with one fused kernel for each operation and pass.
 *
 * What these kernels save is the inventory behind Megatron's own estimate of memory (Korthikanti et
 * al., "Reducing Activation Recomputation in Large Transformer Models", 2022). That inventory is a
 * GPT layer's, and Megatron applies it to every model. So here too keys and values are as wide as
 * the residual stream, a gated MLP saves no more than a plain one, and norms within attention save
 * nothing. */
#include "workload/access/framework.h"

/* The rows below leave out the members that are zero. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

static const struct recipe lookup = {
    KERNELS({"embedding", {TOKENS, WEIGHTS}, {OUTPUT}}),
    KERNELS({"embedding backward", {TOKENS, OUTPUT_GRADIENT}, {WEIGHT_GRADIENTS}})};

static const struct recipe norm = {
    KERNELS({"norm", {INPUT, WEIGHTS}, {OUTPUT}}),
    KERNELS(
        {"norm backward", {OUTPUT_GRADIENT, INPUT, WEIGHTS}, {INPUT_GRADIENT, WEIGHT_GRADIENTS}})};

static const struct recipe saving_nothing = {
    KERNELS({"forward", {INPUT, WEIGHTS}, {OUTPUT}}),
    KERNELS({"backward", {OUTPUT_GRADIENT, WEIGHTS}, {INPUT_GRADIENT, WEIGHT_GRADIENTS}})};

static const struct recipe linear = {
    KERNELS({"gemm", {INPUT, WEIGHTS}, {OUTPUT}}),
    KERNELS({"dgrad", {OUTPUT_GRADIENT, WEIGHTS}, {INPUT_GRADIENT}},
            {"wgrad", {OUTPUT_GRADIENT, INPUT}, {WEIGHT_GRADIENTS, BIAS_GRADIENTS}})};

static const struct recipe attention = {
    KERNELS({"attention", {INPUT, SECOND_INPUT, WEIGHTS}, {SCORES, OUTPUT}}),
    KERNELS({"attention backward",
             {OUTPUT_GRADIENT, INPUT, SECOND_INPUT, SCORES, OUTPUT, WEIGHTS},
             {INPUT_GRADIENT, SECOND_INPUT_GRADIENT, WEIGHT_GRADIENTS}})};

static const struct recipe activation = {
    KERNELS({"gelu", {INPUT, WEIGHTS}, {OUTPUT}}),
    KERNELS({"gelu backward", {OUTPUT_GRADIENT, INPUT}, {INPUT_GRADIENT, WEIGHT_GRADIENTS}})};

static const struct recipe gated_activation = {
    KERNELS({"swiglu", {INPUT, SECOND_INPUT, WEIGHTS}, {LIKE_OUTPUT(0), OUTPUT}}),
    KERNELS({"swiglu backward",
             {OUTPUT_GRADIENT, LIKE_OUTPUT(0)},
             {INPUT_GRADIENT, SECOND_INPUT_GRADIENT, WEIGHT_GRADIENTS}})};

static const struct recipe residual_add = {
    KERNELS({"bias_dropout_add", {INPUT, SECOND_INPUT}, {DROPOUT_MASK, OUTPUT}}),
    KERNELS({"dropout backward", {OUTPUT_GRADIENT, DROPOUT_MASK}, {SECOND_INPUT_GRADIENT}})};

static const struct recipe route = {
    KERNELS({"top-k", {INPUT, WEIGHTS}, {FP32(0)}}),
    KERNELS({"top-k backward", {FP32(0)}, {INPUT_GRADIENT, WEIGHT_GRADIENTS}})};

/* The fp32 logits turn into probabilities, and those into their gradient, all in place. */
static const struct recipe loss = {KERNELS({"softmax", {INPUT}, {INPUT}}),
                                   KERNELS({"cross-entropy backward", {TOKENS, INPUT}, {INPUT}}),
                                   .gradient_replaces_input = true};

const struct framework framework_megatron = {
    .recipes = {[RECIPE_LOOKUP] = &lookup,
                [RECIPE_RMS_NORM] = &norm,
                [RECIPE_LAYER_NORM] = &norm,
                [RECIPE_HEAD_NORM] = &saving_nothing,
                [RECIPE_LINEAR] = &linear,
                [RECIPE_ROTARY] = &saving_nothing,
                [RECIPE_REPEAT_KEYS] = &saving_nothing,
                [RECIPE_ATTENTION] = &attention,
                [RECIPE_ACTIVATION] = &activation,
                [RECIPE_UNFUSED_GELU] = &activation,
                [RECIPE_GATED_ACTIVATION] = &gated_activation,
                [RECIPE_RESIDUAL_ADD] = &residual_add,
                [RECIPE_ROUTE] = &route,
                [RECIPE_LOSS] = &loss},
    .vocabulary_multiple = 128,
    .fuses_matrices = true,
    .fp32_logits = true};
