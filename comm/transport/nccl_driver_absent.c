/* Says that there is no NCCL. The linker takes this only for a program without
 * nccl_driver_cuda.c. */
#include "comm/transport/nccl_driver.h"

const struct nccl_driver *const nccl_driver = NULL;
