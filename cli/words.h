/* A command line that is being put together. It owns its words. Running out of memory is
 * remembered in `failed`, so that it need be checked only once, before the line is used. */
#ifndef CLI_WORDS_H
#define CLI_WORDS_H

#include <stddef.h>

#include "base/error.h"

struct words {
  char **items; /* NULL-terminated, once there is one */
  size_t count;
  bool failed;
};

void words_add(struct words *words, const char *word);
void words_add_format(struct words *words, const char *format, ...) PRINTF_LIKE(2);
void words_add_all(struct words *words, const struct words *more);

/* Whether any word contains `text`. */
bool words_mention(const struct words *words, const char *text);

void words_free(struct words *words);

#endif
