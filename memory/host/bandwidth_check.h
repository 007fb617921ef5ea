#include "memory/host/bandwidth_kernels.h"
