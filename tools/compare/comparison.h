/* The `trainmem compare` command: whether run B is slower than run A, whether their digests agree,
 * and how their scenarios, machines and results differ. */
#pragma once

#include <stdio.h>

#include "base/json_util.h"

/* Compares the runs in two folders. Either run may be live, or have been killed. B counts as slower
 * only if it is so by more than `margin`, a fraction, beyond noise. */
bool comparison_build(const char *folder_a, const char *folder_b, double margin,
                      json_t **comparison, struct error *error);

/* Prints the terminal summary, which is made from the JSON alone. */
void comparison_show(FILE *out, const json_t *comparison);
