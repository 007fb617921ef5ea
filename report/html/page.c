#include "report/html/page.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/heap.h"
#include "report/html/escape.h"

enum { MAX_TABLE_ROWS = 500 };

static const char style[] =
    "*{box-sizing:border-box}"
    "body{font:15px/1.45 system-ui,Helvetica,Arial,sans-serif;color:#1a1a1a;background:#f5f6f7;"
    "max-width:1120px;margin:0 auto;padding:16px 12px 32px;overflow-wrap:anywhere}\n"
    "header,footer,small,figcaption,.tile span{color:#555}footer{margin-top:28px}"
    "h1{font-size:26px;margin:0}h2{font-size:20px;margin:28px 0 8px}h3{font-size:16px;margin:0 0 "
    "6px}p{margin:8px 0}\n"
    ".verdict,.notice,.tile,figure,details{background:#fff;border:1px solid #dcdfe3;"
    "border-radius:6px;padding:10px 14px;margin:10px 0}\n"
    ".good{border-left:8px solid #009e73}.doubtful{border-left:8px solid #e69f00}"
    ".bad{border-left:8px solid #d55e00}.verdict p{margin:2px 0}\n"
    ".tiles,.figures{display:grid;gap:10px;margin:10px 0}"
    ".tiles{grid-template-columns:repeat(auto-fill,minmax(205px,1fr))}"
    ".figures{grid-template-columns:repeat(auto-fill,minmax(min(100%,420px),1fr))}\n"
    ".tile,figure{margin:0;min-width:0}.tile>*{display:block}"
    ".tile b{font:bold 17px/1.45 Helvetica,Arial,sans-serif}"
    "figcaption{font-size:13px;margin-top:4px}svg{display:block;width:100%;height:auto}"
    "figure>svg{max-width:540px}\n"
    ".wide{grid-column:1/-1}.wide>svg{display:none}"
    "@media(max-width:820px){.wide>svg{display:block}.wide>div{display:none}figure{padding:8px}}\n"
    "@media(max-width:480px){.tiles{grid-template-columns:1fr 1fr}.tile{padding:8px}.tile "
    "b{font-size:14px}}\n"
    "summary{cursor:pointer;font-weight:600}details>div{overflow-x:auto}"
    "table{border-collapse:collapse;font-size:14px;margin-top:6px;overflow-wrap:normal}"
    "th,td{padding:3px 16px 3px 0;text-align:left;vertical-align:top;border-top:1px solid #e8e8e8}"
    "th{vertical-align:bottom}\n"
    ".n{text-align:right;font-variant-numeric:tabular-nums}td.n{white-space:nowrap}"
    ".long{min-width:14em;overflow-wrap:anywhere}"
    "@media print{body{background:#fff}figure,.tile{break-inside:avoid}}\n";

static const char *const tone_names[] = {"good", "doubtful", "bad"};

/* Consecutive tiles or figures share a grid. This opens the grid of the given CSS class, after
 * closing any other; "" opens none. Returns the stream to write to. */
static FILE *enter_grid(struct web_page *page, const char *grid) {
  if (strcmp(page->grid, grid) != 0 && page->grid[0])
    fputs("</div>\n", page->out);
  if (strcmp(page->grid, grid) != 0 && grid[0])
    fprintf(page->out, "<div class=\"%s\">\n", grid);
  page->grid = grid;
  return page->out;
}

void page_begin(struct web_page *page, const char *kind, const char *folder) {
  *page = (struct web_page){.figures = json_object(), .grid = ""};
  page->out = heap_check(open_memstream(&page->html, &page->html_bytes));
  fputs("<!DOCTYPE html>\n" PAGE_MARK "\n<html lang=\"en\"><head><meta charset=\"utf-8\"/>\n"
        "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\"/>\n"
        "<meta http-equiv=\"Content-Security-Policy\" "
        "content=\"default-src 'none'; style-src 'unsafe-inline'\"/>\n",
        page->out);
  escape_put_markup(page->out, "<title>trainmem %s: %s</title>", kind, folder);
  fprintf(page->out, "\n<style>\n%s</style></head><body>\n", style);
  escape_put_markup(page->out, "<header>trainmem %s: %s</header>", kind, folder);
}

