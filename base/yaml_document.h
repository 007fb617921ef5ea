/* YAML and JSON as people write them, read into a tree that remembers line numbers.
 *
 * Scalars stay text, for the reader who knows their type to parse. That is also why a config.json
 * with a bare Infinity can be read. Size, depth and alias expansion are bounded, so a hostile file
 * is refused before it costs anything. */
#ifndef BASE_YAML_DOCUMENT_H
#define BASE_YAML_DOCUMENT_H

#include <stddef.h>

#include "base/error.h"

enum { DOCUMENT_MAX_BYTES = 1 << 20, DOCUMENT_MAX_DEPTH = 32 };

enum node_kind { NODE_NULL, NODE_SCALAR, NODE_LIST, NODE_MAP };

struct entry {
  const char *key; /* NULL in a list */
  int line;
  const struct node *value;
};

struct node {
  enum node_kind kind;
  int line;
  char *text; /* "" unless a scalar */
  struct entry *entries;
  size_t count;
  size_t expanded_bytes; /* what it would weigh with its aliases written out */
  int height;
  struct node *next_owned;
};

struct document {
  const struct node *root;
  struct node *owned;
};

/* Messages begin "NAME:LINE: ", unless `name` is NULL. Free the document either way. */
bool document_parse(struct document *document, const char *name, const char *text, size_t bytes,
                    struct error *error);
bool document_read(struct document *document, const char *file, struct error *error);
void document_free(struct document *document);

/* The value under `key`, or NULL when there is none or `map` is not a map. */
const struct node *node_get(const struct node *map, const char *key);

#endif
