/* The files of configs/, compiled into the program so that they are available from any folder and
 * on any host. */
#pragma once

#include <stddef.h>

struct builtin_file {
  const char *name; /* without its folder or extension */
  const char *text;
};

/* Each list ends with a NULL name. cmake/builtin_files.cmake generates the lists. */
extern const struct builtin_file builtin_scenarios[];
extern const struct builtin_file builtin_models[];
extern const struct builtin_file builtin_tables[];
extern const struct builtin_file builtin_mixes[];

/* Looks a file up by name, ignoring case. Returns NULL if the list has no such file. */
const struct builtin_file *builtin_find(const struct builtin_file *list, const char *name);

/* Appends the names in the list to `out`, as "a, b, c". */
void builtin_append_names(char *out, size_t size, const struct builtin_file *list);
