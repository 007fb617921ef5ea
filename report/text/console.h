/* What the user sees. Progress and errors go to standard error, and the result to standard output.
 *
 * Under the supervisor, rank 0 shows nothing itself: its streams are not the user's terminal. It
 * writes marked lines of JSON, and the supervisor's console shows them. */
#ifndef REPORT_TEXT_CONSOLE_H
#define REPORT_TEXT_CONSOLE_H

#include "report/export/log_lines.h"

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

struct console console_open(bool json, bool relayed);

void console_started(struct console *console, const char *folder);
void console_progress(struct console *console, const struct progress *progress);
void console_note(struct console *console, const char *text);
void console_warning(struct console *console, const char *text);
void console_json(const json_t *object);

/* These return the exit code. */
int console_error(struct console *console, const struct error *error);
int console_result(struct console *console, const json_t *result, const char *folder);

/* Ranks tell the supervisor these. Without one they do nothing. */
void console_alive(struct console *console, double next_within_s);
void console_training(struct console *console);
void console_lost(struct console *console, const char *why, const char *host, double silent_s);
void console_defect(struct console *console, const char *message);

/* What a supervisor has been told by one launch. */
struct relayed {
  struct path folder;   /* once its result.json is this launch's and its scenario.json is saved */
  struct error error;   /* a refusal or failure that another launch would not mend */
  struct error defect;  /* a broken invariant, which ends the run whatever else happened */
  double next_within_s; /* rank 0 promises another line by then; 0 until MPI is up */
  bool training;        /* the state is in place, and steps have begun */
  struct {
    char why[512]; /* "" unless the ranks have lost one of their number, and cannot go on */
    char host[72]; /* that rank's, if known */
    double silent_s;
  } lost;
};

/* Reads back a line that a relayed console wrote, and shows it if it is progress or a note. Returns
 * false if it is no such line. */
bool console_take_relayed(struct console *console, const char *line, struct relayed *relayed);

#endif
