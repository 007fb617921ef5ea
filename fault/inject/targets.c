#include "fault/inject/targets.h"

#include <inttypes.h>

#include "base/heap.h"
#include "base/numbers.h"
#include "base/text.h"
#include "comm/ps/gradient_reducer.h"
#include "workload/analysis/traffic.h"
#include "workload/compute/real_work.h"

enum { BF16_BITS = 16 };
_Static_assert((int)SITE_COUNT <= (int)REGION_COUNT, "a site takes the cell of a region");

bool targets_are_values(const struct targets *targets) {
  return targets->values.tensor || targets->values.index >= 0;
}

static uint64_t allowed_in(const struct targets *targets, const struct extent *extent) {
  struct range values = extent_select(extent, targets->values);
  return values.end - values.first;
}

enum region_id targets_region_of_message(enum tag tag) {
  if (tag == TAG_WEIGHTS)
    return REGION_WEIGHTS;
  if (tag == TAG_GRADIENTS || tag == TAG_SUMS)
    return REGION_GRADIENTS;
  bool along_axis = tag >= TAG_TENSOR && tag <= TAG_EXPERT;
  return tag == TAG_FORWARD || tag == TAG_BACKWARD || along_axis ? REGION_ACTIVATIONS
                                                                 : REGION_COUNT;
}

uint64_t targets_message_value_bytes(const struct partition *partition, enum region_id region) {
  const struct shard_map *shards = &partition->shards;
  bool bf16 = region == REGION_GRADIENTS ? reducer_sends_bf16(shards) : shards->bf16;
  return bf16 ? sizeof(uint16_t) : sizeof(float);
}

static uint64_t count_received_bytes(const struct fault_spec *spec,
                                     const struct partition *partition, int rank,
                                     enum region_id region) {
  bool has_bit = spec->bit < 8 * (int64_t)targets_message_value_bytes(partition, region);
  if (!has_bit || (spec->region >= 0 && spec->region != (int)region))
    return 0;
  struct traffic traffic = {0};
  traffic_add_step(&traffic, partition, rank);
  uint64_t bytes = 0;
  for (enum tag tag = 0; tag < TAG_COUNT; tag++)
    bytes += targets_region_of_message(tag) == region ? traffic.received[tag] : 0;
  return bytes;
}

/* `cell` is a region for a message, and otherwise a site. */
static uint64_t count_places_in_flight(const struct targets *targets,
                                       const struct partition *partition, int rank, int cell) {
  const struct fault_spec *spec = targets->spec;
  if (spec->rank >= 0 && spec->rank != rank)
    return 0;
  rank %= mesh_real_ranks(&partition->shards.mesh);
  if (spec->kind == FAULT_MESSAGE)
    return count_received_bytes(spec, partition, rank, cell);
  if (cell >= SITE_COUNT || (spec->site >= 0 && spec->site != cell))
    return 0;
  return real_work(partition, rank, cell, targets->values.tensor);
}

static uint64_t count_places(const struct targets *targets, const struct partition *partition,
                             int rank, enum region_id region) {
  const struct fault_spec *spec = targets->spec;
  if (fault_is_in_flight(spec->kind))
    return count_places_in_flight(targets, partition, rank, (int)region);
  /* A process fault is equally likely on any rank. Its region only says which loads it waits
   * for. */
  const struct mesh *mesh = &partition->shards.mesh;
  bool serves = mesh_place(mesh, rank % mesh_real_ranks(mesh)).role == ROLE_SERVER;
  bool reads_master = serves || partition->access_options.state == STATE_MASTER;
  int wanted = spec->region;
  if (wanted < 0 && fault_is_of_process(spec->kind))
    wanted = reads_master ? REGION_MASTER : REGION_WEIGHTS;
  /* A fault in shared weights belongs to the rank that writes them, whichever rank it names. */
  bool in_weights = region == REGION_WEIGHTS && !fault_is_of_process(spec->kind);
  int64_t named = spec->rank;
  if (in_weights && spec->region == REGION_WEIGHTS && named >= 0)
    named = partition_weights_writer(partition, (int)named);
  if ((named >= 0 && named != rank) ||
      (in_weights && partition_weights_writer(partition, rank) != rank) ||
      (wanted >= 0 && wanted != (int)region))
    return 0;
  if (region == REGION_WEIGHTS && partition->shards.bf16 && spec->bit >= BF16_BITS)
    return 0;
  rank %= mesh_real_ranks(mesh);
  if (targets_are_values(targets))
    return extents_count(partition, rank, region, targets->values);
  /* Check bits are the same share of every region, so they do not change the proportions. */
  uint64_t bytes = partition_region_bytes(partition, rank, region);
  return fault_is_of_process(spec->kind) ? min_u64(bytes, 1) : bytes;
}

static bool find_tensor(struct targets *targets, const struct model *model, struct error *error) {
  const struct fault_spec *spec = targets->spec;
  const struct tensor *tensor = model_find(model, spec->tensor);
  targets->values.tensor = tensor;
  if (tensor)
    return spec->index < (int64_t)tensor_elements(tensor) ||
           fail_input(error,
                      "index %" PRId64 " is past the end of %s, which has %" PRIu64 " values",
                      spec->index, tensor->name, tensor_elements(tensor));
  struct suggestion suggestion = {.word = spec->tensor};
  for (uint64_t i = 0; i < model->tensor_count; i++)
    suggestion_consider(&suggestion, model->tensors[i].name);
  return fail_input(error,
                    "the model has no tensor '%s'; its tensors have Hugging Face names, such as %s",
                    spec->tensor, suggestion.best ? suggestion.best : model->tensors[0].name);
}

