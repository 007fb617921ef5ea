/* A job's tiers: which regions and ranks lie on each, whether it has room, and what crosses to it.
 */
#ifndef RUN_JOB_JOB_TIERS_H
#define RUN_JOB_JOB_TIERS_H

#include "run/job/job.h"

/* Before this host's free memory is looked at. */
void tiers_sweep(const struct scenario *scenario);

/* Once the model is laid out, and the faults are known. */
bool tiers_settle(struct job *job, struct error *error);

/* Whether a member of the grid maps weights that others do too, and how. */
enum region_sharing tiers_sharing(const struct job *job, int member, enum region_id region);

/* A modelled tier as one rank has it. */
struct tier_model tiers_share(const struct job *job, enum region_id region);

/* What the processes of a host take of the file under a region: all of them, or those before
 * `rank` and its regions before this one. */
uint64_t tiers_file_bytes(const struct job *job, int host, enum region_id region);
uint64_t tiers_file_offset(const struct job *job, int rank, enum region_id region);

/* On that host. It fails for a tier that is missing, too small or not free, and writes nothing. */
bool tiers_check(const struct job *job, int host, struct error *error);

json_t *tiers_describe(const struct job *job);

#endif
