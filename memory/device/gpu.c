#include "memory/device/gpu.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"

_Static_assert(sizeof XXH3_kSecret == GPU_SECRET_WORDS * sizeof(uint64_t), "XXH3 has changed");

/* Most kernels end within this time, so until it has passed a wait does not sleep. */
#define SPIN_NS (20 * NS_PER_MS)

enum { GPU_MAX_TERMS = 2 * GPU_LANE_BYTES * 16 * GPU_GRANULE_LANES };

/* The kernels' tables and results, in GPU memory. struct gpu_op describes each. */
struct gpu_tables {
  uint64_t secret[GPU_SECRET_WORDS];
  uint32_t terms[GPU_MAX_TERMS];
  uint64_t results[1 + GPU_MAX_SPANS];
  uint16_t failed[GPU_MAX_ITEMS]; /* zeros between launches */
};

bool gpu_find(int place, struct gpu_properties *facts, struct error *error) {
  if (!gpu_runtime)
    return fail_input(error, "this trainmem was built without CUDA; build it where the CUDA "
                             "toolkit and NCCL are installed");
  const char *problem = gpu_runtime->get_properties(place, facts);
  if (problem)
    return fail_input(error, "there is no GPU to use: %s", problem);
  return facts->capability >= GPU_MIN_CAPABILITY ||
         fail_input(error, "the kernels need compute capability 8.0 or later, and the %s has %d.%d",
                    facts->name, facts->capability / 10, facts->capability % 10);
}

bool gpu_ok(const struct gpu *gpu) {
  if (gpu->error.code != CODE_OK && gpu->options.failure->code == CODE_OK)
    *gpu->options.failure = gpu->error;
  return gpu->error.code == CODE_OK;
}

/* Records a driver call's problem, if it is the first. Returns whether the GPU still works. */
static bool succeeded(struct gpu *gpu, const char *problem) {
  if (problem && gpu_ok(gpu))
    error_set(&gpu->error, CODE_SYSTEM, "GPU %d (%s) failed: %s", gpu->options.facts.index,
              gpu->options.facts.name, problem);
  return gpu_ok(gpu);
}

static bool await_queue(struct gpu *gpu) {
  bool done = false;
  uint64_t start_ns = clock_now_ns();
  while (succeeded(gpu, gpu_runtime->poll(gpu->queue, &done)) && !done) {
    uint64_t waited_ns = clock_now_ns() - start_ns;
    if (waited_ns > *gpu->options.timeout_ns) {
      char problem[96];
      text_format(problem, sizeof problem, "it has not finished its work in %s",
                  show_seconds((double)*gpu->options.timeout_ns / NS_PER_S).text);
      return succeeded(gpu, problem);
    }
    keepalive_call(gpu->options.keepalive);
    clock_back_off(waited_ns < SPIN_NS ? min_u64(waited_ns, NS_PER_MS) : waited_ns);
  }
  return done;
}

void gpu_copy(struct gpu *gpu, void *to, const void *from, uint64_t bytes) {
  if (bytes > 0 && gpu_ok(gpu) && succeeded(gpu, gpu_runtime->copy(gpu->queue, to, from, bytes)))
    await_queue(gpu);
}

/* The check bytes of the first group of lanes in a granule. */
static uint32_t first_checks(const struct code *code, const uint8_t *granule,
                             uint32_t check_bytes) {
  _Alignas(64) uint8_t stored[GRANULE_BYTES];
  uint8_t checks[GRANULE_BYTES];
  uint32_t first = 0;
  code_kernels_for(code, ISA_SCALAR)->store(stored, checks, granule, GRANULE_BYTES);
  memcpy(&first, checks, check_bytes);
  return first;
}

/* Derives the kernels' tables from the code's own encoder, so that a new code needs no new kernel.
 * Returns false for a code that has check bytes, but not 2 or 4 of them for each group of lanes. */
static bool describe_code(const struct code *code, struct gpu_code *described, uint32_t *terms) {
  _Alignas(64) uint8_t granule[GRANULE_BYTES] = {0};
  uint32_t lanes = (uint32_t)divide_up(code->word_bytes, GPU_LANE_BYTES);
  uint32_t check_bytes = (uint32_t)code_check_bytes(code, lanes * GPU_LANE_BYTES);
  *described = (struct gpu_code){
      .family = GPU_UNCODED, .group_lanes = lanes, .group_check_bytes = check_bytes};
  if (check_bytes != sizeof(uint16_t) && check_bytes != sizeof(uint32_t))
    return check_bytes == 0;
  described->family = code == &code_secded ? GPU_SECDED : GPU_TABLED;
  described->of_zeros = first_checks(code, granule, check_bytes);
  for (uint32_t i = 0; described->family == GPU_TABLED && i < 2 * GPU_LANE_BYTES * 16 * lanes;
       i++) {
    uint32_t nibble = i / lanes / 16;
    uint8_t *byte = &granule[i % lanes * GPU_LANE_BYTES + nibble / 2];
    *byte = (uint8_t)(i / lanes % 16 << 4 * (nibble % 2));
    terms[i] = first_checks(code, granule, check_bytes) ^ described->of_zeros;
    *byte = 0;
  }
  return true;
}

