/* Removes from a YAML or JSON file what editors and web pages leave in it, where that can mean only
 * one thing. Lines keep their numbers, and values keep their text. */
#ifndef BASE_YAML_CLEANUP_H
#define BASE_YAML_CLEANUP_H

#include <stddef.h>

/* Works in place on `bytes` of text that a NUL follows, and returns the new length. */
size_t document_tidy(char *text, size_t bytes);

#endif