void page_end(struct web_page *page) {
  fputs("<footer>Measured figures were timed or computed during the run, counted figures are exact "
        "counts that the program kept, and modelled figures come from a formula. n/a means not "
        "available. GB is 10<sup>9</sup> bytes. Written by trainmem " TRAINMEM_VERSION
        ".</footer></body></html>\n",
        enter_grid(page, ""));
  heap_close_stream(page->out);
  page->out = NULL;
}

void page_free(struct web_page *page) {
  if (page->out)
    fclose(page->out);
  json_decref(page->figures);
  free(page->html);
}

void page_verdict(struct web_page *page, enum tone tone, const char *status, const char *meaning) {
  escape_put_markup(enter_grid(page, ""),
                    "\n<div class=\"verdict %s\"><h1>%s</h1><p>%s</p></div>\n", tone_names[tone],
                    status, meaning);
}

void page_notice(struct web_page *page, enum tone tone, const char *label, const char *text) {
  escape_put_markup(enter_grid(page, ""), "<p class=\"notice %s\"><b>%s</b>: %s</p>\n",
                    tone_names[tone], label, text);
}

void page_command(struct web_page *page, const char *label, const char *command) {
  enum { PART_BYTES = 256 };
  escape_put_markup(enter_grid(page, ""), "<p class=\"notice\"><b>%s</b>: <code>", label);
  for (size_t at = 0, length = strlen(command); at < length; at += PART_BYTES)
    escape_put_markup(page->out, "%s", phrase_format("%.*s", PART_BYTES, command + at).text);
  fputs("</code></p>\n", page->out);
}

void page_heading(struct web_page *page, const char *text) {
  escape_put_markup(enter_grid(page, ""), "<h2>%s</h2>", text);
}

void page_text(struct web_page *page, const char *format, ...) {
  char text[ESCAPE_TEXT_BYTES];
  TEXT_FORMAT_VARARGS(text, format);
  escape_put_markup(enter_grid(page, ""), "<p>%s</p>", text);
}

void page_tile(struct web_page *page, const char *label, const char *value, enum basis basis,
               const char *remark) {
  struct phrase small =
      phrase_format("%s%s%s", basis_names[basis], basis && remark[0] ? "; " : "", remark);
  if (strcmp(value, "n/a") == 0)
    small = (struct phrase){""};
  escape_put_markup(enter_grid(page, "tiles"),
                    "<div class=\"tile\"><span>%s</span><b>%s</b><small>%s</small></div>\n", label,
                    value, small.text);
}

/* Returns the chart as the contents of an SVG or CSV file. */
static json_t *export_text(const struct chart *chart, bool as_svg) {
  char *text = NULL;
  size_t bytes = 0;
  FILE *out = heap_check(open_memstream(&text, &bytes));
  if (as_svg) {
    fputs("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n" PAGE_MARK "\n", out);
    chart_put_svg(out, chart, CHART_NARROW);
  } else {
    chart_put_csv(out, chart);
  }
  heap_close_stream(out);
  json_t *contents = json_string_nocheck(text);
  free(text);
  return contents;
}

/* A unique file name for a figure. Part of it may come from a user's file, so it is made safe. */
static struct phrase name_figure(const struct web_page *page, const struct chart *chart) {
  struct phrase name = phrase_format("%.95s", chart->name.text);
  for (char *at = name.text; *at; at++)
    if (!isalnum((unsigned char)*at) && *at != '_')
      *at = '-';
  while (json_object_get(page->figures, name.text))
    phrase_append(&name, "-%zu", json_object_size(page->figures) + 1);
  return name;
}

/* A wide figure is drawn at both widths, and CSS picks one. Scaling it down would make its text
 * unreadable. */
static void put_figure(struct web_page *page, const struct chart *chart) {
  struct phrase name = name_figure(page, chart);
  json_t *files =
      json_pack("{so so}", "svg", export_text(chart, true), "csv", export_text(chart, false));
  json_object_set_new(page->figures, name.text, files);
  FILE *out = enter_grid(page, "figures");
  fprintf(out, "<figure id=\"%s\"%s>", name.text, chart->wide ? " class=\"wide\"" : "");
  escape_put_markup(out, "<h3>%s</h3>", chart->title.text);
  chart_put_svg(out, chart, CHART_NARROW);
  if (chart->wide) {
    fputs("<div>", out);
    chart_put_svg(out, chart, CHART_WIDE);
    fputs("</div>", out);
  }
  escape_put_markup(out, "<figcaption>%s</figcaption></figure>\n", chart->caption.text);
}

