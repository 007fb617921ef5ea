/* The result of `trainmem lifetime`, as JSON and as text. */
#pragma once

#include "tools/lifetime/lifetime_trials.h"

/* The result's `kind`, and its name in the folder that --out gives. */
#define LIFETIME_KIND "lifetime"
#define LIFETIME_FILE "lifetime.json"

/* Adds any warnings about the counts to `warnings`, which becomes part of the result. */
json_t *lifetime_describe(const struct lifetime_settings *settings,
                          const struct lifetime_counts *counts, json_t *warnings);

void lifetime_show(FILE *out, const json_t *result);