static bool upload_tables(struct gpu *gpu) {
  uint64_t secret[GPU_SECRET_WORDS];
  uint32_t terms[GPU_MAX_TERMS] = {0};
  if (!describe_code(gpu->options.code, &gpu->code, terms))
    return succeeded(gpu, "the kernels cannot lay out this code's check bits");
  memcpy(secret, XXH3_kSecret, sizeof secret);
  gpu->code.terms = gpu->tables->terms;
  gpu->key_mask = secret[1] ^ secret[2];
  succeeded(gpu, gpu_runtime->zero(gpu->queue, gpu->tables, sizeof *gpu->tables));
  gpu_copy(gpu, gpu->tables->secret, secret, sizeof secret);
  gpu_copy(gpu, gpu->tables->terms, terms, sizeof terms);
  return gpu_ok(gpu);
}

bool gpu_open(struct gpu *gpu, const struct gpu_options *options, struct error *error) {
  *gpu = (struct gpu){.options = *options};
  *error = (struct error){0};
  gpu->options.failure = error;
  bool ok =
      succeeded(gpu, gpu_runtime->open(&options->facts, &gpu->queue)) &&
      succeeded(gpu, gpu_runtime->allocate(sizeof *gpu->pinned, true, (void **)&gpu->pinned)) &&
      succeeded(gpu, gpu_runtime->allocate(sizeof *gpu->tables, false, (void **)&gpu->tables)) &&
      upload_tables(gpu);
  gpu->options.failure = options->failure;
  return ok;
}

void gpu_close(struct gpu *gpu) {
  if (gpu->tables)
    gpu_runtime->release(gpu->tables, false);
  if (gpu->pinned)
    gpu_runtime->release(gpu->pinned, true);
  if (gpu->queue)
    gpu_runtime->close(gpu->queue);
  *gpu = (struct gpu){0};
}

void gpu_discard_staging(struct gpu *gpu) {
  for (enum region_id id = 0; id < REGION_COUNT; id++)
    memset(&gpu->pinned->windows[id], 0, offsetof(struct gpu_staging_window, data));
}

bool gpu_map(struct arena *arena, bool pinned, struct error *error) {
  void *memory = NULL;
  uint64_t bytes = max_u64(1, arena->used_bytes);
  const char *problem = gpu_runtime->allocate(bytes, pinned, &memory);
  if (problem)
    return fail_input(error,
                      "cannot have %s of %s memory: %s; see what else is using it, or lower `fit`",
                      show_size(bytes).text, pinned ? "pinned" : "GPU", problem);
  *arena = (struct arena){.base = memory, .mapped_bytes = bytes, .no_host_writes = true};
  return true;
}

void gpu_unmap(struct arena *arena, bool pinned) {
  if (arena->base)
    gpu_runtime->release(arena->base, pinned);
  *arena = (struct arena){0};
}

/* How many times an op loads or stores each byte of one of its arrays. */
static uint64_t passes_over(const struct gpu_op *op, int array) {
  if (op->kind == GPU_REDUCE && array == 1)
    return op->terms;
  if (op->kind == GPU_HASH)
    return array == 0;
  uint64_t passes = (gpu_loads(op->kind, op) >> array & 1) + (gpu_stores(op->kind) >> array & 1);
  return max_u64(passes, op->arrays[array].data != NULL);
}

static uint64_t bytes_moved(const struct gpu_op *op) {
  uint64_t bytes = op->bytes * max_u64(1, op->span_count);
  uint64_t moved = 0;
  for (int i = 0; i < GPU_ARRAYS; i++)
    moved += passes_over(op, i) * bytes >> gpu_is_bf16(op->kind, op, i);
  return moved;
}

static bool has_check_bits(const struct gpu_op *op) {
  for (int i = 0; i < GPU_ARRAYS; i++)
    if (op->arrays[i].check)
      return true;
  return false;
}

