/* How much arithmetic a step of the `real` back end has, and how large its operations are. */
#pragma once

#include "workload/compute/arithmetic.h"
#include "workload/parallel/partition.h"

/* The sum, over a rank's operations at a site in one step, of the values in the output times
 * operation_depth(). With a `tensor`, only the operations that real_work_is_for() it count. */
uint64_t real_work(const struct partition *partition, int rank, enum site site,
                   const struct tensor *tensor);

/* Whether an operation on `used` is one for `tensor`, as a tied head's is for the embedding. */
bool real_work_is_for(const struct model *model, const struct tensor *used,
                      const struct tensor *tensor);

/* Upper bounds over all of a rank's operations, the optimizer's included. */
struct operation_limits {
  uint64_t output_values;
  uint64_t side; /* the rows or columns of any matrix */
};
struct operation_limits real_operation_limits(const struct partition *partition, int rank);
