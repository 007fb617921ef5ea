/* The files of configs/, compiled into the program, so that it finds them from any folder and on
 * any host. */
#ifndef BASE_SHIPPED_H
#define BASE_SHIPPED_H

#include <stddef.h>

struct shipped {
  const char *name; /* without folder or ending */
  const char *text;
};

/* Each ends with a NULL name. The build generates them. */
extern const struct shipped shipped_scenarios[];
extern const struct shipped shipped_models[];
extern const struct shipped shipped_tables[];
extern const struct shipped shipped_mixes[];

const struct shipped *shipped_find(const struct shipped *list, const char *name);

/* Appends "a, b, c". */
void shipped_append_names(char *out, size_t size, const struct shipped *list);

#endif
