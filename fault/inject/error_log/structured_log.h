/* Rewrites logs whose entries are named fields as ordinary syslog lines. It reads journalctl's
 * json, export and verbose modes, and `dmesg --json`. */
#pragma once

#include "base/line_reader.h"

/* Like text_lines_read(), but removes colour codes, and gives `visit` one line for each entry. The
 * lines of any other kind of log reach it as they are. `*lines` is set to the file's count. */
bool structured_log_read(const char *name, text_line_visitor *visit, void *context, uint64_t *lines,
                         struct error *error);
