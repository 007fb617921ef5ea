/* The training state that a rank owns: its first values, and its digest. */
#ifndef WORKLOAD_OPTIMIZER_TRAIN_STATE_H
#define WORKLOAD_OPTIMIZER_TRAIN_STATE_H

#include "comm/comm.h"
#include "memory/region.h"
#include "workload/model/safetensors.h"
#include "workload/parallel/tensor_extents.h"

struct state {
  const struct model *model;
  struct memory *memory;
  struct comm *comm;
  const struct extents *owned; /* of master */
  struct extents saved;        /* those of them that go into digests and checkpoints */
  int regions;                 /* master, and the moments if there are any */
  bool nonfinite;              /* the last digest met a NaN or an infinity */
};

enum clearing { CLEAR_ALL, CLEAR_BUT_OWNED, CLEAR_BUT_OWNED_AND_REDUNDANCY };

/* Stores zeros in the regions. The caller must fill those that are left out. */
void state_clear(struct state *state, enum clearing clearing);

/* Makes every region valid, with master from the file if one is open and otherwise from the seed.
 * `plain_norms` starts gains at 1 and biases at 0, as training does, rather than at random. */
bool state_initialise(struct state *state, const struct weights_file *file, uint64_t seed,
                      bool plain_norms, struct error *error);

/* This rank's term of the digest: a wrapping sum of a hash for each granule of each tensor, of its
 * name, region, position and values. Granules do not depend on the layout, so the total does not.
 * It is only right if the loads found no damage. */
uint64_t state_digest(struct state *state);

#endif
