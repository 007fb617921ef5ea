/* What the user sees. Progress and errors go to standard error, and the result to standard output.
 *
 * Under the supervisor, rank 0 shows nothing itself: its streams are not the user's terminal. It
 * writes marked lines of JSON, and the supervisor's console shows them. */
#ifndef CLI_CONSOLE_H
#define CLI_CONSOLE_H

#include "cli/command.h"
#include "report/lines.h"

#define CONSOLE_MARK "@trainmem "

/* A signal this soon after the first is the same request: `timeout`, for one, sends each twice. */
#define SIGNAL_ECHO_NS (500 * NS_PER_MS)

struct console {
  bool json;
  bool relayed;
  bool terminal;
  bool line_open; /* a progress line is on the screen, without its newline */
  double shown_s; /* the elapsed time at the last progress */
};

struct console console_for(const struct arguments *arguments);

void console_started(struct console *console, const char *folder);
void console_progress(struct console *console, const struct progress *progress);
void console_note(struct console *console, const char *text);
void console_json(const json_t *object);

/* These return the exit code. */
int console_error(struct console *console, const struct error *error);
int console_result(struct console *console, const json_t *result, const char *folder);

/* Reads back a line that a relayed console wrote: `folder` or `error` gets what it holds, or it is
 * shown as progress. Returns false if it is no such line. */
bool console_take_relayed(struct console *console, const char *line, struct path *folder,
                          struct error *error);

#endif
