#include "workload/analysis/peak_memory.h"

#include <stdlib.h>

#include "base/heap.h"
#include "workload/access/framework.h"

const char *const tensor_use_names[] = {"weights",     "master",      "moments", "gradients",
                                        "activations", "temporaries", NULL};

/* Bytes that are alive, or a change in them. */
struct live {
  int64_t total, by_use[USE_COUNT];
};

static void live_add(struct live *live, enum tensor_use use, int64_t bytes) {
  live->total += bytes;
  live->by_use[use] += bytes;
}

static struct live live_sum(struct live a, const struct live *b) {
  for (enum tensor_use use = 0; use < USE_COUNT; use++)
    live_add(&a, use, b->by_use[use]);
  return a;
}

/* What some work adds to what was alive before it: at its highest, and at its end. */
struct profile {
  struct live peak, end;
  bool known;
};

static void profile_append(struct profile *profile, const struct profile *next) {
  if (profile->end.total + next->peak.total > profile->peak.total)
    profile->peak = live_sum(profile->end, &next->peak);
  profile->end = live_sum(profile->end, &next->end);
}

/* What decides which buffers a pass makes and frees. */
struct circumstances {
  enum pass_kind pass;
  bool is_first_microbatch;
  bool is_alone; /* no other microbatch is in flight in the chunk */
};

static struct profile profile_layer(const struct layer_accesses *layer, struct circumstances now) {
  struct range times = layer->passes[now.pass].times;
  struct live *changes = heap_calloc(range_length(times) + 1, sizeof *changes);
  for (uint32_t i = 0; i < layer->buffer_count; i++) {
    const struct buffer *buffer = &layer->buffers[i];
    if (!occasion_includes(buffer->occasion, !now.is_first_microbatch, 2) ||
        (buffer->one_for_all && !now.is_alone))
      continue;
    if (!buffer->inherited && buffer->first_time >= times.first && buffer->first_time < times.end)
      live_add(&changes[buffer->first_time - times.first], buffer->use, (int64_t)buffer->bytes);
    if (!buffer->outlives && buffer->last_time >= times.first && buffer->last_time < times.end)
      live_add(&changes[buffer->last_time + 1 - times.first], buffer->use, -(int64_t)buffer->bytes);
  }
  struct profile profile = {0};
  for (uint64_t time = 0; time <= range_length(times); time++)
    profile_append(&profile, &(struct profile){.peak = changes[time], .end = changes[time]});
  free(changes);
  return profile;
}

static struct profile profile_chunk(const struct partition *partition, struct range layers,
                                    struct circumstances now) {
  struct profile profile = {.known = true};
  for (uint64_t i = 0; i < range_length(layers); i++) {
    uint64_t layer = now.pass == PASS_FORWARD ? layers.first + i : layers.end - 1 - i;
    struct profile of_layer = profile_layer(&partition->accesses[layer], now);
    profile_append(&profile, &of_layer);
  }
  return profile;
}

/* A schedule repeats a few kinds of pass many times, so each kind's profile is kept. */
struct chunk_profiles {
  uint64_t in_flight;
  struct profile profiles[PASS_BACKWARD + 1][2][2];
};

static struct profile profile_schedule(const struct partition *partition, int stage) {
  const struct schedule *schedule = &partition->schedule;
  struct chunk_profiles *chunks = heap_calloc(schedule->chunks, sizeof *chunks);
  struct profile profile = {0};
  for (uint64_t i = 0; i < schedule_length(schedule); i++) {
    struct pass pass = schedule_pass(schedule, stage, i);
    struct chunk_profiles *chunk = &chunks[pass.chunk];
    chunk->in_flight += pass.kind == PASS_FORWARD;
    struct circumstances now = {pass.kind, pass.microbatch == 0, chunk->in_flight == 1};
    struct profile *kept = &chunk->profiles[now.pass][now.is_first_microbatch][now.is_alone];
    if (!kept->known)
      *kept = profile_chunk(partition, partition_chunk(partition, stage, pass.chunk)->layers, now);
    profile_append(&profile, kept);
    chunk->in_flight -= (pass.kind & PASS_WEIGHT_GRADIENT) != 0;
  }
  free(chunks);
  return profile;
}

/* What a rank holds for the whole step. PyTorch makes and frees sharded weights and gradients as it
 * goes, so the access lists have those. */
static struct live resident_state(const struct partition *partition, int rank) {
  const struct access_options *options = &partition->access_options;
  bool is_listed = options->state != STATE_WHOLE && framework_is_fsdp2(options->framework);
  struct live live = {0};
  if (!is_listed) {
    live_add(&live, USE_WEIGHTS, (int64_t)partition_region_bytes(partition, rank, REGION_WEIGHTS));
    live_add(&live, USE_GRADIENTS,
             (int64_t)partition_region_bytes(partition, rank, REGION_GRADIENTS));
  }
  for (enum region_id region = REGION_MASTER; region_is_owned(region); region++)
    live_add(&live, region == REGION_MASTER ? USE_MASTER : USE_MOMENTS,
             (int64_t)partition_region_bytes(partition, rank, region));
  return live;
}

static void consider_rank(struct peak_memory *peak, const struct partition *partition, int rank) {
  int stage = mesh_place(&partition->shards.mesh, rank).stage;
  struct live live = resident_state(partition, rank);
  if (stage != NO_STAGE && !model_is_embedding(partition->model)) {
    struct profile passes = profile_schedule(partition, stage);
    live = live_sum(live, &passes.peak);
  }
  if ((uint64_t)live.total <= peak->bytes)
    return;
  peak->bytes = (uint64_t)live.total;
  peak->world_rank = mesh_world_rank(&partition->shards.mesh, rank);
  for (enum tensor_use use = 0; use < USE_COUNT; use++)
    peak->by_use[use] = (uint64_t)live.by_use[use];
}

/* Of a stage's workers, and of the servers, the first has the largest shard. */
struct peak_memory peak_memory_of(const struct partition *partition) {
  const struct mesh *mesh = &partition->shards.mesh;
  struct peak_memory peak = {0};
  for (int stage = 0; stage < mesh->stages; stage++)
    consider_rank(&peak, partition, mesh_rank(mesh, stage, 0, 0));
  if (mesh->servers)
    consider_rank(&peak, partition, mesh_workers(mesh));
  return peak;
}
