/* Describes a job as JSON, for `plan` and for results. */
#include <math.h>

#include "base/numbers.h"
#include "run/job/job_mesh.h"
#include "run/job/job_tiers.h"

static json_t *describe_model(const struct job *job) {
  const struct shape *shape = &job->model.shape;
  json_t *model = json_object();
  json_put(model, "type", json_text(shape_model_type(shape)));
  json_put(model, "parameters", json_count(job->model.parameters));
  json_put(model, "layers", json_count(shape->layers));
  json_put(model, "hidden", json_count(shape->hidden));
  json_put(model, "intermediate", json_count(shape->intermediate));
  json_put(model, "heads", json_count(shape->heads));
  json_put(model, "kv_heads", json_count(shape->kv_heads));
  json_put(model, "head_dim", json_count(shape->head_dim));
  json_put(model, "vocabulary", json_count(shape->vocabulary));
  json_put(model, "experts", json_count(shape->experts.count));
  json_put(model, "tied", json_boolean(shape->tied));
  json_put(model, "fit", json_text(job->fit_note));
  return model;
}

static json_t *describe_pipeline(const struct partition *partition) {
  const struct mesh *mesh = &partition->shards.mesh;
  struct schedule_timing timeline;
  struct error error;
  json_t *in_flight = json_array();
  json_t *layers = json_array();
  for (int stage = 0; stage < mesh->stages; stage++) {
    uint64_t count = 0;
    for (uint64_t layer = 1; layer < partition->model->layer_count - 1; layer++)
      count += partition_layer_stage(partition, layer) == stage;
    json_array_append_new(in_flight,
                          json_count(schedule_in_flight(&partition->schedule, stage).all));
    json_array_append_new(layers, json_count(count));
  }
  bool played = schedule_simulate(&partition->schedule, &timeline, &error);
  return json_pack(
      "{si si so so so so}", "stages", mesh->stages, "replicas", mesh->replicas, "layers", layers,
      "idle_fraction", json_figure(played ? timeline.idle_fraction : NAN), "makespan",
      json_figure(played ? (double)timeline.makespan / (double)partition->schedule.chunks : NAN),
      "in_flight", in_flight);
}

/* Imbalance is how far the largest shard is above the mean. */
static json_t *describe_sharding(const struct shard_map *shards) {
  const struct mesh *mesh = &shards->mesh;
  int first = mesh->servers ? mesh_workers(mesh) : 0;
  uint64_t least = UINT64_MAX;
  uint64_t most = 0;
  double total = 0;
  for (int rank = first; rank < mesh_ranks(mesh); rank++) {
    uint64_t bytes = shards_owned_bytes(shards, rank);
    least = min_u64(least, bytes);
    most = max_u64(most, bytes);
    total += (double)bytes;
  }
  int owners = mesh_ranks(mesh) - first;
  return json_pack("{si so so so}", "owners", owners, "least_bytes", json_count(least),
                   "most_bytes", json_count(most), "imbalance",
                   json_figure((double)most * owners / total - 1));
}

static json_t *describe_world(const struct mesh *mesh) {
  return json_pack("{si si si si si}", "ranks", mesh_ranks(mesh), "first", mesh->first, "last",
                   mesh->first + mesh_real_ranks(mesh) - 1, "real", mesh_real_ranks(mesh),
                   "virtual", mesh->virtual_peers);
}

static json_t *describe_link(const struct link *link) {
  if (link_is_native(link))
    return json_null();
  return json_pack("{sb so so}", "modelled", true, "latency_s",
                   json_figure(clock_seconds(link->latency_ns)), "gbps",
                   json_figure(link->bytes_per_s ? (double)link->bytes_per_s / 1e9 : NAN));
}

static json_t *count_if_known(uint64_t count) {
  return count ? json_count(count) : json_null();
}

/* The counts of hosts, ranks and cores cover the whole job. The other fields describe the first
 * host. */
