/* Finds the checkpoint to export, and works out which model it holds. A checkpoint has only a hash
 * of the model's config, so the config is read again from where the run found it. */
#pragma once

#include "report/records/run_history.h"
#include "workload/model/model_slice.h"

struct saved_model {
  struct path run, checkpoint; /* the folders */
  json_t *manifest;
  struct run_history history; /* as it was at the checkpoint */
  json_t *scenario;
  struct model model;
  int tensor_ranks;   /* the size of the tensor axis */
  struct model slice; /* what each of those ranks saved */
};

/* `folder` is a run, whose newest checkpoint is taken, or one of a run's checkpoints. Close the
 * model whether or not this succeeds. */
bool saved_model_open(struct saved_model *saved, const char *folder, struct error *error);
void saved_model_close(struct saved_model *saved);

uint64_t saved_model_step(const struct saved_model *saved);
