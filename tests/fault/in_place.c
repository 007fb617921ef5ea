/* Faults must cost only what they touch, in time lost and in work done slowly. These jobs run on
 * the loopback transport. */
#include <inttypes.h>
#include <sys/mman.h>

#include "memory/region.h"
#include "tests/support/fault_sweep.h"
#include "tests/support/jobs.h"

enum { BLOCK_BYTES = 16 * 1024, MICROBATCHES = 4 };
#define JOB                                                                                        \
  "steps=3 batch.seq_len=8 batch.microbatches=4 cache.block_size=16KiB dram.row_model=off "        \
  "memory.bind=off "

struct layout {
  int ranks;
  const char *keys;
};

struct clean_and_struck {
  const json_t *clean, *struck;
};

static struct clean_and_struck run_with_faults(struct random *random, struct layout layout,
                                               const char *faults) {
  struct clean_and_struck runs = {
      loopback_train(random, layout.ranks, JOB "%s", layout.keys),
      loopback_train(random, layout.ranks, JOB "%s %s", layout.keys, faults)};
  check(strcmp(json_text_at(runs.struck, "digest"), json_text_at(runs.clean, "digest")) == 0,
        "%s %s\nchanged the digest", layout.keys, faults);
  assert_true(json_equal(json_at(runs.struck, "loss"), json_at(runs.clean, "loss")));
  assert_int_equal(json_count_at(runs.struck, "bytes.useful"),
                   json_count_at(runs.clean, "bytes.useful"));
  return runs;
}

static void assert_wasted_at_most(const json_t *result, uint64_t bytes, struct layout layout) {
  uint64_t wasted = json_count_at(result, "bytes.replay");
  check(wasted > 0 && wasted <= bytes, "%s\nwasted %" PRIu64 " bytes, not at most %" PRIu64,
        layout.keys, wasted, bytes);
}

/* The first two ranks are struck in the same step, so each may have to answer while it asks. A
 * refetch wastes the load that failed, the owner's load and the store. */
static void weights_are_refetched_without_repeating_a_pass(void **state) {
  static const struct layout layouts[] = {
      {2, "compute=stream"},
      {2, "compute=real precision=bf16"},
      {4, "compute=stream pipeline.stages=2 recovery.redundancy=parity"},
      {3, "compute=stream sharding.placement=dedicated sharding.servers=1"},
      {2, "compute=stream sharding.placement=replicated"},
      {4, "compute=stream parallel.tensor=2 framework=megatron"},
      {2, "compute=stream world.ranks=8"},
  };
  struct random random = test_random();
  for (size_t i = 0; i < COUNT_OF(layouts); i++) {
    const json_t *result =
        run_with_faults(&random, layouts[i],
                        "faults=[{kind:\tdouble,region:\tweights,step:\t2,rank:\t0},"
                        "{kind:\tdouble,region:\tweights,step:\t2,rank:\t1}]")
            .struck;
    assert_int_equal(json_count_at(result, "faults.outcomes.recovered"), 2);
    assert_int_equal(json_count_at(result, "recovery.refetch.count"), 2);
    assert_wasted_at_most(result, 2 * (32 * KIB + 2 * (uint64_t)BLOCK_BYTES), layouts[i]);
  }
}

/* A forward pass moves under a third of a microbatch's bytes. */
static void activations_are_recomputed_for_one_microbatch_on_one_rank(void **state) {
  static const struct layout layouts[] = {
      {1, "compute=real"},
      {2, "compute=real pipeline.stages=2 precision=bf16"},
      {2, "compute=stream pipeline.stages=2 pipeline.schedule=gpipe"},
      {2, "compute=real pipeline.stages=2 pipeline.schedule=interleaved pipeline.chunks=2"},
      {2, "compute=stream pipeline.stages=2 pipeline.schedule=interleaved pipeline.chunks=2"},
      {2, "compute=stream world.ranks=4 world.first=2 pipeline.stages=2"},
  };
  struct random random = test_random();
  for (size_t i = 0; i < COUNT_OF(layouts); i++) {
    char faults[256];
    text_format(faults, sizeof faults,
                "faults.0.kind=double faults.0.region=activations faults.0.step=2 faults.0.rank=%d",
                layouts[i].ranks - 1);
    struct clean_and_struck runs = run_with_faults(&random, layouts[i], faults);
    uint64_t step_bytes = json_count_at(runs.clean, "bytes.useful") / 3;
    assert_int_equal(json_count_at(runs.struck, "faults.outcomes.recovered"), 1);
    assert_int_equal(json_count_at(runs.struck, "recovery.replay.count"), 1);
    assert_wasted_at_most(runs.struck, step_bytes / MICROBATCHES / 3, layouts[i]);
  }
}

