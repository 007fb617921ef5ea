#include "base/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/numbers.h"

enum { LONGEST_SUGGESTION = 127 };

bool text_format(char *out, size_t size, const char *format, ...) {
  va_list args;
  va_start(args, format);
  int length = vsnprintf(out, size, format, args);
  va_end(args);
  return length >= 0 && (size_t)length < size;
}

bool text_append(char *out, size_t size, const char *format, ...) {
  size_t used = strlen(out);
  va_list args;
  va_start(args, format);
  int length = vsnprintf(out + used, size - used, format, args);
  va_end(args);
  return length >= 0 && (size_t)length < size - used;
}

bool text_starts_with(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_ends_with(const char *text, const char *suffix) {
  size_t length = strlen(text);
  size_t tail = strlen(suffix);
  return length >= tail && strcmp(text + length - tail, suffix) == 0;
}

size_t text_printable_length(const char *text) {
  const unsigned char *at = (const unsigned char *)text;
  if (at[0] < 0x80)
    return at[0] >= ' ' && at[0] != 0x7f;
  size_t length = 2U + (at[0] >= 0xe0) + (at[0] >= 0xf0);
  uint32_t point = at[0] & (0x7fU >> length);
  for (size_t i = 1; i < length; i++) {
    if ((at[i] & 0xc0) != 0x80)
      return 0;
    point = point << 6 | (at[i] & 0x3fU);
  }
  static const uint32_t least[] = {0, 0, 0xa0, 0x800, 0x10000};
  bool surrogate = point >= 0xd800 && point <= 0xdfff;
  bool lead_valid = at[0] >= 0xc0 && at[0] < 0xf8;
  return lead_valid && !surrogate && point >= least[length] && point <= 0x10ffff ? length : 0;
}

void text_make_printable(char *text) {
  while (*text) {
    size_t length = text_printable_length(text);
    if (length == 0)
      *text++ = '?';
    text += length;
  }
}

int text_find(const char *const *names, const char *name) {
  for (int i = 0; names && names[i]; i++)
    if (strcasecmp(names[i], name) == 0)
      return i;
  return -1;
}

void text_append_list(char *out, size_t size, const char *const *names) {
  for (int i = 0; names[i]; i++)
    text_append(out, size, "%s%s", i ? ", " : "", names[i]);
}

static size_t edit_distance(const char *a, const char *b) {
  size_t row[LONGEST_SUGGESTION + 1];
  size_t length = strnlen(b, LONGEST_SUGGESTION);
  for (size_t j = 0; j <= length; j++)
    row[j] = j;
  for (size_t i = 0; i < LONGEST_SUGGESTION && a[i]; i++) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= length; j++) {
      size_t swap = diagonal + (tolower((unsigned char)a[i]) != tolower((unsigned char)b[j - 1]));
      diagonal = row[j];
      row[j] = min_u64(swap, min_u64(row[j], row[j - 1]) + 1);
    }
  }
  return row[length];
}

static const char *last_part(const char *dotted) {
  const char *dot = strrchr(dotted, '.');
  return dot ? dot + 1 : dotted;
}

void suggestion_consider(struct suggestion *suggestion, const char *candidate) {
  size_t distance = edit_distance(suggestion->word, candidate);
  /* A key with the right name in the wrong section, as "ecc" for "memory.ecc", is close. */
  if (strcasecmp(last_part(suggestion->word), last_part(candidate)) == 0)
    distance = min_u64(distance, 2);
  bool near = distance <= max_u64(2, strlen(candidate) / 4);
  if (near && (!suggestion->best || distance < suggestion->distance)) {
    suggestion->best = candidate;
    suggestion->distance = distance;
  }
}
