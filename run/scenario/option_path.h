/* Paths as the values of options. A path is any bytes, while YAML and JSON hold only text, so one
 * that would not survive being saved is written as a file:// URI with percent escapes. */
#ifndef RUN_SCENARIO_OPTION_PATH_H
#define RUN_SCENARIO_OPTION_PATH_H

#include "base/json.h"

/* Makes `text`, which is relative to `folder`, an absolute path. */
bool option_path_set(struct path *field, const char *text, const char *folder, struct error *error);

/* `prefix` and then a spelling of `path` that option_path_set() reads back whole. Null for "". */
json_t *option_path_echo(const char *prefix, const char *path);

#endif
