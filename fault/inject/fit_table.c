#include "fault/inject/fit_table.h"

#include <string.h>
#include <strings.h>

#include "base/builtin_files.h"
#include "base/text.h"
#include "base/yaml_document.h"

static bool read_lanes(int kind, const struct node *value, uint64_t *lanes, struct error *error) {
  if (kind < FAULT_COLUMN || kind > FAULT_CHIP)
    return fail_input(error, "only a column, a row or a wider part of a chip can have lanes");
  if (!parse_count(value->text, lanes, error) || (*lanes != 1 && *lanes != 2 && *lanes != 4))
    return fail_input(error, "lanes must be 1, 2 or 4; leave it out for all of a chip's");
  return true;
}

static bool read_rate(struct fit_table *table, int kind, uint64_t lanes, const struct entry *entry,
                      struct error *error) {
  static const char *const columns[] = {"transient", "permanent", NULL};
  int column = text_find(columns, entry->key);
  double fit = 0;
  if (column < 0)
    return fail_input(error, "'%.60s' is neither transient nor permanent, nor lanes", entry->key);
  if (!parse_number(entry->value->text, &fit, error))
    return false;
  if (fit < 0 || fit > 1e12)
    return fail_input(error, "a rate must be from 0 to 1e12 FIT");
  if (kind == FAULT_POISON && column == 1 && fit > 0)
    return fail_input(error, "poison cannot be permanent");
  table->fit[kind][column] += fit;
  table->by_lanes[kind][column][lanes] += fit;
  table->total += fit;
  return true;
}

/* Reads one map of rates. The entry is a kind's own, or an item of its list. */
static bool read_rates(struct fit_table *table, const char *name, int kind,
                       const struct entry *rates, struct error *error) {
  const char *kind_name = fault_kind_names[kind];
  const struct node *map = rates->value;
  if (map->kind != NODE_MAP)
    return fail_input(error, "%s:%d: write it like `%s: {transient: 1.4, permanent: 5.6}`", name,
                      rates->line, kind_name);
  const struct node *given_lanes = node_get(map, "lanes");
  uint64_t lanes = 0;
  if (given_lanes && !read_lanes(kind, given_lanes, &lanes, error))
    return fail_within(error, "%s:%d: %s: ", name, given_lanes->line, kind_name);
  for (size_t i = 0; i < map->count; i++) {
    const struct entry *entry = &map->entries[i];
    if (strcmp(entry->key, "lanes") != 0 && !read_rate(table, kind, lanes, entry, error))
      return fail_within(error, "%s:%d: %s: ", name, entry->line, kind_name);
  }
  return true;
}

/* A table's columns cannot say how often an intermittent cell is stuck. */
static bool has_rates(int kind) {
  return fault_is_of_memory(kind) && kind != FAULT_INTERMITTENT;
}

static bool refuse_key(const char *name, const struct entry *row, struct error *error) {
  char kinds[160] = "";
  for (int kind = 0; kind < FAULT_KINDS; kind++)
    if (has_rates(kind))
      text_append(kinds, sizeof kinds, "%s%s", kinds[0] ? ", " : "", fault_kind_names[kind]);
  return fail_input(error,
                    "%s:%d: '%.60s' is not `source: TEXT` or a kind that a table can have: %s",
                    name, row->line, row->key, kinds);
}

static bool read_row(struct fit_table *table, const char *name, const struct entry *row,
                     struct error *error) {
  int kind = text_find(fault_kind_names, row->key);
  bool is_text = row->value->kind == NODE_SCALAR || row->value->kind == NODE_NULL;
  if (strcasecmp(row->key, "source") == 0 && is_text) {
    if (row->value->kind == NODE_SCALAR)
      text_format(table->source, sizeof table->source, "%s", row->value->text);
    return true;
  }
  if (!has_rates(kind))
    return refuse_key(name, row, error);
  if (row->value->kind != NODE_LIST)
    return read_rates(table, name, kind, row, error);
  for (size_t i = 0; i < row->value->count; i++)
    if (!read_rates(table, name, kind, &row->value->entries[i], error))
      return false;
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

/* A kind that always strikes the whole chip takes no random number, so that a run that was begun
 * with such a table resumes with the same faults. */
static int draw_lanes(const double *by_lanes, double fit, struct random *random) {
  if (by_lanes[0] >= fit)
    return 0;
  double left = random_fraction(random) * fit;
  int drawn = 0;
  for (int lanes = 0; lanes <= FIT_MAX_LANES && left > 0; lanes++) {
    if (by_lanes[lanes] > 0)
      drawn = lanes;
    left -= by_lanes[lanes];
  }
  return drawn;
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
  fault->lanes = draw_lanes(table->by_lanes[fault->kind][fault->permanent],
                            table->fit[fault->kind][fault->permanent], random);
}

/* Version 0.2 hashed the rates of its 13 kinds: those up to `chip`, then `poison`, then three that
 * have none. What tables have gained since counts only where a table uses it. */
uint64_t fit_table_hash(const struct fit_table *table) {
  double first_rates[13][2] = {{0}};
  memcpy(first_rates, table->fit, (FAULT_CHIP + 1) * sizeof *first_rates);
  memcpy(first_rates[FAULT_CHIP + 1], table->fit[FAULT_POISON], sizeof *first_rates);
  uint64_t hash = hash_bytes(first_rates, sizeof first_rates);
  for (int kind = 0; kind <= FAULT_PIN; kind++) {
    const double *fit = table->fit[kind];
    bool has_lanes = table->by_lanes[kind][0][0] < fit[0] || table->by_lanes[kind][1][0] < fit[1];
    if (has_lanes || (kind == FAULT_PIN && fit[0] + fit[1] > 0))
      hash = random_at(hash + kind, hash_bytes(table->by_lanes[kind], sizeof *table->by_lanes));
  }
  return hash;
}
