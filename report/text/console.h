/* What the user sees. Progress and errors go to standard error, and the result to standard output.
 *
 * Under a supervisor, a rank's streams are not the user's terminal. Its console is then "relayed":
 * it shows nothing, and sends rank messages for the supervisor's console to show. */
#pragma once

#include "report/export/rank_message.h"

struct console {
  bool json; /* results and errors are wanted as JSON */
  bool relayed;
  bool terminal;  /* standard error is a terminal */
  bool line_open; /* a progress line is on the screen, without its newline */
  double shown_s; /* the run's elapsed time when progress was last shown */
};

struct console console_open(bool json, bool relayed);

/* May be called at every step: it shows progress only as often as suits a terminal or a log. */
void console_progress(struct console *console, const struct progress *progress);

/* Shows a line on a terminal that the next output will overwrite. */
void console_status_line(struct console *console, const char *text);

void console_note(struct console *console, const char *text);
void console_notef(struct console *console, const char *format, ...) PRINTF_LIKE(2);
void console_warning(struct console *console, const char *text);
void console_json(const json_t *object);

/* These show a failure, or the result of a run, campaign or sweep, and return the exit code. */
int console_error(struct console *console, const struct error *error);
int console_result(struct console *console, const json_t *result, const char *folder);

/* Sends the supervisor a message if the console is relayed, and returns whether it is. */
bool console_relay(const struct console *console, struct rank_message message);

/* These relay the message of the same name. */
void console_alive(struct console *console, double next_within_s);
void console_started(struct console *console, const char *folder);
