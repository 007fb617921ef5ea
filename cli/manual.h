/* The man page and bash's completion, which the build makes from the tables of commands and
 * options. */
#ifndef CLI_MANUAL_H
#define CLI_MANUAL_H

#include <stdio.h>

void manual_write_page(FILE *out);
void manual_write_completion(FILE *out);

#endif
