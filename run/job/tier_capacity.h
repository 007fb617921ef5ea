/* Checks that a job's regions fit on their memory tiers (NUMA nodes, mapped files and modelled
 * tiers), and divides the file of a file tier among the ranks of a host. */
#pragma once

#include "run/job/job.h"

/* Releases the tier files that a killed run left. Call it before measuring this host's free memory.
 */
void tier_capacity_reclaim(const struct scenario *scenario);

/* Refuses a tier that is missing, too small or in use. Call it on that host. It writes nothing. */
bool tier_capacity_check(const struct job *job, int host, struct error *error);

/* The bytes that all ranks of a host need in the file that `region` lies in. */
uint64_t tier_capacity_file_bytes(const struct job *job, int host, enum region_id region);

/* Where a rank's region begins in that file. */
uint64_t tier_capacity_file_offset(const struct job *job, int rank, enum region_id region);
