/* The CUDA kernels, which run gpu_kernel_bodies.h on warps. No warp waits for another, and none
 * uses shared memory. */
#include "memory/device/gpu_kernel_bodies.h"

namespace {

constexpr unsigned EVERY_LANE = 0xffffffffU;
constexpr uint32_t WARP = 32, THREADS = 256, BLOCKS_EACH = 8;
constexpr uint32_t ROW_BYTES = WARP * GPU_LANE_BYTES, ROWS = GPU_CHUNK_BYTES / ROW_BYTES;

__device__ __forceinline__ uint32_t first_warp() {
  return (blockIdx.x * THREADS + threadIdx.x) / WARP;
}

__device__ __forceinline__ uint32_t all_warps() {
  return gridDim.x * (THREADS / WARP);
}

/* Sums `value` over the lanes whose distance from this lane is a multiple of `apart`. */
__device__ __forceinline__ uint64_t warp_sum(uint64_t value, uint32_t apart) {
  for (uint32_t step = WARP / 2; step >= apart; step /= 2)
    value += __shfl_xor_sync(EVERY_LANE, (unsigned long long)value, step);
  return value;
}

/* XORs the checks of the given arrays over each group, and returns the OR of this lane's results.
 * Every lane of the warp must call it. */
template <gpu_family FAMILY>
__device__ __forceinline__ uint32_t xor_over_group(const gpu_op &op, unsigned arrays,
                                                   lane_values &lane) {
  uint32_t any = 0;
#pragma unroll
  for (int i = 0; i < LANE_INPUTS; i++) {
    if (!(arrays >> i & 1))
      continue;
    for (uint32_t step = 1; step < group_lanes(FAMILY, &op); step *= 2)
      lane.checks[i] ^= __shfl_xor_sync(EVERY_LANE, lane.checks[i], step);
    any |= lane.checks[i];
  }
  return any;
}

/* Processes a row, the 512 bytes that a warp has fetched. `failed` is the same on every lane. */
template <gpu_kind KIND, gpu_family FAMILY>
__device__ __forceinline__ void run_row(const gpu_op &op, const item &item, uint32_t row,
                                        lane_values &lane, uint32_t &failed, uint64_t &fold) {
  const uint32_t into = row * ROW_BYTES + threadIdx.x % WARP * GPU_LANE_BYTES;
  const bool inside = into < item.bytes;
  if (inside)
    lane_verify(KIND, FAMILY, &op, item.offset + into, &lane);
  if (FAMILY != GPU_UNCODED) {
    const unsigned wrong =
        __ballot_sync(EVERY_LANE, xor_over_group<FAMILY>(op, gpu_loads(KIND, &op), lane) != 0);
    failed |= ((wrong & 0xffff ? 1U : 0U) | (wrong >> GPU_GRANULE_LANES ? 2U : 0U)) << 2 * row;
  }
  const bool verified = inside && !(failed >> into / GRANULE_BYTES & 1);
  if (verified)
    lane_work(KIND, FAMILY, &op, &item, into, &lane);
  else if (inside)
    lane_skip(KIND, &op, item.offset + into);
  xor_over_group<FAMILY>(op, gpu_stores(KIND), lane);
  if (verified) {
    lane_store(KIND, FAMILY, &op, item.offset + into, &lane);
    fold += lane_fold(&lane);
  }
}

/* A warp has at least four loads in flight before it uses any. */
template <gpu_kind KIND, gpu_family FAMILY>
__device__ __forceinline__ void run_item(const gpu_op &op, const item &item, uint32_t &failed,
                                         uint64_t &fold) {
  constexpr uint32_t AHEAD = KIND == GPU_UPDATE || KIND == GPU_REDUCE  ? 1
                             : KIND == GPU_SUM && FAMILY != GPU_TABLED ? ROWS
                                                                       : 4;
#pragma unroll 1
  for (uint32_t row = 0; row * ROW_BYTES < item.bytes; row += AHEAD) {
    lane_values lanes[AHEAD] = {};
#pragma unroll
    for (uint32_t i = 0; i < AHEAD; i++) {
      const uint32_t into = (row + i) * ROW_BYTES + threadIdx.x % WARP * GPU_LANE_BYTES;
      if (into < item.bytes)
        lane_fetch(KIND, FAMILY, &op, item.offset + into, &lanes[i]);
    }
#pragma unroll
    for (uint32_t i = 0; i < AHEAD; i++)
      run_row<KIND, FAMILY>(op, item, row + i, lanes[i], failed, fold);
  }
}

/* All warps add a span's sum to one address, so a warp does that only once, on leaving the span. */
template <gpu_kind KIND, gpu_family FAMILY>
__global__ void __launch_bounds__(THREADS) run_items(const __grid_constant__ gpu_op op) {
  const bool leads = threadIdx.x % WARP == 0;
  uint32_t span = 0;
  uint64_t total = 0;
  for (uint32_t index = first_warp(); index < gpu_items(&op); index += all_warps()) {
    const item item = item_at(KIND, &op, index);
    uint32_t failed = op.skips ? op.failed[index] : 0;
    uint64_t fold = 0;
    run_item<KIND, FAMILY>(op, item, failed, fold);
    __syncwarp();
    if (failed && leads) {
      op.failed[index] = KIND == GPU_SUM ? 0xffff : failed;
      op.results[0] = 1;
    }
    if (failed || !item_is_summed(KIND, &op))
      continue;
    if (item.span != span && total && leads)
      atomicAdd((unsigned long long *)&op.results[1 + span], total);
    total = (item.span == span ? total : 0) + item_term(&op, &item, warp_sum(fold, 1));
    span = item.span;
  }
  if (total && leads)
    atomicAdd((unsigned long long *)&op.results[1 + span], total);
}

__global__ void __launch_bounds__(THREADS) hash_blocks(const __grid_constant__ gpu_op op) {
  const uint32_t lane = threadIdx.x % WARP;
  for (uint64_t block = first_warp(); block < op.bytes / GPU_HASH_BLOCK_BYTES;
       block += all_warps()) {
    uint64_t sums[2] = {0, 0};
    lane_hash(&op, block, lane, sums);
    lane_hash(&op, block, lane + WARP, sums);
    const ulonglong2 both = {warp_sum(sums[0], 4), warp_sum(sums[1], 4)};
    if (lane < 4)
      *(ulonglong2 *)hash_sums_of(&op, block, lane) = both;
  }
}

using kernel = void (*)(gpu_op);

template <gpu_kind KIND> kernel kernel_for(gpu_family family) {
  return family == GPU_SECDED   ? run_items<KIND, GPU_SECDED>
         : family == GPU_TABLED ? run_items<KIND, GPU_TABLED>
                                : run_items<KIND, GPU_UNCODED>;
}

kernel kernel_of(gpu_kind kind, gpu_family family) {
  const kernel kernels[GPU_KINDS] = {kernel_for<GPU_SUM>(family),
                                     kernel_for<GPU_NOISE>(family),
                                     kernel_for<GPU_COPY>(family),
                                     kernel_for<GPU_REDUCE>(family),
                                     kernel_for<GPU_UPDATE>(family),
                                     kernel_for<GPU_APPLY>(family),
                                     hash_blocks};
  return kernels[kind];
}

} // namespace

int gpu_kernels_load(void) {
  cudaError_t status = cudaSuccess;
  cudaFuncAttributes attributes;
  for (int kind = 0; kind < GPU_KINDS; kind++)
    for (int family = GPU_UNCODED; status == cudaSuccess && family <= GPU_TABLED; family++)
      status = cudaFuncGetAttributes(&attributes, kernel_of((gpu_kind)kind, (gpu_family)family));
  return status;
}

/* Each warp loops over the items, so the grid needs no more blocks than can run at once. */
void gpu_kernels_launch(const gpu_op *op, int multiprocessors, void *stream) {
  const kernel chosen = kernel_of(op->kind, op->code.family);
  const uint32_t warps = op->kind == GPU_HASH ? op->bytes / GPU_HASH_BLOCK_BYTES : gpu_items(op);
  int each = BLOCKS_EACH;
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, chosen, THREADS, 0);
  const uint32_t blocks =
      min((warps * WARP + THREADS - 1) / THREADS, (uint32_t)(max(each, 1) * multiprocessors));
  chosen<<<blocks, THREADS, 0, (cudaStream_t)stream>>>(*op);
}
