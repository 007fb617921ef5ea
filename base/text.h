/* Bounded string helpers, and look-up in NULL-terminated lists of names. */
#ifndef BASE_TEXT_H
#define BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>

#include "base/error.h"

/* Both truncate rather than overflow, and return false when they did. */
bool text_format(char *out, size_t size, const char *format, ...) PRINTF_LIKE(3);
bool text_append(char *out, size_t size, const char *format, ...) PRINTF_LIKE(3);

bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);

/* The bytes in the printable UTF-8 character that `text` starts with, or 0 if there is none. */
size_t text_printable_length(const char *text);

/* Replaces control characters and malformed UTF-8 by '?', so that text quoted from a user's file
 * is safe on a terminal and valid in JSON. */
void text_make_printable(char *text);

/* The position of `name` in `names`, ignoring case, or -1. */
int text_find(const char *const *names, const char *name);

/* Appends "a, b, c". */
void text_append_list(char *out, size_t size, const char *const *names);

/* Keeps the candidate most like a misspelt word. Start with {.word = ...}; `best` stays NULL when
 * nothing offered is near. */
struct suggestion {
  const char *word;
  const char *best;
  size_t distance;
};
void suggestion_offer(struct suggestion *suggestion, const char *candidate);

#endif
