/* trainmem writes these lines itself and they are flat, so their fields are picked out in place. A
 * JSON parser would take several times as long over a run of millions of steps. */
#include "tools/compare/step_log.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/array.h"
#include "base/files.h"
#include "base/text.h"

enum { DIGEST_DIGITS = 16 };

struct reader {
  struct step_log *log;
  double launch; /* of the line before */
  bool out_of_order;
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

static bool take_line(void *context, char *line, struct error *error) {
  struct reader *reader = context;
  struct step_log *log = reader->log;
  const char *digest = field(line, "\"digest\":");
  double launch = number_at(line, "\"launch\":", 1, 1e15);
  struct logged_step step = {.step = (uint64_t)number_at(line, "\"step\":", 1, 1e15),
                             .seconds = (float)number_at(line, "\"seconds\":", 1e-12, 1e12),
                             .useful_bytes = (float)number_at(line, "\"useful_bytes\":", 1, 1e20),
                             .line = (uint32_t)log->count,
                             .has_digest = digest[0] == '"' &&
                                           strspn(digest + 1, "0123456789abcdef") == DIGEST_DIGITS,
                             .opens_launch = log->count == 0 || launch != reader->launch};
  if (line[0] != '{' || !text_ends_with(line, "}\n") || step.step == 0) {
    log->damaged_lines += text_ends_with(line, "\n");
    return true;
  }
  struct logged_step *steps = array_grow(log->steps, log->count, sizeof *steps);
  if (!steps)
    return fail_memory(error);
  step.digest = step.has_digest ? strtoull(digest + 1, NULL, 16) : 0;
  reader->out_of_order |= log->count > 0 && step.step <= steps[log->count - 1].step;
  reader->launch = launch;
  log->steps = steps;
  steps[log->count++] = step;
  return true;
}

static int by_step_then_line(const void *first, const void *second) {
  const struct logged_step *a = first;
  const struct logged_step *b = second;
  if (a->step != b->step)
    return a->step < b->step ? -1 : 1;
  return (a->line > b->line) - (a->line < b->line);
}

static void keep_last_lines(struct step_log *log) {
  size_t kept = 0;
  qsort(log->steps, log->count, sizeof *log->steps, by_step_then_line);
  for (size_t i = 0; i < log->count; i++)
    if (i + 1 == log->count || log->steps[i + 1].step != log->steps[i].step)
      log->steps[kept++] = log->steps[i];
  log->count = kept;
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
  bool ok = file_each_line(file, take_line, &reader, error);
  if (ok && reader.out_of_order)
    keep_last_lines(log);
  return ok;
}

void step_log_free(struct step_log *log) {
  free(log->steps);
  *log = (struct step_log){0};
}
