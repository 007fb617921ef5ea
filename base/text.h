/* Bounded string helpers, and look-up in NULL-terminated lists of names. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

/* These write or append to `out`. They truncate rather than overflow, and then return false. */
bool text_format(char *out, size_t size, const char *format, ...) PRINTF_LIKE(3);
bool text_append(char *out, size_t size, const char *format, ...) PRINTF_LIKE(3);

/* In a function whose last parameters are `format, ...`, formats them into the array `out`. */
#define TEXT_FORMAT_VARARGS(out, format)                                                           \
  do {                                                                                             \
    va_list args_;                                                                                 \
    va_start(args_, format);                                                                       \
    vsnprintf(out, sizeof(out), format, args_);                                                    \
    va_end(args_);                                                                                 \
  } while (0)

bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);

/* Returns the length in bytes of the printable UTF-8 character at the start of `text`, or 0. */
size_t text_printable_length(const char *text);

/* Replaces control characters and malformed UTF-8 by '?', so that text quoted from a user's file
 * is safe on a terminal and valid in JSON. */
void text_make_printable(char *text);

/* Returns the position of `name` in `names`, ignoring case, or -1. */
int text_find(const char *const *names, const char *name);

/* Appends the names to `out`, as "a, b, c". */
void text_append_list(char *out, size_t size, const char *const *names);

/* Finds a "did you mean" for a misspelt word. Start with {.word = ...} and pass each candidate to
 * suggestion_consider(). `best` stays NULL if no candidate is close. */
struct suggestion {
  const char *word;
  const char *best;
  size_t distance;
};
void suggestion_consider(struct suggestion *suggestion, const char *candidate);
