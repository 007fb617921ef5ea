/* Escapes untrusted text for HTML and SVG. */
#pragma once

#include <stdio.h>

#include "base/text.h"

enum { ESCAPE_TEXT_BYTES = 2048 };

/* Writes text that is safe in an element or a quoted attribute. Characters that XML cannot hold
 * become '?', and text past ESCAPE_TEXT_BYTES becomes an ellipsis. */
void escape_put_text(FILE *out, const char *text);

/* Writes `markup`, with each %s replaced by its argument, escaped. No other conversion works. */
void escape_put_markup(FILE *out, const char *markup, ...) PRINTF_LIKE(2);
