/* The CUDA kernels of `probe gpu`. */
#include "memory/device/gpu_probe_kernels.h"

#include <cub/device/device_reduce.cuh>

namespace {

constexpr uint32_t WARP = 32, SUM_THREADS = 256, SUM_BLOCKS_EACH = 8, SUM_AHEAD = 4;

/* This is over half of a multiprocessor's shared memory, so each block gets one to itself. */
constexpr uint32_t SHARED_BYTES = RING_THREADS * RING_MAX_ACCESS_BYTES;

template <typename T> __device__ __forceinline__ void add_warp_to(T *total, T value) {
  for (uint32_t step = WARP / 2; step > 0; step /= 2)
    value += __shfl_xor_sync(0xffffffffU, value, step);
  if (threadIdx.x % WARP == 0)
    atomicAdd(total, value);
}

__global__ void __launch_bounds__(SUM_THREADS)
    sum_floats(const float4 *__restrict__ data, uint64_t count, float *total) {
  constexpr uint64_t TILE = SUM_AHEAD * SUM_THREADS;
  float sum = 0;
  for (uint64_t first = blockIdx.x * TILE + threadIdx.x; first < count; first += gridDim.x * TILE) {
    float4 loaded[SUM_AHEAD] = {};
#pragma unroll
    for (uint32_t i = 0; i < SUM_AHEAD; i++)
      if (first + i * SUM_THREADS < count)
        loaded[i] = data[first + i * SUM_THREADS];
#pragma unroll
    for (uint32_t i = 0; i < SUM_AHEAD; i++)
      sum += (loaded[i].x + loaded[i].y) + (loaded[i].z + loaded[i].w);
  }
  add_warp_to(total, sum);
}

#if __CUDA_ARCH__ >= 900

constexpr uint32_t LOAD_BYTES = 16;

extern __shared__ __align__(LOAD_BYTES) uint32_t shared_words[];

/* Where a block's shared words begin, as every block of the cluster can address them. */
__device__ __forceinline__ uint32_t words_of(uint32_t block) {
  uint32_t address = 0;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(address)
      : "r"((uint32_t)__cvta_generic_to_shared(shared_words)), "r"(block));
  return address;
}

__device__ __forceinline__ void cluster_sync() {
  __syncwarp();
  asm volatile("barrier.cluster.arrive;\n\tbarrier.cluster.wait;" ::: "memory");
}

__device__ __forceinline__ chase_timing follow_chain(uint32_t holder) {
  uint32_t link = words_of(holder);
  const long long start = clock64();
#pragma unroll 32
  for (uint32_t i = 0; i < CHAIN_LOADS; i++)
    asm volatile("ld.shared::cluster.u32 %0, [%0];" : "+r"(link)::"memory");
  const long long end = clock64();
  return {(uint64_t)(end - start), (link - words_of(holder)) / sizeof(uint32_t)};
}

#endif

/* Each link holds the next link's address, so only loads are timed. One thread chases at a time. */
__global__ void __launch_bounds__(WARP) chase_in_cluster(const __grid_constant__ gpu_probe probe) {
#if __CUDA_ARCH__ >= 900
  const uint32_t block = blockIdx.x;
  for (uint32_t i = threadIdx.x; i < CHAIN_LINKS; i += WARP)
    shared_words[i] = words_of(block) + (i + CHAIN_STRIDE) % CHAIN_LINKS * sizeof(uint32_t);
  for (uint32_t reader = 0; reader < probe.cluster_blocks; reader++) {
    cluster_sync();
    for (uint32_t holder = 0; block == reader && threadIdx.x == 0 && holder < probe.cluster_blocks;
         holder++)
      ((chase_timing *)probe.to)[reader * probe.cluster_blocks + holder] = follow_chain(holder);
  }
  cluster_sync(); /* a block must not exit while another is still reading its shared memory */
#endif
}

