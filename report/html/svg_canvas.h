/* SVG drawing primitives for charts. They write presentation attributes and no style sheet, because
 * some of the converters that are used for papers ignore style sheets. */
#pragma once

#include "report/html/chart.h"

enum { CANVAS_FONT = 14, CANVAS_MARGIN = 6 };
#define CANVAS_GRID "stroke=\"#e2e2e2\""
#define CANVAS_AXIS "stroke=\"#444\""
#define CANVAS_FAINT "fill=\"#555\""

struct extent {
  double low, high;
};

struct canvas {
  FILE *out;
  double width;
  double left, right, top, bottom;  /* of the plot */
  double inset;                     /* between the plot's sides and the ends of `x_scale` */
  struct extent x_values, y_values; /* of the data that the scales must cover */
  struct scale x_scale, y_scale;
  int counts[STYLE_SPAN + 1]; /* how many series there are of each style */
};

/* These convert a value to a coordinate. They give NaN for a value that is off the scale. */
double canvas_x(const struct canvas *canvas, double value);
double canvas_y(const struct canvas *canvas, double value);

const char *canvas_colour(enum chart_colour colour);

/* Estimates the width of text, erring a little high for Helvetica and Arial. */
double canvas_text_width(const char *text);

enum anchor { ANCHOR_START, ANCHOR_MIDDLE, ANCHOR_END };

/* `y` is the middle of the line. Text wider than `room` is shortened in the middle. */
void canvas_text(FILE *out, double x, double y, enum anchor anchor, double room, const char *style,
                 const char *text);

/* These draw nothing if a coordinate is NaN. */
void canvas_line(FILE *out, double x1, double y1, double x2, double y2, const char *style);
void canvas_box(FILE *out, double x1, double y1, double x2, double y2, enum chart_colour colour);
void canvas_marker(FILE *out, double x, double y, enum chart_colour colour);
void canvas_whisker(FILE *out, double x1, double y1, double x2, double y2,
                    enum chart_colour colour);
void canvas_hline(FILE *out, double x1, double x2, double y, enum chart_colour colour);

/* Draws the grid lines, ticks and title of the x axis. Returns the y where they end. */
double canvas_put_x_axis(const struct canvas *canvas);

/* The two kinds of chart. Each draws from `canvas->top` down, and returns the y where it ends. */
double chart_draw_xy(struct canvas *canvas, const struct chart *chart);
double chart_draw_bars(struct canvas *canvas, const struct chart *chart);
