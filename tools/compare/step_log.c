/* trainmem writes these lines itself and they are flat, so their fields are picked out in place. A
 * JSON parser would take several times as long over a run of millions of steps. */
#include "tools/compare/step_log.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/files.h"
#include "base/heap.h"
#include "base/text.h"

enum { DIGEST_DIGITS = 16 };

struct reader {
  struct step_log *log;
  double launch; /* of the line before */
  size_t place;  /* where the line before was put */
};

static const char *field(const char *line, const char *key) {
  const char *at = strstr(line, key);
  return at ? at + strlen(key) + strspn(at + strlen(key), " ") : "";
}

/* The number after `key`, or 0 if it is missing or outside `least` to `most`. */
static double number_at(const char *line, const char *key, double least, double most) {
  char *end = NULL;
  double value = strtod(field(line, key), &end);
  return *end && strchr(",} ", *end) && value >= least && value <= most ? value : 0;
}

/* Puts a step in its place, over any earlier line for it. Except after a rollback a line follows
 * the one before, so the search starts from the last `place`. */
static void put_step(struct step_log *log, size_t *place, struct logged_step step) {
  while (*place > 0 && log->steps[*place - 1].step >= step.step)
    --*place;
  while (*place < log->count && log->steps[*place].step < step.step)
    ++*place;
  size_t later = log->count - *place;
  if (later == 0 || log->steps[*place].step != step.step) {
    ARRAY_APPEND(log->steps, log->count, step);
    memmove(&log->steps[*place + 1], &log->steps[*place], later * sizeof step);
  }
  log->steps[*place] = step;
}

static bool take_line(void *context, char *line, struct error *error) {
  (void)error;
  struct reader *reader = context;
  struct step_log *log = reader->log;
  const char *digest = field(line, "\"digest\":");
  double launch = number_at(line, "\"launch\":", 1, 1e15);
  struct logged_step step = {.step = (uint64_t)number_at(line, "\"step\":", 1, 1e15),
                             .seconds = (float)number_at(line, "\"seconds\":", 1e-12, 1e12),
                             .useful_bytes = (float)number_at(line, "\"useful_bytes\":", 1, 1e20),
                             .has_digest = digest[0] == '"' &&
                                           strspn(digest + 1, "0123456789abcdef") == DIGEST_DIGITS,
                             .opens_launch = log->count == 0 || launch != reader->launch};
  if (line[0] != '{' || !text_ends_with(line, "}\n") || step.step == 0) {
    log->damaged_lines += text_ends_with(line, "\n");
    return true;
  }
  step.digest = step.has_digest ? strtoull(digest + 1, NULL, 16) : 0;
  reader->launch = launch;
  put_step(log, &reader->place, step);
  return true;
}

bool step_log_read(struct step_log *log, const char *file, struct error *error) {
  struct reader reader = {.log = log};
  int fd = -1;
  uint64_t bytes = 0;
  *log = (struct step_log){0};
  if (!path_exists(file))
    return true;
  if (!file_open(file, &fd, &bytes, error)) /* this refuses a pipe, which might never end */
    return false;
  close(fd);
  return file_each_line(file, take_line, &reader, error);
}

void step_log_free(struct step_log *log) {
  free(log->steps);
  *log = (struct step_log){0};
}