static bool refuse_empty_in_flight(const struct fault_spec *spec, const struct partition *partition,
                                   struct error *error) {
  if (spec->kind == FAULT_COMPUTE && spec->tensor[0])
    return fail_input(error,
                      "no operation that it allows is for %s; name a weight matrix for site "
                      "matmul, or a norm's weight for site norm, of the rank's own stage",
                      spec->tensor);
  if (spec->kind == FAULT_COMPUTE)
    return fail_input(error,
                      "rank %" PRId64
                      " computes nothing at that site; leave out rank or site to have it drawn",
                      spec->rank);
  if (partition->shards.bf16 && spec->bit >= BF16_BITS)
    return fail_input(error,
                      "under bf16 a message's values have bits 0 to 15: 7 to 14 are the exponent");
  if (mesh_ranks(&partition->shards.mesh) == 1)
    return fail_input(error, "a lone rank gets no messages; use --ranks 2 or more");
  return fail_input(error, "no message matches it. Ranks receive weights and gradients if they "
                           "have replicas or servers, and activations if they have stages or split "
                           "their layers. Weights that a cache fetches cannot be struck. Leave out "
                           "rank or region to have it drawn");
}

static bool refuse_empty(const struct fault_spec *spec, const struct partition *partition,
                         struct error *error) {
  char rank[32] = "any rank";
  if (fault_is_in_flight(spec->kind))
    return refuse_empty_in_flight(spec, partition, error);
  if (spec->region == REGION_REDUNDANCY && partition->stripes.shares == 0)
    return fail_input(
        error, "there is no redundancy to strike; set recovery.redundancy to mirror or parity");
  if (spec->region == REGION_WEIGHTS && partition->shards.bf16 && spec->bit >= BF16_BITS)
    return fail_input(error, "under bf16 a weight has bits 0 to 15: 7 to 14 are its exponent");
  if (spec->region == REGION_WEIGHTS && partition->access_options.state == STATE_MASTER)
    return fail_input(
        error, "in fp32, PyTorch has no copy of weights that it does not shard; strike master");
  if (spec->region == REGION_WEIGHTS && spec->tensor[0] &&
      !partition_weights_have_places(partition, 0))
    return fail_input(error, "a tensor has no fixed place in a bounded cache, or under "
                             "sharding.zero=3; leave it out, or strike master");
  if (spec->rank >= 0)
    text_format(rank, sizeof rank, "rank %" PRId64, spec->rank);
  return fail_input(
      error,
      "nothing in %s on %s matches it; leave out rank, region, tensor or index to have it drawn",
      spec->region >= 0 ? region_names[spec->region] : "any region", rank);
}

bool targets_build(struct targets *targets, const struct fault_spec *spec,
                   const struct partition *partition, struct error *error) {
  int ranks = partition_all_ranks(partition);
  *targets = (struct targets){
      .spec = spec, .values.index = spec->index, .cells = (size_t)ranks * REGION_COUNT};
  if (spec->rank >= ranks && partition->shards.mesh.virtual_peers)
    return fail_input(error,
                      "rank %" PRId64
                      " is not run; here `rank` counts from world.first, and goes from 0 to %d",
                      spec->rank, ranks - 1);
  if (spec->rank >= ranks)
    return fail_input(error, "there is no rank %" PRId64 "; this job's go from 0 to %d", spec->rank,
                      ranks - 1);
  if (spec->tensor[0] && !find_tensor(targets, partition->model, error))
    return false;
  targets->ends = heap_calloc(targets->cells, sizeof *targets->ends);
  uint64_t total = 0;
  for (size_t cell = 0; cell < targets->cells; cell++) {
    total += count_places(targets, partition, (int)(cell / REGION_COUNT), cell % REGION_COUNT);
    targets->ends[cell] = total;
  }
  return total > 0 || refuse_empty(spec, partition, error);
}

void targets_draw_rank(const struct targets *targets, struct random *random, struct fault *fault) {
  uint64_t place = random_below(random, targets->ends[targets->cells - 1]);
  size_t low = 0;
  for (size_t high = targets->cells - 1; low < high;) {
    size_t middle = (low + high) / 2;
    if (targets->ends[middle] <= place)
      low = middle + 1;
    else
      high = middle;
  }
  fault->rank = (int)(low / REGION_COUNT);
  if (targets->spec->kind == FAULT_COMPUTE)
    fault->site = low % REGION_COUNT;
  else
    fault->region = low % REGION_COUNT;
}

uint64_t targets_places(const struct targets *targets, const struct fault *fault) {
  size_t within = fault->kind == FAULT_COMPUTE ? (size_t)fault->site : (size_t)fault->region;
  size_t cell = (size_t)fault->rank * REGION_COUNT + within;
  return targets->ends[cell] - (cell > 0 ? targets->ends[cell - 1] : 0);
}

uint64_t targets_draw_value(const struct targets *targets, const struct extents *extents,
                            struct random *random) {
  uint64_t allowed = 0;
  for (uint64_t i = 0; i < extents->count; i++)
    allowed += allowed_in(targets, &extents->list[i]);
  uint64_t place = random_below(random, allowed);
  const struct extent *extent = extents->list;
  for (; place >= allowed_in(targets, extent); extent++)
    place -= allowed_in(targets, extent);
  return extent->offset +
         (extent_select(extent, targets->values).first + place) * extents->element_bytes;
}
