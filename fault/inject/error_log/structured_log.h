/* Rewrites logs whose entries are named fields as ordinary syslog lines. It reads journalctl's
 * json, export and verbose modes, and `dmesg --json`. */
#ifndef FAULT_INJECT_ERROR_LOG_STRUCTURED_LOG_H
#define FAULT_INJECT_ERROR_LOG_STRUCTURED_LOG_H

#include "base/text_lines.h"

enum entry_field { ENTRY_TIME, ENTRY_HOST, ENTRY_MESSAGE, ENTRY_FIELDS };
enum { ENTRY_VALUE_BYTES = 2048 };

/* Start with `visit` and `context` set, and the rest zero. */
struct structured_log {
  text_line_visitor *visit;
  void *context;
  char values[ENTRY_FIELDS][ENTRY_VALUE_BYTES]; /* of the entry that is being read */
  uint64_t message_line;
};

/* Adds the next line of the file. Lines of any other kind of log go to the visitor unchanged. */
bool structured_log_add_line(struct structured_log *log, char *line, uint64_t number,
                             struct error *error);

/* Gives the visitor the entry that is being read. Call this at the end of the file. */
bool structured_log_flush(struct structured_log *log, struct error *error);

#endif
