/* Reads the lines of a text file however a user saved it: in UTF-8, or in UTF-16 with a byte-order
 * mark, and with LF, CRLF or CR line endings. The file is streamed, so it may be of any size, or a
 * pipe. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* `line` is UTF-8 without its ending, and the visitor may change it. `number` counts from 1. */
typedef bool text_line_visitor(void *context, char *line, uint64_t number, struct error *error);

/* Calls `visit` with each line until it returns false; the visitor's error then gets "NAME:LINE: "
 * in front. A crash leaves runs of NUL bytes in a log. The text on each side of such a run is
 * visited separately, under the same line number. Compressed files and databases are refused with a
 * message that names their format. */
bool text_lines_read(const char *name, text_line_visitor *visit, void *context,
                     struct error *error);
