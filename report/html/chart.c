#include "report/html/chart.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/heap.h"
#include "base/numbers.h"
#include "base/text.h"
#include "report/export/csv.h"

struct chart_point chart_ranged(double x, double y, double low, double high, double extra) {
  return (struct chart_point){
      .from = NAN, .x = x, .y = y, .low = low, .high = high, .extra = extra};
}

struct chart_point chart_point(double x, double y) {
  return chart_ranged(x, y, NAN, NAN, NAN);
}

struct chart_series *chart_add_series(struct chart *chart, const char *name,
                                      enum series_style style, enum chart_colour colour) {
  struct chart_series *series = &chart->series[chart->series_count];
  if (chart->series_count < CHART_SERIES)
    chart->series_count++;
  text_format(series->name, sizeof series->name, "%s", name);
  series->style = style;
  series->colour = colour % COLOUR_COUNT;
  return series;
}

/* Within a float's range, no sum or ratio that drawing takes can overflow. */
static double limit_to_float(double value) {
  if (fabs(value) < FLT_MIN)
    return 0;
  return fabs(value) <= FLT_MAX ? value : NAN;
}

void chart_add(struct chart_series *series, struct chart_point point) {
  double *drawn[] = {&point.from, &point.x, &point.y, &point.low, &point.high};
  for (size_t i = 0; i < COUNT_OF(drawn); i++)
    *drawn[i] = limit_to_float(*drawn[i]);
  if (!isnan(series->style == STYLE_HLINE ? point.y : point.x))
    ARRAY_APPEND(series->points, series->count, point);
}

struct chart_series *chart_add_downsampled(struct chart *chart, const char *name,
                                           enum series_style style, enum chart_colour colour,
                                           const struct downsample *downsample) {
  struct chart_series *series = chart_add_series(chart, name, style, colour);
  for (size_t i = 0; i < downsample->count; i++) {
    const struct downsample_bin *bin = &downsample->bins[i];
    struct chart_point point =
        chart_ranged(bin->to, bin->sum / bin->weight, bin->low, bin->high, (double)bin->count);
    point.from = bin->from;
    if (style == STYLE_EVENTS)
      point.y = point.low = point.high = NAN;
    chart_add(series, point);
  }
  return series;
}

struct chart_series *chart_add_single(struct chart *chart, const char *name,
                                      enum series_style style, enum chart_colour colour, double x,
                                      double y) {
  struct chart_series *series = chart_add_series(chart, name, style, colour);
  chart_add(series, chart_point(x, y));
  return series;
}

double chart_add_row(struct chart *chart, const char *label, const char *note) {
  if (chart->row_count == CHART_ROWS) {
    chart->rows_left_out++;
    return NAN;
  }
  struct chart_row *row = &chart->rows[chart->row_count];
  text_format(row->label, sizeof row->label, "%s", label);
  text_format(row->note, sizeof row->note, "%s", note);
  row->at = (double)chart->row_count++;
  return row->at;
}

void chart_add_bar(struct chart *chart, struct chart_series *series, const char *label,
                   double value, double extra) {
  double row = chart_add_row(chart, label, quantity_show(value, chart->y.quantity).text);
  chart_add(series, chart_ranged(row, value, NAN, NAN, extra));
}

void chart_add_stack(struct chart *chart, const char *label, const char *note, const json_t *values,
                     double divisor) {
  double row = chart_add_row(chart, label, note);
  for (size_t i = 0; i < chart->series_count; i++) {
    double value = json_figure_at(values, chart->series[i].name);
    chart_add(&chart->series[i], chart_ranged(row, value / divisor, NAN, NAN, value));
  }
}

bool chart_has_data(const struct chart *chart) {
  for (const struct chart_series *one = chart->series; one < chart->series + chart->series_count;
       one++)
    for (size_t i = 0; one->style != STYLE_HLINE && i < one->count; i++)
      if (isfinite(one->points[i].y) || one->style == STYLE_EVENTS)
        return true;
  return false;
}

void chart_free(struct chart *chart) {
  for (size_t i = 0; i <= CHART_SERIES; i++)
    free(chart->series[i].points);
}

static void put_number(FILE *out, const char *heading, double value) {
  if (heading)
    fputc(',', out);
  if (heading && isfinite(value))
    fprintf(out, "%.12g", value);
}

static void put_point(FILE *out, const struct chart *chart, const struct chart_series *series,
                      const struct chart_point *point) {
  bool grouped = series->style == STYLE_EVENTS && series->legend;
  csv_put_text(out,
               grouped ? phrase_format("%s: %s", series->legend, series->name).text : series->name);
  put_number(out, chart->columns.from, point->from);
  put_number(out, chart->columns.x, chart->x.title ? point->x : NAN);
  if (!chart->x.title)
    csv_put_text(out, chart->rows[(size_t)point->x].label);
  put_number(out, chart->columns.y, point->y);
  put_number(out, chart->columns.low, point->low);
  put_number(out, chart->columns.high, point->high);
  put_number(out, chart->columns.extra, point->extra);
  fprintf(out, ",%s\n", basis_names[series->basis ? series->basis : chart->basis]);
}

void chart_put_csv(FILE *out, const struct chart *chart) {
  const char *headings[] = {chart->columns.from, chart->columns.x,    chart->columns.y,
                            chart->columns.low,  chart->columns.high, chart->columns.extra};
  fputs(CHART_CSV_FIRST, out);
  for (size_t i = 0; i < COUNT_OF(headings); i++)
    if (headings[i]) {
      fputc(',', out);
      csv_put_text(out, headings[i]);
    }
  fputs(CHART_CSV_LAST, out);
  for (size_t i = 0; i < chart->series_count; i++)
    for (size_t j = 0; j < chart->series[i].count; j++)
      put_point(out, chart, &chart->series[i], &chart->series[i].points[j]);
}
