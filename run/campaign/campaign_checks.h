/* Refuses a job that cannot be a campaign, or that does not match the campaign in its folder. These
 * are the callbacks of the same names in struct run_kind. */
#pragma once

#include "run/rank/run_kind.h"

bool campaign_check_folder(const struct arguments *arguments, struct error *error);
bool campaign_check(const struct arguments *arguments, struct job *job,
                    const struct run_history *history, struct error *error);
