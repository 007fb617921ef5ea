/* Checks of what `report` writes. */
#pragma once

#include "tests/support/support.h"

static inline const char *skip_text(const char *at, const char *ends) {
  for (at += strcspn(at, ends); *at == '&'; at += 1 + strcspn(at + 1, ends))
    check(text_starts_with(at, "&amp;") || text_starts_with(at, "&lt;") ||
              text_starts_with(at, "&gt;") || text_starts_with(at, "&quot;") ||
              text_starts_with(at, "&#39;"),
          "a bare ampersand: %.40s", at);
  return at;
}

/* Every element is one of ours and is closed in order, and no attribute holds NaN or infinity. */
static inline void assert_well_formed(const char *text) {
  static const char *const known[] = {
      "html", "head",   "meta",  "title", "style",      "body", "header",  "footer",
      "div",  "h1",     "h2",    "h3",    "p",          "b",    "span",    "small",
      "sup",  "figure", "svg",   "desc",  "figcaption", "rect", "details", "summary",
      "path", "text",   "table", "tr",    "th",         "td",   "code",    NULL};
  int open[16] = {0};
  size_t depth = 0;
  for (const char *at = skip_text(text, "<&"); *at; at = skip_text(at + 1, "<&")) {
    char tag[16];
    const char *end = strchr(at, '>');
    bool closing = at[1] == '/';
    check(end, "an unfinished tag: %.40s", at);
    if (at[1] == '!' || at[1] == '?')
      continue;
    text_format(tag, sizeof tag, "%.*s", (int)strcspn(at + 2, " >") + !closing, at + 1 + closing);
    int index = text_find(known, tag);
    size_t bytes = (size_t)(end - at);
    check(index >= 0, "a foreign element: %.40s", at);
    check(index == text_find(known, "figure") ||
              (!memmem(at, bytes, "nan", 3) && !memmem(at, bytes, "inf", 3)),
          "not a number: %.200s", at);
    check(closing ? depth > 0 && open[depth - 1] == index : depth < COUNT_OF(open),
          "badly nested: %.40s", at);
    if (closing)
      depth--;
    else if (end[-1] != '/')
      open[depth++] = index;
  }
  assert_int_equal(depth, 0);
}

static inline const char *read_page(const char *folder) {
  const char *page = read_text(path_join(folder, "report.html").text, NULL);
  assert_well_formed(page);
  return page;
}

/* The lines of a CSV that begin with `prefix`, as arrays of the numbers after it; null is empty. */
static inline json_t *csv_numbers(const char *name, const char *prefix) {
  json_t *lines = keep(json_array());
  for (const char *at = read_text(name, NULL); *at; at += strcspn(at, "\n") + 1) {
    if (!text_starts_with(at, prefix))
      continue;
    json_t *line = json_array();
    for (const char *cell = at + strlen(prefix); cell[-1] != '\n';
         cell += strcspn(cell, ",\n") + 1) {
      char *end = NULL;
      double number = strtod(cell, &end);
      json_array_append_new(line, json_figure(end > cell ? number : NAN));
    }
    json_array_append_new(lines, line);
  }
  return lines;
}

static inline double cell_at(const json_t *lines, size_t line, size_t column) {
  const json_t *value = json_array_get(json_array_get(lines, line), column);
  return json_is_number(value) ? json_number_value(value) : NAN;
}

/* The bytes under a series of bandwidth.csv. */
static inline double bytes_under(const json_t *lines) {
  double bytes = 0;
  for (size_t i = 0; i < json_array_size(lines); i++)
    bytes += 1e9 * cell_at(lines, i, 2) * (cell_at(lines, i, 1) - cell_at(lines, i, 0));
  return bytes;
}
