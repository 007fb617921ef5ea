/* Each kernel, under each code, against the processor's scalar ones: data and check bits alike. */
#include <isa-l/erasure_code.h>

#include "base/clock.h"
#include "memory/bf16.h"
#include "memory/device/fused_ops.h"
#include "memory/device/gpu_staging.h"
#include "tests/gpu/bench.h"
#include "workload/compute/kernels.h"
#include "workload/optimizer/adamw.h"

/* The last chunk is short, and ends in half a warp's row. */
enum {
  BYTES = 5 * GPU_CHUNK_BYTES + 3 * GRANULE_BYTES,
  FLOATS = BYTES / sizeof(float),
  BUFFERS = 4,
  CPU = 0,
  GPU = 1
};

struct bench {
  struct error failure;
  struct gpu gpu;
  struct memory memories[2];
  struct arena host, device;
  uint8_t *buffers[BUFFERS];
  struct random random;
  _Alignas(64) float values[BUFFERS][FLOATS];
};

static void allocate(struct bench *bench, const struct code *code, bool mapped) {
  struct memory_options options = {.code = code, .isa = ISA_SCALAR};
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    options.bytes[region] = BYTES;
  memory_allocate(&bench->memories[CPU], &options, &bench->host);
  options.gpu = mapped ? &bench->gpu : NULL;
  for (enum region_id region = 0; region < REGION_COUNT; region++)
    options.regions[region].arena = &bench->device;
  memory_allocate(&bench->memories[GPU], &options, &bench->host);
  for (int i = 0; i < BUFFERS; i++)
    bench->buffers[i] = arena_alloc(&bench->device, BYTES, 1);
}

static struct region *region_on(struct bench *bench, int side, int index) {
  return &bench->memories[side].regions[REGION_MASTER + index];
}

/* Region i, buffer i and values[i] all begin alike. Some are subnormal, which neither may flush. */
static void refill(struct bench *bench) {
  for (int i = 0; i < BUFFERS; i++) {
    random_floats(random_below(&bench->random, UINT64_MAX), 0, FLOATS, 0.02F, bench->values[i]);
    for (size_t at = 0; at < FLOATS; at++)
      bench->values[i][at] =
          (i == 2 ? fabsf(bench->values[i][at]) : bench->values[i][at]) * (at % 50 ? 1 : 1e-38F);
    region_store(region_on(bench, CPU, i), 0, BYTES, bench->values[i]);
    region_store(region_on(bench, GPU, i), 0, BYTES, bench->values[i]);
    gpu_copy(&bench->gpu, bench->buffers[i], bench->values[i], BYTES);
  }
}

static void with_each_code(void (*test)(struct bench *bench)) {
  static const uint64_t timeout_ns = 30 * NS_PER_S;
  static struct bench bench;
  struct random random = test_random();
  struct error error;
  for (int code = 0; code_names[code]; code++) {
    if (!code_fits_gpu(codes[code]))
      continue;
    bench = (struct bench){.random = random};
    struct gpu_options options = {
        .code = codes[code], .timeout_ns = &timeout_ns, .failure = &bench.failure};
    assert_ok(gpu_find(0, &options.facts, &error) && gpu_open(&bench.gpu, &options, &error));
    allocate(&bench, codes[code], false);
    assert_ok(arena_map(&bench.host, false, &error) && gpu_map(&bench.device, false, &error));
    allocate(&bench, codes[code], true);
    refill(&bench);
    test(&bench);
    check(gpu_ok(&bench.gpu), "%s", bench.failure.message);
    arena_unmap(&bench.host);
    gpu_unmap(&bench.device, false);
    gpu_close(&bench.gpu);
  }
}

static void assert_region_is(struct bench *bench, int index, const void *values) {
  struct region *reference = region_on(bench, CPU, index);
  region_store(reference, 0, BYTES, values);
  gpu_staging_flush(region_on(bench, GPU, index));
  struct stored_bits bits = region_bits(region_on(bench, GPU, index), 0, BYTES, TO_READ);
  assert_memory_equal(bits.data, reference->data, BYTES);
  assert_memory_equal(bits.check, reference->check, code_check_bytes(reference->code, BYTES));
}

static void assert_buffer_is(struct bench *bench, int index, const void *values, uint64_t bytes) {
  uint8_t found[BYTES];
  gpu_copy(&bench->gpu, found, bench->buffers[index], bytes);
  assert_memory_equal(found, values, bytes);
}

static struct fused_operand in_region(struct bench *bench, int index) {
  return (struct fused_operand){region_on(bench, GPU, index), 0, NULL};
}

