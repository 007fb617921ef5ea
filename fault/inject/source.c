#include "fault/inject/source.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "fault/inject/poison.h"
#include "memory/region.h"

enum { MAX_AIMED = 10000, MAX_PER_STEP = 1000000, MAX_PER_SECOND = 10000 };

bool source_is_scripted(const struct source *source) {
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

static bool check_keys(const struct fault_spec *spec, struct error *error) {
  bool table = spec->table.text[0];
  bool scripted = spec->replay.text[0] || spec->log.text[0];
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
  if ((scripted && spec->count >= 0) || (spec->replay.text[0] && placed))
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

static double acceleration_of(const struct fault_spec *spec) {
  return spec->acceleration > 0 ? spec->acceleration : 1;
}

static double faults_per_hour(const struct source *source) {
  return source->table.total * 1e-9 * (double)source->devices * acceleration_of(source->spec);
}

static bool open_table(struct source *source, const struct partition *partition,
                       const struct dram *dram, struct error *error) {
  const struct fault_spec *spec = source->spec;
  const uint64_t hour_ns = 3600 * NS_PER_S;
  if (!fit_table_load(&source->table, spec->table.text, error))
    return false;
  for (int rank = 0; rank < partition_all_ranks(partition); rank++) {
    uint64_t bytes = 0;
    for (enum region_id region = 0; region < REGION_COUNT; region++)
      bytes += round_up(
          partition_region_bytes(partition, rank % mesh_ranks(&partition->shards.mesh), region),
          PAGE_BYTES);
    source->devices += spec->rank < 0 || spec->rank == rank ? dram_devices(dram, bytes) : 0;
  }
  source->devices = spec->devices >= 0 ? (uint64_t)spec->devices : source->devices;
  source->rate =
      spec->step_ns
          ? (struct rate){true, faults_per_hour(source) * (double)spec->step_ns / (double)hour_ns,
                          0}
          : (struct rate){true, faults_per_hour(source), hour_ns};
  for (int cell = 0; cell < 2 * FAULT_KINDS; cell++)
    source->kinds[cell / 2][cell % 2] = source->table.fit[cell / 2][cell % 2] > 0;
  return true;
}

static bool check_rate(const struct source *source, struct error *error) {
  const struct fault_spec *spec = source->spec;
  struct rate spread = {true, (double)spec->count / (spec->spread.last - spec->spread.first),
                        spec->spread.by_clock ? NS_PER_S : 0};
  const struct rate *rate = source->rate.given ? &source->rate : &spread;
  return spec->step >= 0 ||
         (rate->period_ns ? rate->count / clock_seconds(rate->period_ns) <= MAX_PER_SECOND
                          : rate->count <= MAX_PER_STEP) ||
         fail_input(error,
                    "faults would come faster than they can be recorded; keep to %d/step or %d/s",
                    MAX_PER_STEP, MAX_PER_SECOND);
}

bool source_open(struct source *source, const struct fault_spec *spec,
                 const struct partition *partition, const struct dram *dram, struct error *error) {
  *source = (struct source){.spec = spec, .rate = spec->rate};
  bool ok =
      check_keys(spec, error) && check_process_keys(spec, error) &&
      (!spec->log.text[0] || !spec->spread.by_clock ||
       fail_input(error,
                  "a log is spread over the steps of a run; give `steps` as well as `duration`")) &&
      targets_build(&source->targets, spec, partition, error) &&
      (!spec->table.text[0] || open_table(source, partition, dram, error)) &&
      (!spec->replay.text[0] || script_from_journal(&source->script, spec->replay.text,
                                                    partition_all_ranks(partition), error)) &&
      (!spec->log.text[0] ||
       script_from_log(&source->script, spec->log.text, (uint64_t)spec->spread.last, error));
  if (spec->kind >= 0)
    source->kinds[spec->kind][spec->permanent] = true;
  for (size_t i = 0; i < source->script.count; i++)
    source->kinds[source->script.faults[i].kind][source->script.faults[i].permanent] = true;
  return ok && check_rate(source, error) &&
         (!source->kinds[FAULT_POISON][0] || poison_possible(error));
}

void source_free(struct source *source) {
  targets_free(&source->targets);
  script_free(&source->script);
}

uint64_t source_hash(const struct source *source) {
  uint64_t hash = hash_bytes(source->table.fit, sizeof source->table.fit);
  for (size_t i = 0; i < source->script.count; i++) {
    const struct fault *fault = &source->script.faults[i];
    const uint64_t facts[] = {hash,        fault->id,    fault->kind, fault->permanent,
                              fault->step, fault->offset};
    hash = hash_bytes(facts, sizeof facts);
  }
  return hash;
}

json_t *source_describe(const struct source *source) {
  const struct script *script = &source->script;
  if (source_is_scripted(source))
    return json_pack("{so so so so}", "lines", json_count(script->lines), "skipped_lines",
                     json_count(script->skipped_lines), "unused_lines",
                     json_count(script->unused_lines), "faults", json_count(script->count));
  if (!source->spec->table.text[0])
    return NULL;
  return json_pack("{so so so so so}", "source", json_text(source->table.source), "fit_per_device",
                   json_figure(source->table.total), "devices", json_count(source->devices),
                   "acceleration", json_figure(acceleration_of(source->spec)), "per_hour",
                   json_figure(faults_per_hour(source)));
}
