#include "report/html/chart.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/text.h"
#include "report/export/csv.h"

struct chart_point chart_ranged(double x, double y, double low, double high) {
  return (struct chart_point){NAN, x, y, low, high, NAN};
}

struct chart_point chart_point(double x, double y) {
  return chart_ranged(x, y, NAN, NAN);
}

void chart_describe(struct chart *chart, const char *name, const char *title, const char *caption) {
  text_format(chart->name, sizeof chart->name, "%s", name);
  text_format(chart->title, sizeof chart->title, "%s", title);
  text_format(chart->caption, sizeof chart->caption, "%s", caption);
}

struct chart_series *chart_add_series(struct chart *chart, const char *name, enum stroke stroke,
                                      enum ink ink) {
  struct chart_series *series = &chart->series[chart->series_count];
  chart->series_count += chart->series_count < CHART_SERIES;
  text_format(series->name, sizeof series->name, "%s", name);
  series->stroke = stroke;
  series->ink = ink % INK_COUNT;
  return series;
}

/* Within a float's range, no sum or ratio that drawing takes can overflow. */
static double tame(double value) {
  return fabs(value) < FLT_MIN ? 0 : fabs(value) <= FLT_MAX ? value : NAN;
}

void chart_add(struct chart *chart, struct chart_series *series, struct chart_point point) {
  if (isnan(tame(point.x)) && series->stroke != STROKE_LEVEL)
    return;
  struct chart_point *grown = array_grow(series->points, series->count, sizeof point);
  chart->out_of_memory |= !grown;
  if (!grown)
    return;
  series->points = grown;
  grown[series->count++] = (struct chart_point){tame(point.from), tame(point.x),    tame(point.y),
                                                tame(point.low),  tame(point.high), point.extra};
}

void chart_add_thinned(struct chart *chart, struct chart_series *series,
                       const struct downsample *downsample) {
  for (size_t i = 0; i < downsample->count; i++) {
    const struct thin_cell *cell = &downsample->cells[i];
    struct chart_point point =
        series->stroke == STROKE_LANE
            ? chart_point(cell->to, NAN)
            : chart_ranged(cell->to, cell->sum / cell->weight, cell->low, cell->high);
    point.from = cell->from;
    point.extra = (double)cell->count;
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

bool chart_has_data(const struct chart *chart) {
  for (const struct chart_series *one = chart->series; one < chart->series + chart->series_count;
       one++)
    for (size_t i = 0; one->stroke != STROKE_LEVEL && i < one->count; i++)
      if (isfinite(one->points[i].y) || one->stroke == STROKE_LANE)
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

static void put_point(FILE *out, const struct chart *chart, const struct chart_series *series,
                      const struct chart_point *point) {
  const double fields[] = {point->from, point->x, point->y, point->low, point->high, point->extra};
  char name[2 * CHART_LABEL_BYTES];
  bool grouped = series->stroke == STROKE_LANE && series->legend;
  text_format(name, sizeof name, "%s%s%s", grouped ? series->legend : "", grouped ? ": " : "",
              series->name);
  csv_put_text(out, name);
  for (int i = 0; i < CHART_FIELDS; i++) {
    if (!chart->columns[i])
      continue;
    fputc(',', out);
    if (chart->in_rows && i == 1)
      csv_put_text(out, chart->rows[(size_t)point->x].label);
    else if (isfinite(fields[i]))
      fprintf(out, "%.12g", fields[i]);
  }
  fprintf(out, ",%s\n", basis_names[series->basis ? series->basis : chart->basis]);
}

void chart_put_csv(FILE *out, const struct chart *chart) {
  const char *before = CHART_CSV_FIRST;
  for (int i = 0; i < CHART_FIELDS; i++) {
    if (chart->columns[i]) {
      fputs(before, out);
      csv_put_text(out, chart->columns[i]);
      before = ",";
    }
  }
  fputs(CHART_CSV_LAST, out);
  for (size_t i = 0; i < chart->series_count; i++)
    for (size_t j = 0; j < chart->series[i].count; j++)
      put_point(out, chart, &chart->series[i], &chart->series[i].points[j]);
}
