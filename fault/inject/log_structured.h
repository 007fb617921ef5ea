/* Logs that give each entry as named fields: journalctl's json, export and verbose modes, and
 * `dmesg --json`. Their entries are rewritten as the lines of a syslog. */
#ifndef FAULT_INJECT_LOG_STRUCTURED_H
#define FAULT_INJECT_LOG_STRUCTURED_H

#include "base/text_lines.h"

enum entry_field { ENTRY_TIME, ENTRY_HOST, ENTRY_MESSAGE, ENTRY_FIELDS };
enum { ENTRY_VALUE_BYTES = 2048 };

/* Start with `visit` and `context` set, and the rest zero. */
struct log_structured {
  text_line_visitor *visit;
  void *context;
  char values[ENTRY_FIELDS][ENTRY_VALUE_BYTES]; /* of the entry that is being read */
  uint64_t message_line;
};

/* Takes the next line of the file. Lines of any other kind of log are passed on as they are. */
bool log_structured_take(struct log_structured *log, char *line, uint64_t number,
                         struct error *error);

/* Passes on the entry that is being read. Call it at the end of the file. */
bool log_structured_flush(struct log_structured *log, struct error *error);

#endif
