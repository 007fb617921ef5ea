/* The probes' kernels, chains, verifiers and formulas. */
#include "base/statistics.h"
#include "comm/exchange_benchmark.h"
#include "memory/host/bandwidth_kernels.h"
#include "run/job/kernel_timer.h"
#include "tests/support/support.h"
#include "tools/probe/probe_command.h"
#include "workload/compute/kernels.h"

enum { BYTES = 37 * KIB };

static const struct keepalive no_keepalive;
static const struct bandwidth_kernels *const by_isa[ISA_COUNT] = {ISA_EACH(bandwidth_kernels)};
static _Alignas(64) uint8_t buffer[BYTES], reference[BYTES];

static struct bandwidth_loop pass_over(enum isa isa, enum bandwidth_kind kind, bool bypass,
                                       void *data) {
  struct bandwidth_loop loop = bandwidth_loop_over(isa, kind, bypass, data, BYTES);
  random_floats(kind, 0, BYTES / sizeof(float), 1, data);
  bandwidth_advance(&loop, 2 * bandwidth_pass_bytes(&loop) - 6 * KIB);
  return loop;
}

static void kernels_agree_across_instruction_sets(void **state) {
  for (int kind = 0; kind < BANDWIDTH_KINDS; kind++) {
    struct bandwidth_loop scalar = pass_over(ISA_SCALAR, kind, false, reference);
    for (enum isa isa = 0; isa < ISA_COUNT; isa = isa_after(isa)) {
      for (int bypass = 0; bypass < 2; bypass++) {
        struct bandwidth_loop loop = pass_over(isa, kind, bypass, buffer);
        assert_memory_equal(buffer, reference, BYTES);
        assert_memory_equal(&loop.so_far, &scalar.so_far, sizeof loop.so_far);
      }
    }
  }
}

static void bytes_are_counted_once_for_each_read_and_write(void **state) {
  static const uint64_t expected[BANDWIDTH_KINDS] = {[BANDWIDTH_READ] = 6 * KIB,
                                                     [BANDWIDTH_SUM] = 6 * KIB,
                                                     [BANDWIDTH_COPY] = 6 * KIB,
                                                     [BANDWIDTH_TRIAD] = 6 * KIB,
                                                     [BANDWIDTH_UPDATE] = 12 * KIB};
  for (int kind = 0; kind < BANDWIDTH_KINDS; kind++) {
    struct bandwidth_loop loop = bandwidth_loop_over(isa_best(), kind, false, buffer, 6 * KIB);
    assert_int_equal(bandwidth_advance(&loop, 7 * expected[kind]), 7 * expected[kind]);
    assert_int_equal(loop.passes, 7);
    assert_int_equal(loop.at, 0);
  }
}

static void sound_kernels_verify_wherever_they_are_left_off(void **state) {
  struct random random = test_random();
  struct error error;
  for (enum isa isa = 0; isa < ISA_COUNT; isa = isa_after(isa)) {
    for (int variant = 0; variant < 2 * BANDWIDTH_KINDS; variant++) {
      uint64_t bytes = KIB + random_below(&random, BYTES - KIB);
      struct bandwidth_loop loop =
          bandwidth_loop_over(isa, variant / 2, variant % 2, buffer, bytes);
      memset(buffer, 0x5a, BYTES);
      bandwidth_prepare(&loop, no_keepalive);
      for (uint64_t turns = random_below(&random, 8); turns > 0; turns--)
        bandwidth_advance(&loop, random_below(&random, 3 * BYTES));
      assert_ok(bandwidth_verify(&loop, no_keepalive, &error));
      assert_int_equal(buffer[bytes], 0x5a);
    }
  }
}

static void a_sum_stays_exact_over_more_than_a_float_can_count(void **state) {
  struct arena arena = {.used_bytes = 40 * MIB};
  struct error error;
  assert_ok(arena_map(&arena, true, &error));
  struct bandwidth_loop loop =
      bandwidth_loop_over(isa_best(), BANDWIDTH_SUM, false, arena.base, 40 * MIB);
  bandwidth_prepare(&loop, no_keepalive);
  bandwidth_advance(&loop, 40 * MIB);
  assert_true(loop.expected.sum > 0x1p26);
  assert_ok(bandwidth_verify(&loop, no_keepalive, &error));
  arena_unmap(&arena);
}

