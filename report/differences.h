/* Where two JSON values differ, by dotted key. */
#ifndef REPORT_DIFFERENCES_H
#define REPORT_DIFFERENCES_H

#include "base/json.h"

/* A list of {key, a, b}. What one side lacks is null there. */
json_t *differences_between(const json_t *a, const json_t *b);

/* Whether they would be written alike. What is missing equals null. */
bool differences_none(const json_t *a, const json_t *b);

struct spelling {
  char text[200];
};

/* A value as a user would write it, safe on a terminal, and cut short if it is long. */
struct spelling differences_spell(const json_t *value);

#endif
