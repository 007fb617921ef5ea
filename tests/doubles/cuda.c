/* A test double of the CUDA runtime. Work is only queued, and is done when its stream is queried
 * for the second time. Kernels run on the CPU. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "memory/device/gpu_op.h"
#include "tests/doubles/doubles.h"

enum { MAX_ALLOCATIONS = 32, MAX_QUEUED = 16 };
/* A freeze comes after start-up, which is allowed a minute whatever recovery.timeout is. */
enum { FAILING_LAUNCH = 40, FREEZING_LAUNCH = 900 };

struct CUevent_st {
  uint64_t ns;
};

struct CUstream_st {
  bool (*is_done)(void *context);
  void *context;
  bool asked;
  int count;
  struct queued {
    enum { COPY, ZERO, LAUNCH, PROBE, RECORD } kind;
    void *to;
    const void *from;
    uint64_t bytes;
    struct gpu_op op;
    struct gpu_probe probe;
  } queue[MAX_QUEUED];
};

static struct {
  struct allocation {
    uint8_t *start;
    uint64_t bytes;
    bool pinned;
  } allocations[MAX_ALLOCATIONS];
  uint64_t launches;
  cudaError_t sticky;
  bool frozen;
} card;

void double_misused(const char *how) {
  fprintf(stderr, "the test double was misused: %s\n", how);
  abort();
}

bool double_is_due(const char *fault) {
  const char *asked = getenv("TRAINMEM_DOUBLE_FAULT");
  int fd = asked && strcmp(asked, fault) == 0 ? open(fault, O_CREAT | O_EXCL | O_WRONLY, 0600) : -1;
  return fd >= 0 && close(fd) == 0;
}

void double_reach(bool can) {
  for (const struct allocation *one = card.allocations; one < card.allocations + MAX_ALLOCATIONS;
       one++)
    if (one->start && !one->pinned)
      mprotect(one->start, one->bytes, can ? PROT_READ | PROT_WRITE : PROT_NONE);
}

static struct allocation *holder_of(const void *data, uint64_t bytes) {
  for (struct allocation *one = card.allocations; one < card.allocations + MAX_ALLOCATIONS; one++)
    if ((uintptr_t)data >= (uintptr_t)one->start &&
        (uintptr_t)data + bytes <= (uintptr_t)one->start + one->bytes)
      return one;
  return NULL;
}

bool double_is_on_device(const void *data, uint64_t bytes) {
  return holder_of(data, bytes) && !holder_of(data, bytes)->pinned;
}

void double_take_stream(cudaStream_t stream, bool (*is_done)(void *context), void *context) {
  stream->is_done = is_done;
  stream->context = context;
}

const char *cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorECCUncorrectable ? "uncorrectable ECC error encountered"
                                            : "out of memory";
}

cudaError_t cudaGetLastError(void) {
  return card.sticky;
}

cudaError_t cudaGetDeviceCount(int *count) {
  const char *asked = getenv("TRAINMEM_DOUBLE_GPUS");
  *count = asked ? (int)strtol(asked, NULL, 10) : 64;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
  *prop = (struct cudaDeviceProp){.name = "a test double",
                                  .totalGlobalMem = 8 * GIB,
                                  .major = 9,
                                  .multiProcessorCount = 1,
                                  .uuid = {{(char)(device + 1)}}};
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device) {
  *value = attr == cudaDevAttrMemoryClockRate ? 2619000 : 5120; /* an H100's */
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
  return (*pStream = calloc(1, sizeof **pStream)) ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  free(stream);
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event) {
  return (*event = calloc(1, sizeof **event)) ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  free(event);
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end) {
  if (!start->ns || !end->ns)
    double_misused("an event was timed before it had happened");
  *ms = (float)(end->ns - start->ns) / NS_PER_MS;
  return cudaSuccess;
}

