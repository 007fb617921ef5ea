/* The training state that a rank owns (master weights and moments): its initial values and digest.
 */
#pragma once

#include "comm/comm.h"
#include "memory/region.h"
#include "workload/model/model_slice.h"
#include "workload/model/safetensors.h"
#include "workload/parallel/region_extents.h"

struct train_state {
  const struct model *model;
  struct slice_index slice; /* which slice of the whole model this rank has */
  struct memory *memory;
  struct comm *comm;
  const struct extents *owned; /* the extents of `master` */
  struct extents saved;        /* the owned extents that go into digests and checkpoints */
  int regions;                 /* how many regions it has: 3, or 1 if there are no moments */
  bool nonfinite;              /* the last digest met a NaN or an infinity */
};

enum clearing { CLEAR_ALL, CLEAR_BUT_OWNED, CLEAR_BUT_OWNED_AND_REDUNDANCY };

/* Stores zeros in the regions. The caller must fill the regions that `clearing` leaves out. */
void train_state_clear(struct train_state *state, enum clearing clearing);

/* Makes every region valid, with `master` from the file if one is open and otherwise from the seed.
 * With `unit_norms`, gains start at 1 and biases at 0 as in training, rather than at random. */
bool train_state_initialise(struct train_state *state, const struct safetensors *file,
                            uint64_t seed, bool unit_norms, struct error *error);

/* Whether this rank's saved values of a tensor go into a sum over the model. Every rank of the
 * tensor axis has a copy of a tensor that the axis does not cut, and only the first counts it. */
bool train_state_counts(const struct train_state *state, const struct tensor *tensor);

/* This rank's term of the digest. Each granule of each tensor is hashed with its name, region and
 * position, and the hashes are added with wrapping. Granules do not depend on how stages and
 * copies share the state, so the total over ranks does not either. The result is only right if the
 * loads found no damage.
 */
uint64_t train_state_digest(struct train_state *state);