bool gpu_run(struct gpu *gpu, struct gpu_op *op) {
  struct gpu_tables *tables = gpu->tables;
  struct gpu_pinned *pinned = gpu->pinned;
  uint64_t results_bytes = (1 + max_u64(1, op->span_count)) * sizeof *pinned->results;
  uint64_t failed_bytes = gpu_items(op) * sizeof *pinned->failed;
  uint64_t ns = 0;
  op->code = has_check_bits(op) ? gpu->code : (struct gpu_code){GPU_UNCODED};
  op->secret = tables->secret;
  op->key_mask = gpu->key_mask;
  op->spans = pinned->spans;
  op->failed = tables->failed;
  op->results = tables->results;
  if (op->skips)
    gpu_copy(gpu, tables->failed, pinned->failed, failed_bytes);
  if (!gpu_ok(gpu) ||
      !succeeded(gpu, gpu_runtime->zero(gpu->queue, tables->results, results_bytes)) ||
      !succeeded(gpu, gpu_runtime->launch(gpu->queue, op, NULL)) ||
      !succeeded(gpu,
                 gpu_runtime->copy(gpu->queue, pinned->results, tables->results, results_bytes)) ||
      !await_queue(gpu) || !succeeded(gpu, gpu_runtime->time_launch(gpu->queue, &ns)))
    return false;
  gpu->counts.launches++;
  gpu->counts.kernel_ns += ns;
  gpu->counts.kernel_bytes += bytes_moved(op);
  if (pinned->results[0] &&
      succeeded(gpu, gpu_runtime->copy(gpu->queue, pinned->failed, tables->failed, failed_bytes)) &&
      succeeded(gpu, gpu_runtime->zero(gpu->queue, tables->failed, failed_bytes)))
    await_queue(gpu);
  return !pinned->results[0];
}

uint64_t gpu_run_probe(struct gpu *gpu, struct gpu_probe probe, void *result, uint64_t bytes) {
  uint64_t ns = 0;
  if (result)
    probe.to = gpu->tables->results;
  gpu_copy(gpu, probe.to, result, bytes);
  if (gpu_ok(gpu) && succeeded(gpu, gpu_runtime->launch(gpu->queue, NULL, &probe)) &&
      await_queue(gpu))
    succeeded(gpu, gpu_runtime->time_launch(gpu->queue, &ns));
  gpu_copy(gpu, result, probe.to, bytes);
  return ns;
}

/* Adds one block's sums to XXH3's accumulators, and scrambles them as XXH3 does between blocks. */
static void hash_add_block(XXH3_state_t *state, const uint64_t *sums) {
  uint64_t keys[GPU_HASH_SUMS];
  memcpy(keys, XXH3_kSecret + sizeof XXH3_kSecret - sizeof keys, sizeof keys);
  for (int i = 0; i < GPU_HASH_SUMS; i++) {
    uint64_t sum = state->acc[i] + sums[i];
    state->acc[i] = (sum ^ sum >> 47 ^ keys[i]) * XXH_PRIME32_1;
  }
  state->totalLen += GPU_HASH_BLOCK_BYTES;
}

/* A block's sums do not depend on earlier blocks, so the GPU computes them in parallel and the host
 * only combines them. The library itself hashes the end, of which it needs at least a block. */
uint64_t gpu_hash(struct gpu *gpu, const void *buffer, uint64_t bytes) {
  uint8_t rest[2 * GPU_HASH_BLOCK_BYTES] = {0};
  uint64_t blocks = max_u64(1, bytes / GPU_HASH_BLOCK_BYTES) - 1;
  XXH3_state_t state = {0};
  XXH3_64bits_reset(&state);
  for (uint64_t first = 0; first < blocks; first += GPU_MAX_HASH_BLOCKS) {
    uint64_t count = min_u64(GPU_MAX_HASH_BLOCKS, blocks - first);
    struct gpu_op op = {.kind = GPU_HASH,
                        .bytes = count * GPU_HASH_BLOCK_BYTES,
                        .arrays = {{(uint8_t *)buffer + first * GPU_HASH_BLOCK_BYTES},
                                   {(uint8_t *)gpu->pinned->hash_sums}}};
    gpu_run(gpu, &op);
    for (uint64_t block = 0; block < count; block++)
      hash_add_block(&state, gpu->pinned->hash_sums[block]);
  }
  bytes -= blocks * GPU_HASH_BLOCK_BYTES;
  gpu_copy(gpu, rest, (const uint8_t *)buffer + blocks * GPU_HASH_BLOCK_BYTES, bytes);
  XXH3_64bits_update(&state, rest, bytes);
  return XXH3_64bits_digest(&state);
}