static json_t *describe_machine(const struct job *job) {
  const struct cluster *cluster = job->cluster;
  const struct host_facts *first = &cluster->hosts[0].facts;
  json_t *machine = json_object();
  char mpi[128];
  uint64_t cores = 0;
  comm_describe(mpi, sizeof mpi);
  for (int host = 0; host < cluster->host_count; host++)
    cores += cluster->hosts[host].facts.cores;
  json_put(machine, "hosts", json_integer(cluster->host_count));
  json_put(machine, "ranks", json_integer(cluster->ranks));
  json_put(machine, "cores", count_if_known(cores));
  json_put(machine, "cpu", json_text(first->cpu));
  json_put(machine, "cache_bytes", count_if_known(first->cache_bytes));
  json_put(machine, "memory_bytes", count_if_known(first->total_bytes));
  json_put(machine, "isa", json_text(isa_names[job->scenario->isa]));
  json_put(machine, "blas_kernel",
           json_text(job->backend == &backend_real ? real_blas_kernel() : NULL));
  json_put(machine, "gpu", json_text(cluster->gpu.name));
  json_put(machine, "mpi", json_text(mpi));
  return machine;
}

/* Says what random faults are sampled from, if there are any. */
static const char *describe_population(const struct scenario *scenario) {
  for (size_t i = 0; i < scenario->fault_count; i++)
    if (scenario->faults[i].step < 0 && !fault_is_in_flight(scenario->faults[i].kind))
      return "Faults without a step are uniform over the allocated bits that their entry allows, "
             "live or not: check bits and padding too, unless it gives tensor, index or bit. They "
             "are uniform over the bytes that a step moves, or over wall time for a rate per unit "
             "of time.";
  return NULL;
}

static json_t *describe_dram(const struct dram *dram) {
  const struct dram_shape *shape = &dram->shape;
  return json_pack("{sb so so so so so so so}", "modelled", true, "chips", json_count(dram->chips),
                   "chip_width", json_count(shape->chip_width), "ranks", json_count(shape->ranks),
                   "banks", json_count(shape->banks), "rows", json_count(shape->rows), "columns",
                   json_count(shape->columns), "row_bytes", json_count(dram->row_bytes));
}

static json_t *describe_sources(const struct job *job) {
  json_t *list = json_array();
  for (size_t i = 0; i < job->source_count; i++) {
    json_t *source = fault_source_describe(&job->sources[i]);
    if (source) {
      json_put(source, "entry", json_count(i));
      json_array_append_new(list, source);
    }
  }
  return list;
}

json_t *job_describe(const struct job *job) {
  json_t *object = json_object();
  json_put(object, "warnings", json_deep_copy(job->warnings));
  json_put(object, "scenario", scenario_echo(job->scenario));
  json_put(object, "machine", describe_machine(job));
  json_put(object, "model", describe_model(job));
  json_put(object, "data.format", json_text(job->tokens.format));
  json_put(object, "data.tokens",
           job->tokens.fd >= 0 ? json_count(job->tokens.count) : json_null());
  json_put(object, "pipeline", describe_pipeline(&job->partition));
  json_put(object, "sharding", describe_sharding(&job->partition.shards));
  json_put(object, "sharding.zero", json_integer(job_zero_stage(job->scenario)));
  json_put(object, "world", describe_world(&job->partition.shards.mesh));
  json_put(object, "link", describe_link(&job->scenario->link));
  json_put(object, "gpu", job_is_on_gpu(job) ? json_object() : json_null());
  json_put(object, "tiers", job_tiers_describe(job));
  json_put(object, "faults.population", json_text(describe_population(job->scenario)));
  json_put(object, "faults.sources", describe_sources(job));
  json_put(object, "dram", describe_dram(&job->dram));
  json_put(object, "redundancy.shares", json_integer(job->partition.stripes.shares));
  json_put(object, "redundancy.stripe", json_integer(job->partition.stripes.data));
  return object;
}
