#include "report/html/time_series.h"

#include <math.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/text.h"
#include "fault/inject/journal.h"
#include "report/export/result.h"
#include "report/folder/file_names.h"

enum { WINDOW_BYTES = 65536 };

struct step_line {
  uint64_t step; /* 0 for none */
  double t_s, seconds, bytes, loss;
  double memtest_s; /* since the step before */
  uint64_t launch;
};

/* The step log is read backwards. A step was rolled back if a later line has the same or a lower
 * step number, so reading in that order takes no memory to tell. */
struct step_reader {
  struct time_series *log;
  uint64_t kept_below;    /* steps from this one on were rolled back */
  struct step_line later; /* held until the line before it, which says when it began, is read */
};

static void add_step(struct step_reader *reader, const struct step_line *before) {
  struct time_series *log = reader->log;
  const struct step_line *line = &reader->later;
  bool follows = line->step <= before->step + 1 && before->t_s < line->t_s;
  double began = fmax(0, line->t_s - line->seconds);
  bool outage = follows && before->step && line->launch != before->launch && began > before->t_s;
  double from = follows && !outage ? before->t_s : began;
  double memtest_s = follows && !outage && line->memtest_s < line->t_s - from ? line->memtest_s : 0;
  double gbps = line->bytes / 1e9 / (line->t_s - from - memtest_s);
  bool kept = line->step < reader->kept_below;
  log->last_s = fmax(log->last_s, line->t_s);
  if (outage)
    downsample_add(&log->useful, before->t_s, began, 0);
  downsample_add(&log->useful, from, line->t_s, kept ? gbps : 0);
  if (!kept) {
    downsample_add(&log->rolled_back, from, line->t_s, gbps);
    return;
  }
  reader->kept_below = line->step;
  log->last_step = max_u64(log->last_step, line->step);
  log->kept_steps++;
  log->memtest_s += memtest_s;
  log->kept_bytes += line->bytes;
  log->steps_without_loss += isnan(line->loss) != 0;
  downsample_add(&log->loss, (double)line->step, (double)line->step, line->loss);
}

static void read_step(struct step_reader *reader, const char *text, size_t bytes) {
  json_t *object = json_loadb(text, bytes, 0, NULL);
  struct step_line line = {.step = json_count_at(object, "step"),
                           .t_s = json_figure_at(object, "t_s"),
                           .seconds = json_figure_at(object, "seconds"),
                           .bytes = json_figure_at(object, "useful_bytes"),
                           .loss = json_figure_at(object, "loss"),
                           .memtest_s = json_figure_at(object, "memtest_s"),
                           .launch = json_count_at(object, "launch")};
  json_decref(object);
  if (!(line.step > 0 && line.step < INT64_MAX && line.t_s >= 0 && line.seconds >= 0 &&
        line.bytes >= 0)) {
    reader->log->damaged_steps++;
    return;
  }
  if (reader->later.step)
    add_step(reader, &line);
  reader->later = line;
}

/* Reads the complete lines in a window of the file, last first. Returns how many bytes at its start
 * belong to a line that began earlier. `first` says that the window starts the file. */
static size_t read_window(struct step_reader *reader, const char *window, size_t bytes,
                          bool first) {
  const char *end = memrchr(window, '\n', bytes);
  for (const char *start = NULL; end; end = start) {
    start = memrchr(window, '\n', (size_t)(end - window));
    if (!start && !first && (size_t)(end + 1 - window) < bytes)
      return (size_t)(end + 1 - window);
    const char *text = start ? start + 1 : window;
    read_step(reader, text, (size_t)(end - text));
  }
  return 0;
}

