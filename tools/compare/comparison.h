/* The `trainmem compare` command: whether run B is slower than run A, whether their digests agree,
 * and how their scenarios, machines and results differ. */
#ifndef TOOLS_COMPARE_COMPARISON_H
#define TOOLS_COMPARE_COMPARISON_H

#include <stdio.h>

#include "base/json.h"
#include "tools/compare/step_log.h"

struct compared_run {
  const char *folder;
  json_t *result;
  struct step_log log;
};

/* Reads a run's folder. The run may be live, or have been killed. Free it even if this fails. */
bool compared_run_read(struct compared_run *run, const char *folder, struct error *error);
void compared_run_free(struct compared_run *run);

/* B counts as slower only if it is so by more than `margin`, a fraction, beyond noise. */
json_t *comparison_build(const struct compared_run *a, const struct compared_run *b, double margin);

/* Prints the terminal summary, which is made from the JSON alone. */
void comparison_show(FILE *out, const json_t *comparison);

#endif
