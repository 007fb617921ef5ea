/* A growing list of strings, usually a command line. It owns copies of its words. */
#pragma once

#include <stddef.h>

#include "base/text.h"

struct argv {
  char **items; /* NULL-terminated, unless the list is empty */
  size_t count;
};

void argv_add(struct argv *words, const char *word);
void argv_add_pair(struct argv *words, const char *first, const char *second);
void argv_add_format(struct argv *words, const char *format, ...) PRINTF_LIKE(2);
void argv_add_all(struct argv *words, const struct argv *more);

/* Whether any word contains `text`. */
bool argv_contains(const struct argv *words, const char *text);

void argv_free(struct argv *words);
