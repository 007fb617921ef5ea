/* Draws a chart with an x axis and a y axis, and with tracks of events above it. */
#include <math.h>

#include "base/text.h"
#include "report/html/svg_canvas.h"

enum { PLOT_HEIGHT = 220, EVENT_TRACK_HEIGHT = 17, MAX_GUIDES = 12, MAX_MARKERS = 40 };

static bool is_event_track(const struct chart_series *series) {
  return series->style == STYLE_EVENTS && series->count > 0;
}

static void take_ticks_from_rows(struct scale *scale, const struct chart *chart) {
  if (chart->row_count == 0 || chart->row_count > SCALE_TICKS)
    return;
  scale->count = (int)chart->row_count;
  for (int i = 0; i < scale->count; i++) {
    scale->ticks[i].at = chart->rows[i].at;
    text_format(scale->ticks[i].label.text, sizeof scale->ticks[i].label.text, "%s",
                chart->rows[i].label);
  }
}

static double widest_label(const struct scale *scale) {
  double width = 0;
  for (int i = 0; i < scale->count; i++)
    width = fmax(width, canvas_text_width(scale->ticks[i].label.text));
  return width;
}

static void lay_out(struct canvas *canvas, const struct chart *chart) {
  canvas->y_scale = scale_fit(&chart->y, canvas->y_values.low, canvas->y_values.high, 6);
  canvas->left = 32 + widest_label(&canvas->y_scale);
  for (size_t i = 0; i < chart->series_count; i++) {
    const struct chart_series *series = &chart->series[i];
    if (is_event_track(series)) {
      canvas->left = fmax(canvas->left, 12 + canvas_text_width(series->name));
      canvas->top += EVENT_TRACK_HEIGHT;
    }
  }
  canvas->inset = canvas->counts[STYLE_MARKERS] ? 10 : 0;
  canvas->top += 8;
  canvas->bottom = canvas->top + PLOT_HEIGHT;
  canvas->right = canvas->width - 14;
  canvas->x_scale = scale_fit(&chart->x, canvas->x_values.low, canvas->x_values.high,
                              (int)((canvas->right - canvas->left) / 62));
  take_ticks_from_rows(&canvas->x_scale, chart);
}

static void put_y_axis(const struct canvas *canvas) {
  for (int i = 0; i < canvas->y_scale.count; i++) {
    double y = canvas_y(canvas, canvas->y_scale.ticks[i].at);
    canvas_line(canvas->out, canvas->left, y, canvas->right, y, CANVAS_GRID);
    canvas_text(canvas->out, canvas->left - 7, y, ANCHOR_END, INFINITY, "",
                canvas->y_scale.ticks[i].label.text);
  }
  canvas_line(canvas->out, canvas->left, canvas->top, canvas->left, canvas->bottom, CANVAS_AXIS);
  canvas_text(canvas->out, -(canvas->top + canvas->bottom) / 2,
              canvas->left - widest_label(&canvas->y_scale) - 21, ANCHOR_MIDDLE, PLOT_HEIGHT + 40,
              "transform=\"rotate(-90)\"", canvas->y_scale.title);
}

/* The band has an outline, so that a dip of one step stays visible however narrow its bin is. */
static void put_band(const struct canvas *canvas, const struct chart_series *series) {
  const char *colour = canvas_colour(series->colour);
  fprintf(canvas->out, "<path opacity=\".35\" fill=\"%s\" stroke=\"%s\" d=\"M0 0", colour, colour);
  for (const struct chart_point *at = series->points; at < series->points + series->count; at++) {
    double left = canvas_x(canvas, at->from);
    double right = canvas_x(canvas, at->x);
    double low = canvas_y(canvas, at->low);
    double high = canvas_y(canvas, at->high);
    if (low > high && left <= right)
      fprintf(canvas->out, "M%.1f %.1fH%.1fV%.1fH%.1fz", left, low, right, high, left);
  }
  fputs("\"/>\n", canvas->out);
}

