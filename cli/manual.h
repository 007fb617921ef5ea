/* The man page and bash's completion, which the build makes from the tables of commands and
 * options. */
#ifndef CLI_MANUAL_H
#define CLI_MANUAL_H

#include <stdio.h>

#include "run/scenario/option.h"

struct key_description {
  char text[768];
};

/* Gives a key's help, its values and its default, as both the man page and --help show them. */
struct key_description manual_describe_key(const struct option *option);

void manual_write_page(FILE *out);
void manual_write_completion(FILE *out);

#endif
