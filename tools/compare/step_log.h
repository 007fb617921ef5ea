/* Reads the step times and digests that a comparison needs from steps.jsonl. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct logged_step {
  uint64_t step, digest;
  float seconds, useful_bytes;
  bool has_digest;
  bool opens_launch; /* it is the first step after the ranks started */
};

struct step_log {
  struct logged_step *steps; /* in step order; a step that was redone is from its last line */
  size_t count;
  uint64_t damaged_lines; /* not counting a last line that is still being written */
};

/* A missing file has no steps. Free the log even if this fails. */
bool step_log_read(struct step_log *log, const char *file, struct error *error);
void step_log_free(struct step_log *log);
