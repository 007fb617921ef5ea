/* Writing JSON through Jansson, and reading it back by dotted path. */
#ifndef BASE_JSON_H
#define BASE_JSON_H

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"
#include "base/files.h"

/* Fifteen digits give back every decimal that a user typed, without binary noise after it. */
#define JSON_STYLE JSON_REAL_PRECISION(15)

json_t *json_count(uint64_t count);
json_t *json_figure(double value);   /* null unless finite: unavailable is never 0 */
json_t *json_text(const char *text); /* null for NULL or ""; malformed UTF-8 is replaced */
json_t *json_hex(uint64_t value);

/* Follows "a.b.c" through objects. The last three give NaN, 0 and "" for what is missing. */
json_t *json_at(const json_t *root, const char *path);
double json_figure_at(const json_t *root, const char *path);
uint64_t json_count_at(const json_t *root, const char *path);
const char *json_text_at(const json_t *root, const char *path);

/* Sets "a.b.c", making the objects on the way. Takes the reference to `value`. */
void json_put(json_t *root, const char *path, json_t *value);

/* Replaces a file atomically. */
bool json_publish(const char *name, const json_t *value, struct error *error);

/* A file of one JSON object a line. Each line reaches the kernel before the call returns, so it
 * outlives the process. The first failure is kept in `error`, and later lines are dropped. */
struct json_log {
  struct path name;
  int fd;
  bool opened;
  struct error error;
};
bool json_log_open(struct json_log *log, const char *name, struct error *error);
void json_log_append(struct json_log *log, json_t *line); /* takes the reference */
void json_log_close(struct json_log *log);

bool json_write_line(int fd, const char *name, const json_t *value, size_t flags,
                     struct error *error);

#endif
