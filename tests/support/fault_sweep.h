/* Runs a small training job on the loopback transport again and again, each time with a fault at
 * another call of one rank, and judges how each case ends. */
#pragma once

#include "tests/support/loopback.h"
#include "tests/support/support.h"

struct sweep_job {
  int ranks; /* without the spares */
  int spares;
  char keys[256]; /* scenario keys, with spaces only between them */
};

enum sweep_verdict {
  SWEEP_UNNOTICED,   /* the fault-free digest, and no repair */
  SWEEP_REPAIRED,    /* the fault-free digest, with no checkpoint loaded */
  SWEEP_ROLLED_BACK, /* the fault-free digest, by way of a checkpoint */
  SWEEP_RESUMED,     /* the fault-free digest from --resume, after a death without spares */
  SWEEP_STOPPED,     /* exit code 3, a reason, and no digest */
  SWEEP_WRONG,       /* anything else */
  SWEEP_VERDICT_COUNT,
};

struct sweep_case {
  const struct sweep_job *job;
  struct loopback_fault faults[2]; /* the swept one, and any second kill */
  struct loopback_outcome outcome;
  enum sweep_verdict verdict;
  bool finished_steps;
  const char *error; /* the result's, or "" */
  const char *loss;  /* why the first rung that was tried could not serve, or "" */
};

struct fault_sweep {
  enum loopback_fault_kind kind;
  struct random random;
  uint64_t stride;  /* 0 or 1 tries every call; more tries one call in each so many */
  bool second_kill; /* another process dies too, at some call of the step or of the recovery */
  bool whole_run;   /* from the first step to the exit, and not only the second step */

  /* Whether the docs allow a case that is not SWEEP_WRONG to end as it did. */
  bool (*allows)(const struct sweep_case *swept);

  bool (*tamper)(int tag, uint8_t *data, size_t bytes); /* as in struct loopback_job */
  bool expects_wrong; /* tests the sweep itself: prints no failure, ignores TRAINMEM_TEST_STRIDE */

  uint64_t verdicts[SWEEP_VERDICT_COUNT]; /* a case that is not allowed counts as SWEEP_WRONG */
};

/* Makes scratch folders in memory where it can, since every case syncs several files. */
int fault_sweep_setup(void **state);

/* These run one job with no sweep, into the folder "out". It must exit with 0, or with `exit_code`.
 * The keys have spaces only between them, and the result is freed when the test ends. */
const json_t *loopback_train(struct random *random, int ranks, const char *format, ...)
    PRINTF_LIKE(3);
const json_t *loopback_train_to(struct random *random, int ranks, int exit_code, const char *format,
                                ...) PRINTF_LIKE(4);
const json_t *loopback_train_tampered(struct random *random, int ranks,
                                      bool (*tamper)(int tag, uint8_t *data, size_t bytes),
                                      const char *keys);

/* One process of a training job, for a test that calls the loopback transport itself. */
struct arguments;
int loopback_rank_main(const struct arguments *arguments, const struct transport *transport);

/* How many steps the job in the folder "out" has logged so far. */
int loopback_logged_steps(void);

/* Sweeps a job, and adds to the counts. With TRAINMEM_TEST_CASE set to the seed that a failed case
 * has printed, it runs only that case. TRAINMEM_TEST_STRIDE raises the stride, for slow builds. */
void fault_sweep_job(struct fault_sweep *sweep, const struct sweep_job *job);

/* Sweeps each placement with each redundancy, without and with a checkpoint. Below full
 * TRAINMEM_TEST_EFFORT, only the jobs without redundancy get a checkpoint, since the others must
 * never load theirs. */
void fault_sweep_all_layouts(struct fault_sweep *sweep, int spares);

/* Prints the counts, and fails the test if any case was wrong. */
void fault_sweep_conclude(const struct fault_sweep *sweep);

/* A stride that is 1 at full TRAINMEM_TEST_EFFORT, and grows as the effort falls. */
uint64_t fault_sweep_stride_for_effort(void);

bool sweep_job_has(const struct sweep_job *job, const char *words);
