/* Draws a chart of labelled rows, which hold horizontal bars, dots or spans. */
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "report/html/svg_canvas.h"

enum { DOT_SPACING = 9, TITLE_HEIGHT = 16 };

struct rows {
  struct canvas *canvas;
  double height;
  int bars, dots;          /* how many series there are of each */
  double ends[CHART_ROWS]; /* where each row's stacked bars end so far */
};

/* Stacked bars have no whiskers, which would be read against the wrong origin. */
static struct extent find_extent(const struct chart *chart, bool stacked) {
  struct extent extent = EXTENT_EMPTY;
  double ends[CHART_ROWS] = {0};
  for (size_t i = 0; i < chart->series_count; i++) {
    const struct chart_series *series = &chart->series[i];
    for (size_t j = 0; j < series->count; j++) {
      const struct chart_point *point = &series->points[j];
      if (series->style == STYLE_BAR && point->y >= 0) {
        ends[(size_t)point->x] += point->y;
        extent_add(&extent, &chart->y, ends[(size_t)point->x]);
      }
      if (series->style == STYLE_DOT)
        extent_add(&extent, &chart->y, point->y);
      extent_add(&extent, &chart->y, stacked ? NAN : point->low);
      extent_add(&extent, &chart->y, stacked ? NAN : point->high);
    }
  }
  return extent;
}

/* The length of the domain that all rows' labels end with, or 0. Host names that are too long lose
 * it first, since it does not tell them apart. */
static size_t shared_domain_bytes(const struct chart *chart) {
  const char *domain = strchr(chart->rows[0].label, '.');
  if (!domain || chart->row_count < 2)
    return 0;
  for (size_t i = 1; i < chart->row_count; i++)
    if (!text_ends_with(chart->rows[i].label, domain))
      return 0;
  return strlen(domain);
}

static void put_label(const struct canvas *canvas, double y, const char *label,
                      size_t domain_bytes) {

  double room = canvas->left - 7 - CANVAS_MARGIN;
  bool cut = domain_bytes > 0 && canvas_text_width(label) > room + 1;
  struct phrase shortened = phrase_format("%.*s…", (int)(strlen(label) - domain_bytes), label);
  canvas_text(canvas->out, canvas->left - 7, y, ANCHOR_END, room, "", cut ? shortened.text : label);
}

static void lay_out(struct rows *rows, const struct chart *chart) {
  struct canvas *canvas = rows->canvas;
  double labels = 0;
  double notes = 0;
  for (size_t i = 0; i < chart->row_count; i++) {
    labels = fmax(labels, canvas_text_width(chart->rows[i].label));
    notes = fmax(notes, canvas_text_width(chart->rows[i].note));
  }
  for (size_t i = 0; i < chart->series_count; i++) {
    rows->bars += chart->series[i].style == STYLE_BAR;
    rows->dots += chart->series[i].style == STYLE_DOT;
  }
  rows->height =
      fmax(chart->row_count > 12 ? 18 : 27, DOT_SPACING * (rows->dots > 1 ? rows->dots + 2 : 0));
  canvas->top += chart->row_title ? TITLE_HEIGHT : 0;
  canvas->inset = rows->dots ? 6 : 0;
  canvas->left = fmin(labels, 0.36 * canvas->width) + CANVAS_MARGIN + 7;
  canvas->right = canvas->width - fmin(notes, 0.27 * canvas->width) - CANVAS_MARGIN - 10;
  canvas->bottom = canvas->top + rows->height * (double)chart->row_count + 2;
  struct extent extent = find_extent(chart, rows->bars > 1);
  canvas->x_scale = scale_fit(&chart->y, extent.low, extent.high,
                              (int)((canvas->right - canvas->left) / (chart->y.log ? 60 : 48)));
}

static double middle_of(const struct rows *rows, double row) {
  return rows->canvas->top + (row + 0.5) * rows->height;
}

