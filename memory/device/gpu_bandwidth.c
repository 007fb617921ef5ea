#include "memory/device/gpu_bandwidth.h"

#include <string.h>

#include "base/numbers.h"

const char *const gpu_rate_names[] = {"read",
                                      "sum",
                                      "cub_sum",
                                      "copy",
                                      "memcpy",
                                      "secded_read",
                                      "secded_update",
                                      "pinned_to_gpu",
                                      "pinned_from_gpu",
                                      "pageable_to_gpu",
                                      "pageable_from_gpu",
                                      NULL};

enum { UPDATED_ARRAYS = 4, SECDED_SHARE = 8 };

uint64_t gpu_bandwidth_host_bytes(uint64_t bytes) {
  return min_u64(bytes, 256 * MIB);
}

static void allocate(struct gpu_bandwidth *rates) {
  rates->from = arena_alloc(&rates->on_gpu, rates->bytes, 1);
  arena_align(&rates->on_gpu, GPU_CHUNK_BYTES);
  rates->to = arena_alloc(&rates->on_gpu, rates->bytes, 1);
  arena_align(&rates->on_gpu, GPU_CHUNK_BYTES);
  rates->check = arena_alloc(&rates->on_gpu, rates->bytes / SECDED_SHARE, 1);
  rates->scratch = arena_alloc(&rates->on_gpu, CUB_SCRATCH_BYTES, 1);
  rates->total = arena_alloc(&rates->on_gpu, 1, sizeof *rates->total);
}

bool gpu_bandwidth_open(struct gpu_bandwidth *rates, struct gpu *gpu, uint64_t bytes,
                        struct error *error) {
  *rates = (struct gpu_bandwidth){.gpu = gpu, .bytes = bytes};
  rates->pinned.used_bytes = rates->pageable.used_bytes = gpu_bandwidth_host_bytes(bytes);
  allocate(rates);
  bool ok = gpu_map(&rates->on_gpu, false, error) && gpu_map(&rates->pinned, true, error) &&
            arena_map(&rates->pageable, false, error);
  allocate(rates);
  return ok;
}

void gpu_bandwidth_close(struct gpu_bandwidth *rates) {
  gpu_unmap(&rates->on_gpu, false);
  gpu_unmap(&rates->pinned, true);
  arena_unmap(&rates->pageable);
}

static bool is_transfer(enum gpu_rate rate) {
  return rate >= RATE_PINNED_TO_GPU;
}

static uint64_t span_bytes(const struct gpu_bandwidth *rates) {
  return is_transfer(rates->rate) ? gpu_bandwidth_host_bytes(rates->bytes) : rates->bytes;
}

uint64_t gpu_bandwidth_pass_bytes(const struct gpu_bandwidth *rates) {
  if (rates->rate == RATE_SECDED_UPDATE) /* it loads all four arrays, and stores three */
    return rates->bytes / UPDATED_ARRAYS * 7;
  return rates->rate == RATE_COPY || rates->rate == RATE_MEMCPY ? 2 * rates->bytes
                                                                : span_bytes(rates);
}

static uint8_t *host_buffer(const struct gpu_bandwidth *rates) {
  return rates->rate <= RATE_PINNED_FROM_GPU ? rates->pinned.base : rates->pageable.base;
}

static struct gpu_array source_at(const struct gpu_bandwidth *rates, uint64_t offset) {
  bool coded = rates->rate == RATE_SECDED_READ || rates->rate == RATE_SECDED_UPDATE;
  return (struct gpu_array){rates->from + offset,
                            coded ? rates->check + offset / SECDED_SHARE : NULL};
}

/* Returns the op's sum. */
static uint64_t run(struct gpu_bandwidth *rates, struct gpu_op op) {
  rates->sound &= gpu_run(rates->gpu, &op);
  return rates->gpu->pinned->results[1];
}

static uint64_t sum_of(struct gpu_bandwidth *rates, struct gpu_array array) {
  return run(rates,
             (struct gpu_op){.kind = GPU_SUM, .bytes = span_bytes(rates), .arrays = {array}});
}