/* Here only some of the activations come from a forward pass, and the others need the ladder. */
static void any_mixture_of_both_keeps_the_digest(void **state) {
  static const char *const computes[] = {"stream", "real"};
  static const char *const modes[] = {"pipeline.schedule=zb-h1", "recompute=full",
                                      "pipeline.schedule=zb-h1 recompute=full"};
  struct random random = test_random();
  for (int round = 0; round < test_rounds(30); round++) {
    char keys[256];
    text_format(keys, sizeof keys, "pipeline.stages=2 seed=%d compute=%s %s",
                between(&random, 1, 1000), PICK(&random, computes), PICK(&random, modes));
    const json_t *result =
        run_with_faults(&random, (struct layout){2 * between(&random, 1, 2), keys},
                        "faults=[{kind:\tdouble,region:\tactivations,step:\t2,count:\t2},"
                        "{kind:\tdouble,region:\tweights,step:\t2,count:\t2},"
                        "{kind:\tdouble,region:\tdata,step:\t3}]")
            .struck;
    assert_int_equal(json_count_at(result, "faults.outcomes.recovered"), 5);
  }
}

static void a_page_that_does_not_hold_the_refetch_is_retired_on_the_spot(void **state) {
  struct random random = test_random();
  struct layout layout = {2, "compute=stream"};
  const json_t *result =
      run_with_faults(&random, layout,
                      "faults=[{kind:\tdouble,region:\tweights,step:\t3,permanent:\ttrue}]")
          .struck;
  assert_int_equal(json_count_at(result, "recovery.refetch.count"), 1);
  assert_int_equal(json_count_at(result, "faults.retired_bytes"), PAGE_BYTES);
  assert_wasted_at_most(result, PIECE_BYTES + 4 * (uint64_t)BLOCK_BYTES, layout);
}

/* The linker sends other files' calls of region_load() here. Fused kernels make none. */
static uint64_t *unfused_bytes;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names. */
bool __real_region_load(struct region *region, uint64_t offset, uint64_t bytes, void *out);
bool __wrap_region_load(struct region *region, uint64_t offset, uint64_t bytes, void *out);

bool __wrap_region_load(struct region *region, uint64_t offset, uint64_t bytes, void *out) {
  if (unfused_bytes)
    *unfused_bytes += bytes;
  return __real_region_load(region, offset, bytes, out);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static uint64_t count_unfused_bytes(struct random *random, const char *faults) {
  unfused_bytes = loopback_shared_memory(sizeof *unfused_bytes);
  loopback_train(random, 2, JOB "compute=stream recovery.redundancy=mirror memory.retire=off %s",
                 faults);
  uint64_t bytes = *unfused_bytes;
  munmap(unfused_bytes, sizeof *unfused_bytes);
  unfused_bytes = NULL;
  return bytes;
}

/* A step touches a page at most twice for each microbatch, and once more in the update. The page
 * may lie across two pieces, and the update loads a piece of four regions. */
static void only_the_pieces_that_hold_a_fault_leave_the_fused_kernels(void **state) {
  const uint64_t most_in_step = (2 * MICROBATCHES + 4) * 2 * (uint64_t)PIECE_BYTES;
  struct random random = test_random();
  uint64_t clean = count_unfused_bytes(&random, "");
  for (enum region_id region = 0; region < REGION_COUNT; region++) {
    char faults[256];
    text_format(faults, sizeof faults,
                "faults=[{kind:\tbit,region:\t%s,step:\t1,permanent:\ttrue},"
                "{kind:\tbit,region:\t%s,count:\t2}]",
                region_names[region], region_names[region]);
    uint64_t extra = count_unfused_bytes(&random, faults) - clean;
    check(extra <= 3 * most_in_step + 2 * most_in_step, "%s: %" PRIu64 " more bytes were unfused",
          region_names[region], extra);
  }
  assert_true(clean < json_count_at(plan_job(2, JOB "compute=stream"), "bytes.useful"));
}

RUN_TESTS_AFTER(fault_sweep_setup, TEST(weights_are_refetched_without_repeating_a_pass),
                TEST(activations_are_recomputed_for_one_microbatch_on_one_rank),
                TEST(any_mixture_of_both_keeps_the_digest),
                TEST(a_page_that_does_not_hold_the_refetch_is_retired_on_the_spot),
                TEST(only_the_pieces_that_hold_a_fault_leave_the_fused_kernels))
