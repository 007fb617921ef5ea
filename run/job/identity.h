/* Decides whether two descriptions are of the same job: those of two ranks, or the one stored in an
 * output folder and the present one. Each kind of folder chooses the fields that must match. This
 * module knows which keys are local to a host, and words the differences. */
#pragma once

#include "run/job/job.h"
#include "run/scenario/arguments.h"

/* Sets the keys that name files or folders to null in the JSON copy of a scenario. Files may move,
 * and hosts may mount one folder in different places. */
void identity_drop_paths(json_t *scenario);

/* Copies the values at these dotted paths (NULL-terminated) to flat keys of the same names. */
void identity_copy_keys(json_t *into, const json_t *from, const char *const *keys);

struct identity_diff {
  char text[760]; /* "KEY was A and VERB B; ...", or "" if nothing differs */
};

/* Lists as many differences as fit, and counts the rest. `verb` is "would be" or "is now". It takes
 * the references to both descriptions. */
struct identity_diff identity_compare(json_t *stored, json_t *present, const char *verb);

/* A hash of the job without its host-local keys, which all ranks of a run must agree on. */
uint64_t identity_fingerprint(const struct job *job);

/* The `identity` object of a campaign's result: what the check needs beyond job_describe(). */
json_t *identity_of_campaign(const struct job *job);

/* Refuses a job whose trials would differ from those of the `stored` result, and says how. Fields
 * are compared one by one, so that a later version with more keys can continue the campaign. */
bool identity_check_campaign(const json_t *stored, const struct job *job,
                             const struct arguments *arguments, struct error *error);