/* Each of these leaves out its last unit. */
static uint64_t short_read(const void *data, size_t bytes) {
  return by_isa[ISA_SCALAR]->read(data, bytes - BANDWIDTH_UNIT_BYTES);
}

static double short_sum(const void *data, size_t bytes) {
  return by_isa[ISA_SCALAR]->sum(data, bytes - BANDWIDTH_UNIT_BYTES);
}

static void short_copy(void *to, const void *from, size_t bytes, bool bypass) {
  by_isa[ISA_SCALAR]->copy(to, from, bytes - BANDWIDTH_UNIT_BYTES, bypass);
}

static void short_triad(void *to, const void *b, const void *c, size_t bytes, bool bypass) {
  by_isa[ISA_SCALAR]->triad(to, b, c, bytes - BANDWIDTH_UNIT_BYTES, bypass);
}

static void short_update(void *data, size_t bytes) {
  by_isa[ISA_SCALAR]->update(data, bytes - BANDWIDTH_UNIT_BYTES);
}

static void the_verifier_catches_a_broken_kernel_and_a_flipped_bit(void **state) {
  static const struct bandwidth_kernels broken = {short_read,  short_sum,    short_copy,
                                                  short_triad, short_update, false};
  struct random random = test_random();
  struct error error;
  for (int kind = 0; kind < BANDWIDTH_KINDS; kind++) {
    struct bandwidth_loop loop = bandwidth_loop_over(isa_best(), kind, false, buffer, 36 * KIB);
    struct bandwidth_loop fresh = loop;
    bandwidth_prepare(&loop, no_keepalive);
    assert_ok(bandwidth_verify(&loop, no_keepalive, &error));
    buffer[random_below(&random, 36 * KIB)] ^= 1 << random_below(&random, 8);
    assert_false(bandwidth_verify(&loop, no_keepalive, &error));

    loop = fresh;
    loop.kernels = &broken;
    bandwidth_prepare(&loop, no_keepalive);
    bandwidth_advance(&loop, 2 * bandwidth_pass_bytes(&loop));
    assert_false(bandwidth_verify(&loop, no_keepalive, &error));
    assert_int_equal(error.code, CODE_SYSTEM);
    assert_contains(error.message, bandwidth_kind_names[kind]);
  }
}

static uint64_t line_of(const void *at) {
  return (uint64_t)((const uint8_t *)at - buffer) / CHASE_LINE_BYTES;
}

static void check_one_cycle(struct chase chase) {
  bool seen[BYTES / CHASE_LINE_BYTES] = {false};
  chase_link(&chase, no_keepalive);
  void **at = chase.at;
  for (uint64_t i = 0; i < chase.lines; i++, at = *at) {
    check(line_of(at) < chase.lines && !seen[line_of(at)], "%s over %d lines is not one cycle",
          chase_order_names[chase.order], (int)chase.lines);
    seen[line_of(at)] = true;
  }
  assert_ptr_equal(at, chase.at);
}

static void a_chain_is_one_cycle_over_every_line(void **state) {
  struct random random = test_random();
  for (uint64_t lines = 1; lines <= BYTES / CHASE_LINE_BYTES; lines++)
    for (int order = 0; order < CHASE_ORDERS; order++)
      check_one_cycle((struct chase){.buffer = buffer,
                                     .lines = lines,
                                     .order = order,
                                     .stride_lines = 2 + random_below(&random, 70),
                                     .key = random_below(&random, UINT64_MAX)});
}

/* How many links go forward by the commonest distance, which is what a prefetcher would learn. */
static uint64_t commonest_step(enum chase_order order, uint64_t *step) {
  enum { LINES = 512 };
  uint64_t counts[LINES] = {0};
  struct chase chase = {.buffer = buffer,
                        .lines = LINES,
                        .order = order,
                        .stride_lines = 8,
                        .key = random_key(1, PURPOSE_PATTERNS, 0)};
  chase_link(&chase, no_keepalive);
  *step = 0;
  for (uint64_t line = 0; line < LINES; line++) {
    uint64_t distance = (line_of(*(void **)(buffer + line * CHASE_LINE_BYTES)) - line) % LINES;
    *step = ++counts[distance] > counts[*step] ? distance : *step;
  }
  return counts[*step];
}

