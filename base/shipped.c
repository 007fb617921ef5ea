#include "base/shipped.h"

#include <strings.h>

#include "base/text.h"

const struct shipped *shipped_find(const struct shipped *list, const char *name) {
  for (; list->name; list++)
    if (strcasecmp(list->name, name) == 0)
      return list;
  return NULL;
}

void shipped_append_names(char *out, size_t size, const struct shipped *list) {
  for (size_t i = 0; list[i].name; i++)
    text_append(out, size, "%s%s", i ? ", " : "", list[i].name);
}
