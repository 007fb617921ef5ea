#include "fault/inject/fault_source.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "fault/inject/poison_page.h"
#include "memory/region.h"

enum { MAX_AIMED = 10000, MAX_PER_STEP = 1000000, MAX_PER_SECOND = 10000 };

#define DEFAULT_DUTY 0.5

bool fault_source_has_trace(const struct fault_source *source) {
  return source->spec->replay.text[0] || source->spec->log.text[0];
}

static bool check_process_keys(const struct fault_spec *spec, struct error *error) {
  if ((spec->kind == FAULT_SLOW) != (spec->delay_ns > 0))
    return fail_input(error, spec->delay_ns ? "delay goes only with kind: slow; remove it"
                                            : "slow needs a delay, such as delay: 200ms");
  if (!fault_is_of_process(spec->kind))
    return true;
  const char *kind = fault_kind_names[spec->kind];
  if (spec->tensor[0] || spec->index >= 0 || spec->bit >= 0)
    return fail_input(error, "%s strikes a process, so it has no tensor, index or bit; remove them",
                      kind);
  if (spec->region >= 0 && spec->step < 0)
    return fail_input(
        error,
        "for %s, region says which load in its step it waits for; add a step, or remove region",
        kind);
  return !spec->permanent || spec->kind == FAULT_SLOW ||
         fail_input(error, "%s ends its process once, and cannot be permanent", kind);
}

static bool check_in_flight_keys(const struct fault_spec *spec, struct error *error) {
  if (spec->site >= 0 && spec->kind != FAULT_COMPUTE)
    return fail_input(error, "site goes only with kind: compute; remove it");
  if (spec->kind == FAULT_COMPUTE && (spec->region >= 0 || spec->index >= 0))
    return fail_input(error, "compute strikes a result before it is stored, so it has no region or "
                             "index; aim it with site, tensor, step, rank and bit");
  if (spec->kind != FAULT_MESSAGE)
    return true;
  if (spec->tensor[0] || spec->index >= 0)
    return fail_input(error,
                      "message has no tensor or index; aim it with region, step, rank and bit");
  if (spec->region >= 0 && spec->region != REGION_WEIGHTS && spec->region != REGION_GRADIENTS &&
      spec->region != REGION_ACTIVATIONS)
    return fail_input(
        error, "for message, region says what it carries: weights, gradients or activations");
  return !spec->permanent ||
         fail_input(error,
                    "message strikes one payload, and cannot be permanent; give a rate for many");
}

static bool check_intermittent_keys(const struct fault_spec *spec, struct error *error) {
  if (spec->kind != FAULT_INTERMITTENT)
    return spec->duty == 0 ||
           fail_input(error, "duty goes only with kind: intermittent; remove it");
  return !spec->permanent || fail_input(error, "intermittent lasts already, but comes and goes; "
                                               "for a cell that is always stuck, use kind: bit");
}

static bool check_keys(const struct fault_spec *spec, struct error *error) {
  bool table = spec->table.text[0];
  bool from_file = spec->replay.text[0] || spec->log.text[0];
  bool placed =
      spec->region >= 0 || spec->rank >= 0 || spec->tensor[0] || spec->index >= 0 || spec->bit >= 0;
  int origins = (spec->kind >= 0) + table + (spec->replay.text[0] != 0) + (spec->log.text[0] != 0);
  if (origins != 1)
    return fail_input(error, "has %s; give one of kind (such as kind: bit), table, replay and log",
                      origins ? "more than one origin" : "no kind");
  if (!table && (spec->acceleration > 0 || spec->devices >= 0 || spec->step_ns))
    return fail_input(error,
                      "acceleration, devices and step_time go only with a table; remove them");
  if (spec->kind < 0 && (spec->step >= 0 || spec->rate.given || spec->permanent))
    return fail_input(error, "step, rate and permanent go only with a kind; remove them");
  if ((from_file && spec->count >= 0) || (spec->replay.text[0] && placed))
    return fail_input(error, "the file decides that; keep only %s",
                      spec->replay.text[0] ? "replay" : "log, and keys that say where");
  if (spec->step >= 0 && spec->rate.given)
    return fail_input(error,
                      "has both step and rate; keep step to aim it, or rate for random arrivals");
  if (spec->step >= 0 && spec->count > MAX_AIMED)
    return fail_input(error, "at most %d faults can be aimed at one step; use a rate", MAX_AIMED);
  return !(spec->kind == FAULT_POISON && spec->permanent) ||
         fail_input(error, "poison takes a page once, and cannot be permanent");
}

