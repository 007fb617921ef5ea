/* Puts a host's other cores to work on a campaign.
 *
 * The process that the user started, a lone rank or a supervisor, starts more jobs of the same
 * scenario and ranks. Each is a campaign in a temporary folder, which takes its trials from
 * run/campaign/trial_queue.h and returns the results there. Workers only save time: the campaign
 * has the same result if they fail, or cannot be started. */
#pragma once

#include "run/campaign/trial_queue.h"
#include "run/job/job.h"
#include "run/scenario/arguments.h"

struct campaign_workers;

/* Refuses a campaign.jobs that the job cannot have. */
bool campaign_workers_check(const struct arguments *arguments, const struct job *job,
                            struct error *error);

/* Returns NULL if there are to be no workers. Call it outside MPI, before the owner's ranks start.
 */
struct campaign_workers *campaign_workers_start(const struct arguments *arguments,
                                                const struct job *job);

/* Ends the workers, and removes their folders. It takes NULL too. */
void campaign_workers_stop(struct campaign_workers *workers);

/* Whether this process is a rank of a worker. */
bool campaign_is_worker(void);

/* Maps the queue that the workers share, or if there are none, one for this job alone. */
bool campaign_workers_map_queue(struct trial_queue *queue, struct error *error);

/* --trials, or its default. */
uint64_t campaign_planned_trials(const struct arguments *arguments);
