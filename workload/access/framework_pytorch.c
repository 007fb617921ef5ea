/* The models of `transformers` in eager PyTorch, with flash attention and without dropout. Each
 * kernel is one ATen operator. Tensors with one value for each token, such as a norm's variance,
 * are left out. */
#include "workload/access/framework.h"

/* The rows below leave out the members that are zero. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

static const struct recipe lookup = {
    KERNELS({"embedding", {TOKENS, WEIGHTS}, {OUTPUT}}),
    KERNELS({"embedding_dense_backward", {TOKENS, OUTPUT_GRADIENT}, {WEIGHT_GRADIENTS}})};

/* An RMSNorm is written in Python, and works in fp32. */
enum {
  WIDE_INPUT = FP32(0),
  SQUARES = FP32(1),
  WIDE_NORMED = FP32(2),
  NORMED = LIKE_OUTPUT(0),
  NORMED_GRADIENT = LIKE_OUTPUT(1),
  GAIN_TERMS = LIKE_OUTPUT(2),
  WIDE_GRADIENT = FP32(3),
  SCALE_TERMS = FP32(4),
  DIRECT_PART = FP32(5),
  SQUARES_GRADIENT = FP32(6),
  INPUT_POWER = FP32(7),
  DOUBLED_INPUT = FP32(8),
  SQUARES_PART = FP32(9),
  WIDE_INPUT_GRADIENT = FP32(10),
};

/* clang-format off */
static const struct recipe rms_norm = {
    KERNELS({"to",    {INPUT},                           {WIDE_INPUT}, .is_cast = true},
            {"pow",   {WIDE_INPUT},                      {SQUARES}},
            {"mean",  {SQUARES}},
            {"mul",   {WIDE_INPUT},                      {WIDE_NORMED}},
            {"to",    {WIDE_NORMED},                     {NORMED}, .is_cast = true},
            {"mul",   {WEIGHTS, NORMED},                 {OUTPUT}}),
    KERNELS({"mul",   {OUTPUT_GRADIENT, WEIGHTS},        {NORMED_GRADIENT}},
            {"mul",   {OUTPUT_GRADIENT, NORMED},         {GAIN_TERMS}},
            {"sum",   {GAIN_TERMS},                      {WEIGHT_GRADIENTS}},
            {"to",    {NORMED_GRADIENT},                 {WIDE_GRADIENT}, .is_cast = true},
            {"mul",   {WIDE_GRADIENT},                   {DIRECT_PART}},
            {"mul",   {WIDE_GRADIENT, WIDE_INPUT},       {SCALE_TERMS}},
            {"sum",   {SCALE_TERMS}},
            {"div",   {NO_OPERAND},                      {SQUARES_GRADIENT}},
            {"pow",   {WIDE_INPUT},                      {INPUT_POWER}},
            {"mul",   {INPUT_POWER},                     {DOUBLED_INPUT}},
            {"mul",   {SQUARES_GRADIENT, DOUBLED_INPUT}, {SQUARES_PART}},
            {"add",   {DIRECT_PART, SQUARES_PART},       {WIDE_INPUT_GRADIENT}},
            {"to",    {WIDE_INPUT_GRADIENT},             {INPUT_GRADIENT}, .is_cast = true})};
/* clang-format on */

static const struct recipe layer_norm = {KERNELS({"native_layer_norm", {INPUT, WEIGHTS}, {OUTPUT}}),
                                         KERNELS({"native_layer_norm_backward",
                                                  {OUTPUT_GRADIENT, INPUT, WEIGHTS},
                                                  {INPUT_GRADIENT, WEIGHT_GRADIENTS}})};

static const struct recipe linear = {KERNELS({"addmm", {INPUT, WEIGHTS}, {OUTPUT}}),
                                     KERNELS({"mm", {OUTPUT_GRADIENT, WEIGHTS}, {INPUT_GRADIENT}},
                                             {"mm", {OUTPUT_GRADIENT, INPUT}, {WEIGHT_GRADIENTS}},
                                             {"sum", {OUTPUT_GRADIENT}, {BIAS_GRADIENTS}})};

