/* YAML and JSON as people write them, read into a tree that remembers line numbers.
 *
 * Scalars stay text, and the caller, who knows their type, parses them. So even a config.json
 * with a bare Infinity can be read. Size, depth and alias expansion are bounded, so a hostile file
 * is refused before it costs anything. */
#pragma once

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
  size_t expanded_bytes;   /* its size with its aliases written out */
  int height;              /* levels of nesting within the node */
  struct node *next_owned; /* in the list of nodes that document_free() frees */
};

struct document {
  const struct node *root;
  struct node *owned;
};

/* These parse text or read a file. Error messages begin "NAME:LINE: ", unless `name` is NULL. The
 * caller must free the document even after a failure. */
bool document_parse(struct document *document, const char *name, const char *text, size_t bytes,
                    struct error *error);
bool document_read(struct document *document, const char *file, struct error *error);
void document_free(struct document *document);

/* Returns the value under `key`, or NULL if there is none or `map` is not a map. */
const struct node *node_get(const struct node *map, const char *key);
