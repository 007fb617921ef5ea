#include "tests/support/jobs.h"

#include "comm/coherence/coherence.h"
#include "memory/damage.h"
#include "memory/isa.h"
#include "memory/tier/numa.h"

int between(struct random *random, int least, int most) {
  return least + (int)random_below(random, (uint64_t)most - (uint64_t)least + 1);
}

struct random_job draw_job(struct random *random) {
  static const char *const models[] = {FIXTURES "/gpt2", FIXTURES "/llama", FIXTURES "/llama-tied",
                                       "tiny"};
  static const char *const blocks[] = {"256B", "768B", "5KiB", "16KiB", "256KiB"};
  static const char *const redundancies[] = {"mirror", "parity", "parity recovery.parity_shares=2"};
  static const char *const codes[] = {"secded", "secded",
                                      "ssc-dsd"}; /* those that detect any two bits */
  static const char *const scrubs[] = {"off", "2 steps", "0.3 steps"};
  struct random_job drawn = {.replicas = between(random, 1, 3)};
  drawn.stages = between(random, drawn.replicas == 1 ? 2 : 1, drawn.replicas == 3 ? 2 : 3);
  drawn.crc = between(random, 0, 3) == 0;
  /* A draw to a statement, since the order in which arguments are evaluated is not fixed. */
  text_append(drawn.training, sizeof drawn.training, "steps=%d 'model=%s'", STEPS,
              PICK(random, models));
  text_append(drawn.training, sizeof drawn.training, " seed=%d", between(random, 1, 1000000));
  text_append(drawn.training, sizeof drawn.training, " compute=%s",
              between(random, 0, 1) ? "real" : "stream");
  text_append(drawn.training, sizeof drawn.training, " batch.seq_len=%d", between(random, 1, 16));
  text_append(drawn.training, sizeof drawn.training, " batch.micro_size=%d", between(random, 1, 2));
  text_append(drawn.training, sizeof drawn.training, " batch.microbatches=%d",
              between(random, 1, 5));
  if (between(random, 0, 1))
    text_append(drawn.training, sizeof drawn.training, " 'data.path=%s/tokens.bin'", FIXTURES);
  int redundancy = between(random, 0, drawn.replicas * drawn.stages > 2 ? 2 : 1);
  text_append(drawn.layout, sizeof drawn.layout,
              "recovery.redundancy=%s pipeline.stages=%d memory.ecc=%s", redundancies[redundancy],
              drawn.stages, drawn.crc ? "crc" : PICK(random, codes));
  text_append(drawn.layout, sizeof drawn.layout, " 'memory.scrub=%s'", PICK(random, scrubs));
  text_append(drawn.layout, sizeof drawn.layout, " pipeline.schedule=%s",
              between(random, 0, 1) ? "gpipe" : "1f1b");
  text_append(drawn.layout, sizeof drawn.layout, " cache.block_size=%s", PICK(random, blocks));
  text_append(drawn.layout, sizeof drawn.layout, " recompute=%s",
              between(random, 0, 2) ? "none" : "full");
#ifdef __SANITIZE_ADDRESS__
  enum isa isa = isa_best(); /* with instrumented scalar codes, a step can take seconds */
#else
  enum isa isa = between(random, 0, (int)isa_best());
#endif
  text_append(drawn.layout, sizeof drawn.layout, " isa=%s",
              isa_names[isa_available(isa) ? isa : isa_best()]);
  return drawn;
}

int random_job_ranks(const struct random_job *drawn) {
  return drawn->replicas * drawn->stages + drawn->servers;
}

#define ADD(text, ...) text_append(text, sizeof(text), __VA_ARGS__)

static void draw_servers(struct random *random, struct random_job *drawn) {
  drawn->servers = between(random, 0, 1) * between(random, 1, 3);
  if (drawn->servers)
    ADD(drawn->layout, " sharding.placement=dedicated sharding.servers=%d", drawn->servers);
  if (between(random, 0, 5) == 0)
    ADD(drawn->layout, " 'link={latency: %dus, bandwidth: 5GB/s}'", between(random, 1, 30));
}