/* As on a GPU, it is not zeroed. */
static cudaError_t allocate(void **memory, uint64_t bytes, bool pinned) {
  struct allocation *free_one = holder_of(NULL, 0);
  *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (!free_one || *memory == MAP_FAILED)
    return cudaErrorMemoryAllocation;
  madvise(*memory, bytes, MADV_HUGEPAGE); /* double_reach() takes time for each page */
  *free_one = (struct allocation){memset(*memory, 0xa5, bytes), bytes, pinned};
  double_reach(false);
  return cudaSuccess;
}

static cudaError_t release(void *memory, bool pinned) {
  struct allocation *one = holder_of(memory, 1);
  if (!one || one->start != memory || one->pinned != pinned)
    double_misused("what was freed is not an allocation of that kind");
  munmap(one->start, one->bytes);
  *one = (struct allocation){0};
  return cudaSuccess;
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
  return allocate(devPtr, size, false);
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned flags) {
  return allocate(pHost, size, true);
}

cudaError_t cudaFree(void *devPtr) {
  return release(devPtr, false);
}

cudaError_t cudaFreeHost(void *ptr) {
  return release(ptr, true);
}

static cudaError_t enqueue(cudaStream_t stream, struct queued work) {
  if (stream->count == MAX_QUEUED)
    double_misused("work piles up that nobody waits for");
  stream->queue[stream->count++] = work;
  return card.sticky;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (!double_is_on_device(dst, count) && !double_is_on_device(src, count))
    double_misused("a copy has neither end within device memory");
  return enqueue(stream, (struct queued){.kind = COPY, .to = dst, .from = src, .bytes = count});
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
  return enqueue(stream, (struct queued){.kind = ZERO, .to = devPtr, .bytes = count});
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->ns = 0;
  return enqueue(stream, (struct queued){.kind = RECORD, .to = event});
}

int gpu_kernels_load(void) {
  return cudaSuccess;
}

void gpu_kernels_launch(const struct gpu_op *op, int multiprocessors, void *stream) {
  if (op->bytes == 0 || op->bytes % (GPU_GRANULE_LANES * GPU_LANE_BYTES) != 0)
    double_misused("a kernel was not given whole granules");
  for (int i = 0; i < GPU_ARRAYS; i++) {
    const uint8_t *data = op->arrays[i].data;
    uint64_t bytes =
        op->kind == GPU_HASH && i == 1 ? op->bytes / 16 : op->bytes >> gpu_is_bf16(op->kind, op, i);
    if (data && (!holder_of(data, bytes) || (uintptr_t)data % GPU_LANE_BYTES != 0))
      double_misused("a kernel was given an array that the device cannot reach");
  }
  enqueue(stream, (struct queued){.kind = LAUNCH, .op = *op});
  if (++card.launches == FAILING_LAUNCH)
    card.sticky = double_is_due("ecc") ? cudaErrorECCUncorrectable : cudaSuccess;
  if (card.launches == FREEZING_LAUNCH)
    card.frozen = double_is_due("freeze");
}

int gpu_probe_launch(const struct gpu_probe *probe, int multiprocessors, void *stream) {
  if (!double_is_on_device(probe->to, sizeof(float)) ||
      (probe->from && !double_is_on_device(probe->from, probe->bytes)))
    double_misused("a probe was given an array that the device cannot reach");
  return (int)enqueue(stream, (struct queued){.kind = PROBE, .probe = *probe});
}

static void perform(const struct queued *work) {
  if (work->kind == COPY)
    memcpy(work->to, work->from, work->bytes);
  else if (work->kind == ZERO)
    memset(work->to, 0, work->bytes);
  else if (work->kind == LAUNCH)
    gpu_kernels_run_on_host(&work->op);
  else if (work->kind == PROBE)
    double_run_probe(&work->probe);
  else
    ((cudaEvent_t)work->to)->ns = clock_now_ns();
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (card.sticky)
    return card.sticky;
  stream->asked = !stream->asked;
  if (card.frozen || (stream->is_done ? !stream->is_done(stream->context) : stream->asked))
    return cudaErrorNotReady;
  double_reach(true);
  for (int i = 0; i < stream->count; i++)
    perform(&stream->queue[i]);
  double_reach(false);
  stream->count = 0;
  return cudaSuccess;
}