static struct fused_operand in_buffer(struct bench *bench, int index) {
  return (struct fused_operand){NULL, 0, bench->buffers[index]};
}

static uint64_t sum_of(const void *values, uint64_t bytes) {
  uint64_t sum = 0;
  for (uint64_t at = 0; at < bytes; at += GPU_CHUNK_BYTES)
    sum += random_at(
        at, kernels_for(ISA_SCALAR)
                ->fold((const uint8_t *)values + at, min_u64(GPU_CHUNK_BYTES, bytes - at)));
  return sum;
}

static void check_sums(struct bench *bench) {
  const struct gpu_span spans[] = {{512, 0}, {0, 0}, {512, 0}, {BYTES - 4608, 0}};
  uint64_t sums[COUNT_OF(spans)];
  assert_true(fused_run(&bench->gpu, &(struct fused_op){.op = {.kind = GPU_SUM, .bytes = BYTES},
                                                        .operands = {in_region(bench, 0)},
                                                        .sums = sums}));
  assert_int_equal(sums[0], sum_of(bench->values[0], BYTES));
  assert_true(fused_run(&bench->gpu, &(struct fused_op){.op = {.kind = GPU_SUM, .bytes = 4608},
                                                        .operands = {in_region(bench, 0)},
                                                        .spans = spans,
                                                        .span_count = COUNT_OF(spans),
                                                        .sums = sums}));
  for (size_t i = 0; i < COUNT_OF(spans); i++)
    assert_int_equal(sums[i], sum_of((uint8_t *)bench->values[0] + spans[i].offset, 4608));
}

static void check_noise(struct bench *bench) {
  const struct kernels *scalar = kernels_for(ISA_SCALAR);
  float *values = bench->values[0];
  for (int accumulates = 1; accumulates >= 0; accumulates--) {
    uint64_t state = random_below(&bench->random, UINT64_MAX);
    uint64_t sum = 0;
    assert_true(fused_run(&bench->gpu, &(struct fused_op){.op = {.kind = GPU_NOISE,
                                                                 .bytes = BYTES,
                                                                 .span.state = state,
                                                                 .accumulates = accumulates,
                                                                 .sums = !accumulates,
                                                                 .padding_at = BYTES - 20},
                                                          .operands = {in_region(bench, 0)},
                                                          .sums = &sum}));
    for (uint64_t at = 0; at < BYTES; at += GPU_CHUNK_BYTES)
      (accumulates ? scalar->add_noise : scalar->noise)(values + at / 4,
                                                        (uint32_t)random_at(state, at),
                                                        min_u64(GPU_CHUNK_BYTES, BYTES - at) / 4);
    memset(values + FLOATS - 5, 0, 20);
    assert_region_is(bench, 0, values);
    assert_int_equal(sum, accumulates ? 0 : sum_of(values, BYTES));
  }
  fused_run(&bench->gpu, &(struct fused_op){.op = {.kind = GPU_NOISE,
                                                   .bytes = BYTES,
                                                   .span.state = 7,
                                                   .running_key = true,
                                                   .rounds = true,
                                                   .padding_at = BYTES},
                                            .operands = {in_buffer(bench, 0)}});
  scalar->noise(values, 7, FLOATS);
  bf16_round(values, FLOATS);
  assert_buffer_is(bench, 0, values, BYTES);
}

static void check_copies(struct bench *bench) {
  uint16_t narrow[FLOATS];
  assert_true(fused_run(
      &bench->gpu, &(struct fused_op){.op = {.kind = GPU_COPY, .bytes = BYTES, .bf16_out = true},
                                      .operands = {in_buffer(bench, 1), in_region(bench, 0)}}));
  bf16_narrow(narrow, bench->values[0], FLOATS);
  assert_buffer_is(bench, 1, narrow, sizeof narrow);
  fused_run(&bench->gpu,
            &(struct fused_op){.op = {.kind = GPU_COPY, .bytes = BYTES, .bf16_in = true},
                               .operands = {in_region(bench, 1), in_buffer(bench, 1)}});
  bf16_widen(bench->values[1], narrow, FLOATS);
  assert_region_is(bench, 1, bench->values[1]);
}

static void check_reduce(struct bench *bench) {
  fused_run(&bench->gpu,
            &(struct fused_op){
                .op = {.kind = GPU_REDUCE,
                       .bytes = BYTES,
                       .terms = 3,
                       .term_stride = (uint64_t)(bench->buffers[1] - bench->buffers[0])},
                .operands = {in_region(bench, 3), in_buffer(bench, 0), in_buffer(bench, 3)}});
  for (int term = 1; term < 3; term++)
    kernels_for(ISA_SCALAR)->add(bench->values[0], bench->values[term], FLOATS);
  assert_region_is(bench, 3, bench->values[0]);
  assert_buffer_is(bench, 3, bench->values[0], BYTES);
}

