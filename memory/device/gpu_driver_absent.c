/* The linker takes this only for a program that has no gpu_driver_cuda.c. */
#include "memory/device/gpu_driver.h"

const struct gpu_driver *const gpu_driver = NULL;
