/* Where two JSON values differ, by dotted key. */
#ifndef BASE_JSON_DIFF_H
#define BASE_JSON_DIFF_H

#include "base/json.h"

/* A list of {key, a, b}. What one side lacks is null there. */
json_t *differences_between(const json_t *a, const json_t *b);

/* Whether they would be written alike. What is missing equals null. */
bool differences_none(const json_t *a, const json_t *b);

/* Writes the first few differences as "KEY was A and would be B; ...". Returns whether there are
 * any. */
bool differences_describe(char *out, size_t size, const json_t *before, const json_t *now);

/* If the two values differ, adds "KEY was BEFORE and VERB NOW" to such a list, with values as JSON.
 */
void differences_append(char *out, size_t size, const char *key, const json_t *before,
                        const json_t *now, const char *verb);

struct spelling {
  char text[200];
};

/* A value as a user would write it, safe on a terminal, and cut short if it is long. */
struct spelling differences_spell(const json_t *value);

#endif
