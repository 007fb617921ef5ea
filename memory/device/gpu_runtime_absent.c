/* The GPU driver of a build without CUDA. The linker takes this file from the library only if the
 * program does not contain gpu_runtime_cuda.c. */
#include "memory/device/gpu_runtime.h"

const struct gpu_runtime *const gpu_runtime = NULL;
