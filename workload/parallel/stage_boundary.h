/* A compute's `boundary`, which is on the GPU if its regions are, as are the messages here. */
#ifndef WORKLOAD_PARALLEL_STAGE_BOUNDARY_H
#define WORKLOAD_PARALLEL_STAGE_BOUNDARY_H

#include "workload/compute/compute.h"

uint64_t boundary_floats(const struct partition *partition);

/* From a payload and to one, which under bf16 is narrow. On a GPU it must have room for the
 * padding. */
void boundary_take(struct compute *compute, struct message *message);
void boundary_give(struct compute *compute, struct message *message);
void boundary_round(struct compute *compute); /* to bf16 */

/* For `stream`. */
uint64_t boundary_hash(struct compute *compute);
void boundary_fill(struct compute *compute, uint32_t key); /* with noise */

#endif
