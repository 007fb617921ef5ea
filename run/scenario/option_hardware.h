/* For option.c: the two kinds of value that model hardware, links and tiers, which have parts. */
#ifndef RUN_SCENARIO_OPTION_HARDWARE_H
#define RUN_SCENARIO_OPTION_HARDWARE_H

#include "run/scenario/option.h"

void models_describe(enum option_type type, char *out, size_t size);

bool models_set_link(struct link *link, const char *text, struct error *error);
bool models_set_link_part(struct link *link, const char *part, const struct node *value,
                          struct error *error);
bool models_set_tier_part(struct tier *tier, const char *part, const struct node *value,
                          struct error *error);

json_t *models_echo_link(const struct link *link);
json_t *models_echo_tier(const struct tier *tier);

#endif
