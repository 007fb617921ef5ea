/* Paths as the values of options. A path is any bytes, while YAML and JSON hold only text, so one
 * that would not survive being saved is written as a file:// URI with percent escapes. */
#ifndef RUN_SCENARIO_OPTION_PATH_H
#define RUN_SCENARIO_OPTION_PATH_H

#include "base/json.h"

/* Stores `text` as an absolute path. It may be relative to `folder`, or begin with ~/ or file://.
 */
bool option_path_set(struct path *field, const char *text, const char *folder, struct error *error);

/* Returns `prefix` followed by `path`, spelt so that option_path_set() reads it back exactly. An
 * empty path gives JSON null. */
json_t *option_path_echo(const char *prefix, const char *path);

#endif