static uint64_t fill(struct gpu_bandwidth *rates, struct gpu_array array, uint64_t bytes,
                     bool zeros) {
  return run(rates, (struct gpu_op){.kind = GPU_NOISE,
                                    .bytes = bytes,
                                    .arrays = {array},
                                    .span.state = rates->rate,
                                    .sums = true,
                                    .padding_at = zeros ? 0 : INT64_MAX});
}

/* Fills the source with ones and zeros, with so few ones that their sum is exact in any order.
 * Returns that sum. */
static uint64_t fill_with_ones(struct gpu_bandwidth *rates) {
  uint64_t floats = rates->bytes / sizeof(float);
  uint64_t period = 2 * (floats >> 24) + 1;
  memset(rates->pageable.base, 0, period * sizeof(float));
  *(float *)rates->pageable.base = 1;
  gpu_copy(rates->gpu, rates->from, rates->pageable.base, period * sizeof(float));
  for (uint64_t done = period * sizeof(float); done < rates->bytes; done *= 2)
    gpu_copy(rates->gpu, rates->from + done, rates->from, min_u64(done, rates->bytes - done));
  return divide_up(floats, period);
}

static struct gpu_op update_of(const struct gpu_bandwidth *rates) {
  struct gpu_op op = {.kind = GPU_UPDATE,
                      .bytes = rates->bytes / UPDATED_ARRAYS,
                      .adamw = {0.99999F, 0.1F, 0.999F, 0.001F, 1e-3F, 1, 1e-8F}};
  for (int i = 0; i < UPDATED_ARRAYS; i++)
    op.arrays[i] = source_at(rates, i * op.bytes);
  return op;
}

static void fetch_samples(const struct gpu_bandwidth *rates, uint8_t (*samples)[GPU_CHUNK_BYTES]) {
  struct gpu_op op = update_of(rates);
  for (int i = 0; i < UPDATED_ARRAYS; i++)
    gpu_copy(rates->gpu, samples[i], op.arrays[i].data + op.bytes - GPU_CHUNK_BYTES,
             GPU_CHUNK_BYTES);
}

void gpu_bandwidth_begin(struct gpu_bandwidth *rates, enum gpu_rate rate) {
  rates->rate = rate;
  rates->passes = 0;
  rates->sound = true;
  rates->expected = rate == RATE_SUM || rate == RATE_CUB_SUM
                        ? fill_with_ones(rates)
                        : fill(rates, source_at(rates, 0), span_bytes(rates), false);
  fill(rates, (struct gpu_array){rates->to, NULL}, rates->bytes, true);
  if (rate == RATE_SECDED_UPDATE) { /* a second moment is never negative */
    fill(rates, update_of(rates).arrays[2], update_of(rates).bytes, true);
    fetch_samples(rates, rates->samples);
  }
  if (rate == RATE_PINNED_TO_GPU || rate == RATE_PAGEABLE_TO_GPU)
    gpu_copy(rates->gpu, host_buffer(rates), rates->from, span_bytes(rates));
  else if (is_transfer(rate))
    memset(host_buffer(rates), 0, span_bytes(rates));
}

static uint64_t pass_by_kernel(struct gpu_bandwidth *rates) {
  uint64_t before_ns = rates->gpu->counts.kernel_ns;
  if (rates->rate == RATE_SECDED_UPDATE)
    run(rates, update_of(rates));
  else if (rates->rate == RATE_COPY)
    run(rates, (struct gpu_op){.kind = GPU_COPY,
                               .bytes = rates->bytes,
                               .arrays = {{rates->to}, {rates->from}}});
  else if (sum_of(rates, source_at(rates, 0)) != rates->expected)
    rates->sound = false;
  return rates->gpu->counts.kernel_ns - before_ns;
}

static uint64_t pass_of_floats(struct gpu_bandwidth *rates) {
  float total = 0;
  gpu_copy(rates->gpu, rates->total, &total, sizeof total);
  uint64_t ns = gpu_run_probe(
      rates->gpu,
      &(struct gpu_probe){.kind = rates->rate == RATE_SUM ? GPU_PROBE_SUM : GPU_PROBE_CUB_SUM,
                          .to = rates->total,
                          .from = rates->from,
                          .bytes = rates->bytes,
                          .scratch = rates->scratch});
  gpu_copy(rates->gpu, &total, rates->total, sizeof total);
  rates->sound &= total == (float)rates->expected;
  return ns;
}

