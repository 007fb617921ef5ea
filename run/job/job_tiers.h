/* Which of a job's regions and ranks share each memory tier, and how much they keep there. */
#pragma once

#include "run/job/job.h"

/* Fills `tier_uses`, and checks the tiers against the faults. It needs the layout and sources. */
bool job_tiers_prepare(struct job *job, struct error *error);

/* Whether two regions lie on the same tier. */
bool job_tiers_together(const struct job *job, enum region_id a, enum region_id b);

/* Whether the region is the first on a tier other than DRAM. That visits each such tier once. */
bool job_tiers_is_first(const struct job *job, enum region_id region);

/* Whether a member's region is private, or is the writer or a reader of a host's shared weights. */
enum region_sharing job_tiers_sharing(const struct job *job, int member, enum region_id region);

/* A modelled tier as one rank sees it: a pool's bandwidth is divided among its ranks. */
struct tier_model job_tiers_rank_model(const struct job *job, enum region_id region);

/* The `tiers` list of a result. */
json_t *job_tiers_describe(const struct job *job);