static bool read_steps(struct time_series *log, const char *name, const json_t *result,
                       struct error *error) {
  /* A run may end after a rollback, before it has logged another step. */
  bool ended = !result_is_running(result) && json_is_integer(json_at(result, "steps_completed"));
  struct step_reader reader = {
      log, ended ? json_count_at(result, "steps_completed") + 1 : UINT64_MAX, {0}};
  char window[WINDOW_BYTES];
  int fd = -1;
  uint64_t end = 0;
  if (!path_exists(name))
    return true;
  bool ok = file_open(name, &fd, &end, error);
  while (ok && end > 0) {
    size_t bytes = min_u64(end, sizeof window);
    end -= bytes;
    ok = file_read_at(fd, name, end, window, bytes, error);
    if (ok)
      end += read_window(&reader, window, bytes, end == 0);
  }
  if (reader.later.step)
    add_step(&reader, &(struct step_line){0});
  if (fd >= 0)
    close(fd);
  return ok;
}

static void mark(struct downsample *marks, double t_s) {
  if (t_s >= 0)
    downsample_add(marks, t_s, t_s, 0);
}

static bool read_event(void *context, json_t *line, struct error *error) {
  static const char *const routine[] = {"restart", "checkpoint", "resume", NULL};
  struct time_series *log = context;
  const char *event = json_text_at(line, "event");
  int rung = text_find(rung_names, json_text_at(line, "rung"));
  double t_s = json_figure_at(line, "t_s");
  (void)error;
  if (rung >= 0 && strcmp(event, "repair") == 0)
    mark(&log->repairs[rung], t_s);
  else if (json_is_true(json_at(line, "unexpected")) || strcmp(event, "hardware") == 0)
    mark(&log->incidents[INCIDENT_UNEXPECTED], t_s);
  else if (json_at(line, "lost"))
    mark(&log->incidents[INCIDENT_RANK_LOST], t_s);
  else if (strcmp(event, "alarm") == 0)
    mark(&log->incidents[INCIDENT_ALARM], t_s);
  else if (text_find(routine, event) >= 0)
    mark(&log->incidents[INCIDENT_RESTART + text_find(routine, event)], t_s);
  else if (strcmp(event, "suppressed") == 0)
    log->suppressed_events += fmax(0, json_figure_at(line, "count"));
  return true;
}

static bool read_fault(void *context, json_t *line, struct error *error) {
  struct time_series *log = context;
  int kind = text_find(fault_kind_names, json_text_at(line, "kind"));
  int outcome = text_find(outcome_names, json_text_at(line, "outcome"));
  int fault_class = text_find(fault_class_names, json_text_at(line, "class"));
  (void)error;
  if (kind < 0 || outcome < 0)
    return true;
  log->fault_count++;
  log->outcomes[outcome]++;
  if (fault_class >= 0)
    log->classes[fault_class]++;
  mark(&log->faults[kind], json_figure_at(line, "t_struck_s"));
  if (outcome == OUTCOME_SILENT)
    mark(&log->incidents[INCIDENT_SILENT], json_figure_at(line, "t_struck_s"));
  return true;
}

bool time_series_read(struct time_series *log, const char *folder, json_t *result,
                      struct error *error) {
  struct path merged = path_join(folder, FAULTS_FILE);
  if (!read_steps(log, path_join(folder, STEPS_FILE).text, result, error) ||
      !json_log_read(path_join(folder, EVENTS_FILE).text, 0, read_event, log, error))
    return false;
  if (result_is_running(result) && log->kept_steps > 0) {
    json_put(result, "steps_completed", json_count(log->last_step));
    json_put(result, "wall_s", json_figure(log->last_s));
    json_put(result, "bandwidth.sustained_gbps",
             json_figure(log->kept_bytes / 1e9 / (log->last_s - log->memtest_s)));
  }
  if (path_exists(merged.text))
    return json_log_read(merged.text, 0, read_fault, log, error);
  bool ok = journal_each_fault(path_join(folder, JOURNAL_FOLDER).text, read_fault, log, error);
  log->provisional = log->fault_count > 0;
  if (log->provisional) {
    json_put(result, "faults.planned", json_count(log->fault_count));
    json_put(result, "faults.open", json_count(0));
    json_put(result, "faults.classes",
             result_named_counts(fault_class_names, log->classes, CLASS_COUNT));
    json_put(result, "faults.outcomes",
             result_named_counts(outcome_names, log->outcomes, OUTCOME_COUNT));
  }
  return ok;
}
