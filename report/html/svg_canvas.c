#include "report/html/svg_canvas.h"

#include <math.h>
#include <string.h>

#include "report/html/escape.h"

static const struct {
  const char *rgb, *marker; /* the marker is an SVG path, relative to its centre */
} colours[COLOUR_COUNT] = {
    [COLOUR_BLUE] = {"#0072b2", "m-3.6 0a3.6 3.6 0 1 0 7.2 0a3.6 3.6 0 1 0-7.2 0z"},
    [COLOUR_ORANGE] = {"#e69f00", "m-3.3-3.3h6.6v6.6h-6.6z"},
    [COLOUR_GREEN] = {"#009e73", "m0-4.6 4.6 4.6-4.6 4.6-4.6-4.6z"},
    [COLOUR_PURPLE] = {"#cc79a7", "m0-4.5 4.5 8h-9z"},
    [COLOUR_SKY] = {"#56b4e9", "m4.5 0-8 4.5v-9z"},
    [COLOUR_RED] = {"#d55e00", "m0 4.5 4.5-8h-9z"},
    [COLOUR_GREY] = {"#999999", "m-1.5-4.5h3v9h-3z"},
    [COLOUR_BLACK] = {"#000000", "m-1.2-4.5h2.4v3.3h3.3v2.4h-3.3v3.3h-2.4v-3.3h-3.3v-2.4h3.3z"},
    [COLOUR_YELLOW] = {"#f0e442", "m-4.5 0 8 4.5v-9z"}};

static double share_shown(const struct scale *scale, double value) {
  double share = scale_share(scale, value);
  return share >= -1e-3 && share <= 1 + 1e-3 ? share : NAN;
}

double canvas_x(const struct canvas *canvas, double value) {
  return canvas->left + canvas->inset +
         share_shown(&canvas->x_scale, value) * (canvas->right - canvas->left - 2 * canvas->inset);
}

double canvas_y(const struct canvas *canvas, double value) {
  return canvas->bottom - share_shown(&canvas->y_scale, value) * (canvas->bottom - canvas->top);
}

const char *canvas_colour(enum chart_colour colour) {
  return colours[colour].rgb;
}

static bool continues_character(char byte) {
  return ((unsigned char)byte & 0xc0) == 0x80;
}

static double byte_width(char byte) {
  if (continues_character(byte))
    return 0;
  if ((unsigned char)byte >= 0xe0 || strchr("mwMW@%", byte))
    return CANVAS_FONT;
  if (strchr(" .,:;'!|()[]/-fijlrtI", byte))
    return 0.33 * CANVAS_FONT;
  return (byte == '&' || (byte >= 'A' && byte <= 'Z') ? 0.75 : 0.58) * CANVAS_FONT;
}

double canvas_text_width(const char *text) {
  double width = 0;
  for (; *text; text++)
    width += byte_width(*text);
  return width;
}

/* Replaces the middle by an ellipsis, since similar names often differ only at one end. */
static struct phrase shorten(const char *text, double room) {
  const char *head = text;
  const char *tail = text + strlen(text);
  double half = (room - CANVAS_FONT) / 2;
  for (double used = 0; head < tail && (used += byte_width(*head)) <= half;)
    head++;
  for (double used = 0; tail > head && (used += byte_width(tail[-1])) <= half;)
    tail--;
  while (continues_character(*tail))
    tail++;
  return phrase_format("%.*s…%s", (int)(head - text), text, tail);
}

void canvas_text(FILE *out, double x, double y, enum anchor anchor, double room, const char *style,
                 const char *text) {
  static const char *const anchors[] = {"", " text-anchor=\"middle\"", " text-anchor=\"end\""};
  if (!text[0] || isnan(x + y))
    return;
  fprintf(out, "<text x=\"%.1f\" y=\"%.1f\"%s%s%s>", x, y + 0.35 * CANVAS_FONT, anchors[anchor],
          style[0] ? " " : "", style);
  if (canvas_text_width(text) <= room + 0.01)
    escape_put_markup(out, "%s</text>\n", text);
  else
    escape_put_markup(out, "<title>%s</title>%s</text>\n", text, shorten(text, room).text);
}

void canvas_line(FILE *out, double x1, double y1, double x2, double y2, const char *style) {
  if (!isnan(x1 + y1 + x2 + y2))
    fprintf(out, "<path d=\"M%.1f %.1fL%.1f %.1f\" %s/>\n", x1, y1, x2, y2, style);
}

void canvas_box(FILE *out, double x1, double y1, double x2, double y2, enum chart_colour colour) {
  if (!isnan(x1 + y1 + x2 + y2))
    fprintf(out, "<path d=\"M%.1f %.1fH%.1fV%.1fH%.1fz\" fill=\"%s\"/>\n", x1, y1, x2, y2, x1,
            colours[colour].rgb);
}

void canvas_marker(FILE *out, double x, double y, enum chart_colour colour) {
  if (!isnan(x + y))
    fprintf(out, "<path d=\"M%.1f %.1f%s\" fill=\"%s\"/>\n", x, y, colours[colour].marker,
            colours[colour].rgb);
}

void canvas_whisker(FILE *out, double x1, double y1, double x2, double y2,
                    enum chart_colour colour) {
  const char *cap = y1 == y2 ? "m0-3v6" : "m-3 0h6";
  if (fabs(x2 - x1) + fabs(y2 - y1) > 0)
    fprintf(out, "<path d=\"M%.1f %.1fL%.1f %.1f%sM%.1f %.1f%s\" stroke=\"%s\" fill=\"none\"/>\n",
            x1, y1, x2, y2, cap, x1, y1, cap, colours[colour].rgb);
}

void canvas_hline(FILE *out, double x1, double x2, double y, enum chart_colour colour) {
  struct phrase style = phrase_format("stroke=\"%s\" stroke-width=\"1.5\" stroke-dasharray=\"%s\"",
                                      colours[colour].rgb, colour == COLOUR_BLACK ? "7 4" : "2 3");
  canvas_line(out, x1, y, x2, y, style.text);
}

double canvas_put_x_axis(const struct canvas *canvas) {
  double free_from = 0;
  for (int i = 0; i < canvas->x_scale.count; i++) {
    const struct scale_tick *tick = &canvas->x_scale.ticks[i];
    double x = canvas_x(canvas, tick->at);
    double half = canvas_text_width(tick->label.text) / 2;
    double middle = fmin(x, canvas->width - half - 1);
    canvas_line(canvas->out, x, canvas->top, x, canvas->bottom, CANVAS_GRID);
    canvas_line(canvas->out, x, canvas->bottom, x, canvas->bottom + 4, CANVAS_AXIS);
    if (!isnan(x) && middle - half >= free_from) {
      canvas_text(canvas->out, middle, canvas->bottom + 15, ANCHOR_MIDDLE, INFINITY, "",
                  tick->label.text);
      free_from = middle + half + 5;
    }
  }
  double half = fmin(canvas_text_width(canvas->x_scale.title), canvas->width) / 2;
  canvas_line(canvas->out, canvas->left, canvas->bottom, canvas->right, canvas->bottom,
              CANVAS_AXIS);
  canvas_text(canvas->out,
              fmax(half, fmin((canvas->left + canvas->right) / 2, canvas->width - half)),
              canvas->bottom + 35, ANCHOR_MIDDLE, canvas->width, "", canvas->x_scale.title);
  return canvas->bottom + 48;
}
