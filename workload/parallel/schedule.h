/* Pipeline schedules. A schedule is a pure function from a stage to the operations that it runs, in
 * order. `plan`, the executor and the tests all read that one list. */
#ifndef WORKLOAD_PARALLEL_SCHEDULE_H
#define WORKLOAD_PARALLEL_SCHEDULE_H

#include <stdint.h>

#include "base/error.h"

enum schedule_kind { SCHEDULE_GPIPE, SCHEDULE_1F1B, SCHEDULE_INTERLEAVED, SCHEDULE_ZB_H1 };
extern const char *const schedule_names[];

/* A backward pass is two jobs, which ZB-H1 places apart. */
enum operation_kind {
  OP_FORWARD = 1,
  OP_INPUT_GRADIENT = 2,
  OP_WEIGHT_GRADIENT = 4,
  OP_BACKWARD = OP_INPUT_GRADIENT | OP_WEIGHT_GRADIENT,
};

struct operation {
  enum operation_kind kind;
  uint64_t microbatch;
  uint64_t chunk; /* which of the rank's runs of layers */
};

struct schedule {
  enum schedule_kind kind;
  int stages;
  uint64_t microbatches;
  uint64_t chunks; /* 1 unless interleaved */
};

/* A leg is a chunk of a stage. A microbatch goes through every stage's first, then their second. */
int schedule_virtual_stages(const struct schedule *schedule);
int schedule_virtual_stage(const struct schedule *schedule, int stage, uint64_t chunk);

uint64_t schedule_length(const struct schedule *schedule);
struct operation schedule_operation(const struct schedule *schedule, int stage, uint64_t index);

/* The most forward passes that are done while their weight gradients are not. */
enum { SCHEDULE_MAX_CHUNKS = 256 };
struct in_flight {
  uint64_t all, by_chunk[SCHEDULE_MAX_CHUNKS];
};
struct in_flight schedule_in_flight(const struct schedule *schedule, int stage);

/* Plays the schedule with each of the three jobs costing 1 for a chunk, and communication nothing.
 * Fails if it deadlocks. */
struct timeline {
  uint64_t makespan;
  double idle_fraction;
};
bool schedule_play(const struct schedule *schedule, struct timeline *timeline, struct error *error);

#endif
