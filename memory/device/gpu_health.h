/* The error counts of a GPU's own ECC, from NVML. NVML comes with NVIDIA's driver and not with the
 * toolkit, so it is loaded at run time. */
#ifndef MEMORY_DEVICE_GPU_HEALTH_H
#define MEMORY_DEVICE_GPU_HEALTH_H

#include "memory/device/gpu_driver.h"

/* A member is -1 if it is not known. */
struct gpu_health {
  int64_t ecc_on;
  int64_t corrected, uncorrected; /* since the driver was loaded */
  int64_t lifetime_corrected, lifetime_uncorrected;
  int64_t rows_for_corrected, rows_for_uncorrected; /* DRAM rows remapped, by cause */
  int64_t remap_pending, remap_failed;
};

struct gpu_health gpu_health_of(const struct gpu_facts *gpu);

#endif
