/* Pipeline schedules. A schedule is a pure function from a stage to the operations that it runs, in
 * order. `plan`, the executor and the tests all read that one list. */
#ifndef WORKLOAD_SCHEDULE_H
#define WORKLOAD_SCHEDULE_H

#include <stdint.h>

#include "base/error.h"

enum schedule_kind { SCHEDULE_GPIPE, SCHEDULE_1F1B };
extern const char *const schedule_names[];

/* A backward pass is two jobs, which a schedule could place apart. */
enum operation_kind {
  OP_FORWARD = 1,
  OP_INPUT_GRADIENT = 2,
  OP_WEIGHT_GRADIENT = 4,
  OP_BACKWARD = OP_INPUT_GRADIENT | OP_WEIGHT_GRADIENT,
};

struct operation {
  enum operation_kind kind;
  uint64_t microbatch;
  uint64_t chunk; /* which of the rank's runs of layers; these schedules give it one */
};

struct schedule {
  enum schedule_kind kind;
  int stages;
  uint64_t microbatches;
};

uint64_t schedule_length(const struct schedule *schedule);
struct operation schedule_operation(const struct schedule *schedule, int stage, uint64_t index);

/* The most microbatches whose forward pass is done and whose backward pass is not. */
uint64_t schedule_in_flight(const struct schedule *schedule, int stage);

/* Plays the schedule with each of the three jobs costing 1 and communication nothing. Fails if it
 * deadlocks. */
struct timeline {
  uint64_t makespan;
  double idle_fraction;
};
bool schedule_play(const struct schedule *schedule, struct timeline *timeline, struct error *error);

#endif
