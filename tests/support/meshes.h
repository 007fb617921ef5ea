/* Small jobs on five-axis meshes, drawn at random, for the loopback transport. */
#pragma once

#include "tests/support/fault_sweep.h"

enum { MESH_STEPS = 3 };

struct mesh_job {
  int ranks;
  bool has_experts;
  bool has_weights; /* a `weights` region, which PyTorch lacks in fp32 if it shards nothing */
  char keys[640];   /* with spaces only between them; all but `recompute` and redundancy */
};

/* Writes "model.json". With `may_be_real`, some of the jobs that `real` can run use it. */
struct mesh_job draw_mesh_job(struct random *random, bool may_be_real);
