/* A CUDA GPU as a device. Each operation is one fused kernel. */
#include "base/numbers.h"
#include "memory/device/fused_ops.h"
#include "memory/device/gpu_staging.h"

static bool map(struct arena *arena, bool huge_pages, struct error *error) {
  (void)huge_pages;
  return gpu_map(arena, false, error);
}

static void unmap(struct arena *arena) {
  gpu_unmap(arena, false);
}

static bool load(struct region *region, uint64_t offset, uint64_t bytes, bool to_bf16, void *out) {
  struct fused_op work = {.op = {.kind = GPU_COPY, .bytes = bytes, .bf16_out = to_bf16},
                          .operands = {{.buffer = out}, {region, offset}}};
  return fused_run(region->device->gpu, &work);
}

static void store(struct region *region, uint64_t offset, uint64_t bytes, const void *in) {
  struct fused_op work = {.op = {.kind = GPU_COPY, .bytes = bytes},
                          .operands = {{region, offset}, {.buffer = (void *)in}}};
  fused_run(region->device->gpu, &work);
}

/* GPU_NOISE writes zeros from `padding_at` on, so 0 there clears the whole span. */
static void store_zeros(struct region *region, uint64_t offset, uint64_t bytes) {
  struct fused_op work = {.op = {.kind = GPU_NOISE, .bytes = bytes, .padding_at = 0},
                          .operands = {{region, offset}}};
  fused_run(region->device->gpu, &work);
}

static void reduce(const struct buffer_sum *reduction) {
  const uint8_t *const *terms = reduction->terms;
  uint64_t stride = reduction->term_count > 1 ? (uint64_t)(terms[1] - terms[0]) : 0;
  struct fused_op work = {.op = {.kind = GPU_REDUCE,
                                 .bytes = reduction->bytes,
                                 .bf16_in = reduction->bf16,
                                 .bf16_out = reduction->bf16 && reduction->copy,
                                 .terms = (uint32_t)reduction->term_count,
                                 .term_stride = stride},
                          .operands = {{reduction->region, reduction->offset},
                                       {.buffer = (void *)terms[0]},
                                       {.buffer = reduction->copy}}};
  fused_run(reduction->region->device->gpu, &work);
}

static void apply_delta(struct region *region, uint64_t offset, uint64_t bytes, const void *delta,
                        uint8_t coefficient) {
  struct fused_op work = {.op = {.kind = GPU_APPLY, .bytes = bytes, .coefficient = coefficient},
                          .operands = {{region, offset}, {.buffer = (void *)delta}}};
  fused_run(region->device->gpu, &work);
}

static void run_on_buffers(const struct device *device, struct gpu_op op, void *to,
                           const void *from, uint64_t count) {
  op.bytes = round_up(count * sizeof(float), GRANULE_BYTES);
  fused_run(device->gpu,
            &(struct fused_op){.op = op, .operands = {{.buffer = to}, {.buffer = (void *)from}}});
}

static void pack(const struct device *device, void *to, const float *from, uint64_t count,
                 bool bf16) {
  run_on_buffers(device, (struct gpu_op){.kind = GPU_COPY, .bf16_out = bf16}, to, from, count);
}

static void unpack(const struct device *device, float *to, const void *from, uint64_t count,
                   bool bf16) {
  run_on_buffers(device, (struct gpu_op){.kind = GPU_COPY, .bf16_in = bf16}, to, from, count);
}

static void fill_noise(const struct device *device, float *to, uint32_t key, uint64_t count,
                       bool bf16) {
  struct gpu_op op = {.kind = GPU_NOISE,
                      .span.state = key,
                      .running_key = true,
                      .rounds = bf16,
                      .padding_at = INT64_MAX};
  run_on_buffers(device, op, to, NULL, count);
}

static uint64_t hash(const struct device *device, const void *buffer, uint64_t bytes) {
  return gpu_hash(device->gpu, buffer, bytes);
}

static bool try_check(struct region *region, uint64_t offset, uint64_t bytes) {
  if (bytes > PIECE_BYTES) {
    struct fused_op work = {
        .op = {.kind = GPU_SUM, .bytes = bytes}, .operands = {{region, offset}}, .checks = true};
    fused_run(region->device->gpu, &work);
    return true;
  }
  /* The CPU must check what is in the GPU's memory now, and not a copy that it staged earlier. */
  gpu_staging_flush(region);
  return false;
}

const struct device *device_gpu(struct gpu *gpu) {
  gpu->device = (struct device){.name = "cuda",
                                .gpu = gpu,
                                .map = map,
                                .unmap = unmap,
                                .load = load,
                                .load_for_peer = load,
                                .store = store,
                                .store_zeros = store_zeros,
                                .reduce = reduce,
                                .apply_delta = apply_delta,
                                .pack = pack,
                                .unpack = unpack,
                                .fill_noise = fill_noise,
                                .hash = hash,
                                .stage = gpu_staging_get,
                                .try_check = try_check,
                                .is_working = gpu_ok};
  return &gpu->device;
}