static void each_order_is_what_it_is_called(void **state) {
  uint64_t step = 0;
  assert_int_equal(commonest_step(CHASE_SEQUENTIAL, &step), 512);
  assert_int_equal(step, 1);
  assert_int_equal(commonest_step(CHASE_STRIDED, &step), 512 - 8);
  assert_int_equal(step, 8);
  assert_in_range(commonest_step(CHASE_RANDOM, &step), 1, 10);
}

static void a_chase_that_strays_is_caught(void **state) {
  struct error error;
  for (uint64_t lines = 512; lines <= 513; lines++) {
    struct chase chase = {.buffer = buffer, .lines = lines, .order = CHASE_RANDOM, .key = lines};
    chase_link(&chase, no_keepalive);
    chase_time(&chase, 100000, 0, no_keepalive);
    assert_true(chase.loads >= 100000);
    assert_ok(chase_verify(&chase, &error));
    *(void **)chase.at = chase.at;
    chase_time(&chase, 0, 0, no_keepalive);
    assert_false(chase_verify(&chase, &error));
  }
}

static void an_exchange_that_left_wrong_data_is_caught(void **state) {
  struct comm comm;
  struct error error;
  struct arena arena = {0};
  struct exchange exchange = {.comm = &comm, .add = kernels_for(ISA_SCALAR)->add};
  struct exchange_layout alone = {.ranks = 1};
  assert_ok(comm_open(&comm, comm_launcher_transport(), UINT32_MAX, &error));
  exchange_allocate(&exchange, alone, BYTES, &arena);
  assert_ok(arena_map(&arena, false, &error));
  exchange_allocate(&exchange, alone, BYTES, &arena);
  exchange_prepare(&exchange, EXCHANGE_ALLREDUCE, BYTES);
  exchange_round(&exchange);
  assert_ok(exchange_verify(&exchange, &error));
  exchange.result[BYTES / sizeof(float) - 1]++;
  assert_false(exchange_verify(&exchange, &error));

  /* The data of one rank is not the sum of two, nor what another sends. */
  exchange.layout.ranks = 2;
  for (exchange.pattern = EXCHANGE_PUSH; exchange.pattern < EXCHANGE_PATTERNS; exchange.pattern++) {
    memcpy(exchange.result, exchange.mine, BYTES);
    assert_false(exchange_verify(&exchange, &error));
  }
  arena_unmap(&arena);
}

static void formulas_give_the_published_values(void **state) {
  assert_near(probe_bandwidth_theoretical_gbps(8, 3200, 64), 204.8, 1e-9);
  assert_near(probe_bandwidth_theoretical_gbps(2, 4800, 32), 38.4, 1e-9);
  assert_true(isnan(probe_bandwidth_theoretical_gbps(-1, 0, 64)));
  assert_near(exchange_bus_factor(EXCHANGE_P2P, 8, 0), 1, 0);
  assert_near(exchange_bus_factor(EXCHANGE_PUSH, 8, 0), 7.0 / 8, 0);
  assert_near(exchange_bus_factor(EXCHANGE_PULL, 8, 0), 7.0 / 8, 0);
  assert_near(exchange_bus_factor(EXCHANGE_ALLREDUCE, 8, 0), 2 * 7.0 / 8, 0);
  assert_near(exchange_bus_factor(EXCHANGE_MPI_ALLREDUCE, 8, 0), 2 * 7.0 / 8, 0);
  assert_near(exchange_bus_factor(EXCHANGE_PUSH, 8, 2), 3, 0);
  assert_near(exchange_bus_factor(EXCHANGE_PULL, 8, 6), 1, 0);
  assert_near(median_sort((double[]){9, 1, 2}, 3), 2, 0);
  assert_near(median_sort((double[]){9, 1, 2, 4}, 4), 3, 0);
}

