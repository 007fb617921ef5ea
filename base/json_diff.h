/* Finds where two JSON values differ, and describes the differences by dotted key. */
#pragma once

#include "base/json_util.h"

/* Returns a list of {key, a, b}, one for each difference. A value that one side lacks is null. */
json_t *json_diff_list(const json_t *a, const json_t *b);

/* Whether the two values are equal as written to a file. A missing value equals null. */
bool json_diff_equal(const json_t *a, const json_t *b);

struct shown_json {
  char text[200];
};

/* Formats a value as a user would type it, safe on a terminal, and cut short if it is long. */
struct shown_json json_diff_show_value(const json_t *value);
