/* Parses and echoes the two option values that have parts: a modelled network link, and a memory
 * tier. Both take the presets of memory/tier/tier.h. */
#pragma once

#include "base/json_util.h"
#include "base/yaml_document.h"
#include "comm/link_model.h"
#include "memory/tier/tier.h"

/* Writes the values that a link, or else a tier, accepts. */
void option_link_tier_describe(bool is_link, char *out, size_t size);

/* Returns false unless `text` is "native" or the name of a preset. */
bool option_link_set(struct link *link, const char *text);

/* `part` is a key such as "latency". A null value restores that part's default. */
bool option_link_set_part(struct link *link, const char *part, const struct node *value,
                          struct error *error);
bool option_tier_set_part(struct tier *tier, const char *part, const struct node *value,
                          struct error *error);

json_t *option_link_echo(const struct link *link);
json_t *option_tier_echo(const struct tier *tier); /* not for a file tier, whose path needs care */
