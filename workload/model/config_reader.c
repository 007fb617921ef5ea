#include "workload/model/config_reader.h"

#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "base/units.h"

/* The value of the first of `keys` ("a|b|c") that is present and not null. */
static const struct node *find(const struct node *map, const char *keys, struct shown *key) {
  for (const char *at = keys; *at; at += *at == '|') {
    int length = (int)strcspn(at, "|");
    text_format(key->text, sizeof key->text, "%.*s", length, at);
    const struct node *node = node_get(map, key->text);
    if (node && node->kind != NODE_NULL)
      return node;
    at += length;
  }
  return NULL;
}

void config_complain(struct config_reader *reader, const struct node *node, const char *key,
                     const char *problem) {
  if (!reader->failed)
    error_set(reader->error, CODE_BAD_INPUT, "%s:%d: %s: %s", reader->name,
              (node ? node : reader->config)->line, key, problem);
  reader->failed = true;
}

void config_require(struct config_reader *reader, bool holds, const char *keys,
                    const char *problem) {
  struct shown key;
  const struct node *node = find(reader->config, keys, &key);
  if (!holds)
    config_complain(reader, node, key.text, problem);
}

double config_number(struct config_reader *reader, const struct node *map, const char *keys,
                     double fallback) {
  struct shown key;
  struct error problem;
  const struct node *node = find(map, keys, &key);
  double value = fallback;
  if (node && !(parse_number(node->text, &value, &problem) &&
                (value > 0 || fail_input(&problem, "must be above 0"))))
    config_complain(reader, node, key.text, problem.message);
  return value;
}

uint64_t config_count(struct config_reader *reader, const char *keys, uint64_t fallback,
                      uint64_t least, uint64_t most) {
  struct shown key;
  struct error problem;
  const struct node *node = find(reader->config, keys, &key);
  uint64_t value = fallback;
  if (!node || (parse_count(node->text, &value, &problem) &&
                ((value >= least && value <= most) ||
                 fail_input(&problem, "must be from %" PRIu64 " to %" PRIu64, least, most))))
    return value;
  config_complain(reader, node, key.text, problem.message);
  return max_u64(fallback, 1);
}

uint64_t config_width(struct config_reader *reader, const char *keys, uint64_t fallback) {
  return config_count(reader, keys, fallback, 1, SHAPE_MAX_WIDTH);
}

uint64_t config_nullable(struct config_reader *reader, const char *key, uint64_t if_absent) {
  return config_count(reader, key, node_get(reader->config, key) ? 0 : if_absent, 0, UINT32_MAX);
}

bool config_flag(struct config_reader *reader, const char *keys, bool fallback) {
  struct shown key;
  struct error problem;
  const struct node *node = find(reader->config, keys, &key);
  bool value = fallback;
  if (node && !parse_switch(node->text, &value, &problem))
    config_complain(reader, node, key.text, "must be true or false");
  return value;
}

const char *config_word(const struct node *map, const char *keys, const char *fallback) {
  struct shown key;
  const struct node *node = find(map, keys, &key);
  return node ? node->text : fallback;
}

bool config_is_set(const struct node *node) {
  return node && (node->count > 0 || (node->text[0] && strcmp(node->text, "false") != 0));
}
