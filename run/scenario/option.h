/* Option tables. One row describes a key, and drives its parsing, its help, and its echo: the
 * value written back as JSON in results. The values live in a struct of the table's owner. */
#pragma once

#include <stddef.h>

#include "base/json_util.h"
#include "base/yaml_document.h"
#include "comm/link_model.h"
#include "memory/tier/tier.h"

/* Each comment gives the C type of the field, and its value when the option is unset. */
enum option_type {
  OPTION_COUNT,          /* int64_t, -1 */
  OPTION_NUMBER,         /* double, 0 */
  OPTION_SIZE,           /* uint64_t bytes, 0 */
  OPTION_TIME,           /* uint64_t nanoseconds, 0 */
  OPTION_LIMIT,          /* uint64_t; "off" is 0 */
  OPTION_PERIOD,         /* struct period */
  OPTION_PERIOD_OR_AUTO, /* struct period, zeroed */
  OPTION_RATE,           /* struct rate, zeroed */
  OPTION_AMOUNT,         /* struct amount, zeroed */
  OPTION_SHARE,          /* double from 0 to 1; "off" is 0 and "on" is 1 */
  OPTION_SWITCH,         /* bool */
  OPTION_CHOICE,         /* int, -1; a default of "auto" is -1 too */
  OPTION_NAME,           /* char[128], "" */
  OPTION_PATH,           /* struct path, ""; made absolute */
  OPTION_PRESET,         /* struct path: a preset's name, or a path made absolute */
  OPTION_SIZE_OR_ALL,    /* uint64_t bytes; "all" is 0 */
  OPTION_LINK,           /* struct link: a preset, or a map of latency and bandwidth */
  OPTION_TIER,           /* struct tier: a name, or a map that describes a model */
  OPTION_ON_OFF,         /* bool, echoed as "on" or "off" */
  OPTION_WORD,           /* const char *, not copied; only for flags, which have no echo */
};

struct option {
  const char *key;
  enum option_type type;
  size_t offset;            /* of the field in the owner's struct */
  const char *default_text; /* the default, as a user would write it; NULL for unset */
  const char *help;
  double least, most;
  const char *const *choices;
};

struct option_table {
  const struct option *options;
  size_t count;
  const char *help_command; /* the command that lists the keys, for errors */
  const char *extra_key;    /* a valid key that is not a row, for suggestions; or NULL */
};

/* Sets every option of the table to its default. */
void options_reset(const struct option_table *table, void *target);

/* The option that `key` names, or that it is a part of (link.latency). NULL if there is none. */
const struct option *options_find(const struct option_table *table, const char *key);

/* Whether `key` is a section, such as "batch", that has options under it. */
bool options_have_section(const struct option_table *table, const char *key);

/* Sets an "unknown key" error that suggests the nearest valid key. */
void options_refuse_key(const struct option_table *table, const char *key, struct error *error);

/* Every option as JSON, nested by its dotted key. Reading that back gives the same values. */
json_t *options_echo(const struct option_table *table, const void *target);

/* Whether `key`, such as "batch.seq_len", is in `section`, such as "batch". */
bool option_is_under(const char *key, const char *section);

void option_reset(const struct option *option, void *target);

/* A null value restores the default. Paths are relative to `folder`. */
bool option_set(const struct option *option, void *target, const struct node *value,
                const char *folder, struct error *error);
bool option_set_text(const struct option *option, void *target, const char *text,
                     const char *folder, struct error *error);

/* Links and tiers have parts, which are given in a map or one at a time, as in link.latency=5us.
 * Setting one part keeps the others. */
bool option_has_parts(const struct option *option);

/* The values that an option accepts, in a few words, for help and errors. */
struct option_values {
  char text[256];
};
struct option_values option_values(const struct option *option);
