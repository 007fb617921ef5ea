/* Draws a chart of labelled rows, which hold horizontal bars, dots or spans. */
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "report/html/svg_canvas.h"

enum { DOT_SPACING = 9, TITLE_HEIGHT = 16 };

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

/* Returns the height of a row. */
static double lay_out(struct canvas *canvas, const struct chart *chart) {
  int dots = canvas->counts[STYLE_DOT];
  double height = fmax(chart->row_count > 12 ? 18 : 27, DOT_SPACING * (dots > 1 ? dots + 2 : 0));
  double labels = 0;
  double notes = 0;
  for (size_t i = 0; i < chart->row_count; i++) {
    labels = fmax(labels, canvas_text_width(chart->rows[i].label));
    notes = fmax(notes, canvas_text_width(chart->rows[i].note));
  }
  canvas->top += chart->row_title ? TITLE_HEIGHT : 0;
  canvas->inset = dots ? 6 : 0;
  canvas->left = fmin(labels, 0.36 * canvas->width) + CANVAS_MARGIN + 7;
  canvas->right = canvas->width - fmin(notes, 0.27 * canvas->width) - CANVAS_MARGIN - 10;
  canvas->bottom = canvas->top + height * (double)chart->row_count + 2;
  canvas->x_scale = scale_fit(&chart->y, canvas->y_values.low, canvas->y_values.high,
                              (int)((canvas->right - canvas->left) / (chart->y.log ? 60 : 48)));
  return height;
}

static void put_labels(const struct canvas *canvas, const struct chart *chart, double height) {
  size_t domain_bytes = shared_domain_bytes(chart);
  double room = canvas->left - 7 - CANVAS_MARGIN;
  if (chart->row_title)
    canvas_text(canvas->out, CANVAS_MARGIN, canvas->top - 10, ANCHOR_START, canvas->right,
                "font-weight=\"bold\"", chart->row_title);
  for (const struct chart_row *row = chart->rows; row < chart->rows + chart->row_count; row++) {
    double y = canvas->top + (row->at + 0.5) * height;
    double line = canvas->counts[STYLE_DOT] > 1 ? y - height / 2 : y;
    if (canvas->counts[STYLE_DOT])
      canvas_line(canvas->out, canvas->left, line, canvas->right, line, CANVAS_GRID);
    struct phrase label = phrase_format("%s", row->label);
    if (domain_bytes > 0 && canvas_text_width(row->label) > room + 1)
      label = phrase_format("%.*s…", (int)(strlen(row->label) - domain_bytes), row->label);
    canvas_text(canvas->out, canvas->left - 7, y, ANCHOR_END, room, "", label.text);
    canvas_text(canvas->out, canvas->width - CANVAS_MARGIN, y, ANCHOR_END,
                canvas->width - CANVAS_MARGIN - 10 - canvas->right, CANVAS_FAINT, row->note);
  }
  canvas_line(canvas->out, canvas->left, canvas->top, canvas->left, canvas->bottom, CANVAS_AXIS);
}

/* `ends` says where each row's stacked bars end so far. `dot_offset` moves dots off their row's
 * middle, so that those of several series do not overlap. */
static void put_series(const struct canvas *canvas, const struct chart_series *series,
                       double height, double *ends, double dot_offset) {
  FILE *out = canvas->out;
  enum chart_colour colour = series->colour;
  for (const struct chart_point *at = series->points; at < series->points + series->count; at++) {
    double y = canvas->top + (at->x + 0.5) * height;
    double low = canvas_x(canvas, at->low);
    double high = canvas_x(canvas, at->high);
    if (series->style == STYLE_DOT) {
      canvas_whisker(out, low, y + dot_offset, high, y + dot_offset, colour);
      canvas_marker(out, canvas_x(canvas, at->y), y + dot_offset, colour);
    } else if (series->style == STYLE_SPAN) {
      struct shown number = quantity_show(at->y, QUANTITY_COUNT);
      canvas_box(out, low, y - 0.42 * height, fmax(low + 0.4, high - 0.8), y + 0.42 * height,
                 colour);
      if (high - low >= canvas_text_width(number.text) + 2)
        canvas_text(out, (low + high) / 2, y, ANCHOR_MIDDLE, INFINITY,
                    colour == COLOUR_BLUE ? "fill=\"#fff\"" : "", number.text);
    } else if (at->y > 0) {
      double *end = &ends[(size_t)at->x];
      canvas_box(out, canvas_x(canvas, *end), y - 0.36 * height, canvas_x(canvas, *end + at->y),
                 y + 0.36 * height, colour);
      *end += at->y;
    }
    if (series->style == STYLE_BAR && canvas->counts[STYLE_BAR] == 1)
      canvas_whisker(out, low, y, high, y, COLOUR_BLACK);
  }
}

double chart_draw_bars(struct canvas *canvas, const struct chart *chart) {
  double ends[CHART_ROWS] = {0};
  double dot_offset = -DOT_SPACING * (canvas->counts[STYLE_DOT] - 1) / 2.0;
  double height = lay_out(canvas, chart);
  double end = canvas_put_x_axis(canvas);
  put_labels(canvas, chart, height);
  for (size_t i = 0; i < chart->series_count; i++) {
    put_series(canvas, &chart->series[i], height, ends, dot_offset);
    if (chart->series[i].style == STYLE_DOT)
      dot_offset += DOT_SPACING;
  }
  return end;
}
