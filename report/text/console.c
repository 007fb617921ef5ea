#include "report/text/console.h"

#include <math.h>
#include <unistd.h>

#include "base/text.h"
#include "report/text/summary.h"

struct console console_open(bool json, bool relayed) {
  return (struct console){
      .json = json, .relayed = relayed, .terminal = isatty(STDERR_FILENO), .shown_s = -INFINITY};
}

bool console_relay(const struct console *console, struct rank_message message) {
  if (console->relayed)
    rank_message_send(&message);
  return console->relayed;
}

void console_alive(struct console *console, double next_within_s) {
  console_relay(console,
                (struct rank_message){.kind = RANK_MESSAGE_ALIVE, .seconds = next_within_s});
}

void console_started(struct console *console, const char *folder) {
  console_relay(console, (struct rank_message){.kind = RANK_MESSAGE_STARTED, .text = folder});
}

static void clear_line(struct console *console) {
  if (console->line_open)
    fputs("\r\033[K", stderr);
  console->line_open = false;
}

void console_status_line(struct console *console, const char *text) {
  fprintf(stderr, "\r%s\033[K", text);
  console->line_open = true;
}

void console_note(struct console *console, const char *text) {
  clear_line(console);
  if (!console_relay(console, (struct rank_message){.kind = RANK_MESSAGE_NOTE, .text = text}))
    fprintf(stderr, "%s\n", text);
}

void console_notef(struct console *console, const char *format, ...) {
  char text[PATH_MAX + 256];
  TEXT_FORMAT_VARARGS(text, format);
  text_make_printable(text);
  console_note(console, text);
}

void console_warning(struct console *console, const char *text) {
  console_notef(console, "trainmem: warning: %s", text);
}

void console_json(const json_t *object) {
  json_dumpf(object, stdout, JSON_STYLE | JSON_INDENT(2));
  fputc('\n', stdout);
}

void console_progress(struct console *console, const struct progress *progress) {
  /* A log gets fewer lines as the run goes on, down to one a minute. */
  bool live = console->terminal || console->relayed;
  double interval_s = live ? 0.1 : fmin(60, fmax(1, progress->elapsed_s / 20));
  if (progress->elapsed_s - console->shown_s < interval_s && progress->step != progress->steps)
    return;
  console->shown_s = progress->elapsed_s;
  if (console_relay(console,
                    (struct rank_message){.kind = RANK_MESSAGE_PROGRESS, .progress = *progress}))
    return;
  char text[160];
  progress_format(text, sizeof text, progress);
  if (console->terminal)
    console_status_line(console, text);
  else
    console_note(console, text);
}

int console_error(struct console *console, const struct error *error) {
  if (console_relay(console, (struct rank_message){.kind = RANK_MESSAGE_ERROR,
                                                   .text = error->message,
                                                   .code = error->code}))
    return error->code;
  clear_line(console);
  fprintf(stderr, "trainmem: %s\n", error->message);
  if (console->json) {
    json_t *object = json_object();
    result_set_failure(object, error);
    console_json(object);
    json_decref(object);
  }
  return error->code;
}

int console_result(struct console *console, const json_t *result, const char *folder) {
  if (console->relayed) /* the supervisor reads result.json */
    return CODE_OK;
  clear_line(console);
  if (json_text_at(result, "error")[0])
    fprintf(stderr, "trainmem: %s\n", json_text_at(result, "error"));
  if (console->json)
    console_json(result);
  else if (result_is_sweep(result))
    summary_of_sweep(stdout, result, folder);
  else if (result_is_campaign(result))
    summary_of_campaign(stdout, result, folder);
  else
    summary_of_result(stdout, result, folder);
  fflush(stdout);
  return result_exit_code(result);
}
