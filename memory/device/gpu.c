#include "memory/device/gpu.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"
#include "memory/device/gpu_ecc_tables.h"

/* Most kernels end within this, and until then a wait does not sleep. */
#define BRISK_NS (20 * NS_PER_MS)

struct gpu_tables {
  uint64_t secret[GPU_SECRET_WORDS];
  uint32_t terms[GPU_MOST_TERMS];
  uint64_t results[1 + GPU_MOST_SPANS];
  uint16_t failed[GPU_MOST_ITEMS]; /* zeros between launches */
};

bool gpu_find(int place, struct gpu_facts *facts, struct error *error) {
  int count = 0;
  if (!gpu_driver)
    return fail_input(error, "this trainmem was built without CUDA; build it where the CUDA "
                             "toolkit and NCCL are installed");
  const char *problem = gpu_driver->count(&count);
  problem = problem || count > 0 ? problem : "CUDA sees none";

  problem = problem ? problem : gpu_driver->examine(place % count, facts);
  if (problem)
    return fail_input(error, "there is no GPU to use: %s", problem);
  facts->index = place % count;
  facts->visible = count;
  return facts->capability >= GPU_LEAST_CAPABILITY ||
         fail_input(error, "the kernels need compute capability 8.0 or later, and the %s has %d.%d",
                    facts->name, facts->capability / 10, facts->capability % 10);
}

bool gpu_ok(const struct gpu *gpu) {
  if (gpu->error.code != CODE_OK && gpu->options.failure->code == CODE_OK)
    *gpu->options.failure = gpu->error;
  return gpu->error.code == CODE_OK;
}

static bool succeeded(struct gpu *gpu, const char *problem) {
  if (problem && gpu_ok(gpu))
    error_set(&gpu->error, CODE_SYSTEM, "GPU %d (%s) failed: %s", gpu->options.facts.index,
              gpu->options.facts.name, problem);
  return gpu_ok(gpu);
}

static bool await_queue(struct gpu *gpu) {
  bool done = false;
  for (uint64_t start_ns = clock_now_ns();
       succeeded(gpu, gpu_driver->poll(gpu->queue, &done)) && !done;) {
    uint64_t waited_ns = clock_now_ns() - start_ns;
    if (waited_ns > *gpu->options.patience_ns) {
      char problem[96];
      text_format(problem, sizeof problem, "it has not finished its work in %s",
                  show_seconds((double)*gpu->options.patience_ns / NS_PER_S).text);
      return succeeded(gpu, problem);
    }
    keepalive_call(gpu->options.keepalive);
    clock_back_off(waited_ns < BRISK_NS ? min_u64(waited_ns, NS_PER_MS) : waited_ns);
  }
  return done;
}

void gpu_copy(struct gpu *gpu, void *to, const void *from, uint64_t bytes) {
  if (bytes > 0 && gpu_ok(gpu) && succeeded(gpu, gpu_driver->copy(gpu->queue, to, from, bytes)))
    await_queue(gpu);
}

static bool upload_tables(struct gpu *gpu) {
  uint64_t secret[GPU_SECRET_WORDS];
  uint32_t terms[GPU_MOST_TERMS] = {0};
  if (!gpu_describe_code(gpu->options.code, &gpu->code, terms))
    return succeeded(gpu, "the kernels cannot lay out this code's check bits");
  gpu_hash_secret(secret);
  gpu->code.terms = gpu->tables->terms;
  gpu->key_mask = secret[1] ^ secret[2];
  succeeded(gpu, gpu_driver->zero(gpu->queue, gpu->tables, sizeof *gpu->tables));
  gpu_copy(gpu, gpu->tables->secret, secret, sizeof secret);
  gpu_copy(gpu, gpu->tables->terms, terms, sizeof terms);
  return gpu_ok(gpu);
}

bool gpu_open(struct gpu *gpu, const struct gpu_options *options, struct error *error) {
  *gpu = (struct gpu){.options = *options};
  *error = (struct error){0};
  gpu->options.failure = error;
  bool ok =
      succeeded(gpu, gpu_driver->open(&options->facts, &gpu->queue)) &&
      succeeded(gpu, gpu_driver->allocate(sizeof *gpu->desk, true, (void **)&gpu->desk)) &&
      succeeded(gpu, gpu_driver->allocate(sizeof *gpu->tables, false, (void **)&gpu->tables)) &&
      upload_tables(gpu);
  gpu->options.failure = options->failure;
  return ok;
}

void gpu_close(struct gpu *gpu) {
  if (gpu->tables)
    gpu_driver->release(gpu->tables, false);
  if (gpu->desk)
    gpu_driver->release(gpu->desk, true);
  if (gpu->queue)
    gpu_driver->close(gpu->queue);
  *gpu = (struct gpu){0};
}

