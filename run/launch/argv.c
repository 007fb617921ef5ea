#include "run/launch/argv.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/heap.h"

static void append_owned(struct argv *words, char *word) {
  words->items = heap_realloc(words->items, words->count + 2, sizeof *words->items);
  words->items[words->count++] = heap_check(word);
  words->items[words->count] = NULL;
}

void argv_add(struct argv *words, const char *word) {
  append_owned(words, strdup(word));
}

void argv_add_pair(struct argv *words, const char *first, const char *second) {
  argv_add(words, first);
  argv_add(words, second);
}

void argv_add_format(struct argv *words, const char *format, ...) {
  char *word = NULL;
  va_list args;
  va_start(args, format);
  int length = vasprintf(&word, format, args);
  va_end(args);
  append_owned(words, length >= 0 ? word : NULL);
}

void argv_add_all(struct argv *words, const struct argv *more) {
  for (size_t i = 0; i < more->count; i++)
    argv_add(words, more->items[i]);
}

bool argv_contains(const struct argv *words, const char *text) {
  for (size_t i = 0; i < words->count; i++)
    if (strstr(words->items[i], text))
      return true;
  return false;
}

void argv_free(struct argv *words) {
  for (size_t i = 0; i < words->count; i++)
    free(words->items[i]);
  free(words->items);
  *words = (struct argv){0};
}