static bool open_table(struct fault_source *source, const struct partition *partition,
                       const struct dram *dram, struct error *error) {
  const struct fault_spec *spec = source->spec;
  const uint64_t hour_ns = 3600 * NS_PER_S;
  if (!fit_table_load(&source->table, spec->table.text, error))
    return false;
  for (int rank = 0; rank < partition_all_ranks(partition); rank++) {
    uint64_t bytes = 0;
    for (enum region_id region = 0; region < REGION_COUNT; region++)
      bytes += round_up(partition_region_bytes(
                            partition, rank % mesh_real_ranks(&partition->shards.mesh), region),
                        PAGE_BYTES);
    if (spec->rank < 0 || spec->rank == rank)
      source->devices += dram_devices(dram, bytes);
  }
  if (spec->devices >= 0)
    source->devices = (uint64_t)spec->devices;
  source->acceleration = spec->acceleration > 0 ? spec->acceleration : 1;
  source->per_hour = source->table.total * 1e-9 * (double)source->devices * source->acceleration;
  if (spec->step_ns)
    source->rate =
        (struct rate){true, source->per_hour * (double)spec->step_ns / (double)hour_ns, 0};
  else
    source->rate = (struct rate){true, source->per_hour, hour_ns};
  for (int cell = 0; cell < 2 * FAULT_KINDS; cell++)
    source->kinds[cell / 2][cell % 2] = source->table.fit[cell / 2][cell % 2] > 0;
  return true;
}

static bool check_rate(const struct fault_source *source, struct error *error) {
  const struct fault_spec *spec = source->spec;
  struct rate spread = {true, (double)spec->count / (spec->spread.last - spec->spread.first),
                        spec->spread.by_clock ? NS_PER_S : 0};
  const struct rate *rate = source->rate.given ? &source->rate : &spread;
  bool recordable = rate->period_ns ? rate->count / clock_seconds(rate->period_ns) <= MAX_PER_SECOND
                                    : rate->count <= MAX_PER_STEP;
  return spec->step >= 0 || recordable ||
         fail_input(error,
                    "faults would come faster than they can be recorded; keep to %d/step or %d/s",
                    MAX_PER_STEP, MAX_PER_SECOND);
}

static bool read_file(struct fault_source *source, const struct partition *partition,
                      const struct dram *dram, struct error *error) {
  const struct fault_spec *spec = source->spec;
  if (spec->table.text[0])
    return open_table(source, partition, dram, error);
  if (spec->replay.text[0])
    return fault_trace_from_replay(&source->trace, spec->replay.text,
                                   partition_all_ranks(partition), error);
  if (spec->log.text[0])
    return fault_trace_from_log(&source->trace, spec->log.text, (uint64_t)spec->spread.last, error);
  return true;
}

bool fault_source_open(struct fault_source *source, const struct fault_spec *spec,
                       const struct partition *partition, const struct dram *dram,
                       struct error *error) {
  *source = (struct fault_source){.spec = spec, .rate = spec->rate};
  if (!check_keys(spec, error) || !check_process_keys(spec, error) ||
      !check_in_flight_keys(spec, error) || !check_intermittent_keys(spec, error))
    return false;
  if (spec->log.text[0] && spec->spread.by_clock)
    return fail_input(
        error, "a log is spread over the steps of a run; give `steps` as well as `duration`");
  if (!targets_build(&source->targets, spec, partition, error) ||
      !read_file(source, partition, dram, error) || !check_rate(source, error))
    return false;
  if (spec->kind >= 0)
    source->kinds[spec->kind][spec->permanent || spec->kind == FAULT_INTERMITTENT] = true;
  for (size_t i = 0; i < source->trace.count; i++)
    source->kinds[source->trace.faults[i].kind][source->trace.faults[i].permanent] = true;
  return !source->kinds[FAULT_POISON][0] || poison_possible(error);
}

struct fault fault_source_draw(const struct fault_source *source, uint64_t id,
                               struct random *random) {
  const struct fault_spec *spec = source->spec;
  struct fault fault = {
      .id = id, .kind = spec->kind, .permanent = spec->permanent, .delay_ns = spec->delay_ns};
  *random = (struct random){.key = id};
  targets_draw_rank(&source->targets, random, &fault);
  if (source->table.total > 0)
    fit_table_draw(&source->table, random, &fault);
  if (fault.kind == FAULT_INTERMITTENT) {
    fault.permanent = true;
    fault.duty = spec->duty > 0 ? spec->duty : DEFAULT_DUTY;
  }
  return fault;
}

void fault_source_free(struct fault_source *source) {
  free(source->targets.ends);
  free(source->trace.faults);
}

uint64_t fault_source_hash(const struct fault_source *source) {
  uint64_t hash = fit_table_hash(&source->table);
  for (size_t i = 0; i < source->trace.count; i++) {
    const struct fault *fault = &source->trace.faults[i];
    const uint64_t fields[] = {hash,        fault->id,    fault->kind, fault->permanent,
                               fault->step, fault->offset};
    hash = hash_bytes(fields, sizeof fields);
  }
  return hash;
}

json_t *fault_source_describe(const struct fault_source *source) {
  const struct fault_trace *trace = &source->trace;
  if (fault_source_has_trace(source))
    return json_pack("{so so so so}", "lines", json_count(trace->lines), "skipped_lines",
                     json_count(trace->skipped_lines), "unused_lines",
                     json_count(trace->unused_lines), "faults", json_count(trace->count));
  if (!source->spec->table.text[0])
    return NULL;
  return json_pack("{so so so so so}", "source", json_text(source->table.source), "fit_per_device",
                   json_figure(source->table.total), "devices", json_count(source->devices),
                   "acceleration", json_figure(source->acceleration), "per_hour",
                   json_figure(source->per_hour));
}
