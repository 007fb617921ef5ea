#include "run/job/job_gpu.h"

bool job_is_on_gpu(const struct job *job) {
  return job->scenario->device == DEVICE_CUDA;
}

bool job_gpu_check(const struct scenario *scenario, struct error *error) {
  if (scenario->device != DEVICE_CUDA)
    return true;
  if (scenario->compute == COMPUTE_REAL)
    return fail_key(scenario, "compute", error,
                    "real has no GPU kernels in this version: its products run on OpenBLAS, in the "
                    "host's memory; use compute=stream, or device=cpu");
  if (scenario->share_weights)
    return fail_key(
        scenario, "memory.share_weights", error,
        "is for a host's memory, and under device=cuda each rank's weights are on its GPU");
  for (enum region_id region = 0; region < REGION_COUNT; region++) {
    if (scenario->tiers[region].kind != TIER_DRAM) {
      error_set(error, CODE_BAD_INPUT,
                "under device=cuda every region is on the GPU; leave it out, or use device=cpu");
      scenario_blame_place(scenario, region, error);
      return false;
    }
  }
  return true;
}

bool job_gpu_finish(struct job *job, struct error *error) {
  if (!job_is_on_gpu(job))
    return true;
  if (job->site->gpus_shared)
    job_warn(job, "ranks share a GPU, which NCCL refuses, so messages go by MPI through pinned "
                  "memory, and kernels take turns");
  if (job->partition.cached)
    job_warn(job, "with a cache, ssp, asp or an embedding table, the host reads the weights and "
                  "makes the updates, so the bandwidth is not the GPU's");
  return !job_has_fault(job, FAULT_POISON) ||
         fail_input(error, "faults: poison is a page of the host's that raises SIGBUS, and under "
                           "device=cuda there is none; use row or word");
}

static bool exchange_in_training(const struct shard_map *shards, struct place a, struct place b) {
  int stages = shards->mesh.stages;
  if (a.role == ROLE_SERVER || b.role == ROLE_SERVER)
    return a.role != b.role;
  bool neighbours = a.replica == b.replica &&
                    ((a.stage + 1) % stages == b.stage || (b.stage + 1) % stages == a.stage);
  bool use_the_same = a.stage == b.stage || (shards_shared_bytes(shards, a.stage) &&
                                             shards_shared_bytes(shards, b.stage));
  return neighbours || (use_the_same && shards->mesh.servers == 0);
}

void job_gpu_peers(const struct job *job, int member, bool *peers) {
  const struct shard_map *shards = &job->partition.shards;
  const struct stripes *stripes = &job->partition.stripes;
  int members = stripes->shares ? stripes->data + stripes->shares : 0;
  for (int other = 0; other < job->members; other++)
    peers[other] = exchange_in_training(shards, mesh_place(&shards->mesh, member),
                                        mesh_place(&shards->mesh, other));
  for (int ours = 0; ours < members; ours++)
    for (int theirs = 0; theirs < members; theirs++)
      peers[stripes_rank(stripes, stripes_of_member(stripes, member, ours), theirs)] |=
          (ours < stripes->data) != (theirs < stripes->data);
}
