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
json_t *json_total(long double total); /* a count, or past 2^63 a figure */
uint64_t json_hash(const json_t *value);

/* Follows "a.b.c" through objects. All but the first give NaN, 0 or "" for what is missing. */
json_t *json_at(const json_t *root, const char *path);
double json_figure_at(const json_t *root, const char *path);
uint64_t json_count_at(const json_t *root, const char *path);
const char *json_text_at(const json_t *root, const char *path);
uint64_t json_hex_at(const json_t *root, const char *path);

/* Sets "a.b.c", making the objects on the way. Takes the reference to `value`. */
void json_put(json_t *root, const char *path, json_t *value);

/* Replaces a file atomically. With `hasty` it is not synced. */
bool json_publish(const char *name, const json_t *value, bool hasty, struct error *error);

/* A sealed object carries a checksum of the rest of itself, and a format version. Reading fails
 * with CODE_BAD_INPUT if it is whole but of a later version, with CODE_CORRUPT if it is missing or
 * damaged, and with CODE_SYSTEM if it may be neither.  */

bool json_write_sealed(const char *name, const json_t *value, int version, bool hasty,
                       struct error *error);
bool json_read_sealed(const char *name, int version, json_t **value, struct error *error);

/* A file of one JSON object a line. Each line reaches the kernel before the call returns, so it
 * outlives the process. The first failure is kept in `error`, and later lines are dropped. Opening
 * removes a last line that was cut short. */
struct json_log {
  struct path name;
  int fd;
  bool opened;
  uint64_t bytes;
  struct error error;
};
bool json_log_open(struct json_log *log, const char *name, struct error *error);
void json_log_append(struct json_log *log, json_t *line); /* takes the reference */
void json_log_close(struct json_log *log);

/* Calls `visit` with each whole line of a log from a byte on. A missing log has none. */
typedef bool json_visitor(void *context, json_t *line, struct error *error);
bool json_log_read(const char *name, uint64_t offset, json_visitor *visit, void *context,
                   struct error *error);

bool json_write_line(int fd, const char *name, const json_t *value, size_t flags,
                     struct error *error);

#endif
