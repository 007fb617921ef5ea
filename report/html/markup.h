/* Anyone's text, as text in HTML and SVG. */
#ifndef REPORT_HTML_MARKUP_H
#define REPORT_HTML_MARKUP_H

#include <stdio.h>

enum { MARKUP_TEXT_BYTES = 2048 };

/* Safe in an element or a quoted attribute. What XML cannot hold becomes '?', and text past
 * MARKUP_TEXT_BYTES an ellipsis. */
void markup_put_text(FILE *out, const char *text);

/* <tag>text</tag>. `opening` is the tag, with its attributes if it has any. */
void markup_put_element(FILE *out, const char *opening, const char *text);

#endif
