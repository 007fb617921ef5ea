#include "report/export/trials_migrate.h"

#include <string.h>

/* Only version 0.1 wrote lines with no class. */
static bool list_if_outdated(void *numbers, json_t *line, struct error *error) {
  const char *effect = json_text_at(line, "effect");
  bool judged_by_loss = strcmp(effect, "within_tolerance") == 0 || strcmp(effect, "degraded") == 0;
  (void)error;
  if (judged_by_loss && !json_at(line, "class"))
    json_array_append(numbers, json_at(line, "trial"));
  return true;
}

bool trials_list_outdated(const struct json_log *log, json_t *numbers, struct error *error) {
  return json_log_read(log->name.text, 0, list_if_outdated, numbers, error);
}

struct rewrite {
  struct file_draft draft;
  const json_t *replacements;
  size_t next;
};

static bool write_line(void *context, json_t *line, struct error *error) {
  struct rewrite *rewrite = context;
  const json_t *replacement = json_array_get(rewrite->replacements, rewrite->next);
  bool replaced = json_equal(json_at(replacement, "trial"), json_at(line, "trial"));
  rewrite->next += replaced;
  return json_write_line(rewrite->draft.fd, rewrite->draft.name.text, replaced ? replacement : line,
                         0, error);
}

bool trials_replace_lines(struct trials *trials, struct json_log *log, const json_t *lines,
                          struct error *error) {
  struct path name = log->name;
  struct rewrite rewrite = {.replacements = lines};
  if (json_array_size(lines) == 0)
    return true;
  if (!file_draft_open(&rewrite.draft, name.text, error))
    return false;
  bool written = json_log_read(name.text, 0, write_line, &rewrite, error);
  if (!file_draft_publish(&rewrite.draft, written, error))
    return false;
  json_log_close(log);
  trials_free(trials);
  return json_log_open(log, name.text, error) && trials_resume(trials, log, error);
}
