#include "tests/jobs.h"

#include "memory/isa.h"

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
  text_append(trial.layout, sizeof trial.layout, " isa=%s",
              isa_names[between(random, 0, (int)isa_best())]);
  return trial;
}