static void check_apply(struct bench *bench) {
  uint8_t coefficient = (uint8_t)(1 + random_below(&bench->random, 255));
  assert_true(fused_run(
      &bench->gpu,
      &(struct fused_op){.op = {.kind = GPU_APPLY, .bytes = BYTES, .coefficient = coefficient},
                         .operands = {in_region(bench, 0), in_buffer(bench, 1)}}));
  for (size_t i = 0; i < BYTES; i++)
    ((uint8_t *)bench->values[0])[i] ^= gf_mul(coefficient, ((uint8_t *)bench->values[1])[i]);
  assert_region_is(bench, 0, bench->values[0]);
}

static struct adamw_step third_step(void) {
  return adamw_for_step(&(struct adamw){1e-3, 0.9, 0.999, 1e-8, 0.01}, 3);
}

static struct fused_op update_of(struct bench *bench) {
  return (struct fused_op){.op = {.kind = GPU_UPDATE, .bytes = BYTES, .adamw = third_step()},
                           .operands = {in_region(bench, 0), in_region(bench, 1),
                                        in_region(bench, 2), in_region(bench, 3),
                                        in_buffer(bench, 0), in_buffer(bench, 1),
                                        in_buffer(bench, 2)}};
}

static void update_values(struct bench *bench) {
  struct adamw_step step = third_step();
  adamw_kernels_for(ISA_SCALAR)
      ->update(&step, bench->values[0], bench->values[1], bench->values[2], bench->values[3],
               FLOATS);
}

static void check_update(struct bench *bench) {
  struct fused_op work = update_of(bench);
  float deltas[OWNED_REGIONS][FLOATS];
  assert_true(fused_run(&bench->gpu, &work));
  memcpy(deltas, bench->values, sizeof deltas);
  update_values(bench);
  for (int i = 0; i < OWNED_REGIONS; i++) {
    kernels_for(ISA_SCALAR)->xor_into(deltas[i], bench->values[i], BYTES);
    assert_region_is(bench, i, bench->values[i]);
    assert_buffer_is(bench, i, deltas[i], BYTES);
  }
}

static void (*const checks[])(struct bench *bench) = {check_sums,   check_noise, check_copies,
                                                      check_reduce, check_apply, check_update};

static void check_all(struct bench *bench) {
  for (size_t i = 0; i < COUNT_OF(checks); i++) {
    refill(bench);
    checks[i](bench);
  }
}

static void kernels_match_the_scalar_ones_bit_for_bit(void **state) {
  with_each_code(check_all);
}

/* In the data or the check bits. */
static void flip_any_bit(struct bench *bench, int index, uint64_t granule) {
  struct region *region = region_on(bench, GPU, index);
  struct stored_bits bits = region_bits(region, granule * GRANULE_BYTES, GRANULE_BYTES, TO_ALTER);
  uint64_t bit = random_below(&bench->random,
                              8 * (GRANULE_BYTES + code_check_bytes(region->code, GRANULE_BYTES)));
  *(bit / 8 < GRANULE_BYTES ? &bits.data[bit / 8] : &bits.check[bit / 8 - GRANULE_BYTES]) ^=
      1 << bit % 8;
}

static void count_finding(void *count, const struct detected_error *finding) {
  ++*(int *)count;
}

static void check_all_with_a_wrong_bit(struct bench *bench) {
  const struct code *code = region_on(bench, GPU, 0)->code;
  static int findings;
  bench->memories[GPU].listener =
      (struct memory_listener){.on_error = count_finding, .context = &findings};
  for (int round = 0; code != &code_none && code != &code_crc && round < test_rounds(10); round++) {
    for (size_t i = 0; i < COUNT_OF(checks); i++) {
      findings = 0;
      refill(bench);
      flip_any_bit(bench, 0, random_below(&bench->random, BYTES / GRANULE_BYTES));
      checks[i](bench);
      assert_int_equal(findings, checks[i] != check_reduce); /* which loads no region */
    }
  }
}

static void a_wrong_bit_anywhere_is_corrected_on_the_way(void **state) {
  with_each_code(check_all_with_a_wrong_bit);
}

