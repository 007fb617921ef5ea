/* Escapes untrusted text for HTML and SVG. */
#ifndef REPORT_HTML_ESCAPE_H
#define REPORT_HTML_ESCAPE_H

#include <stdio.h>

enum { ESCAPE_TEXT_BYTES = 2048 };

/* Writes text that is safe in an element or a quoted attribute. Characters that XML cannot hold
 * become '?', and text past ESCAPE_TEXT_BYTES becomes an ellipsis. */
void escape_put_text(FILE *out, const char *text);

/* Writes <tag>text</tag>. `opening` is the tag, with its attributes if it has any. */
void escape_put_element(FILE *out, const char *opening, const char *text);

#endif
