/* What the two kinds of chart are drawn with. It writes plain SVG attributes and no style sheet,
 * which some converters for papers ignore. */
#ifndef REPORT_HTML_CANVAS_H
#define REPORT_HTML_CANVAS_H

#include "report/html/chart.h"

enum { CANVAS_FONT = 14, CANVAS_MARGIN = 6 };
#define CANVAS_GRID "stroke=\"#e2e2e2\""
#define CANVAS_AXIS "stroke=\"#444\""
#define CANVAS_FAINT "fill=\"#555\""

struct canvas {
  FILE *out;
  double width;
  double left, right, top, bottom; /* of the plot */
  double inset;                    /* between its sides and the ends of `across` */
  struct scale across, up;
};

struct extent {
  double low, high;
};
#define EXTENT_EMPTY ((struct extent){INFINITY, -INFINITY})

/* Leaves out what the axis cannot show. */
void extent_add(struct extent *extent, const struct axis *axis, double value);

/* NaN for a value that the scale cannot show. */
double canvas_x(const struct canvas *canvas, double value);
double canvas_y(const struct canvas *canvas, double value);

const char *canvas_colour(enum ink ink);

/* A little more than Helvetica or Arial need. */
double canvas_text_width(const char *text);

enum anchor { ANCHOR_START, ANCHOR_MIDDLE, ANCHOR_END };

/* `y` is the middle of the line. Text wider than `room` loses its middle. */
void canvas_text(FILE *out, double x, double y, enum anchor anchor, double room, const char *style,
                 const char *text);

/* These draw nothing at NaN. */
void canvas_line(FILE *out, double x1, double y1, double x2, double y2, const char *style);
void canvas_box(FILE *out, double x1, double y1, double x2, double y2, enum ink ink);
void canvas_marker(FILE *out, double x, double y, enum ink ink);
void canvas_whisker(FILE *out, double x1, double y1, double x2, double y2, enum ink ink);
void canvas_level(FILE *out, double x1, double x2, double y, enum ink ink);

/* The grid, ticks and title of `across`. Returns the y where they end. */
double canvas_put_across(const struct canvas *canvas);

/* Each draws from `canvas->top` down, and returns the y where it ends. */
double chart_draw_plot(struct canvas *canvas, const struct chart *chart);
double chart_draw_rows(struct canvas *canvas, const struct chart *chart);

#endif
