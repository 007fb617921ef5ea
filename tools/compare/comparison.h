/* Two runs side by side, as JSON and as text. */
#ifndef TOOLS_COMPARE_COMPARISON_H
#define TOOLS_COMPARE_COMPARISON_H

#include <stdio.h>

#include "base/json.h"
#include "tools/compare/step_log.h"

struct compared {
  const char *folder;
  json_t *result;
  struct step_log log;
};

/* The run may be live, or have been killed. Free it either way. */
bool compared_read(struct compared *run, const char *folder, struct error *error);
void compared_free(struct compared *run);

json_t *comparison_build(const struct compared *a, const struct compared *b, double margin);

/* The `digests` of that. */
json_t *comparison_of_digests(const struct compared *a, const struct compared *b);

/* Made from the JSON alone. */
void comparison_show(FILE *out, const json_t *comparison);

#endif
