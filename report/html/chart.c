#include "report/html/chart.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/numbers.h"
#include "base/text.h"
#include "report/export/csv.h"

struct chart_point chart_ranged(double x, double y, double low, double high) {
  return (struct chart_point){.from = NAN, .x = x, .y = y, .low = low, .high = high, .extra = NAN};
}

struct chart_point chart_point(double x, double y) {
  return chart_ranged(x, y, NAN, NAN);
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

void chart_add(struct chart *chart, struct chart_series *series, struct chart_point point) {
  if (isnan(limit_to_float(point.x)) && series->style != STYLE_HLINE)
    return;
  struct chart_point *grown = array_grow(series->points, series->count, sizeof point);
  chart->out_of_memory |= !grown;
  if (!grown)
    return;
  series->points = grown;
  double *drawn[] = {&point.from, &point.x, &point.y, &point.low, &point.high};
  for (size_t i = 0; i < COUNT_OF(drawn); i++)
    *drawn[i] = limit_to_float(*drawn[i]);
  grown[series->count++] = point;
}

void chart_add_downsampled(struct chart *chart, struct chart_series *series,
                           const struct downsample *downsample) {
  for (size_t i = 0; i < downsample->count; i++) {
    const struct downsample_bin *bin = &downsample->bins[i];
    struct chart_point point =
        series->style == STYLE_EVENTS
            ? chart_point(bin->to, NAN)
            : chart_ranged(bin->to, bin->sum / bin->weight, bin->low, bin->high);
    point.from = bin->from;
    point.extra = (double)bin->count;
    chart_add(chart, series, point);
  }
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

void chart_add_bar(struct chart *chart, const char *label, double value, enum chart_colour colour) {
  struct chart_series *series = chart->series;
  while (series < chart->series + chart->series_count && series->colour != colour)
    series++;
  if (series == chart->series + chart->series_count) {
    series = chart_add_series(chart, chart->name.text, STYLE_BAR, colour);
    series->legend = "";
  }
  double row = chart_add_row(chart, label, quantity_show(value, chart->y.quantity).text);
  chart_add(chart, series, chart_point(row, value));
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
  for (size_t i = 0; i <= CHART_SERIES; i++) {
    free(chart->series[i].points);
    chart->series[i] = (struct chart_series){0};
  }
  chart->series_count = 0;
}

static void put_number(FILE *out, const char *heading, double value) {
  if (heading)
    fputc(',', out);
  if (heading && isfinite(value))
    fprintf(out, "%.12g", value);
}

static void put_text(FILE *out, const char *text) {
  if (!text)
    return;
  fputc(',', out);
  csv_put_text(out, text);
}

static void put_point(FILE *out, const struct chart *chart, const struct chart_series *series,
                      const struct chart_point *point) {
  bool grouped = series->style == STYLE_EVENTS && series->legend;
  csv_put_text(out,
               grouped ? phrase_format("%s: %s", series->legend, series->name).text : series->name);
  put_number(out, chart->columns.from, point->from);
  if (chart->in_rows)
    put_text(out, chart->rows[(size_t)point->x].label);
  else
    put_number(out, chart->columns.x, point->x);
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
    put_text(out, headings[i]);
  fputs(CHART_CSV_LAST, out);
  for (size_t i = 0; i < chart->series_count; i++)
    for (size_t j = 0; j < chart->series[i].count; j++)
      put_point(out, chart, &chart->series[i], &chart->series[i].points[j]);
}
