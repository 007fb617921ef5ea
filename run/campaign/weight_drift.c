#include "run/campaign/weight_drift.h"

#include <math.h>
#include <stdlib.h>

#include "base/heap.h"

float *weight_drift_copy(const struct train_state *state) {
  struct region *master = &state->memory->regions[REGION_MASTER];
  float *copy = heap_malloc(master->bytes);
  for (uint64_t at = 0; at < master->bytes; at += MIB) {
    region_load(master, at, min_u64(MIB, master->bytes - at), copy + at / sizeof(float));
    comm_poll(state->comm);
  }
  return copy;
}

struct squares {
  double difference, reference;
};

static void add_extent(struct squares *restrict squares, const struct train_state *state,
                       const struct extent *extent, const float *reference) {
  float values[PIECE_FLOATS];
  for (uint64_t at = 0; at < extent->elements; at += PIECE_FLOATS) {
    uint64_t count = min_u64(PIECE_FLOATS, extent->elements - at);
    uint64_t offset = extent->offset + at * sizeof(float);
    const float *theirs = reference + offset / sizeof(float);
    region_load(&state->memory->regions[REGION_MASTER], offset, padded_bytes(count), values);
    for (uint64_t i = 0; i < count; i++) {
      double difference = (double)values[i] - theirs[i];
      squares->difference += difference * difference;
      squares->reference += (double)theirs[i] * theirs[i];
    }
  }
}

double weight_drift_measure(const struct train_state *state, const float *reference) {
  struct squares mine = {0};
  for (uint64_t i = 0; i < state->saved.count; i++) {
    if (train_state_counts(state, state->saved.list[i].tensor))
      add_extent(&mine, state, &state->saved.list[i], reference);
    comm_poll(state->comm);
  }
  struct squares *all = heap_calloc((size_t)state->comm->ranks, sizeof *all);
  struct squares total = {0};
  comm_allgather(state->comm, &mine, all, sizeof mine);
  for (int rank = 0; rank < state->comm->ranks; rank++) {
    total.difference += all[rank].difference;
    total.reference += all[rank].reference;
  }
  free(all);
  return sqrt(total.difference / total.reference);
}
