#include "tests/support/jobs.h"

#include "comm/coherence/coherence.h"
#include "memory/damage.h"
#include "memory/isa.h"
#include "memory/tier/numa.h"

int between(struct random *random, int least, int most) {
  return least + (int)random_below(random, (uint64_t)most - (uint64_t)least + 1);
}

struct trial draw_trial(struct random *random) {
  static const char *const models[] = {FIXTURES "/gpt2", FIXTURES "/llama", FIXTURES "/llama-tied",
                                       "tiny"};
  static const char *const blocks[] = {"256B", "768B", "5KiB", "16KiB", "256KiB"};
  static const char *const redundancies[] = {"mirror", "parity", "parity recovery.parity_shares=2"};
  static const char *const codes[] = {"secded", "secded",
                                      "ssc-dsd"}; /* those that detect any two bits */
  static const char *const scrubs[] = {"off", "2 steps", "0.3 steps"};
  struct trial trial = {.replicas = between(random, 1, 3)};
  trial.stages = between(random, trial.replicas == 1 ? 2 : 1, trial.replicas == 3 ? 2 : 3);
  trial.crc = between(random, 0, 3) == 0;
  /* A draw to a statement, since the order in which arguments are evaluated is not fixed. */
  text_append(trial.training, sizeof trial.training, "steps=%d 'model=%s'", STEPS,
              PICK(random, models));
  text_append(trial.training, sizeof trial.training, " seed=%d", between(random, 1, 1000000));
  text_append(trial.training, sizeof trial.training, " compute=%s",
              between(random, 0, 1) ? "real" : "stream");
  text_append(trial.training, sizeof trial.training, " batch.seq_len=%d", between(random, 1, 16));
  text_append(trial.training, sizeof trial.training, " batch.micro_size=%d", between(random, 1, 2));
  text_append(trial.training, sizeof trial.training, " batch.microbatches=%d",
              between(random, 1, 5));
  if (between(random, 0, 1))
    text_append(trial.training, sizeof trial.training, " 'data.path=%s/tokens.bin'", FIXTURES);
  int redundancy = between(random, 0, trial.replicas * trial.stages > 2 ? 2 : 1);
  text_append(trial.layout, sizeof trial.layout,
              "recovery.redundancy=%s pipeline.stages=%d memory.ecc=%s", redundancies[redundancy],
              trial.stages, trial.crc ? "crc" : PICK(random, codes));
  text_append(trial.layout, sizeof trial.layout, " 'memory.scrub=%s'", PICK(random, scrubs));
  text_append(trial.layout, sizeof trial.layout, " pipeline.schedule=%s",
              between(random, 0, 1) ? "gpipe" : "1f1b");
  text_append(trial.layout, sizeof trial.layout, " cache.block_size=%s", PICK(random, blocks));
  enum isa isa = between(random, 0, (int)isa_best());
  text_append(trial.layout, sizeof trial.layout, " isa=%s",
              isa_names[isa_available(isa) ? isa : isa_best()]);
  return trial;
}

int trial_ranks(const struct trial *trial) {
  return trial->replicas * trial->stages + trial->servers;
}

#define ADD(text, ...) text_append(text, sizeof(text), __VA_ARGS__)

static void draw_servers(struct random *random, struct trial *trial) {
  trial->servers = between(random, 0, 1) * between(random, 1, 3);
  if (trial->servers)
    ADD(trial->layout, " sharding.placement=dedicated sharding.servers=%d", trial->servers);
  if (between(random, 0, 5) == 0)
    ADD(trial->layout, " 'link={latency: %dus, bandwidth: 5GB/s}'", between(random, 1, 30));
}

void draw_sharing(struct random *random, struct trial *trial, bool may_replicate) {
  int schedule = between(random, 0, 2);
  int layers = strstr(trial->training, "tiny") ? 4 : 3;
  if (between(random, 0, 2) == 0)
    ADD(trial->training, " precision=bf16");
  if (schedule == 1)
    ADD(trial->layout, " pipeline.schedule=zb-h1");
  if (schedule == 2)
    ADD(trial->layout, " pipeline.schedule=interleaved pipeline.chunks=%d", layers / trial->stages);
  draw_servers(random, trial);
  /* Under bf16 an all-reduce rounds its sums, which the other placements do not. */
  if (may_replicate && !trial->servers && !strstr(trial->training, "bf16") && between(random, 0, 1))
    ADD(trial->layout, " sharding.placement=replicated");
}

