#include "report/text/console.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "report/export/result.h"
#include "report/text/summary.h"
#include "report/text/summary_sweep.h"

struct console console_open(bool json, bool relayed) {
  return (struct console){
      .json = json, .relayed = relayed, .terminal = isatty(STDERR_FILENO), .shown_s = -INFINITY};
}

static void relay(json_t *message) {
  fputs(CONSOLE_MARK, stdout);
  json_dumpf(message, stdout, JSON_STYLE);
  fputc('\n', stdout);
  fflush(stdout);
  json_decref(message);
}

static void clear_line(struct console *console) {
  if (console->line_open)
    fputs("\r\033[K", stderr);
  console->line_open = false;
}

void console_note(struct console *console, const char *text) {
  clear_line(console);
  if (console->relayed)
    relay(json_pack("{so}", "note", json_text(text)));
  else
    fprintf(stderr, "%s\n", text);
}

void console_warning(struct console *console, const char *text) {
  char line[1500];
  text_format(line, sizeof line, "trainmem: warning: %s", text);
  text_make_printable(line);
  console_note(console, line);
}

void console_alive(struct console *console, double next_within_s) {
  if (console->relayed)
    relay(json_pack("{sf}", "alive", next_within_s));
}

void console_training(struct console *console) {
  if (console->relayed)
    relay(json_pack("{sb}", "training", true));
}

void console_lost(struct console *console, const char *why, const char *host, double silent_s) {
  if (console->relayed)
    relay(json_pack("{so so sf}", "lost", json_text(why), "host", json_text(host), "silent_s",
                    silent_s));
}

void console_defect(struct console *console, const char *message) {
  if (console->relayed)
    relay(json_pack("{so}", "defect", json_text(message)));
}

void console_json(const json_t *object) {
  json_dumpf(object, stdout, JSON_STYLE | JSON_INDENT(2));
  fputc('\n', stdout);
}

void console_started(struct console *console, const char *folder) {
  /* A path need not be UTF-8, so it goes as plain bytes. */
  json_t *bytes = json_array();
  for (const char *at = folder; *at; at++)
    json_array_append_new(bytes, json_integer((unsigned char)*at));
  json_t *message = json_pack("{so}", "folder", bytes);
  if (console->relayed)
    relay(message);
  else
    json_decref(message);
}

void console_progress(struct console *console, const struct progress *progress) {
  /* A log gets fewer lines as the run goes on, down to one a minute. */
  bool live = console->terminal || console->relayed;
  double interval_s = live ? 0.1 : fmin(60, fmax(1, progress->elapsed_s / 20));
  if (progress->elapsed_s - console->shown_s < interval_s && progress->step != progress->steps)
    return;
  console->shown_s = progress->elapsed_s;
  char text[160];
  progress_format(text, sizeof text, progress);
  if (console->relayed) {
    relay(json_pack("{so so so so so so so sb}", "step", json_count(progress->step), "steps",
                    json_count(progress->steps), "loss", json_figure(progress->loss), "gbps",
                    json_figure(progress->gbps), "faults", json_count(progress->faults),
                    "elapsed_s", json_figure(progress->elapsed_s), "left_s",
                    json_figure(progress->left_s), "trials", progress->trials));
  } else if (console->terminal) {
    fprintf(stderr, "\r%s\033[K", text);
    console->line_open = true;
  } else {
    console_note(console, text);
  }
}

int console_error(struct console *console, const struct error *error) {
  json_t *object = json_object();
  result_set_failure(object, error);
  if (console->relayed) {
    relay(object);
    return error->code;
  }
  clear_line(console);
  fprintf(stderr, "trainmem: %s\n", error->message);
  if (console->json)
    console_json(object);
  json_decref(object);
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
    sweep_summary(stdout, result, folder);
  else if (result_is_campaign(result))
    summary_of_campaign(stdout, result, folder);
  else
    summary_of_result(stdout, result, folder);
  fflush(stdout);
  return result_exit_code(result);
}

bool console_take_relayed(struct console *console, const char *line, struct relayed *relayed) {
  const char *mark = strstr(line, CONSOLE_MARK); /* mpirun may have put a tag in front */
  json_t *message =
      mark ? json_loads(mark + strlen(CONSOLE_MARK), JSON_DISABLE_EOF_CHECK, NULL) : NULL;
  if (!message)
    return false;
  const json_t *bytes = json_at(message, "folder");
  for (size_t i = 0; i < json_array_size(bytes) && i + 1 < sizeof relayed->folder.text; i++)
    relayed->folder.text[i] = (char)json_integer_value(json_array_get(bytes, i));
  if (json_at(message, "error"))
    error_set(&relayed->error, result_exit_code(message), "%s", json_text_at(message, "error"));
  if (json_at(message, "defect") && relayed->defect.code == CODE_OK)
    error_set(&relayed->defect, CODE_SYSTEM, "%s", json_text_at(message, "defect"));
  if (json_at(message, "note"))
    console_note(console, json_text_at(message, "note"));
  if (json_at(message, "alive"))
    relayed->next_within_s = json_figure_at(message, "alive");
  relayed->training |= json_at(message, "training") != NULL;
  if (json_at(message, "lost") && !relayed->lost.why[0]) { /* later ones are its echoes */
    text_format(relayed->lost.why, sizeof relayed->lost.why, "%s", json_text_at(message, "lost"));
    text_format(relayed->lost.host, sizeof relayed->lost.host, "%s", json_text_at(message, "host"));
    relayed->lost.silent_s = json_figure_at(message, "silent_s");
  }
  if (json_at(message, "step"))
    console_progress(
        console, &(struct progress){
                     json_count_at(message, "step"), json_count_at(message, "steps"),
                     json_figure_at(message, "loss"), json_figure_at(message, "gbps"),
                     json_count_at(message, "faults"), json_figure_at(message, "elapsed_s"),
                     json_figure_at(message, "left_s"), json_is_true(json_at(message, "trials"))});
  json_decref(message);
  return true;
}
