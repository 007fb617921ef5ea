#include "base/builtin_files.h"

#include <strings.h>

#include "base/text.h"

const struct builtin_file *builtin_find(const struct builtin_file *list, const char *name) {
  for (; list->name; list++)
    if (strcasecmp(list->name, name) == 0)
      return list;
  return NULL;
}

void builtin_append_names(char *out, size_t size, const struct builtin_file *list) {
  for (size_t i = 0; list[i].name; i++)
    text_append(out, size, "%s%s", i ? ", " : "", list[i].name);
}
