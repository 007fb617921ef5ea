#include "base/yaml_document.h"

#include <ctype.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <yaml.h>

#include "base/files.h"
#include "base/heap.h"
#include "base/numbers.h"
#include "base/text.h"
#include "base/yaml_cleanup.h"

struct reader {
  yaml_parser_t parser;
  yaml_event_t event;
  struct document *document;
  json_t *anchors; /* used as a hash table from name to node */
  size_t expanded_bytes;
  int line;
  struct error *error;
};

static bool read_node(struct reader *reader, int depth, struct node **out);

static bool advance(struct reader *reader) {
  yaml_parser_t *parser = &reader->parser;
  yaml_event_delete(&reader->event);
  bool ok = yaml_parser_parse(parser, &reader->event);
  reader->line = 1 + (int)(ok ? reader->event.start_mark.line : parser->problem_mark.line);
  if (ok)
    return true;
  if (parser->error == YAML_READER_ERROR && parser->problem_value == 0)
    return fail_input(reader->error, "a NUL at byte %zu: the file is damaged, or is not UTF-8 text",
                      parser->problem_offset);
  if (parser->error == YAML_READER_ERROR)
    return fail_input(reader->error, "not UTF-8 text (%s at byte %zu)", parser->problem,
                      parser->problem_offset);
  bool tab = parser->buffer.pointer && *parser->buffer.pointer == '\t';
  return fail_input(reader->error, "not valid YAML or JSON: %s%s%s%s",
                    parser->problem ? parser->problem : "out of memory", parser->context ? " " : "",
                    parser->context ? parser->context : "",
                    tab ? "; indent with spaces, not tabs" : "");
}

static struct node *new_node(struct reader *reader, enum node_kind kind, const char *text) {
  size_t length = strlen(text);
  struct node *node = heap_calloc(1, sizeof *node + length + 1);
  *node = (struct node){.kind = kind,
                        .line = reader->line,
                        .text = memcpy(node + 1, text, length + 1),
                        .expanded_bytes = length + 1,
                        .next_owned = reader->document->owned};
  reader->document->owned = node;
  return node;
}

static void append(struct node *parent, struct entry entry) {
  ARRAY_APPEND(parent->entries, parent->count, entry);
  parent->expanded_bytes += entry.value->expanded_bytes + (entry.key ? strlen(entry.key) : 0);
  if (entry.value->height >= parent->height)
    parent->height = entry.value->height + 1;
}

static bool read_scalar(struct reader *reader, struct node **out) {
  static const char *const nulls[] = {"", "~", "null", NULL};
  const char *text = (const char *)reader->event.data.scalar.value;
  if (strlen(text) != reader->event.data.scalar.length)
    return fail_input(reader->error, "a value holds a NUL character");
  bool null =
      reader->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE && text_find(nulls, text) >= 0;
  reader->expanded_bytes += strlen(text);
  *out = new_node(reader, null ? NODE_NULL : NODE_SCALAR, null ? "" : text);
  return true;
}

/* Applies YAML's "<<" key: copies the entries of `from`, a map or a list of maps, that `map` does
 * not set itself. */
static bool merge(struct reader *reader, struct node *map, json_t *keys, const struct node *from) {
  if (from->kind != NODE_LIST && from->kind != NODE_MAP)
    return fail_input(reader->error, "'<<' needs a map to merge");
  for (size_t i = 0; i < from->count; i++) {
    struct entry entry = from->entries[i];
    if (!entry.key) {
      if (!merge(reader, map, keys, entry.value))
        return false;
    } else if (!json_object_get(keys, entry.key)) {
      json_object_set_new_nocheck(keys, entry.key, json_integer(entry.line));
      append(map, entry);
    }
  }
  return true;
}

/* YAML accepts almost anything as an unquoted key. Unknown keys in a config.json are ignored, so a
 * key with a stray character in it would silently lose its value. */
static bool check_unquoted_key(struct reader *reader, const char *key) {
  static const struct {
    const char *text, *name;
  } strays[] = {{"\xc2\xa0", "a no-break space"},
                {"\xe2\x80\x8b", "a zero-width space"},
                {"\xe3\x80\x80", "an ideographic space"},
                {"\xef\xbb\xbf", "a byte order mark"},
                {"\xe2\x80\x9c", "a curly quote"},
                {"\xe2\x80\x9d", "a curly quote"},
                {"\xe2\x80\x98", "a curly quote"},
                {"\xe2\x80\x99", "a curly quote"},
                {"/*", "a /* comment"},
                {"\"", "a stray quote, or text before its opening quote"}};
  for (size_t i = 0; i < COUNT_OF(strays); i++)
    if (strstr(key, strays[i].text))
      return fail_input(reader->error, "the key '%.60s' has %s; type it again in plain ASCII", key,
                        strays[i].name);
  return true;
}

