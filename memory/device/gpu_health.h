/* What a GPU's own ECC has seen, from NVML. That comes with the driver, so it is loaded at run
 * time. */
#ifndef MEMORY_DEVICE_GPU_HEALTH_H
#define MEMORY_DEVICE_GPU_HEALTH_H

#include "memory/device/gpu_driver.h"

/* -1 for what is not known. */
struct gpu_health {
  int64_t ecc_on;
  int64_t corrected, uncorrected; /* since the driver was loaded */
  int64_t lifetime_corrected, lifetime_uncorrected;
  int64_t rows_for_corrected, rows_for_uncorrected; /* remapped */
  int64_t remap_pending, remap_failed;
};

struct gpu_health gpu_health_of(const struct gpu_facts *gpu);

#endif
