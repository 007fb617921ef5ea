/* What a comparison needs of steps.jsonl, at 32 bytes a step. */
#ifndef TOOLS_COMPARE_STEP_LOG_H
#define TOOLS_COMPARE_STEP_LOG_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

struct logged_step {
  uint64_t step, digest;
  float seconds, useful_bytes;
  uint32_t line;
  bool has_digest;
  bool opens_launch;
};

struct step_log {
  struct logged_step *steps; /* ascending, each from its last line */
  size_t count;
  uint64_t damaged_lines; /* a last one that is still being written is not among them */
};

/* A missing file has no steps. Free the log either way. */
bool step_log_read(struct step_log *log, const char *file, struct error *error);
void step_log_free(struct step_log *log);

#endif
