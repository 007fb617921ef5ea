/* Logs that give each entry as named fields: journalctl's json, export and verbose modes, and
 * `dmesg --json`. Their entries are rewritten as the lines of a syslog. */
#ifndef FAULT_INJECT_LOG_JOURNAL_H
#define FAULT_INJECT_LOG_JOURNAL_H

#include "base/text_lines.h"

enum journal_field { JOURNAL_TIME, JOURNAL_HOST, JOURNAL_MESSAGE, JOURNAL_FIELDS };
enum { JOURNAL_VALUE_BYTES = 2048 };

/* Start with `visit` and `context` set, and the rest zero. */
struct log_journal {
  text_line_visitor *visit;
  void *context;
  char values[JOURNAL_FIELDS][JOURNAL_VALUE_BYTES]; /* of the entry that is being read */
  uint64_t message_line;
};

/* Takes the next line of the file. Lines of any other kind of log are passed on as they are. */
bool log_journal_take(struct log_journal *journal, char *line, uint64_t number,
                      struct error *error);

/* Passes on the entry that is being read. Call it at the end of the file. */
bool log_journal_flush(struct log_journal *journal, struct error *error);

#endif