/* Between braces, YAML reads `"size": 32,000` as a size of 32 and a key 000 with no value. */
static bool check_has_value(struct reader *reader, struct entry entry) {
  bool omitted = reader->event.type == YAML_SCALAR_EVENT && reader->event.data.scalar.length == 0 &&
                 entry.value->kind == NODE_NULL;
  bool is_name = !isdigit((unsigned char)entry.key[0]) && !strpbrk(entry.key, " =:");
  if (!omitted || is_name)
    return true;
  reader->line = entry.line;
  return fail_input(reader->error,
                    "'%.60s' is not a key with a value; write `key: value`, and numbers with no "
                    "commas",
                    entry.key);
}

/* Reads a map's key, which is the current event, and goes on to the start of its value. `keys` maps
 * the keys so far to their lines. */
static bool read_key(struct reader *reader, int depth, json_t *keys, struct entry *entry) {
  struct node *key = NULL;
  if (!read_node(reader, depth, &key))
    return false;
  if (key->kind == NODE_LIST || key->kind == NODE_MAP)
    return fail_input(reader->error, "a key must be a name");
  bool unquoted = reader->event.type == YAML_SCALAR_EVENT &&
                  reader->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
  if (unquoted && !check_unquoted_key(reader, key->text))
    return false;
  const json_t *earlier = json_object_get(keys, key->text);
  if (earlier)
    return fail_input(reader->error, "'%.60s' is given twice (also on line %d); keep one",
                      key->text, (int)json_integer_value(earlier));
  entry->key = key->text;
  json_object_set_new_nocheck(keys, key->text, json_integer(entry->line));
  return advance(reader);
}

/* Reads the entries of a list or a map, up to its end. */
static bool read_entries(struct reader *reader, int depth, struct node *parent, json_t *keys) {
  const struct node *merged = NULL;
  while (advance(reader)) {
    struct entry entry = {.line = reader->line};
    struct node *value = NULL;
    yaml_event_type_t type = reader->event.type;
    if (type == YAML_MAPPING_END_EVENT || type == YAML_SEQUENCE_END_EVENT)
      return !merged || merge(reader, parent, keys, merged);
    if (parent->kind == NODE_MAP && !read_key(reader, depth, keys, &entry))
      return false;
    if (!read_node(reader, depth, &value))
      return false;
    entry.value = value;
    if (entry.key && !check_has_value(reader, entry))
      return false;
    if (entry.key && strcmp(entry.key, "<<") == 0)
      merged = value;
    else
      append(parent, entry);
  }
  return false;
}

static bool read_collection(struct reader *reader, int depth, struct node **out) {
  bool list = reader->event.type == YAML_SEQUENCE_START_EVENT;
  if (depth >= DOCUMENT_MAX_DEPTH)
    return fail_input(reader->error, "nested more than %d deep", DOCUMENT_MAX_DEPTH);
  *out = new_node(reader, list ? NODE_LIST : NODE_MAP, "");
  (*out)->height = 1;
  json_t *keys = json_object();
  bool ok = read_entries(reader, depth + 1, *out, keys);
  json_decref(keys);
  return ok;
}

/* An alias shares its anchor's node, but counts towards the limits as if it were written out. */
static bool read_alias(struct reader *reader, int depth, struct node **out) {
  const char *name = (const char *)reader->event.data.alias.anchor;
  const json_t *found = json_object_get(reader->anchors, name);
  if (!found)
    return fail_input(reader->error, "the alias *%.60s has no finished anchor before it", name);
  memcpy(out, json_string_value(found), sizeof(struct node *));
  reader->expanded_bytes += (*out)->expanded_bytes;
  if (reader->expanded_bytes > DOCUMENT_MAX_BYTES)
    return fail_input(reader->error, "aliases expand past the limit of 1MiB");
  if (depth + (*out)->height > DOCUMENT_MAX_DEPTH)
    return fail_input(reader->error, "aliases nest more than %d deep", DOCUMENT_MAX_DEPTH);
  return true;
}