static void put_line(const struct canvas *canvas, const struct chart_series *series) {
  bool stairs = series->style == STYLE_STAIRS;
  double widest_gap = stairs ? 0 : 1; /* a line is over whole numbers, such as steps */
  double last = NAN;
  fprintf(canvas->out,
          "<path fill=\"none\" stroke=\"%s\" stroke-width=\"1.5\" stroke-linejoin=\"round\" "
          "stroke-linecap=\"round\" d=\"",
          canvas_colour(series->colour));
  for (const struct chart_point *at = series->points; at < series->points + series->count; at++) {
    double from = isnan(at->from) ? at->x : at->from;
    double start = canvas_x(canvas, stairs ? from : (from + at->x) / 2);
    double end = stairs ? canvas_x(canvas, at->x) : start;
    double y = canvas_y(canvas, at->y);
    bool joined = !isnan(last) && !(at->from - last > widest_gap);
    last = isnan(start + end + y) ? NAN : at->x;
    if (isnan(last))
      continue;
    fprintf(canvas->out, "%c%.1f %.1f", joined ? 'L' : 'M', start, y);
    if (stairs || !joined)
      fprintf(canvas->out, "H%.1f", end);
  }
  fputs("\"/>\n", canvas->out);
}

static void put_markers(const struct canvas *canvas, const struct chart_series *series) {
  for (size_t i = 0; i < series->count; i++) {
    const struct chart_point *point = &series->points[i];
    double x = canvas_x(canvas, point->x);
    canvas_whisker(canvas->out, x, canvas_y(canvas, point->low), x, canvas_y(canvas, point->high),
                   series->colour);
    if (i % (1 + series->count / MAX_MARKERS) == 0)
      canvas_marker(canvas->out, x, canvas_y(canvas, point->y), series->colour);
  }
}

static void put_vline(const struct canvas *canvas, const struct chart_series *series) {
  double x = canvas_x(canvas, series->points[0].x);
  bool flipped = x + canvas_text_width(series->name) + 4 > canvas->right;
  canvas_line(canvas->out, x, canvas->top, x, canvas->bottom,
              "stroke=\"#777\" stroke-dasharray=\"2 3\"");
  canvas_text(canvas->out, flipped ? x - 4 : x + 4, canvas->top + 9,
              flipped ? ANCHOR_END : ANCHOR_START, 60, CANVAS_FAINT, series->name);
}

/* Events that are too crowded for markers are drawn as thin ticks. */
static void put_event_track(const struct canvas *canvas, const struct chart_series *series,
                            double y) {
  bool crowded = (double)series->count * 12 > canvas->right - canvas->left;
  struct phrase guide =
      phrase_format("stroke=\"%s\" opacity=\".45\"", canvas_colour(series->colour));
  canvas_line(canvas->out, canvas->left, y, canvas->right, y, CANVAS_GRID);
  canvas_text(canvas->out, canvas->left - 7, y, ANCHOR_END, INFINITY, CANVAS_FAINT, series->name);
  for (const struct chart_point *at = series->points; at < series->points + series->count; at++) {
    double x = canvas_x(canvas, at->x);
    if (series->guides && series->count <= MAX_GUIDES)
      canvas_line(canvas->out, x, y, x, canvas->bottom, guide.text);
    if (crowded)
      canvas_box(canvas->out, canvas_x(canvas, at->from) - 0.5, y - 4, x + 0.5, y + 4,
                 series->colour);
    else
      canvas_marker(canvas->out, x, y, series->colour);
  }
}

static void put_series(const struct canvas *canvas, const struct chart_series *series) {
  enum series_style style = series->style;
  if (style == STYLE_HLINE)
    canvas_hline(canvas->out, canvas->left, canvas->right, canvas_y(canvas, series->points[0].y),
                 series->colour);
  if (style == STYLE_VLINE)
    put_vline(canvas, series);
  if (style == STYLE_LINE || style == STYLE_STAIRS)
    put_band(canvas, series);
  if (style == STYLE_LINE || style == STYLE_STAIRS || style == STYLE_MARKERS)
    put_line(canvas, series);
  if (style == STYLE_MARKERS || (style == STYLE_LINE && series->count == 1))
    put_markers(canvas, series);
}

double chart_draw_xy(struct canvas *canvas, const struct chart *chart) {
  double first_track_y = canvas->top + EVENT_TRACK_HEIGHT / 2.0;
  int tracks = 0;
  lay_out(canvas, chart);
  put_y_axis(canvas);
  double end = canvas_put_x_axis(canvas);
  for (size_t i = 0; i < chart->series_count; i++)
    if (is_event_track(&chart->series[i]))
      put_event_track(canvas, &chart->series[i], first_track_y + EVENT_TRACK_HEIGHT * tracks++);
  for (size_t i = 0; i < chart->series_count; i++)
    if (chart->series[i].count > 0)
      put_series(canvas, &chart->series[i]);
  return end;
}
