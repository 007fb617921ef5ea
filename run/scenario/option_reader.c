#include "run/scenario/option_reader.h"

#include <string.h>

#include "run/scenario/option_link_tier.h"

enum { MAX_KEY_BYTES = 160 };

bool option_reader_blame(const struct option_reader *reader, struct entry entry,
                         struct error *error) {
  if (reader->file)
    return fail_within(error, "%s:%d: %s: ", reader->file, entry.line, entry.key);
  return fail_within(error, "%s: ", entry.key);
}

bool option_reader_apply_children(const struct option_reader *reader, struct entry parent,
                                  struct error *error) {
  for (size_t i = 0; i < parent.value->count; i++) {
    char key[MAX_KEY_BYTES];
    struct entry child = parent.value->entries[i];
    if (child.key)
      text_format(key, sizeof key, "%s%s%s", parent.key, parent.key[0] ? "." : "",
                  child.key[0] ? child.key : "''");
    else
      text_format(key, sizeof key, "%s.%zu", parent.key, i);
    child.key = key;
    if (!option_reader_apply(reader, child, error))
      return false;
  }
  return true;
}

static bool apply_section(const struct option_reader *reader, struct entry entry,
                          struct error *error) {
  bool is_null = entry.value->kind == NODE_NULL;
  if (entry.value->kind == NODE_MAP)
    return option_reader_apply_children(reader, entry, error);
  if (is_null && reader->file) /* a heading with nothing under it */
    return true;
  char keys[400] = "";
  for (size_t i = 0; i < reader->table->count; i++) {
    const char *key = reader->table->options[i].key;
    if (!option_is_under(key, entry.key))
      continue;
    text_append(keys, sizeof keys, "%s%s", keys[0] ? ", " : "", key);
    if (is_null && !option_reader_apply(reader, (struct entry){key, 0, entry.value}, error))
      return false;
  }
  if (is_null)
    return true;
  error_set(error, CODE_BAD_INPUT, "is a section; set one of %s", keys);
  return option_reader_blame(reader, entry, error);
}

/* A map updates a link, but replaces a tier. A preset is applied first, wherever it is written. */
static bool apply_parts(const struct option_reader *reader, const struct option *option,
                        struct entry entry, struct error *error) {
  if (option->type == OPTION_TIER)
    option_reset(option, reader->target);
  for (int pass = 0; pass < 2; pass++) {
    for (size_t i = 0; i < entry.value->count; i++) {
      struct node part = {.kind = NODE_MAP, .entries = &entry.value->entries[i], .count = 1};
      int its_pass = strcmp(part.entries->key, "preset") == 0 ? 0 : 1;
      if (its_pass == pass && !option_reader_apply_children(
                                  reader, (struct entry){entry.key, entry.line, &part}, error))
        return false;
    }
  }
  return true;
}

static bool record_origin(const struct option_reader *reader, struct option_origin *origin,
                          struct entry entry, struct error *error) {
  if (reader->file && origin->line > 0)
    return fail_input(error, "is given twice (also on line %d); keep one", origin->line);
  if (reader->refuse_repeats && origin->overridden)
    return fail_input(error, "is given twice; keep one");
  *origin = (struct option_origin){.given = entry.value->kind != NODE_NULL,
                                   .overridden = !reader->file,
                                   .line = reader->file ? entry.line : 0};
  return true;
}

bool option_reader_apply(const struct option_reader *reader, struct entry entry,
                         struct error *error) {
  const struct option_table *table = reader->table;
  if (options_have_section(table, entry.key))
    return apply_section(reader, entry, error);
  const struct option *option = options_find(table, entry.key);
  if (!option && reader->apply_other)
    return reader->apply_other(reader, entry, error);
  if (!option) {
    options_refuse_key(table, entry.key, error);
    return option_reader_blame(reader, entry, error);
  }
  struct option_origin *origin = &reader->origins[option - table->options];
  if (option_is_under(entry.key, option->key)) {
    const char *part = entry.key + strlen(option->key) + 1;
    origin->given = true;
    origin->overridden = !reader->file;
    void *field = (char *)reader->target + option->offset;
    bool ok = option->type == OPTION_LINK ? option_link_set_part(field, part, entry.value, error)
                                          : option_tier_set_part(field, part, entry.value, error);
    return ok || option_reader_blame(reader, entry, error);
  }
  if (!record_origin(reader, origin, entry, error))
    return option_reader_blame(reader, entry, error);
  if (option_has_parts(option) && entry.value->kind == NODE_MAP)
    return apply_parts(reader, option, entry, error);
  return option_set(option, reader->target, entry.value, reader->folder.text, error) ||
         option_reader_blame(reader, entry, error);
}

static bool apply_override(const struct option_reader *reader, const char *text,
                           struct error *error) {
  char key[MAX_KEY_BYTES];
  const char *value = strchr(text, '=') + 1;
  text_format(key, sizeof key, "%.*s", (int)strcspn(text, "="), text);
  /* An empty value is most likely a shell variable that was never set. */
  if (!value[0])
    return fail_input(error, "%s: no value follows '='; write %s=null for the default", key, key);
  struct document document;
  bool ok = document_parse(&document, NULL, value, strlen(value), error);
  if (ok)
    ok = option_reader_apply(reader, (struct entry){key, 0, document.root}, error);
  else
    error_prefix(error, "%s: ", key);
  document_free(&document);
  return ok;
}

bool option_reader_apply_overrides(const struct option_reader *reader, char *const *overrides,
                                   size_t count, struct error *error) {
  for (size_t i = 0; i < count; i++)
    if (!apply_override(reader, overrides[i], error))
      return false;
  return true;
}
