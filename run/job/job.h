/* A scenario checked against its files and its ranks, and worked out as far as it can be without
 * allocating any state. `plan`, the supervisor and every rank all start from one. */
#ifndef RUN_JOB_JOB_H
#define RUN_JOB_JOB_H

#include "base/clock.h"
#include "fault/inject/source.h"
#include "run/job/site.h"
#include "run/scenario/scenario.h"
#include "workload/compute/compute.h"
#include "workload/data/token_file.h"
#include "workload/model/safetensors.h"

struct job {
  struct scenario *scenario; /* with `compute` and `isa` resolved */
  const struct site *site;
  int members; /* ranks in the grid: without spares, and under per-host those of one host */
  const struct backend *backend;
  const struct code *code;
  struct model model;
  struct partition partition; /* points into this struct, which must not move */
  int *group_of;              /* by member, for coherence */
  struct token_file tokens;
  struct weights_file weights;
  struct dram dram;
  struct tier_use {
    enum region_id first; /* of the regions that lie on the same tier */
    uint64_t ranks;       /* that have anything on it */
  } tier_uses[REGION_COUNT];
  struct source *sources; /* one for each of the scenario's faults */
  size_t source_count;
  double ledger_reach; /* the share of its pages that a rank's ledger may have to shadow */
  char fit_note[256];
  json_t *warnings;
  size_t early_warnings; /* the first of them, which are shown before the run starts */
};

/* Free the job either way. */
bool job_prepare(struct job *job, struct scenario *scenario, const struct site *site,
                 struct error *error);
void job_free(struct job *job);

/* For each host that will run ranks. */
bool job_check_edac(const struct scenario *scenario, struct error *error);

/* Refuses spares unless the job can survive a dead rank. Before MPI is started, `world` is NULL. */
bool job_check_spares(const struct scenario *scenario, const struct comm *world,
                      struct error *error);

/* The checks that are too slow for every rank to make. */
bool job_check_tokens(const struct job *job, struct error *error);

/* Sets `trial` up as `job` would be with another shape. Free it with job_drop_shape(). */
bool job_try_shape(struct job *trial, const struct job *job, const struct shape *shape,
                   struct error *error);
void job_drop_shape(struct job *trial);

bool job_is_per_host(const struct job *job);
bool job_has_fault(const struct job *job, enum fault_kind kind);

void job_warn(struct job *job, const char *format, ...) PRINTF_LIKE(2);

/* Puts the key, and where the scenario set it, in front of the error. Returns false. */
bool job_blame(const struct job *job, const char *key, struct error *error);

/* What `plan` and result.json have in common: scenario, model, data, pipeline, machine, warnings.
 */
json_t *job_describe(const struct job *job);

#endif