static bool is_from_gpu(enum gpu_rate rate) {
  return rate == RATE_PINNED_FROM_GPU || rate == RATE_PAGEABLE_FROM_GPU;
}

uint64_t gpu_bandwidth_pass(struct gpu_bandwidth *rates) {
  enum gpu_rate rate = rates->rate;
  rates->passes++;
  if (rate == RATE_SUM || rate == RATE_CUB_SUM)
    return pass_of_floats(rates);
  if (rate != RATE_MEMCPY && !is_transfer(rate))
    return pass_by_kernel(rates);
  struct gpu_probe copy = {
      .kind = GPU_PROBE_MEMCPY, .to = rates->to, .from = rates->from, .bytes = span_bytes(rates)};
  if (is_from_gpu(rate))
    copy.to = host_buffer(rates);
  else if (is_transfer(rate))
    copy.from = host_buffer(rates);
  return gpu_run_probe(rates->gpu, &copy);
}

/* Each pass has verified the check bits that the pass before it stored. This checks the values
 * themselves, by repeating all the passes on the CPU for the last chunk of each array. */
static bool update_matches_cpu(struct gpu_bandwidth *rates) {
  uint8_t found[UPDATED_ARRAYS][GPU_CHUNK_BYTES];
  struct gpu_op op = update_of(rates);
  op.bytes = GPU_CHUNK_BYTES;
  for (int i = 0; i < UPDATED_ARRAYS; i++)
    op.arrays[i] = (struct gpu_array){rates->samples[i], NULL};
  for (uint64_t pass = 0; pass < rates->passes; pass++) {
    gpu_kernels_run_on_host(&op);
    keepalive_call(rates->gpu->options.keepalive);
  }
  fetch_samples(rates, found);
  return memcmp(found, rates->samples, sizeof found) == 0;
}

bool gpu_bandwidth_verify(struct gpu_bandwidth *rates) {
  enum gpu_rate rate = rates->rate;
  if (is_from_gpu(rate))
    gpu_copy(rates->gpu, rates->to, host_buffer(rates), span_bytes(rates));
  if (rate == RATE_COPY || rate == RATE_MEMCPY || is_transfer(rate))
    return sum_of(rates, (struct gpu_array){rates->to, NULL}) == rates->expected && rates->sound;
  return rates->sound && (rate != RATE_SECDED_UPDATE || update_matches_cpu(rates));
}

bool gpu_chase_cluster(struct gpu_bandwidth *rates, uint32_t blocks, struct chase_timing *timings) {
  bool sound = true;
  uint64_t bytes = (uint64_t)blocks * blocks * sizeof *timings;
  memset(timings, 0, bytes);
  gpu_copy(rates->gpu, rates->scratch, timings, bytes);
  gpu_run_probe(rates->gpu, &(struct gpu_probe){.kind = GPU_PROBE_CHASE,
                                                .to = rates->scratch,
                                                .cluster_blocks = blocks,
                                                .clusters = 1});
  gpu_copy(rates->gpu, timings, rates->scratch, bytes);
  for (uint32_t i = 0; i < blocks * blocks; i++)
    sound &= timings[i].last_link == CHAIN_LOADS * CHAIN_STRIDE % CHAIN_LINKS;
  return sound;
}

uint64_t gpu_read_ring(struct gpu_bandwidth *rates, struct gpu_probe probe) {
  uint32_t words = RING_THREADS * probe.access_bytes / sizeof(uint32_t);
  uint32_t expected = 0;
  uint32_t total = 0;
  probe.to = rates->total;
  gpu_copy(rates->gpu, rates->total, &total, sizeof total);
  uint64_t ns = gpu_run_probe(rates->gpu, &probe);
  gpu_copy(rates->gpu, &total, rates->total, sizeof total);
  /* A block's words are consecutive multiples of its first word, so their sum has a closed form. */
  for (uint32_t block = 0; block < probe.cluster_blocks; block++)
    expected += ring_weight(block) * ring_word((block + 1) % probe.cluster_blocks, 0) *
                (words * (words + 1) / 2);
  rates->sound &= total == expected * RING_TURNS * probe.clusters;
  return ns;
}
