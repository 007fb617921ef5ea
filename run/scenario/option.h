/* One row describes an option, and drives its parsing, its help and its echo in results. */
#ifndef RUN_SCENARIO_OPTION_H
#define RUN_SCENARIO_OPTION_H

#include <stddef.h>

#include "base/json.h"
#include "base/yaml_document.h"
#include "comm/link_model.h"
#include "memory/tier/tier.h"

/* With the type of the field, and its value when unset. */
enum option_type {
  OPTION_COUNT,          /* int64_t, -1 */
  OPTION_NUMBER,         /* double, 0 */
  OPTION_SIZE,           /* uint64_t bytes */
  OPTION_TIME,           /* uint64_t nanoseconds, 0 */
  OPTION_LIMIT,          /* uint64_t; "off" is 0 */
  OPTION_PERIOD,         /* struct period */
  OPTION_PERIOD_OR_AUTO, /* likewise */
  OPTION_RATE,           /* struct rate, zeroed */
  OPTION_AMOUNT,         /* struct amount, zeroed */
  OPTION_SWITCH,         /* bool */
  OPTION_CHOICE,         /* int, -1; a default of "auto" is -1 too */
  OPTION_NAME,           /* char[128], "" */
  OPTION_PATH,           /* struct path, ""; made absolute */
  OPTION_PRESET,         /* struct path: a preset's name, or a path made absolute */
  OPTION_SIZE_OR_ALL,    /* uint64_t bytes; "all" is 0 */
  OPTION_LINK,           /* struct link: a preset, or a map of latency and bandwidth */
  OPTION_TIER,           /* struct tier: a name, or a map that describes a model */
  OPTION_ON_OFF,         /* a switch that is echoed as a word */
};

struct option {
  const char *key;
  enum option_type type;
  size_t offset;
  const char *fallback; /* as a user would write it; NULL for unset */
  const char *help;
  double least, most;
  const char *const *choices;
};

struct option_table {
  const struct option *options;
  size_t count;
};

void options_reset(const struct option_table *table, void *target);

/* NULL if there is no such key, with an error that suggests one. */
const struct option *options_find(const struct option_table *table, const char *key,
                                  struct error *error);

/* Whether `key`, such as "batch.seq_len", is in `section`, such as "batch". */
bool option_lies_under(const char *key, const char *section);

/* Whether `key` is a section, such as "batch", that has options under it. */
bool options_have_section(const struct option_table *table, const char *key);

/* A null value restores the default. Paths are relative to `folder`. */
bool option_set(const struct option *option, void *target, const struct node *value,
                const char *folder, struct error *error);

/* A link or tier may be given as a map, or a part at a time: link.latency. This finds the option
 * that `key` is a part of, or gives NULL. */
const struct option *options_find_whole(const struct option_table *table, const char *key);
bool option_has_parts(const struct option *option);

/* Sets one part, and leaves the others. */
bool option_set_part(const struct option *option, void *target, const char *part,
                     const struct node *value, struct error *error);

/* Every option, nested by its dotted key. Reading it back gives the same values. */
json_t *options_echo(const struct option_table *table, const void *target);

/* What it accepts, in a few words. */
void option_describe(const struct option *option, char *out, size_t size);

#endif
