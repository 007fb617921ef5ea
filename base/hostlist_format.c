#include "base/hostlist_format.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdlib.h>

#include "base/heap.h"
#include "base/hostname.h"
#include "base/numbers.h"
#include "base/text.h"

enum { MAX_DIGITS = 9 };

/* "gpu007" has the prefix "gpu", 3 digits and the number 7. */
struct split_name {
  char prefix[256];
  int digits;
  long number;
};

static bool split(const char *name, struct split_name *parts) {
  size_t length = hostname_is_ip_address(name) ? strlen(name) : strcspn(name, ".");
  if (length >= sizeof parts->prefix || !isalnum((unsigned char)name[0]))
    return false;
  for (size_t i = 0; i < length; i++)
    if (!isalnum((unsigned char)name[i]) && !strchr("-_.", name[i]))
      return false;
  *parts = (struct split_name){0};
  while (length > 0 && parts->digits < MAX_DIGITS && isdigit((unsigned char)name[length - 1])) {
    parts->digits++;
    length--;
  }
  parts->number = parts->digits > 0 ? strtol(name + length, NULL, 10) : 0;
  text_format(parts->prefix, sizeof parts->prefix, "%.*s", (int)length, name);
  return true;
}

static int compare_names(const void *left, const void *right) {
  const struct split_name *a = left;
  const struct split_name *b = right;
  int by_prefix = strcmp(a->prefix, b->prefix);
  if (by_prefix != 0)
    return by_prefix;
  return a->digits != b->digits ? COMPARE(a->digits, b->digits) : COMPARE(a->number, b->number);
}

/* The names are sorted, and share a prefix. A range has numbers of one width, which keeps any zeros
 * in front of them. */
static void put_ranges(FILE *out, const struct split_name *names, size_t count) {
  for (size_t first = 0, end = 1; first < count; first = end++) {
    while (end < count && names[end].digits == names[first].digits &&
           names[end].number <= names[end - 1].number + 1)
      end++;
    fprintf(out, "%s%0*ld", first > 0 ? "," : "", names[first].digits, names[first].number);
    if (names[end - 1].number > names[first].number)
      fprintf(out, "-%0*ld", names[first].digits, names[end - 1].number);
  }
}

char *hostlist_format(const char *const *names, size_t count) {
  struct split_name *sorted = heap_calloc(count, sizeof *sorted);
  size_t kept = 0;
  for (size_t i = 0; i < count; i++)
    kept += split(names[i], &sorted[kept]);
  qsort(sorted, kept, sizeof *sorted, compare_names);

  char *text = NULL;
  size_t bytes = 0;
  FILE *out = heap_check(open_memstream(&text, &bytes));
  for (size_t first = 0, end = 1; first < kept; first = end++) {
    const struct split_name *name = &sorted[first];
    while (name->digits > 0 && end < kept && strcmp(sorted[end].prefix, name->prefix) == 0)
      end++;
    bool several = end - first > 1;
    fprintf(out, "%s%s%s", first > 0 ? "," : "", name->prefix, several ? "[" : "");
    if (name->digits > 0)
      put_ranges(out, name, end - first);
    fputs(several ? "]" : "", out);
  }
  heap_close_stream(out);
  free(sorted);
  return text;
}
