#include "fault/inject/fit_table.h"

#include <string.h>
#include <strings.h>

#include "base/builtin_files.h"
#include "base/text.h"
#include "base/yaml_document.h"

static bool read_rate(struct fit_table *table, int kind, const struct entry *entry,
                      struct error *error) {
  static const char *const columns[] = {"transient", "permanent", NULL};
  int column = text_find(columns, entry->key);
  double fit = 0;
  if (column < 0)
    return fail_input(error, "'%.60s' is neither transient nor permanent", entry->key);
  if (!parse_number(entry->value->text, &fit, error))
    return false;
  if (fit < 0 || fit > 1e12)
    return fail_input(error, "a rate must be from 0 to 1e12 FIT");
  if (kind == FAULT_POISON && column == 1 && fit > 0)
    return fail_input(error, "poison cannot be permanent");
  table->fit[kind][column] += fit;
  table->total += fit;
  return true;
}

static bool read_row(struct fit_table *table, const char *name, const struct entry *row,
                     struct error *error) {
  int kind = text_find(fault_kind_names, row->key);
  char kinds[160] = "";
  for (int known = 0; !fault_is_of_process(known); known++)
    text_append(kinds, sizeof kinds, "%s%s", known ? ", " : "", fault_kind_names[known]);
  bool is_text = row->value->kind == NODE_SCALAR || row->value->kind == NODE_NULL;
  if (strcasecmp(row->key, "source") == 0 && is_text) {
    if (row->value->kind == NODE_SCALAR)
      text_format(table->source, sizeof table->source, "%s", row->value->text);
    return true;
  }
  if (kind < 0 || fault_is_of_process(kind))
    return fail_input(error, "%s:%d: '%.60s' is not `source: TEXT` or a kind of memory fault: %s",
                      name, row->line, row->key, kinds);
  if (row->value->kind != NODE_MAP)
    return fail_input(error, "%s:%d: write it like `%s: {transient: 1.4, permanent: 5.6}`", name,
                      row->line, row->key);
  for (size_t i = 0; i < row->value->count; i++)
    if (!read_rate(table, kind, &row->value->entries[i], error))
      return fail_within(error, "%s:%d: %s: ", name, row->value->entries[i].line, row->key);
  return true;
}

bool fit_table_load(struct fit_table *table, const char *name, struct error *error) {
  const struct builtin_file *preset = builtin_find(builtin_tables, name);
  struct document document;
  *table = (struct fit_table){0};
  text_format(table->source, sizeof table->source, "%s", name);
  bool ok = preset ? document_parse(&document, name, preset->text, strlen(preset->text), error)
                   : document_read(&document, name, error);
  for (size_t i = 0; ok && document.root->kind == NODE_MAP && i < document.root->count; i++)
    ok = read_row(table, name, &document.root->entries[i], error);
  document_free(&document);
  return ok &&
         (table->total > 0 ||
          fail_input(error,
                     "%s:1: no rates; write lines like `bit: {transient: 14.2, permanent: 18.6}`",
                     name));
}

void fit_table_draw(const struct fit_table *table, struct random *random, struct fault *fault) {
  double left = random_fraction(random) * table->total;
  for (int cell = 0; cell < 2 * FAULT_KINDS && left > 0; cell++) {
    double fit = table->fit[cell / 2][cell % 2];
    if (fit > 0) {
      fault->kind = cell / 2;
      fault->permanent = cell % 2;
    }
    left -= fit;
  }
}
