/* Writes a chart as an SVG element: its frame and legend, around the plot that chart_xy.c or
 * chart_bars.c draws. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/heap.h"
#include "report/html/escape.h"
#include "report/html/svg_canvas.h"

enum { LINE_HEIGHT = 19, KEY_WIDTH = 24, ENTRY_GAP = 14 };

static void put_key(FILE *out, double x, double y, const struct chart_series *series) {
  enum series_style style = series->style;
  if (style == STYLE_HLINE)
    canvas_hline(out, x, x + 19, y, series->colour);
  else if (style == STYLE_BAR || style == STYLE_SPAN)
    canvas_box(out, x + 6, y - 6, x + 18, y + 6, series->colour);
  else if (style != STYLE_DOT && style != STYLE_EVENTS)
    canvas_box(out, x, y - 1, x + 19, y + 1, series->colour);
  if (style == STYLE_DOT || style == STYLE_EVENTS || style == STYLE_MARKERS)
    canvas_marker(out, x + (style == STYLE_MARKERS ? 9.5 : 13), y, series->colour);
}

/* The text of a series in the legend. It is "" if the series draws nothing, as for bars that are
 * all 0. */
static const char *entry_of(const struct chart_series *series) {
  for (size_t i = 0; series->style != STYLE_VLINE && i < series->count; i++) {
    double y = series->points[i].y;
    if (series->style == STYLE_EVENTS || (series->style == STYLE_BAR ? y > 0 : isfinite(y)))
      return series->legend ? series->legend : series->name;
  }
  return "";
}

static bool is_new_entry(const struct chart *chart, size_t index) {
  const char *entry = entry_of(&chart->series[index]);
  for (size_t i = 0; i < index; i++)
    if (strcmp(entry, entry_of(&chart->series[i])) == 0)
      return false;
  return entry[0];
}

/* The legend ends with the chart's basis, so that an exported figure still states it. Returns the y
 * below the legend. */
static double put_legend(FILE *out, const struct chart *chart, double width) {
  const char *basis = basis_names[chart->basis];
  double room = width - KEY_WIDTH - 2 * CANVAS_MARGIN;
  double x = CANVAS_MARGIN;
  double y = 12;
  for (size_t i = 0; i < chart->series_count; i++) {
    if (!is_new_entry(chart, i))
      continue;
    struct phrase entry = phrase_format("%s", entry_of(&chart->series[i]));
    if (chart->series[i].off_scale)
      phrase_append(&entry, " (%s, off the scale)",
                    quantity_show(chart->series[i].points[0].y, chart->y.quantity).text);
    double entry_width = KEY_WIDTH + fmin(room, canvas_text_width(entry.text));
    if (x + entry_width > width - CANVAS_MARGIN) {
      x = CANVAS_MARGIN;
      y += LINE_HEIGHT;
    }
    put_key(out, x, y, &chart->series[i]);
    canvas_text(out, x + KEY_WIDTH, y, ANCHOR_START, room, "", entry.text);
    x += entry_width + ENTRY_GAP;
  }
  if (x + canvas_text_width(basis) > width - CANVAS_MARGIN)
    y += LINE_HEIGHT;
  canvas_text(out, width - CANVAS_MARGIN, y, ANCHOR_END, room,
              CANVAS_FAINT " font-style=\"italic\"", basis);
  return y + 16;
}

static void extend(struct extent *extent, const struct axis *axis, double value) {
  if (!axis->log || value > 0)
    *extent = (struct extent){fmin(extent->low, value), fmax(extent->high, value)};
}

/* Vertical lines do not extend the axes, so one is shown only if it falls among the data. Stacked
 * bars have no whiskers, which would be read against the wrong origin. */
static void find_extents(struct canvas *canvas, const struct chart *chart) {
  double ends[CHART_ROWS] = {0};
  bool stacked = canvas->counts[STYLE_BAR] > 1;
  canvas->x_values = canvas->y_values = (struct extent){INFINITY, -INFINITY};
  for (size_t i = 0; i < chart->series_count; i++) {
    const struct chart_series *series = &chart->series[i];
    if (series->style == STYLE_VLINE || series->off_scale)
      continue;
    for (const struct chart_point *at = series->points; at < series->points + series->count; at++) {
      extend(&canvas->x_values, &chart->x, at->from);
      extend(&canvas->x_values, &chart->x, at->x);
      extend(&canvas->y_values, &chart->y, stacked ? NAN : at->low);
      extend(&canvas->y_values, &chart->y, stacked ? NAN : at->high);
      if (series->style == STYLE_BAR && at->y >= 0) {
        ends[(size_t)at->x] += at->y;
        extend(&canvas->y_values, &chart->y, ends[(size_t)at->x]);
      } else if (series->style != STYLE_BAR && series->style != STYLE_SPAN) {
        extend(&canvas->y_values, &chart->y, at->y);
      }
    }
  }
}

void chart_put_svg(FILE *out, const struct chart *chart, int width) {
  char *body = NULL;
  size_t bytes = 0;
  struct canvas canvas = {.out = heap_check(open_memstream(&body, &bytes)), .width = width};
  for (size_t i = 0; i < chart->series_count; i++)
    canvas.counts[chart->series[i].style]++;
  find_extents(&canvas, chart);
  canvas.top = put_legend(canvas.out, chart, width);
  double height =
      ceil(chart->x.title ? chart_draw_xy(&canvas, chart) : chart_draw_bars(&canvas, chart));
  heap_close_stream(canvas.out);
  fprintf(out,
          "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%.0f\" "
          "viewBox=\"0 0 %d %.0f\" role=\"img\" font-size=\"%d\" fill=\"#1a1a1a\" "
          "font-family=\"Helvetica, Arial, 'Liberation Sans', sans-serif\">\n",
          width, height, width, height, CANVAS_FONT);
  escape_put_markup(out, "<title>%s</title><desc>%s</desc>", chart->title.text,
                    chart->caption.text);
  fprintf(out, "\n<rect width=\"%d\" height=\"%.0f\" fill=\"#fff\"/>\n%s</svg>\n", width, height,
          body);
  free(body);
}