/* Threads move on by a warp each turn, so that no load can be lifted out of the loop. */
template <uint32_t ACCESS_BYTES>
__global__ void __launch_bounds__(RING_THREADS) read_ring(const __grid_constant__ gpu_probe probe) {
#if __CUDA_ARCH__ >= 900
  const uint32_t block = blockIdx.x % probe.cluster_blocks;
  const uint32_t next = words_of((block + 1) % probe.cluster_blocks);
  const uint32_t between_threads = probe.strided ? ACCESS_BYTES : LOAD_BYTES;
  const uint32_t between_loads = probe.strided ? LOAD_BYTES : RING_THREADS * LOAD_BYTES;
  uint32_t sum = 0;
  for (uint32_t i = threadIdx.x; i < RING_THREADS * ACCESS_BYTES / sizeof(uint32_t);
       i += RING_THREADS)
    shared_words[i] = ring_word(block, i);
  cluster_sync();
#pragma unroll 1
  for (uint32_t turn = 0; turn < RING_TURNS; turn++) {
    const uint32_t first = next + (threadIdx.x + turn * WARP) % RING_THREADS * between_threads;
#pragma unroll
    for (uint32_t i = 0; i < ACCESS_BYTES / LOAD_BYTES; i++) {
      uint4 words;
      asm volatile("ld.shared::cluster.v4.u32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                   : "r"(first + i * between_loads));
      sum += words.x + words.y + words.z + words.w;
    }
  }
  add_warp_to((uint32_t *)probe.to, sum * ring_weight(block));
  cluster_sync();
#endif
}

/* Do not copy one of these, because `config` points at `attribute`. */
struct cluster_launch {
  void (*kernel)(gpu_probe);
  cudaLaunchAttribute attribute = {};
  cudaLaunchConfig_t config = {};
  cudaError_t status;

  cluster_launch(const gpu_probe &probe, cudaStream_t stream) {
    kernel = probe.kind == GPU_PROBE_CHASE ? chase_in_cluster
             : probe.access_bytes == 32    ? read_ring<32>
                                           : read_ring<RING_MAX_ACCESS_BYTES>;
    attribute.id = cudaLaunchAttributeClusterDimension;
    attribute.val.clusterDim = {probe.cluster_blocks, 1, 1};
    config.gridDim = probe.clusters * probe.cluster_blocks;
    config.blockDim = probe.kind == GPU_PROBE_CHASE ? WARP : (uint32_t)RING_THREADS;
    config.dynamicSmemBytes = SHARED_BYTES;
    config.stream = stream;
    config.attrs = &attribute;
    config.numAttrs = 1;
    status =
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, SHARED_BYTES);
    if (status == cudaSuccess) /* for more than 8 blocks */
      status = cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
  }
};

} // namespace

int gpu_probe_launch(const gpu_probe *probe, int multiprocessors, void *on) {
  const cudaStream_t stream = (cudaStream_t)on;
  size_t scratch_bytes = CUB_SCRATCH_BYTES;
  if (probe->kind == GPU_PROBE_CUB_SUM)
    return cub::DeviceReduce::Sum(probe->scratch, scratch_bytes, (const float *)probe->from,
                                  (float *)probe->to, (int)(probe->bytes / sizeof(float)), stream);
  if (probe->kind == GPU_PROBE_SUM) {
    sum_floats<<<SUM_BLOCKS_EACH * multiprocessors, SUM_THREADS, 0, stream>>>(
        (const float4 *)probe->from, probe->bytes / sizeof(float4), (float *)probe->to);
    return cudaGetLastError();
  }
  const cluster_launch launch(*probe, stream);
  return launch.status ? launch.status : cudaLaunchKernelEx(&launch.config, launch.kernel, *probe);
}

int gpu_probe_clusters(uint32_t cluster_blocks) {
  gpu_probe probe = {};
  probe.kind = GPU_PROBE_RING;
  probe.cluster_blocks = cluster_blocks;
  probe.clusters = 1;
  const cluster_launch launch(probe, nullptr);
  int count = 0;
  return launch.status || cudaOccupancyMaxActiveClusters(&count, launch.kernel, &launch.config)
             ? 0
             : count;
}