static void saturation_needs_a_curve_that_levels_off(void **state) {
  assert_int_equal(probe_bandwidth_saturation((double[]){20, 40, 118, 122, 110}, 5), 2);
  assert_int_equal(probe_bandwidth_saturation((double[]){20, 40, 60}, 3), -1);
  assert_int_equal(probe_bandwidth_saturation((double[]){20}, 1), -1);
  assert_int_equal(probe_bandwidth_saturation((double[]){NAN, NAN}, 2), -1);
  for (int ranks = 1; ranks <= 40; ranks++) {
    for (int active = 1; active <= ranks + 2; active++) {
      int count = 0;
      for (int local_rank = 0; local_rank < ranks; local_rank++)
        count += probe_bandwidth_rank_is_active(local_rank, ranks, active);
      assert_int_equal(count, min_u64(active, ranks));
    }
  }
  assert_true(probe_bandwidth_rank_is_active(0, 64, 2) &&
              probe_bandwidth_rank_is_active(32, 64, 2));
}

static void sustained_is_all_bytes_over_all_time(void **state) {
  struct kernel_sample total = {0};
  assert_true(isnan(kernel_sample_gbps(total)));
  kernel_sample_append(&total, (struct kernel_sample){100, 110, 100});
  kernel_sample_append(&total, (struct kernel_sample){500, 540, 100});
  assert_near(kernel_sample_gbps(total), 4, 0);
}

static void a_working_set_belongs_to_the_nearest_cache_that_holds_it(void **state) {
  const struct caches caches = {2, {{"L1", 32 * KIB, 4}, {"L2", MIB, 2}}};
  assert_string_equal(caches_holder(&caches, 32 * KIB, 4), "L1");
  assert_string_equal(caches_holder(&caches, 32 * KIB, 5), "L2");
  assert_string_equal(caches_holder(&caches, MIB, 2), "L2");
  assert_string_equal(caches_holder(&caches, MIB, 3), "memory");
  assert_null(caches_holder(&(struct caches){0}, 1, 1));
}

/* On a host with 1 GiB available. */
static bool plan(struct probe *probe, const char *name, int ranks, char *setting,
                 struct error *error) {
  probe_free(probe);
  if (!probe_settings_load(&probe->settings, name, &setting, 1, error))
    return false;
  cluster_assume_local(&probe->cluster, ranks);
  probe->cache_bytes = probe->cluster.hosts[0].facts.cache_bytes = 32 * MIB;
  probe->cluster.hosts[0].facts.available_bytes = GIB;
  return probe_plan(probe, error);
}

static void sizes_are_chosen_to_fit(void **state) {
  struct probe probe = {0};
  struct error error;
  assert_ok(plan(&probe, "bandwidth", 1, "min_size=64MiB", &error));
  assert_int_equal(probe.size_count, 3);
  assert_memory_equal(probe.sizes, ((uint64_t[]){64 * MIB, 128 * MIB, 256 * MIB}), 24);
  assert_ok(plan(&probe, "bandwidth", 4, "trials=1", &error));
  assert_int_equal(probe_largest_bytes(&probe), 64 * MIB);
  assert_ok(plan(&probe, "bandwidth", 4, "size=50%", &error));
  assert_int_equal(probe.size_count, 1);
  assert_int_equal(probe_largest_bytes(&probe), 128 * MIB);
  assert_refused(plan(&probe, "bandwidth", 4, "size=256MiB", &error), "available");
  assert_ok(plan(&probe, "latency", 4, "size=512MiB", &error));
  assert_ok(plan(&probe, "comm", 2, "per_doubling=16", &error));
  for (int i = 1; i < probe.size_count; i++)
    assert_true(probe.sizes[i] > probe.sizes[i - 1] && probe.sizes[i] % sizeof(float) == 0);
  probe_free(&probe);
}

RUN_TESTS(TEST(kernels_agree_across_instruction_sets),
          TEST(bytes_are_counted_once_for_each_read_and_write),
          TEST(sound_kernels_verify_wherever_they_are_left_off),
          TEST(a_sum_stays_exact_over_more_than_a_float_can_count),
          TEST(the_verifier_catches_a_broken_kernel_and_a_flipped_bit),
          TEST(a_chain_is_one_cycle_over_every_line), TEST(each_order_is_what_it_is_called),
          TEST(a_chase_that_strays_is_caught), TEST(an_exchange_that_left_wrong_data_is_caught),
          TEST(formulas_give_the_published_values), TEST(saturation_needs_a_curve_that_levels_off),
          TEST(sustained_is_all_bytes_over_all_time),
          TEST(a_working_set_belongs_to_the_nearest_cache_that_holds_it),
          TEST(sizes_are_chosen_to_fit))
