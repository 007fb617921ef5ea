/* Pipeline schedules. A schedule is a pure function from a stage to the passes that it runs, in
 * order. `plan`, the executor and the tests all read that one list. */
#pragma once

#include "base/error.h"
#include "workload/model/layer_ops.h"

enum schedule_kind { SCHEDULE_GPIPE, SCHEDULE_1F1B, SCHEDULE_INTERLEAVED, SCHEDULE_ZB_H1 };
extern const char *const schedule_names[];

/* One pass of one microbatch through one of a stage's chunks. */
struct pass {
  enum pass_kind kind;
  uint64_t microbatch;
  uint64_t chunk; /* a chunk is a run of consecutive layers */
};

struct schedule {
  enum schedule_kind kind;
  int stages;
  uint64_t microbatches;
  uint64_t chunks; /* 1 unless interleaved */
};

/* A virtual stage is one chunk of one stage. A microbatch goes through the first chunk of every
 * stage, then through the second chunk of every stage, and so on. */
int schedule_virtual_stages(const struct schedule *schedule);
int schedule_virtual_stage(const struct schedule *schedule, int stage, uint64_t chunk);

/* How many passes each stage runs in a step, and which pass is number `index`. */
uint64_t schedule_length(const struct schedule *schedule);
struct pass schedule_pass(const struct schedule *schedule, int stage, uint64_t index);

/* The most microbatches whose activations a stage holds at once: their forward pass is done, and
 * their weight gradient is not. */
enum { SCHEDULE_MAX_CHUNKS = 256 };
struct in_flight {
  uint64_t all, by_chunk[SCHEDULE_MAX_CHUNKS];
};
struct in_flight schedule_in_flight(const struct schedule *schedule, int stage);

/* Simulates the schedule. A forward pass, an input gradient and a weight gradient each cost 1 for
 * a chunk, and communication costs nothing. Fails if the schedule deadlocks. */
struct schedule_timing {
  uint64_t makespan;
  double idle_fraction;
};
bool schedule_simulate(const struct schedule *schedule, struct schedule_timing *timing,
                       struct error *error);