static void check_update_round_damage(struct bench *bench) {
  const uint64_t damaged[] = {17, BYTES / GRANULE_BYTES - 1};
  uint16_t pending[BYTES / GPU_CHUNK_BYTES + 1];
  struct fused_op work = update_of(bench);
  work.pending = pending;
  region_mark_lost(region_on(bench, GPU, 1), damaged[0] * GRANULE_BYTES, GRANULE_BYTES);
  if (region_on(bench, GPU, 1)->code == &code_crc)
    flip_any_bit(bench, 1, damaged[1]);
  else
    region_mark_lost(region_on(bench, GPU, 1), damaged[1] * GRANULE_BYTES, GRANULE_BYTES);
  assert_false(fused_run(&bench->gpu, &work));
  assert_memory_equal(pending, ((uint16_t[]){0, 2, 0, 0, 0, 4}), sizeof pending);
  assert_int_equal(bench->memories[GPU].damage.count, 2);
  for (size_t i = 0; i < COUNT_OF(damaged); i++)
    region_store(region_on(bench, GPU, 1), damaged[i] * GRANULE_BYTES, GRANULE_BYTES,
                 bench->values[1] + damaged[i] * GRANULE_FLOATS);
  work.resumes = true;
  assert_true(fused_run(&bench->gpu, &work));
  update_values(bench);
  for (int i = 0; i < OWNED_REGIONS; i++)
    assert_region_is(bench, i, bench->values[i]);
}

static void an_update_skips_damage_and_later_resumes_only_there(void **state) {
  with_each_code(check_update_round_damage);
}

/* Runs each operation of a device on the results of those before it. Buffers 0 to 2 are inputs. */
static uint64_t exercise_device(struct memory *memory, uint8_t *const *buffers, bool bf16) {
  const struct device *device = memory->device;
  struct region *regions = &memory->regions[REGION_MASTER];
  float *floats = (float *)buffers[3];
  for (int term = 0; term < 3; term++)
    assert_true(device->load(&regions[term], 0, BYTES, bf16, buffers[term]));
  struct buffer_sum sum = {.region = &regions[0],
                           .bytes = BYTES,
                           .terms = (const uint8_t *const *)buffers,
                           .term_count = 3,
                           .bf16 = bf16};
  device->reduce(&sum);
  sum.region = &regions[1];
  sum.copy = buffers[3];
  device->reduce(&sum);
  device->unpack(device, (float *)buffers[0], buffers[3], FLOATS, bf16);
  device->store(&regions[2], 0, BYTES, buffers[0]);
  device->fill_noise(device, floats, 7, FLOATS, bf16);
  device->apply_delta(&regions[2], 0, BYTES, floats, 1);
  device->apply_delta(&regions[3], 0, BYTES, floats, 29);
  device->store_zeros(&regions[3], GRANULE_BYTES, PIECE_BYTES);
  device->pack(device, buffers[1], floats, FLOATS, bf16);
  return device->hash(device, buffers[1], bf16 ? BYTES / 2 : BYTES);
}

static void check_devices_agree(struct bench *bench) {
  uint8_t *on_host[BUFFERS];
  for (int i = 0; i < BUFFERS; i++)
    on_host[i] = (uint8_t *)bench->values[i];
  for (int bf16 = 0; bf16 < 2; bf16++) {
    refill(bench);
    assert_int_equal(exercise_device(&bench->memories[GPU], bench->buffers, bf16),
                     exercise_device(&bench->memories[CPU], on_host, bf16));
    for (int i = 0; i < BUFFERS; i++) {
      assert_int_equal(region_on(bench, GPU, i)->moved_bytes,
                       region_on(bench, CPU, i)->moved_bytes);
      assert_true(region_load(region_on(bench, CPU, i), 0, BYTES, bench->values[0]));
      assert_true(region_load(region_on(bench, GPU, i), 0, BYTES, bench->values[1]));
      assert_memory_equal(bench->values[0], bench->values[1], BYTES);
    }
  }
}

static void the_cpu_and_gpu_devices_give_the_same_bits_and_traffic(void **state) {
  with_each_code(check_devices_agree);
}

static void check_hashes(struct bench *bench) {
  static const uint64_t sizes[] = {4, 240, 244, 1024, 2044, 2048, 2052, 3072, 8196, BYTES};
  for (size_t i = 0; i < COUNT_OF(sizes); i++)
    assert_int_equal(gpu_hash(&bench->gpu, bench->buffers[0], sizes[i]),
                     hash_bytes(bench->values[0], sizes[i]));
}

static void the_hash_is_xxh3(void **state) {
  with_each_code(check_hashes);
}

RUN_GPU_TESTS(TEST(kernels_match_the_scalar_ones_bit_for_bit),
              TEST(a_wrong_bit_anywhere_is_corrected_on_the_way),
              TEST(an_update_skips_damage_and_later_resumes_only_there),
              TEST(the_cpu_and_gpu_devices_give_the_same_bits_and_traffic), TEST(the_hash_is_xxh3))
