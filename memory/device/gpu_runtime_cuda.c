/* The GPU driver on the CUDA runtime. */
#include <cuda_runtime_api.h>
#include <stdlib.h>

#include "base/heap.h"
#include "base/text.h"
#include "memory/device/gpu_runtime.h"

struct gpu_queue {
  cudaStream_t stream;
  cudaEvent_t start, end;
  int multiprocessors;
};

static const char *problem_of(cudaError_t status) {
  return status == cudaSuccess ? NULL : cudaGetErrorString(status);
}

static const char *get_properties(int place, struct gpu_properties *facts) {
  struct cudaDeviceProp properties;
  int count = 0;
  int khz = 0;
  int bits = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) /* which is also reported if there is none */
    return "NVIDIA's driver is missing, or too old for the CUDA that trainmem was built with";
  if (status || count == 0)
    return status ? problem_of(status) : "CUDA sees none";
  int index = place % count;
  if ((status = cudaGetDeviceProperties(&properties, index)) ||
      (status = cudaDeviceGetAttribute(&khz, cudaDevAttrMemoryClockRate, index)) ||
      (status = cudaDeviceGetAttribute(&bits, cudaDevAttrGlobalMemoryBusWidth, index)))
    return problem_of(status);
  *facts = (struct gpu_properties){.bytes = properties.totalGlobalMem,
                                   .cache_bytes = (uint64_t)properties.l2CacheSize,
                                   .peak_gbps = 2.0 * khz * bits / 8e6, /* two transfers a clock */
                                   .capability = 10 * properties.major + properties.minor,
                                   .multiprocessors = properties.multiProcessorCount,
                                   .index = index,
                                   .visible = count};
  text_format(facts->name, sizeof facts->name, "%s", properties.name);
  memcpy(facts->uuid, properties.uuid.bytes, sizeof facts->uuid);
  return NULL;
}

static const char *open_queue(const struct gpu_properties *facts, struct gpu_queue **opened) {
  struct gpu_queue *queue = *opened = heap_calloc(1, sizeof *queue);
  queue->multiprocessors = facts->multiprocessors;
  cudaError_t status = cudaSuccess;
  if ((status = cudaSetDevice(facts->index)) || (status = (cudaError_t)gpu_kernels_load()) ||
      (status = cudaStreamCreateWithFlags(&queue->stream, cudaStreamNonBlocking)) ||
      (status = cudaEventCreate(&queue->start)))
    return problem_of(status);
  return problem_of(cudaEventCreate(&queue->end));
}

static void close_queue(struct gpu_queue *queue) {
  if (queue->start)
    cudaEventDestroy(queue->start);
  if (queue->end)
    cudaEventDestroy(queue->end);
  if (queue->stream)
    cudaStreamDestroy(queue->stream);
  free(queue);
}

static const char *allocate(uint64_t bytes, bool pinned, void **memory) {
  return problem_of(pinned ? cudaHostAlloc(memory, bytes, cudaHostAllocMapped)
                           : cudaMalloc(memory, bytes));
}

static void release(void *memory, bool pinned) {
  (pinned ? cudaFreeHost : cudaFree)(memory);
}

static const char *copy(struct gpu_queue *queue, void *to, const void *from, uint64_t bytes) {
  return problem_of(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, queue->stream));
}

static const char *zero(struct gpu_queue *queue, void *memory, uint64_t bytes) {
  return problem_of(cudaMemsetAsync(memory, 0, bytes, queue->stream));
}

/* A launch reports failure only through cudaGetLastError(), so any older error is cleared first. */
static const char *launch(struct gpu_queue *queue, const struct gpu_op *op,
                          const struct gpu_probe *probe) {
  cudaError_t status = cudaEventRecord(queue->start, queue->stream);
  if (status != cudaSuccess)
    return problem_of(status);
  cudaGetLastError();
  if (op) {
    gpu_kernels_launch(op, queue->multiprocessors, queue->stream);
    status = cudaGetLastError();
  } else if (probe->kind == GPU_PROBE_MEMCPY) {
    status =
        cudaMemcpyAsync(probe->to, probe->from, probe->bytes, cudaMemcpyDefault, queue->stream);
  } else {
    status = (cudaError_t)gpu_probe_launch(probe, queue->multiprocessors, queue->stream);
  }
  return problem_of(status ? status : cudaEventRecord(queue->end, queue->stream));
}

static const char *poll_queue(struct gpu_queue *queue, bool *done) {
  cudaError_t status = cudaStreamQuery(queue->stream);
  *done = status == cudaSuccess;
  return status == cudaErrorNotReady ? NULL : problem_of(status);
}

static const char *time_launch(struct gpu_queue *queue, uint64_t *ns) {
  float ms = 0;
  cudaError_t status = cudaEventElapsedTime(&ms, queue->start, queue->end);
  *ns = (uint64_t)(1e6 * (double)ms);
  return problem_of(status);
}

const struct gpu_runtime *const gpu_runtime =
    &(const struct gpu_runtime){.get_properties = get_properties,
                                .open = open_queue,
                                .close = close_queue,
                                .allocate = allocate,
                                .release = release,
                                .copy = copy,
                                .zero = zero,
                                .launch = launch,
                                .clusters = gpu_probe_clusters,
                                .poll = poll_queue,
                                .time_launch = time_launch};
