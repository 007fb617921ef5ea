#include "base/json.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

json_t *json_count(uint64_t count) {
  return json_integer((json_int_t)count);
}

json_t *json_figure(double value) {
  return isfinite(value) ? json_real(value) : json_null();
}

json_t *json_text(const char *text) {
  if (!text || !text[0])
    return json_null();
  json_t *value = json_string(text);
  char *copy = value ? NULL : strdup(text);
  if (copy) {
    text_make_printable(copy);
    value = json_string(copy);
    free(copy);
  }
  return value;
}

json_t *json_hex(uint64_t value) {
  return json_sprintf("%016" PRIx64, value);
}

json_t *json_at(const json_t *root, const char *path) {
  for (const char *dot = strchr(path, '.'); dot; dot = strchr(path, '.')) {
    root = json_object_getn(root, path, (size_t)(dot - path));
    path = dot + 1;
  }
  return json_object_get(root, path);
}

double json_figure_at(const json_t *root, const char *path) {
  const json_t *value = json_at(root, path);
  return json_is_number(value) ? json_number_value(value) : NAN;
}

uint64_t json_count_at(const json_t *root, const char *path) {
  return (uint64_t)json_integer_value(json_at(root, path));
}

const char *json_text_at(const json_t *root, const char *path) {
  const char *text = json_string_value(json_at(root, path));
  return text ? text : "";
}

void json_put(json_t *root, const char *path, json_t *value) {
  for (const char *dot = strchr(path, '.'); dot; dot = strchr(path, '.')) {
    size_t length = (size_t)(dot - path);
    if (!json_object_getn(root, path, length))
      json_object_setn_new(root, path, length, json_object());
    root = json_object_getn(root, path, length);
    path = dot + 1;
  }
  json_object_set_new(root, path, value);
}

bool json_write_line(int fd, const char *name, const json_t *value, size_t flags,
                     struct error *error) {
  char *text = json_dumps(value, JSON_STYLE | flags);
  if (!text)
    return fail_memory(error);
  size_t length = strlen(text);
  text[length] = '\n'; /* in the terminator's place, so that the line is a single write */
  bool ok = file_write(fd, name, text, length + 1, error);
  free(text);
  return ok;
}

bool json_publish(const char *name, const json_t *value, struct error *error) {
  struct file_draft draft;
  return file_draft_open(&draft, name, error) &&
         file_draft_publish(&draft, json_write_line(draft.fd, name, value, JSON_INDENT(2), error),
                            error);
}

bool json_log_open(struct json_log *log, const char *name, struct error *error) {
  *log = (struct json_log){.name = path_join("", name)};
  log->fd = open(name, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  log->opened = log->fd >= 0;
  return log->opened || fail_system(error, "cannot write %s: %s", name, strerror(errno));
}

void json_log_append(struct json_log *log, json_t *line) {
  if (log->opened && log->error.code == CODE_OK)
    json_write_line(log->fd, log->name.text, line, 0, &log->error);
  json_decref(line);
}

void json_log_close(struct json_log *log) {
  if (log->opened && close(log->fd) != 0 && log->error.code == CODE_OK)
    error_set(&log->error, CODE_SYSTEM, "cannot write %s: %s", log->name.text, strerror(errno));
  log->opened = false;
}
