/* The files of configs/, compiled into the program, so that it finds them from any folder and on
 * any host. */
#ifndef BASE_BUILTIN_FILES_H
#define BASE_BUILTIN_FILES_H

#include <stddef.h>

struct builtin_file {
  const char *name; /* without folder or ending */
  const char *text;
};

/* Each ends with a NULL name. The build generates them. */
extern const struct builtin_file builtin_scenarios[];
extern const struct builtin_file builtin_models[];
extern const struct builtin_file builtin_tables[];
extern const struct builtin_file builtin_mixes[];

const struct builtin_file *builtin_find(const struct builtin_file *list, const char *name);

/* Appends "a, b, c". */
void builtin_append_names(char *out, size_t size, const struct builtin_file *list);

#endif
