/* The words that the terminal summaries and the HTML report share, so that both describe a result
 * in the same way. A phrase is empty if the result has nothing to say on its subject. */
#pragma once

#include "report/export/result_common.h"
#include "report/text/phrase.h"

enum wording_topic { WORDING_RUN, WORDING_REGION, WORDING_FAILURE };

/* Spells out a name from the JSON: "due" gives "uncorrectable (DUE)". WORDING_RUN covers fault
 * classes, outcomes, effects, recovery rungs and activities, and WORDING_FAILURE a forecast's kinds
 * of failure. A name that explains itself is returned as it is. */
const char *wording_explain(enum wording_topic topic, const char *name);

/* What the run's exit code means, such as "state intact", followed by any problems with hosts. */
struct phrase wording_ending(const json_t *result);

/* Every bad verdict, such as "1 host is unstable, 2 hosts are slow". */
struct phrase wording_host_problems(const json_t *result);

/* The losses that no host's verdict accounts for. With any, no host counts as healthy. */
struct phrase wording_unattributed_losses(const json_t *result);

/* That the job had fewer hosts than it should, and that the missing ones are not known by name. */
struct phrase wording_too_few_hosts(const json_t *result);

/* Where an error lay that no injected fault explains, from its line of events.jsonl. */
struct phrase wording_real_error(const json_t *error);

/* What a burn-in held its hosts to. */
struct phrase wording_limits(const json_t *result);

/* How much of the hosts' memory and bits a burn-in tested, on the host that tested the least. */
struct phrase wording_coverage(const json_t *result);

/* The command that takes a burn-in's failed hosts out of Slurm's service. The caller frees it. NULL
 * if no host has failed. */
char *wording_drain_command(const json_t *result);

/* That real memory errors could not be seen on hosts without EDAC counters. */
struct phrase wording_missing_edac(const json_t *result);

/* How many trials of a campaign went wrong in a way that their fault does not explain. */
struct phrase wording_unexplained_trials(const json_t *result);

/* The job that a result or a plan is of. */
struct phrase wording_model(const json_t *result);
struct phrase wording_job(const json_t *result); /* its parallelism and its protection */

/* These are empty for a job with the default framework and sharding, and for one that is run whole.
 */
struct phrase wording_framework(const json_t *result);
struct phrase wording_share(const json_t *result);

/* What most of the run's time went on, with advice if that was not memory. */
struct phrase wording_bottleneck(const json_t *result);

/* The measured pipeline bubble, against the schedule's ideal, if there are several stages. */
struct phrase wording_bubble(const json_t *result);

/* Names the rank that is busy for the longest per step, if there are several ranks. */
struct phrase wording_slowest_rank(const json_t *result);

/* For an entry of a result's `ranks`. It is NaN if the rank has done no step. */
double wording_busy_per_step_s(const json_t *rank);
