/* A figure as data. Its SVG and its CSV are two views of the same points, so they cannot disagree.
 * NaN is for what is unavailable: it is not drawn, and its cell is empty. */
#ifndef REPORT_HTML_CHART_H
#define REPORT_HTML_CHART_H

#include <stdio.h>

#include "report/html/axis.h"
#include "report/html/downsample.h"

/* Okabe and Ito's colours, which the colour-blind can tell apart. Each has a marker of its own. */
enum ink {
  INK_BLUE,
  INK_ORANGE,
  INK_GREEN,
  INK_PURPLE,
  INK_SKY,
  INK_RED,
  INK_GREY,
  INK_BLACK,
  INK_YELLOW,
  INK_COUNT
};

enum stroke {
  /* Over two axes. */
  STROKE_LINE,    /* with a band from low to high */
  STROKE_STAIRS,  /* the same, with y holding from `from` to x */
  STROKE_MARKERS, /* joined, with whiskers from low to high */
  STROKE_LEVEL,   /* a dashed line across, at y */
  STROKE_EDGE,    /* a dotted line up, at x, with the series' name */
  STROKE_LANE,    /* marks at x, in a named lane above the plot */
  /* In rows: x is the row, and y runs across. */
  STROKE_BAR,  /* stacked on those of earlier series; one alone has whiskers */
  STROKE_DOT,  /* with whiskers */
  STROKE_SPAN, /* from low to high, numbered y */
};

struct chart_point {
  double from, x, y, low, high, extra; /* `extra` is only for the CSV */
};
struct chart_point chart_point(double x, double y);
struct chart_point chart_ranged(double x, double y, double low, double high);

enum { CHART_LABEL_BYTES = 200, CHART_SERIES = 32, CHART_ROWS = 40, CHART_FIELDS = 6 };

struct chart_series {
  char name[CHART_LABEL_BYTES];
  const char *legend; /* in place of the name; several series may share one */
  enum stroke stroke;
  enum ink ink;
  enum basis basis;
  double gap;     /* a line breaks where `from` is further than this from the last x */
  bool guides;    /* a lane's marks, if they are few, reach down through the plot */
  bool off_scale; /* a level that the axis does not stretch to */
  struct chart_point *points;
  size_t count;
};

/* Over two axes, rows are the ticks of x. */
struct chart_row {
  char label[CHART_LABEL_BYTES];
  char note[64]; /* at the row's end */
  double at;
};

struct chart {
  char name[96]; /* of its files */
  char title[CHART_LABEL_BYTES];
  char caption[900];
  char row_title[64]; /* over the rows' labels, where they do not speak for themselves */
  enum basis basis;
  bool in_rows, wide;
  struct axis x, y;
  const char *columns[CHART_FIELDS]; /* of the CSV, by a point's fields; NULL leaves one out */
  struct chart_series series[CHART_SERIES + 1]; /* the last takes what there is no room for */
  size_t series_count;
  struct chart_row rows[CHART_ROWS];
  size_t row_count, rows_left_out;
  bool out_of_memory;
};

void chart_describe(struct chart *chart, const char *name, const char *title, const char *caption);
struct chart_series *chart_add_series(struct chart *chart, const char *name, enum stroke stroke,
                                      enum ink ink);
void chart_add(struct chart *chart, struct chart_series *series, struct chart_point point);

/* A point for each cell: its mean, its extremes, and in `extra` its count. */
void chart_add_thinned(struct chart *chart, struct chart_series *series,
                       const struct downsample *downsample);

/* Returns the row's x, or if there is no room NaN, which chart_add() passes over. */
double chart_add_row(struct chart *chart, const char *label, const char *note);

bool chart_has_data(const struct chart *chart);
void chart_free(struct chart *chart);

/* The header begins and ends with these. */
#define CHART_CSV_FIRST "series,"
#define CHART_CSV_LAST ",basis\n"
void chart_put_csv(FILE *out, const struct chart *chart);

/* At the first width, its text is 7 points high in a column of 3.3 inches. */
enum { CHART_NARROW = 480, CHART_WIDE = 1040 };
bool chart_put_svg(FILE *out, const struct chart *chart, int width);

#endif
