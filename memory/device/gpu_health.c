#include "memory/device/gpu_health.h"

#include <dlfcn.h>

#include "base/text.h"

/* NVML's constants. Each of its calls gives 0 for success. */
enum { CORRECTED = 0, UNCORRECTED = 1, VOLATILE = 0, AGGREGATE = 1 };

struct nvml {
  int (*init)(void);
  int (*shutdown)(void);
  int (*find)(const char *uuid, void **device);
  int (*mode)(void *device, int *current, int *pending);
  int (*errors)(void *device, int type, int counter, unsigned long long *count);
  int (*rows)(void *device, unsigned *corrected, unsigned *uncorrected, unsigned *pending,
              unsigned *failed);
};

static bool look_up(void *library, struct nvml *nvml) {
  return (nvml->init = dlsym(library, "nvmlInit_v2")) &&
         (nvml->shutdown = dlsym(library, "nvmlShutdown")) &&
         (nvml->find = dlsym(library, "nvmlDeviceGetHandleByUUID")) &&
         (nvml->mode = dlsym(library, "nvmlDeviceGetEccMode")) &&
         (nvml->errors = dlsym(library, "nvmlDeviceGetTotalEccErrors")) &&
         (nvml->rows = dlsym(library, "nvmlDeviceGetRemappedRows"));
}

static int64_t errors_of(const struct nvml *nvml, void *device, int type, int counter) {
  unsigned long long count = 0;
  return nvml->errors(device, type, counter, &count) == 0 ? (int64_t)count : -1;
}

/* CUDA and NVML number GPUs differently, so the GPU is looked up by its UUID. */
static void ask(const struct nvml *nvml, const struct gpu_facts *gpu, struct gpu_health *health) {
  char uuid[48] = "GPU";
  void *device = NULL;
  int modes[2];
  unsigned rows[4];
  for (size_t i = 0; i < sizeof gpu->uuid; i++)
    text_append(uuid, sizeof uuid, "%s%02x", i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-" : "",
                gpu->uuid[i]);
  if (nvml->find(uuid, &device) != 0)
    return;
  health->ecc_on = nvml->mode(device, &modes[0], &modes[1]) == 0 ? modes[0] : -1;
  health->corrected = errors_of(nvml, device, CORRECTED, VOLATILE);
  health->uncorrected = errors_of(nvml, device, UNCORRECTED, VOLATILE);
  health->lifetime_corrected = errors_of(nvml, device, CORRECTED, AGGREGATE);
  health->lifetime_uncorrected = errors_of(nvml, device, UNCORRECTED, AGGREGATE);
  if (nvml->rows(device, &rows[0], &rows[1], &rows[2], &rows[3]) != 0)
    return;
  health->rows_for_corrected = rows[0];
  health->rows_for_uncorrected = rows[1];
  health->remap_pending = rows[2];
  health->remap_failed = rows[3];
}

struct gpu_health gpu_health_of(const struct gpu_facts *gpu) {
  struct gpu_health health = {-1, -1, -1, -1, -1, -1, -1, -1, -1};
  struct nvml nvml;
  void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_NODELETE);
  if (library && look_up(library, &nvml) && nvml.init() == 0) {
    ask(&nvml, gpu, &health);
    nvml.shutdown();
  }
  if (library)
    dlclose(library);
  return health;
}