void draw_sharing(struct random *random, struct random_job *drawn, bool may_replicate) {
  int schedule = between(random, 0, 2);
  int layers = strstr(drawn->training, "tiny") ? 4 : 3;
  if (between(random, 0, 2) == 0)
    ADD(drawn->training, " precision=bf16");
  if (schedule == 1)
    ADD(drawn->layout, " pipeline.schedule=zb-h1");
  if (schedule == 2)
    ADD(drawn->layout, " pipeline.schedule=interleaved pipeline.chunks=%d", layers / drawn->stages);
  draw_servers(random, drawn);
  /* Under bf16 an all-reduce rounds its sums, which the other placements do not. */
  if (may_replicate && !drawn->servers && !strstr(drawn->training, "bf16") && between(random, 0, 1))
    ADD(drawn->layout, " sharding.placement=replicated");
}

void draw_cache(struct random *random, struct random_job *drawn, bool asynchronous) {
  static const int blocks[] = {1024, 2816, 16384};
  enum protocol_kind protocol = between(random, 0, PROTOCOL_COUNT - 1);
  enum consistency consistency = between(random, 0, CONSISTENCY_COUNT - 1);
  int block = PICK(random, blocks);
  protocol += asynchronous && protocol == PROTOCOL_LEASE_STRONG;
  drawn->cached = true;
  ADD(drawn->layout, " cache.protocol=%s cache.block_size=%d cache.consistency=%s",
      protocol_names[protocol], block,
      consistency_names[coherence_why_unsupported(protocol, consistency) ? CONSISTENCY_RELEASE
                                                                         : consistency]);
  if (protocol == PROTOCOL_PUSH || between(random, 0, 1))
    ADD(drawn->layout, " cache.size=%d", block * between(random, 1, 8));
  if (strstr(drawn->layout, "cache.size") && between(random, 0, 1))
    ADD(drawn->layout, " cache.eviction=lru");
  if (protocol == PROTOCOL_HIERARCHICAL)
    ADD(drawn->layout, " cache.group=%d", between(random, 1, 3));
  if (protocol >= PROTOCOL_LEASE_STRONG)
    ADD(drawn->layout, " cache.lease=%d", between(random, 1, 3));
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

void draw_tiers(struct random *random, struct random_job *drawn) {
  const char *const tiers[] = {
      can_bind_to_node_0() ? "numa:0" : "dram", "file:tier.bin", "file:.", "cxl", "cxl-pool", "ntb",
      "{latency: 20ns, coherent: off}"};
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    if (between(random, 0, 1))
      ADD(drawn->layout, " 'memory.place.%s=%s'", region_names[region], PICK(random, tiers));
}

struct random_job draw_table_job(struct random *random) {
  static const int widths[] = {5, 64, 100, 700};
  char config[128];
  struct random_job drawn = {.replicas = between(random, 2, 4), .stages = 1};
  text_format(config, sizeof config,
              "{\"model_type\": \"embedding\", \"vocab_size\": 300, \"hidden_size\": %d}",
              PICK(random, widths));
  write_text("table.json", config);
  ADD(drawn.training, "steps=%d model=table.json batch.seq_len=12 seed=%d", STEPS,
      between(random, 1, 1000000));
  ADD(drawn.training, " sparse.zipf=%d.%d", between(random, 0, 1), 3);
  ADD(drawn.layout, "recovery.redundancy=%s", between(random, 0, 1) ? "mirror" : "parity");
  draw_servers(random, &drawn);
  draw_cache(random, &drawn, false);
  return drawn;
}

void draw_recoverable_faults(struct random *random, const struct random_job *drawn,
                             const char *const *regions, size_t region_count, char *out,
                             size_t size) {
  out[0] = '\0';
  int bit_step = between(random, 1, STEPS);
  size_t bit_region = 0;
  for (int step = 1; step <= STEPS; step++) {
    size_t region = random_below(random, region_count);
    text_append(out, size, "{kind: %s, step: %d, region: %s},",
                drawn->crc && step % 2 ? "bit" : "double", step, regions[region]);
    /* Two faults aimed at one small region may share a word, which SEC-DED then miscorrects. */
    for (size_t i = 0; step == bit_step && i < region_count; i++) {
      bit_region = (region + 1 + i) % region_count;
      if (strcmp(regions[bit_region], regions[region]) != 0)
        break;
    }
  }
  if (!drawn->crc)
    text_append(out, size, "{kind: bit, rate: 3/step}, {kind: bit, step: %d, region: %s}", bit_step,
                regions[bit_region]);
}
