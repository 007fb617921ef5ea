/* Checks that a command describes the campaign that its output folder already holds. Fields are
 * compared one by one, so that a later version with more keys can continue the campaign. */
#ifndef RUN_SCENARIO_CAMPAIGN_IDENTITY_H
#define RUN_SCENARIO_CAMPAIGN_IDENTITY_H

#include "run/job/job.h"
#include "run/scenario/arguments.h"

/* The `identity` object of a campaign's result: what the check needs beyond job_describe(). */
json_t *campaign_identity(const struct job *job);

/* Refuses a job whose trials would differ from those of the `stored` result, and says how. */
bool campaign_identity_check(const json_t *stored, const struct job *job,
                             const struct arguments *arguments, struct error *error);

#endif