void draw_cache(struct random *random, struct trial *trial, bool asynchronous) {
  static const int blocks[] = {1024, 2816, 16384};
  enum protocol_kind protocol = between(random, 0, PROTOCOL_COUNT - 1);
  enum consistency consistency = between(random, 0, CONSISTENCY_COUNT - 1);
  int block = PICK(random, blocks);
  protocol += asynchronous && protocol == PROTOCOL_LEASE_STRONG;
  trial->cached = true;
  ADD(trial->layout, " cache.protocol=%s cache.block_size=%d cache.consistency=%s",
      protocol_names[protocol], block,
      consistency_names[coherence_objection(protocol, consistency) ? CONSISTENCY_RELEASE
                                                                   : consistency]);
  if (protocol == PROTOCOL_PUSH || between(random, 0, 1))
    ADD(trial->layout, " cache.size=%d", block * between(random, 1, 8));
  if (strstr(trial->layout, "cache.size") && between(random, 0, 1))
    ADD(trial->layout, " cache.eviction=lru");
  if (protocol == PROTOCOL_HIERARCHICAL)
    ADD(trial->layout, " cache.group=%d", between(random, 1, 3));
  if (protocol >= PROTOCOL_LEASE_STRONG)
    ADD(trial->layout, " cache.lease=%d", between(random, 1, 3));
}

/* Containers often forbid it. */
bool can_bind_to_node_0(void) {
  struct tier tier = {.kind = TIER_NUMA, .node_count = 1, .nodes = {{0, 1}}};
  struct arena arena = {.used_bytes = 1};
  struct error error;
  bool can = numa_check(0, 1, &error) && arena_map(&arena, false, &error) &&
             numa_place(&arena, 1, &tier, false, &error);
  arena_unmap(&arena);
  return can;
}

void draw_tiers(struct random *random, struct trial *trial) {
  const char *const tiers[] = {
      can_bind_to_node_0() ? "numa:0" : "dram", "file:tier.bin", "file:.", "cxl", "cxl-pool", "ntb",
      "{latency: 20ns, coherent: off}"};
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    if (between(random, 0, 1))
      ADD(trial->layout, " 'memory.place.%s=%s'", region_names[region], PICK(random, tiers));
}

struct trial draw_table_trial(struct random *random) {
  static const int widths[] = {5, 64, 100, 700};
  char config[128];
  struct trial trial = {.replicas = between(random, 2, 4), .stages = 1};
  text_format(config, sizeof config,
              "{\"model_type\": \"embedding\", \"vocab_size\": 300, \"hidden_size\": %d}",
              PICK(random, widths));
  write_text("table.json", config);
  ADD(trial.training, "steps=%d model=table.json batch.seq_len=12 seed=%d", STEPS,
      between(random, 1, 1000000));
  ADD(trial.training, " sparse.zipf=%d.%d", between(random, 0, 1), 3);
  ADD(trial.layout, "recovery.redundancy=%s", between(random, 0, 1) ? "mirror" : "parity");
  draw_servers(random, &trial);
  draw_cache(random, &trial, false);
  return trial;
}

void draw_recoverable_faults(struct random *random, const struct trial *trial,
                             const char *const *regions, size_t region_count, char *out,
                             size_t size) {
  out[0] = '\0';
  for (int step = 1; step <= STEPS; step++)
    text_append(out, size, "{kind: %s, step: %d, region: %s},",
                trial->crc && step % 2 ? "bit" : "double", step,
                regions[random_below(random, region_count)]);
  if (!trial->crc)
    text_append(out, size, "{kind: bit, rate: 3/step}, {kind: bit, step: %d}",
                between(random, 1, STEPS));
}