static bool read_node(struct reader *reader, int depth, struct node **out) {
  const yaml_event_t *event = &reader->event;
  if (event->type == YAML_ALIAS_EVENT)
    return read_alias(reader, depth, out);
  const yaml_char_t *name = event->data.mapping_start.anchor;
  if (event->type == YAML_SCALAR_EVENT)
    name = event->data.scalar.anchor;
  else if (event->type == YAML_SEQUENCE_START_EVENT)
    name = event->data.sequence_start.anchor;
  char *anchor = name ? heap_check(strdup((const char *)name)) : NULL;
  bool ok = event->type == YAML_SCALAR_EVENT ? read_scalar(reader, out)
                                             : read_collection(reader, depth, out);
  if (ok && anchor)
    json_object_set_new(reader->anchors, anchor,
                        json_stringn_nocheck((const char *)out, sizeof(struct node *)));
  free(anchor);
  return ok;
}

static bool read_stream(struct reader *reader) {
  struct node *root = new_node(reader, NODE_NULL, "");
  while (advance(reader)) {
    struct node *node = NULL;
    reader->document->root = root;
    if (reader->event.type == YAML_STREAM_END_EVENT)
      return true;
    if (reader->event.type != YAML_DOCUMENT_START_EVENT)
      continue;
    if (!advance(reader) || !read_node(reader, 0, &node))
      return false;
    if (node->kind != NODE_NULL && root->kind != NODE_NULL) {
      reader->line = node->line;
      return fail_input(reader->error, "a second document begins here; a file holds one");
    }
    if (node->kind != NODE_NULL)
      root = node;
  }
  return false;
}

/* Returns the code of the \uXXXX escape that `text` starts with, or 0. */
static unsigned long escaped_code(const char *text) {
  char digits[5] = "";
  if (!text_starts_with(text, "\\u"))
    return 0;
  memcpy(digits, text + 2, strnlen(text + 2, 4));
  return strspn(digits, "0123456789abcdefABCDEF") == 4 ? strtoul(digits, NULL, 16) : 0;
}

/* JSON escapes a character beyond 16 bits as a surrogate pair, which YAML does not allow. This
 * rewrites each pair as one \U escape, and a lone half as the replacement character. It returns
 * the new length. */
static size_t join_surrogates(char *text, size_t bytes) {
  enum { ESCAPE = 6 };
  size_t length = 0;
  for (size_t at = 0; at < bytes;) {
    unsigned long high = escaped_code(text + at);
    if (high < 0xd800 || high > 0xdfff) {
      size_t copied = text_starts_with(text + at, "\\\\") ? 2 : 1;
      memmove(text + length, text + at, copied);
      length += copied;
      at += copied;
      continue;
    }
    unsigned long low = escaped_code(text + at + ESCAPE);
    bool paired = high < 0xdc00 && low >= 0xdc00 && low <= 0xdfff;
    char escape[16] = "\\uFFFD";
    if (paired)
      text_format(escape, sizeof escape, "\\U%08lX",
                  0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00));
    length = (size_t)((char *)mempcpy(text + length, escape, strlen(escape)) - text);
    at += paired ? 2 * ESCAPE : ESCAPE;
  }
  return length;
}

bool document_parse(struct document *document, const char *name, const char *text, size_t bytes,
                    struct error *error) {
  struct reader reader = {.document = document, .line = 1, .error = error};
  *document = (struct document){0};
  heap_check(yaml_parser_initialize(&reader.parser) ? &reader.parser : NULL);
  char *copy = memcpy(heap_calloc(bytes + 1, 1), text, bytes);
  bytes = join_surrogates(copy, bytes);
  yaml_parser_set_input_string(&reader.parser, (const unsigned char *)copy, bytes);
  reader.anchors = json_object();
  bool ok = read_stream(&reader);
  json_decref(reader.anchors);
  yaml_event_delete(&reader.event);
  yaml_parser_delete(&reader.parser);
  free(copy);
  return ok || (name && fail_within(error, "%s:%d: ", name, reader.line));
}

bool document_read(struct document *document, const char *file, struct error *error) {
  char *text = NULL;
  size_t bytes = 0;
  *document = (struct document){0};
  if (!file_read_all(file, DOCUMENT_MAX_BYTES, &text, &bytes, error))
    return false;
  bytes = yaml_cleanup_text(text, bytes);
  bool ok = document_parse(document, file, text, bytes, error);
  free(text);
  return ok;
}

void document_free(struct document *document) {
  while (document->owned) {
    struct node *node = document->owned;
    document->owned = node->next_owned;
    free(node->entries);
    free(node);
  }
  document->root = NULL;
}

const struct node *node_get(const struct node *map, const char *key) {
  for (size_t i = 0; map && map->kind == NODE_MAP && i < map->count; i++)
    if (strcmp(map->entries[i].key, key) == 0)
      return map->entries[i].value;
  return NULL;
}