/* x cos + rotate_half(x) sin */
enum {
  TIMES_COSINE = LIKE_OUTPUT(0),
  NEGATED = HALF_SIZE(0),
  SWAPPED = LIKE_OUTPUT(1),
  TIMES_SINE = LIKE_OUTPUT(2),
  COSINE_PART = LIKE_OUTPUT(3),
  SWAPPED_GRADIENT = LIKE_OUTPUT(4),
  NEGATED_GRADIENT = HALF_SIZE(1),
  UPPER_PART = LIKE_OUTPUT(5),
  LOWER_PART = LIKE_OUTPUT(6),
  SINE_PART = LIKE_OUTPUT(7),
};

/* clang-format off */
static const struct recipe rotary = {
    KERNELS({"mul",            {INPUT},                     {TIMES_COSINE}},
            {"neg",            {HALF_OF(INPUT)},            {NEGATED}},
            {"cat",            {NEGATED, HALF_OF(INPUT)},   {SWAPPED}},
            {"mul",            {SWAPPED},                   {TIMES_SINE}},
            {"add",            {TIMES_COSINE, TIMES_SINE},  {OUTPUT}}),
    KERNELS({"mul",            {OUTPUT_GRADIENT},           {SWAPPED_GRADIENT}},
            {"neg",            {HALF_OF(SWAPPED_GRADIENT)}, {NEGATED_GRADIENT}},
            {"slice_backward", {NEGATED_GRADIENT},          {UPPER_PART}},
            {"slice_backward", {HALF_OF(SWAPPED_GRADIENT)}, {LOWER_PART}},
            {"add",            {UPPER_PART, LOWER_PART},    {SINE_PART}},
            {"mul",            {OUTPUT_GRADIENT},           {COSINE_PART}},
            {"add",            {SINE_PART, COSINE_PART},    {INPUT_GRADIENT}})};
/* clang-format on */

static const struct recipe attention = {
    KERNELS({"flash_attention", {INPUT, SECOND_INPUT, WEIGHTS}, {OUTPUT}}),
    KERNELS({"flash_attention_backward",
             {OUTPUT_GRADIENT, INPUT, SECOND_INPUT, OUTPUT, WEIGHTS},
             {INPUT_GRADIENT, SECOND_INPUT_GRADIENT, WEIGHT_GRADIENTS}})};

static const struct recipe activation = {
    KERNELS({"gelu", {INPUT, WEIGHTS}, {OUTPUT}}),
    KERNELS({"gelu_backward", {OUTPUT_GRADIENT, INPUT}, {INPUT_GRADIENT, WEIGHT_GRADIENTS}})};

/* 0.5 x (1 + tanh(a (x + b x^3))) */
enum {
  HALVED = LIKE_OUTPUT(0),
  CUBED = LIKE_OUTPUT(1),
  SCALED_CUBE = LIKE_OUTPUT(2),
  POLYNOMIAL = LIKE_OUTPUT(3),
  ARGUMENT = LIKE_OUTPUT(4),
  TANH = LIKE_OUTPUT(5),
  FACTOR = LIKE_OUTPUT(6),
  HALVED_GRADIENT = LIKE_OUTPUT(7),
  CHAIN = LIKE_OUTPUT(8), /* the gradient on its way back through the factor; each write is new */
  POLYNOMIAL_GRADIENT = LIKE_OUTPUT(9),
  SLOPE = LIKE_OUTPUT(10),
};

