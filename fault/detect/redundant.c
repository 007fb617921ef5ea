#include "fault/detect/redundant.h"

#include <math.h>

#include "base/invariant.h"
#include "base/random.h"

void redundant_allocate(struct redundant *redundant, double share, uint64_t seed,
                        uint64_t output_values, struct arena *arena) {
  *redundant = (struct redundant){.share = share,
                                  .seed = seed,
                                  .second = arena_alloc(arena, output_values, sizeof(float)),
                                  .capacity = output_values};
}

bool redundant_samples(const struct redundant *redundant, uint64_t step, uint64_t item) {
  struct random random = {random_key(redundant->seed, PURPOSE_REDUNDANT_WORK, step), item};
  return random_fraction(&random) <= redundant->share;
}

void redundant_prepare(struct redundant *redundant, const struct operation *operation) {
  const struct matrix *output = &operation->output;
  INVARIANT(output->rows * output->columns <= redundant->capacity);
  for (uint64_t row = 0; operation->output_use != OUTPUT_OVERWRITTEN && row < output->rows; row++)
    memcpy(redundant->second + row * output->columns, output->data + row * output->stride,
           output->columns * sizeof(float));
}

/* Which NaN comes of adding two depends on the order of the operands, and a vector loop and its
 * tail may differ in that. So any two NaNs agree. */
static bool rows_agree(const float *first, const float *second, uint64_t count) {
  if (memcmp((const uint8_t *)first, (const uint8_t *)second, count * sizeof(float)) == 0)
    return true;
  for (uint64_t i = 0; i < count; i++)
    if (first[i] != second[i] && !(isnan(first[i]) && isnan(second[i])))
      return false;
  return true;
}

bool redundant_verify(struct redundant *redundant, const struct arithmetic *arithmetic,
                      const struct operation *operation) {
  const struct matrix *first = &operation->output;
  struct matrix second = matrix_dense(redundant->second, first->rows, first->columns);
  arithmetic_compute(arithmetic, operation, second, true);
  for (uint64_t row = 0; row < first->rows; row++)
    if (!rows_agree(first->data + row * first->stride, second.data + row * second.stride,
                    first->columns))
      return false;
  return true;
}
