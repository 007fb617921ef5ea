/* A library of its own, which stands for NVML. It knows only the first of cuda.c's GPUs. */
#include <string.h>

enum { SUCCESS = 0, NOT_FOUND = 6 };

int nvmlInit_v2(void);
int nvmlShutdown(void);
int nvmlDeviceGetHandleByUUID(const char *uuid, void **device);
int nvmlDeviceGetEccMode(void *device, int *current, int *pending);
int nvmlDeviceGetTotalEccErrors(void *device, int type, int counter, unsigned long long *count);
int nvmlDeviceGetRemappedRows(void *device, unsigned *corrected, unsigned *uncorrected,
                              unsigned *pending, unsigned *failed);

int nvmlInit_v2(void) {
  return SUCCESS;
}

int nvmlShutdown(void) {
  return SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, void **device) {
  return strcmp(uuid, "GPU-01000000-0000-0000-0000-000000000000") == 0 ? SUCCESS : NOT_FOUND;
}

int nvmlDeviceGetEccMode(void *device, int *current, int *pending) {
  *current = 1;
  *pending = 0;
  return SUCCESS;
}

int nvmlDeviceGetTotalEccErrors(void *device, int type, int counter, unsigned long long *count) {
  *count = (type == 0 ? 7 : 1) + (counter == 0 ? 0 : 100);
  return SUCCESS;
}

int nvmlDeviceGetRemappedRows(void *device, unsigned *corrected, unsigned *uncorrected,
                              unsigned *pending, unsigned *failed) {
  *corrected = 3;
  *uncorrected = 2;
  *pending = 1;
  *failed = 0;
  return SUCCESS;
}
