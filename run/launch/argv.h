/* A command line that is being put together. It owns its words. Running out of memory is
 * remembered in `failed`, so that it need be checked only once, before the line is used. */
#ifndef RUN_LAUNCH_ARGV_H
#define RUN_LAUNCH_ARGV_H

#include <stddef.h>

#include "base/error.h"

struct argv {
  char **items; /* NULL-terminated, once there is one */
  size_t count;
  bool failed;
};

void argv_add(struct argv *words, const char *word);
void argv_add_format(struct argv *words, const char *format, ...) PRINTF_LIKE(2);
void argv_add_all(struct argv *words, const struct argv *more);

/* Whether any word contains `text`. */
bool argv_mention(const struct argv *words, const char *text);

void argv_free(struct argv *words);

#endif