static void put_labels(const struct rows *rows, const struct chart *chart) {
  const struct canvas *canvas = rows->canvas;
  if (chart->row_title)
    canvas_text(canvas->out, CANVAS_MARGIN, canvas->top - 10, ANCHOR_START, canvas->right,
                "font-weight=\"bold\"", chart->row_title);
  for (const struct chart_row *row = chart->rows; row < chart->rows + chart->row_count; row++) {
    double y = middle_of(rows, row->at);
    double line = rows->dots > 1 ? y - rows->height / 2 : y;
    if (rows->dots)
      canvas_line(canvas->out, canvas->left, line, canvas->right, line, CANVAS_GRID);
    put_label(canvas, y, row->label, shared_domain_bytes(chart));
    canvas_text(canvas->out, canvas->width - CANVAS_MARGIN, y, ANCHOR_END,
                canvas->width - CANVAS_MARGIN - 10 - canvas->right, CANVAS_FAINT, row->note);
  }
  canvas_line(canvas->out, canvas->left, canvas->top, canvas->left, canvas->bottom, CANVAS_AXIS);
}

static void put_bar(struct rows *rows, const struct chart_point *point, enum chart_colour colour) {
  const struct canvas *canvas = rows->canvas;
  double y = middle_of(rows, point->x);
  double *end = &rows->ends[(size_t)point->x];
  if (point->y > 0) {
    double start = canvas_x(canvas, *end);
    *end += point->y;
    canvas_box(canvas->out, start, y - 0.36 * rows->height, canvas_x(canvas, *end),
               y + 0.36 * rows->height, colour);
  }
  if (rows->bars == 1)
    canvas_whisker(canvas->out, canvas_x(canvas, point->low), y, canvas_x(canvas, point->high), y,
                   COLOUR_BLACK);
}

static void put_span(const struct rows *rows, const struct chart_point *point,
                     enum chart_colour colour) {
  FILE *out = rows->canvas->out;
  double y = middle_of(rows, point->x);
  double start = canvas_x(rows->canvas, point->low);
  double end = canvas_x(rows->canvas, point->high);
  struct shown number = quantity_show(point->y, QUANTITY_COUNT);
  canvas_box(out, start, y - 0.42 * rows->height, fmax(start + 0.4, end - 0.8),
             y + 0.42 * rows->height, colour);
  if (end - start >= canvas_text_width(number.text) + 2)
    canvas_text(out, (start + end) / 2, y, ANCHOR_MIDDLE, INFINITY,
                colour == COLOUR_BLUE ? "fill=\"#fff\"" : "", number.text);
}

static void put_dot(const struct rows *rows, const struct chart_point *point,
                    enum chart_colour colour, int place) {
  const struct canvas *canvas = rows->canvas;
  double y = middle_of(rows, point->x) + DOT_SPACING * (place - (rows->dots - 1) / 2.0);
  canvas_whisker(canvas->out, canvas_x(canvas, point->low), y, canvas_x(canvas, point->high), y,
                 colour);
  canvas_marker(canvas->out, canvas_x(canvas, point->y), y, colour);
}

double chart_draw_bars(struct canvas *canvas, const struct chart *chart) {
  struct rows rows = {.canvas = canvas};
  int dots = 0;
  lay_out(&rows, chart);
  double end = canvas_put_x_axis(canvas);
  put_labels(&rows, chart);
  for (const struct chart_series *one = chart->series; one < chart->series + chart->series_count;
       one++) {
    for (size_t i = 0; i < one->count; i++) {
      if (one->style == STYLE_BAR)
        put_bar(&rows, &one->points[i], one->colour);
      else if (one->style == STYLE_SPAN)
        put_span(&rows, &one->points[i], one->colour);
      else
        put_dot(&rows, &one->points[i], one->colour, dots);
    }
    dots += one->style == STYLE_DOT;
  }
  return end;
}
