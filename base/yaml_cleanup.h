/* Cleans what editors and web pages leave in a YAML or JSON file, such as no-break spaces and //
 * comments, wherever the meaning is unambiguous. Lines keep their numbers, and values their
 * text. */
#pragma once

#include <stddef.h>

/* Cleans `bytes` of NUL-terminated text in place, and returns the new length. */
size_t yaml_cleanup_text(char *text, size_t bytes);