/* clang-format off */
static const struct recipe unfused_gelu = {
    KERNELS({"mul",           {INPUT},                      {HALVED}},
            {"pow",           {INPUT},                      {CUBED}},
            {"mul",           {CUBED},                      {SCALED_CUBE}},
            {"add",           {INPUT, SCALED_CUBE},         {POLYNOMIAL}},
            {"mul",           {POLYNOMIAL},                 {ARGUMENT}},
            {"tanh",          {ARGUMENT},                   {TANH}},
            {"add",           {TANH},                       {FACTOR}},
            {"mul",           {HALVED, FACTOR},             {OUTPUT}}),
    KERNELS({"mul",           {OUTPUT_GRADIENT, FACTOR},    {HALVED_GRADIENT}},
            {"mul",           {OUTPUT_GRADIENT, HALVED},    {CHAIN}},
            {"tanh_backward", {CHAIN, TANH},                {CHAIN}},
            {"mul",           {CHAIN},                      {POLYNOMIAL_GRADIENT}},
            {"mul",           {POLYNOMIAL_GRADIENT},        {CHAIN}},
            {"pow",           {INPUT},                      {SLOPE}},
            {"mul",           {SLOPE},                      {SLOPE}},
            {"mul",           {CHAIN, SLOPE},               {CHAIN}},
            {"add",           {CHAIN, POLYNOMIAL_GRADIENT}, {CHAIN}},
            {"mul",           {HALVED_GRADIENT},            {HALVED_GRADIENT}},
            {"add",           {CHAIN, HALVED_GRADIENT},     {INPUT_GRADIENT}})};
/* clang-format on */

enum { GATE = LIKE_OUTPUT(0), GATE_GRADIENT = LIKE_OUTPUT(1) };

static const struct recipe gated_activation = {
    KERNELS({"silu", {SECOND_INPUT, WEIGHTS}, {GATE}}, {"mul", {GATE, INPUT}, {OUTPUT}}),
    KERNELS({"mul", {OUTPUT_GRADIENT, GATE}, {INPUT_GRADIENT}},
            {"mul", {OUTPUT_GRADIENT, INPUT}, {GATE_GRADIENT}},
            {"silu_backward",
             {GATE_GRADIENT, SECOND_INPUT},
             {SECOND_INPUT_GRADIENT, WEIGHT_GRADIENTS}})};

static const struct recipe residual_add = {KERNELS({"add", {INPUT, SECOND_INPUT}, {OUTPUT}}),
                                           KERNELS({0})};

static const struct recipe route = {
    KERNELS({"softmax", {INPUT, WEIGHTS}, {FP32(0)}}),
    KERNELS({"softmax_backward", {FP32(0)}, {INPUT_GRADIENT, WEIGHT_GRADIENTS}})};

enum {
  WIDE_LOGITS = FP32(0),
  LOG_PROBABILITIES = FP32(1),
  ONE_HOT = FP32(2),
  LOGITS_GRADIENT = FP32(3),
};

static const struct recipe loss = {
    KERNELS({"to", {INPUT}, {WIDE_LOGITS}, .is_cast = true},
            {"log_softmax", {WIDE_LOGITS}, {LOG_PROBABILITIES}}),
    KERNELS({"nll_loss_backward", {TOKENS}, {ONE_HOT}},
            {"log_softmax_backward", {ONE_HOT, LOG_PROBABILITIES}, {LOGITS_GRADIENT}},
            {"to", {LOGITS_GRADIENT}, {INPUT_GRADIENT}, .is_cast = true})};

const struct framework framework_pytorch = {
    .recipes = {[RECIPE_LOOKUP] = &lookup,
                [RECIPE_RMS_NORM] = &rms_norm,
                [RECIPE_LAYER_NORM] = &layer_norm,
                [RECIPE_HEAD_NORM] = &rms_norm,
                [RECIPE_LINEAR] = &linear,
                [RECIPE_ROTARY] = &rotary,
                [RECIPE_ATTENTION] = &attention,
                [RECIPE_ACTIVATION] = &activation,
                [RECIPE_UNFUSED_GELU] = &unfused_gelu,
                [RECIPE_GATED_ACTIVATION] = &gated_activation,
                [RECIPE_RESIDUAL_ADD] = &residual_add,
                [RECIPE_ROUTE] = &route,
                [RECIPE_LOSS] = &loss},
    .vocabulary_multiple = 1,
    .saves_dispatched_tokens = true,
    .makes_gradient_tensors = true,
    .shards_as_fsdp2 = true};
