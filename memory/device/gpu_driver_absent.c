/* The GPU driver of a build without CUDA. The linker takes this file from the library only if the
 * program does not contain gpu_driver_cuda.c. */
#include "memory/device/gpu_driver.h"

const struct gpu_driver *const gpu_driver = NULL;
