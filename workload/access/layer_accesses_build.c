/* layer_accesses_build(): lists a layer's passes in the way of the job's framework. */
#include <stdlib.h>

#include "workload/access/framework_passes.h"
#include "workload/access/native_passes.h"

void layer_accesses_build(struct layer_accesses *accesses, const struct access_options *options,
                          uint64_t layer) {
  *accesses = (struct layer_accesses){0};
  struct access_builder builder = {.options = options,
                                   .layer = &options->model->layers[layer],
                                   .layer_index = layer,
                                   .out = accesses};
  if (options->framework)
    framework_list_passes(&builder);
  else
    native_list_passes(&builder);
  access_place_buffers(&builder);
  if (options->framework)
    accesses->slot_floats = accesses->area_bytes[AREA_SLOT] / sizeof(float);
}

void layer_accesses_free(struct layer_accesses *accesses) {
  for (size_t pass = 0; pass < COUNT_OF(accesses->passes); pass++)
    free(accesses->passes[pass].list);
  free(accesses->buffers);
  free(accesses->views);
  free(accesses->collectives);
  free(accesses->transfers);
}
