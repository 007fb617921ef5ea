/* Finds where two JSON values differ, and describes the differences by dotted key. */
#ifndef BASE_JSON_DIFF_H
#define BASE_JSON_DIFF_H

#include "base/json.h"

/* Returns a list of {key, a, b}, one for each difference. A value that one side lacks is null. */
json_t *differences_between(const json_t *a, const json_t *b);

/* Whether the two values are equal as written to a file. A missing value equals null. */
bool differences_none(const json_t *a, const json_t *b);

/* Writes the first few differences as "KEY was A and would be B; ...". Returns whether there are
 * any. */
bool differences_describe(char *out, size_t size, const json_t *before, const json_t *now);

/* If the two values differ, appends "KEY was BEFORE and VERB NOW" to `out`, with values as JSON. */
void differences_append(char *out, size_t size, const char *key, const json_t *before,
                        const json_t *now, const char *verb);

struct spelling {
  char text[200];
};

/* Formats a value as a user would type it, safe on a terminal, and cut short if it is long. */
struct spelling differences_spell(const json_t *value);

#endif
