/* Whether a command describes the campaign that a folder already holds. The two are compared field
 * by field, so that a campaign can be carried on by a later version, which has more keys. */
#ifndef RUN_SCENARIO_CAMPAIGN_IDENTITY_H
#define RUN_SCENARIO_CAMPAIGN_IDENTITY_H

#include "run/job/job.h"
#include "run/scenario/arguments.h"

/* What a campaign's result must store for the comparison, beside the description of its job. */
json_t *campaign_identity(const struct job *job);

/* Refuses a job that would give other trials than those of `stored`, and says how they differ. */
bool campaign_identity_check(const json_t *stored, const struct job *job,
                             const struct arguments *arguments, struct error *error);

#endif