void gpu_discard_staging(struct gpu *gpu) {
  for (enum region_id id = 0; id < REGION_COUNT; id++)
    memset(&gpu->desk->views[id], 0, offsetof(struct gpu_staging_window, data));
}

bool gpu_map(struct arena *arena, bool pinned, struct error *error) {
  void *memory = NULL;
  uint64_t bytes = max_u64(1, arena->used_bytes);
  const char *problem = gpu_driver->allocate(bytes, pinned, &memory);
  if (problem)
    return fail_input(error,
                      "cannot have %s of %s memory: %s; see what else is using it, or lower `fit`",
                      show_size(bytes).text, pinned ? "pinned" : "GPU", problem);
  *arena = (struct arena){.base = memory, .mapped_bytes = bytes, .out_of_reach = true};
  return true;
}

void gpu_unmap(struct arena *arena, bool pinned) {
  if (arena->base)
    gpu_driver->release(arena->base, pinned);
  *arena = (struct arena){0};
}

static uint64_t bytes_moved(const struct gpu_op *op) {
  uint64_t bytes = op->bytes * max_u64(1, op->span_count);
  uint64_t moved = 0;
  for (int i = 0; i < GPU_ARRAYS; i++) {
    uint64_t times = (gpu_loads(op->kind, op) >> i & 1) + (gpu_stores(op->kind) >> i & 1);
    times = op->kind == GPU_REDUCE && i == 1 ? op->terms
            : op->kind == GPU_HASH           ? i == 0
                                             : max_u64(times, op->arrays[i].data != NULL);
    moved += times * bytes >> gpu_is_narrow(op->kind, op, i);
  }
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
  struct gpu_desk *desk = gpu->desk;
  uint64_t results_bytes = (1 + max_u64(1, op->span_count)) * sizeof *desk->results;
  uint64_t failed_bytes = gpu_items(op) * sizeof *desk->failed;
  uint64_t ns = 0;
  op->code = has_check_bits(op) ? gpu->code : (struct gpu_code){GPU_PLAIN};
  op->secret = tables->secret;
  op->key_mask = gpu->key_mask;
  op->spans = desk->spans;
  op->failed = tables->failed;
  op->results = tables->results;
  if (op->skips)
    gpu_copy(gpu, tables->failed, desk->failed, failed_bytes);
  if (!gpu_ok(gpu) ||
      !succeeded(gpu, gpu_driver->zero(gpu->queue, tables->results, results_bytes)) ||
      !succeeded(gpu, gpu_driver->launch(gpu->queue, op)) ||
      !succeeded(gpu,
                 gpu_driver->copy(gpu->queue, desk->results, tables->results, results_bytes)) ||
      !await_queue(gpu) || !succeeded(gpu, gpu_driver->time_launch(gpu->queue, &ns)))
    return false;
  gpu->counts.launches++;
  gpu->counts.kernel_ns += ns;
  gpu->counts.kernel_bytes += bytes_moved(op);
  if (desk->results[0] &&
      succeeded(gpu, gpu_driver->copy(gpu->queue, desk->failed, tables->failed, failed_bytes)) &&
      succeeded(gpu, gpu_driver->zero(gpu->queue, tables->failed, failed_bytes)))
    await_queue(gpu);
  return !desk->results[0];
}

uint64_t gpu_try(struct gpu *gpu, const struct gpu_trial *trial) {
  uint64_t ns = 0;
  if (gpu_ok(gpu) && succeeded(gpu, gpu_driver->start_trial(gpu->queue, trial)) && await_queue(gpu))
    succeeded(gpu, gpu_driver->time_launch(gpu->queue, &ns));
  return ns;
}

uint64_t gpu_hash(struct gpu *gpu, const void *buffer, uint64_t bytes) {
  uint8_t rest[2 * GPU_HASH_BLOCK_BYTES] = {0};
  uint64_t blocks = max_u64(1, bytes / GPU_HASH_BLOCK_BYTES) - 1;
  struct gpu_hash hash;
  for (gpu_hash_start(&hash); hash.blocks < blocks;) {
    uint64_t count = min_u64(GPU_MOST_HASH_BLOCKS, blocks - hash.blocks);
    gpu_run(gpu,
            &(struct gpu_op){.kind = GPU_HASH,
                             .bytes = count * GPU_HASH_BLOCK_BYTES,
                             .arrays = {{(uint8_t *)buffer + hash.blocks * GPU_HASH_BLOCK_BYTES},
                                        {(uint8_t *)gpu->desk->hash_sums}}});
    for (uint64_t block = 0; block < count; block++)
      gpu_hash_add_block(&hash, gpu->desk->hash_sums[block]);
  }
  bytes -= blocks * GPU_HASH_BLOCK_BYTES;
  gpu_copy(gpu, rest, (const uint8_t *)buffer + blocks * GPU_HASH_BLOCK_BYTES, bytes);
  return gpu_hash_finish(&hash, rest, bytes);
}