bool page_chart(struct web_page *page, struct chart *chart) {
  bool shown = chart_has_data(chart);
  if (chart->rows_left_out)
    phrase_append(&chart->caption, " %zu more rows are left out.", chart->rows_left_out);
  if (shown)
    put_figure(page, chart);
  chart_free(chart);
  return shown;
}

static void put_value(FILE *out, const json_t *value) {
  char *dumped = json_is_string(value) ? NULL : json_dumps(value, JSON_ENCODE_ANY | JSON_STYLE);
  const char *text = json_is_string(value) ? json_string_value(value) : dumped;
  if (!text || json_is_null(value))
    text = "";
  escape_put_markup(out, strlen(text) > 28 ? "<td class=\"long\">%s</td>" : "<td>%s</td>", text);
  free(dumped);
}

static bool any_has(const json_t *rows, const char *path) {
  for (size_t i = 0; i < json_array_size(rows); i++) {
    const json_t *value = json_at(json_array_get(rows, i), path);
    if (value && !json_is_null(value))
      return true;
  }
  return false;
}

/* Writes the headings if `row` is NULL. `shown` has a bit set for each column that is shown. */
static void put_row(FILE *out, const struct page_column *columns, uint64_t shown,
                    const json_t *row) {
  fputs("<tr>", out);
  for (const struct page_column *column = columns; shown; column++, shown >>= 1) {
    bool text = column->quantity == QUANTITY_TEXT;
    if (!(shown & 1))
      continue;
    if (!row)
      escape_put_markup(out, text ? "<th>%s</th>" : "<th class=\"n\">%s</th>", column->title);
    else if (text)
      put_value(out, json_at(row, column->path));
    else
      escape_put_markup(out, "<td class=\"n\">%s</td>",
                        quantity_show(json_figure_at(row, column->path), column->quantity).text);
  }
  fputs("</tr>\n", out);
}

void page_table(struct web_page *page, const char *title, bool unfolded,
                const struct page_column *columns, const json_t *rows) {
  uint64_t shown = 0;
  for (int i = 0; i < 64 && columns[i].title; i++)
    shown |= (uint64_t)any_has(rows, columns[i].path) << i;
  if (!shown)
    return;
  fprintf(enter_grid(page, ""), "<details%s>", unfolded ? " open=\"\"" : "");
  escape_put_markup(page->out, "<summary>%s</summary><div><table>\n", title);
  put_row(page->out, columns, shown, NULL);
  for (size_t i = 0; i < json_array_size(rows) && i < MAX_TABLE_ROWS; i++)
    put_row(page->out, columns, shown, json_array_get(rows, i));
  fputs("</table></div>", page->out);
  if (json_array_size(rows) > MAX_TABLE_ROWS)
    fprintf(page->out, "<small>%zu more rows are left out.</small>",
            json_array_size(rows) - MAX_TABLE_ROWS);
  fputs("</details>\n", page->out);
}

static void flatten(json_t *rows, const char *path, json_t *value) {
  const char *key = NULL;
  json_t *member = NULL;
  if (json_is_object(value)) {
    json_object_foreach(value, key, member) {
      flatten(rows, phrase_format("%.200s%s%.200s", path, path[0] ? "." : "", key).text, member);
    }
  } else if (json_is_object(json_array_get(value, 0))) {
    for (size_t i = 0; i < json_array_size(value); i++)
      flatten(rows, phrase_format("%s.%zu", path, i).text, json_array_get(value, i));
  } else if (!json_is_null(value)) {
    json_array_append_new(rows, json_pack("{so sO}", "key", json_text(path), "value", value));
  }
}

void page_key_values(struct web_page *page, const char *title, json_t *object) {
  static const struct page_column columns[] = {
      {"Key", "key", QUANTITY_TEXT}, {"Value", "value", QUANTITY_TEXT}, {0}};
  json_t *rows = json_array();
  if (json_is_object(object))
    flatten(rows, "", object);
  page_table(page, title, false, columns, rows);
  json_decref(rows);
}
