/* A chart as data. Its SVG and its CSV are made from the same points, so they cannot disagree. NaN
 * stands for a value that is unavailable: it is not drawn, and its CSV cell is empty. */
#pragma once

#include <stdio.h>

#include "report/html/axis.h"
#include "report/html/downsample.h"
#include "report/text/phrase.h"

/* Okabe and Ito's palette, which colour-blind readers can tell apart. Each colour also has its own
 * marker shape. */
enum chart_colour {
  COLOUR_BLUE,
  COLOUR_ORANGE,
  COLOUR_GREEN,
  COLOUR_PURPLE,
  COLOUR_SKY,
  COLOUR_RED,
  COLOUR_GREY,
  COLOUR_BLACK,
  COLOUR_YELLOW,
  COLOUR_COUNT
};

enum series_style {
  /* For a chart with an x axis and a y axis. */
  STYLE_LINE,    /* a line, with a band from `low` to `high` */
  STYLE_STAIRS,  /* like STYLE_LINE, but y holds from `from` to x */
  STYLE_MARKERS, /* markers joined by a line, with whiskers from `low` to `high` */
  STYLE_HLINE,   /* a dashed horizontal line at y */
  STYLE_VLINE,   /* a dotted vertical line at x, labelled with the series' name */
  STYLE_EVENTS,  /* marks at x, on a labelled track above the plot */
  /* For a chart with no x axis, where x is the row's number and y runs from left to right. */
  STYLE_BAR,  /* stacked on the bars of earlier series; a single series has whiskers */
  STYLE_DOT,  /* a marker with whiskers */
  STYLE_SPAN, /* a box from `low` to `high`, labelled with y */
};

struct chart_point {
  double from, x, y, low, high, extra; /* `extra` appears only in the CSV */
};
struct chart_point chart_point(double x, double y);
struct chart_point chart_ranged(double x, double y, double low, double high, double extra);

enum { CHART_LABEL_BYTES = 200, CHART_SERIES = 32, CHART_ROWS = 40 };

struct chart_series {
  char name[CHART_LABEL_BYTES];
  const char *legend; /* shown in place of the name; several series may share one */
  enum series_style style;
  enum chart_colour colour;
  enum basis basis; /* if it differs from the chart's */
  bool guides;      /* events, if they are few, get a line down through the plot */
  bool off_scale;   /* a horizontal line that the axis is not extended to include */
  struct chart_point *points;
  size_t count;
};

/* In a chart with two axes, rows give the ticks of the x axis. */
struct chart_row {
  char label[CHART_LABEL_BYTES];
  char note[64]; /* at the row's end */
  double at;
};

struct chart {
  struct phrase name; /* of its exported files */
  struct phrase title, caption;
  const char *row_title; /* a heading over the rows' labels, or NULL */
  enum basis basis;
  bool wide;
  struct axis x, y; /* if `x` has no title, the chart is a list of labelled rows */
  struct {
    const char *from, *x, *y, *low, *high, *extra;
  } columns; /* the CSV's heading for each member of a point; NULL leaves that member out */
  struct chart_series series[CHART_SERIES + 1]; /* the spare one absorbs any excess series */
  size_t series_count;
  struct chart_row rows[CHART_ROWS];
  size_t row_count, rows_left_out;
};

struct chart_series *chart_add_series(struct chart *chart, const char *name,
                                      enum series_style style, enum chart_colour colour);
void chart_add(struct chart_series *series, struct chart_point point);

/* Adds a series with a point for each bin: its mean, its extremes and, in `extra`, its count. */
struct chart_series *chart_add_downsampled(struct chart *chart, const char *name,
                                           enum series_style style, enum chart_colour colour,
                                           const struct downsample *downsample);

/* Adds a series of one point, such as a horizontal line. It is empty if x and y are both NaN. */
struct chart_series *chart_add_single(struct chart *chart, const char *name,
                                      enum series_style style, enum chart_colour colour, double x,
                                      double y);

/* Returns the row's x. If there is no room it returns NaN, which chart_add() ignores. */
double chart_add_row(struct chart *chart, const char *label, const char *note);

/* Adds a row with one bar, and with its value as the note. */
void chart_add_bar(struct chart *chart, struct chart_series *series, const char *label,
                   double value, double extra);

/* Adds a row with a bar for every series: the member of `values` with its name, over `divisor`. */
void chart_add_stack(struct chart *chart, const char *label, const char *note, const json_t *values,
                     double divisor);

bool chart_has_data(const struct chart *chart);
void chart_free(struct chart *chart);

/* The CSV's header line begins and ends with these. */
#define CHART_CSV_FIRST "series"
#define CHART_CSV_LAST ",basis\n"
void chart_put_csv(FILE *out, const struct chart *chart);

/* Widths in pixels. A narrow chart's text is 7 points high when printed 3.3 inches wide. */
enum { CHART_NARROW = 480, CHART_WIDE = 1040 };
void chart_put_svg(FILE *out, const struct chart *chart, int width);
