#include "base/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/text.h"

struct unit {
  const char *name;
  uint64_t scale;
};

/* Each list is in order of preference for output, and ends with a NULL name. */
static const struct unit size_units[] = {
    {"TiB", KIB *GIB},  {"GiB", GIB},    {"MiB", MIB}, {"KiB", KIB}, {"TB", 1000000000000},
    {"GB", 1000000000}, {"MB", 1000000}, {"kB", 1000}, {"B", 1},     {"", 1},
    {NULL, 0}};
static const struct unit time_units[] = {{"d", 86400 * NS_PER_S},
                                         {"h", 3600 * NS_PER_S},
                                         {"s", NS_PER_S},
                                         {"m", 60 * NS_PER_S},
                                         {"min", 60 * NS_PER_S},
                                         {"ms", NS_PER_MS},
                                         {"us", 1000},
                                         {"\xc2\xb5s", 1000},
                                         {"\xce\xbcs", 1000}, /* a Greek mu for the micro sign */
                                         {"ns", 1},
                                         {NULL, 0}};

static const char *skip_spaces(const char *at) {
  for (;;) {
    if (text_starts_with(at, "\xc2\xa0")) /* the no-break space that comes with pasted text */
      at += 2;
    else if (isspace((unsigned char)*at))
      at++;
    else
      return at;
  }
}

/* Reads a decimal number and returns what follows it, or NULL. A long double holds every 64-bit
 * count exactly. strtold() alone would also take hexadecimal, "inf" and "nan". */
static const char *scan_number(const char *text, long double *out) {
  char digits[64];
  size_t length = 0;
  const char *at = skip_spaces(text);
  for (; *at && strchr("0123456789+-.eE_", *at) && length < sizeof digits - 1; at++)
    if (*at != '_')
      digits[length++] = *at;
  digits[length] = '\0';
  char *end = NULL;
  *out = strtold(digits, &end);
  return length > 0 && *end == '\0' && isfinite((double)*out) ? skip_spaces(at) : NULL;
}

static uint64_t scale_of(const struct unit *units, const char *name) {
  while (units->name && strcasecmp(units->name, name) != 0)
    units++;
  return units->scale;
}

static bool scan_scaled(const char *text, const struct unit *units, uint64_t *out) {
  long double number = 0;
  const char *rest = scan_number(text, &number);
  uint64_t scale = rest ? scale_of(units, rest) : 0;
  if (scale == 0 || number < 0 || number * scale > (long double)(INT64_MAX / 2))
    return false;
  *out = (uint64_t)llroundl(number * scale);
  return true;
}

bool parse_number(const char *text, double *out, struct error *error) {
  long double number = 0;
  const char *rest = scan_number(text, &number);
  if (!rest || *rest)
    return fail_input(error, "'%.60s' is not a number; write it like 0.5 or 1e-3", text);
  *out = (double)number;
  return true;
}

bool parse_count(const char *text, uint64_t *out, struct error *error) {
  long double number = 0;
  const char *rest = scan_number(text, &number);
  if (!rest || *rest || number < 0 || number != floorl(number))
    return fail_input(error, "'%.60s' is not a whole number from 0 up; write it like 1000 or 1e3",
                      text);
  if (number > (long double)INT64_MAX)
    return fail_input(error, "'%.60s' is too large", text);
  *out = (uint64_t)number;
  return true;
}

bool parse_size(const char *text, uint64_t *bytes, struct error *error) {
  return scan_scaled(text, size_units, bytes) ||
         fail_input(error, "'%.60s' is not a size; use B, kB, MB, GB, TB, KiB, MiB, GiB or TiB",
                    text);
}

bool parse_time(const char *text, uint64_t *ns, struct error *error) {
  return scan_scaled(text, time_units, ns) ||
         fail_input(error, "'%.60s' is not a time; use ns, us, ms, s, m, h or d", text);
}

bool parse_rate(const char *text, struct rate *out, struct error *error) {
  long double count = 0;
  const char *rest = scan_number(text, &count);
  if (rest && *rest == '/' && count >= 0) {
    const char *per = skip_spaces(rest + 1);
    *out = (struct rate){true, (double)count, scale_of(time_units, per)};
    if (out->period_ns || strcasecmp(per, "step") == 0)
      return true;
  }
  return fail_input(error, "'%.60s' is not a rate; write it like 0.5/step or 10/m (s, m, h, d)",
                    text);
}

bool parse_amount(const char *text, struct amount *out, struct error *error) {
  long double percent = 0;
  const char *rest = scan_number(text, &percent);
  *out = (struct amount){0};
  if (rest && strcmp(rest, "%") == 0) {
    out->share = (double)(percent / 100);
    return (out->share > 0 && out->share <= 1) ||
           fail_input(error, "'%.60s' must be above 0%% and at most 100%%", text);
  }
  return (rest && *rest && scan_scaled(text, size_units, &out->bytes) && out->bytes > 0) ||
         fail_input(error, "'%.60s' is not a size or a share; write it like 4GiB, 500MB or 70%%",
                    text);
}

bool parse_switch(const char *text, bool *out, struct error *error) {
  static const char *const words[] = {"off", "on", "false", "true", "no", "yes", NULL};
  int found = text_find(words, text);
  *out = found % 2 == 1;
  return found >= 0 || fail_input(error, "'%.60s' is neither on nor off", text);
}

bool parse_share(const char *text, double *out, struct error *error) {
  bool on = false;
  if (parse_switch(text, &on, error)) {
    *out = on;
    return true;
  }
  long double number = 0;
  const char *rest = scan_number(text, &number);
  bool is_percent = rest && strcmp(rest, "%") == 0;
  *out = (double)(is_percent ? number / 100 : number);
  return (rest && (is_percent || !*rest) && *out >= 0 && *out <= 1) ||
         fail_input(error, "'%.60s' is not a share; write it like 0.25 or 25%%, or on or off",
                    text);
}

bool parse_period(const char *text, struct period *out, struct error *error) {
  long double steps = 0;
  bool on = true;
  bool off = false;
  const char *rest = scan_number(text, &steps);
  *out = (struct period){0};
  if (rest && (strcasecmp(rest, "steps") == 0 || strcasecmp(rest, "step") == 0) && steps >= 1e-6)
    out->steps = (double)steps;
  else if (!scan_scaled(text, time_units, &out->ns))
    off = parse_switch(text, &on, error) && !on;
  return out->steps > 0 || out->ns > 0 || off ||
         fail_input(error, "'%.60s' is not a period; write it like 10 steps, 0.5 steps, 24h or off",
                    text);
}

static struct shown show_rounded(double value, const char *unit) {
  struct shown shown;
  int decimals = strcmp(unit, "B") == 0 ? 0 : (value < 9.995) + (value < 99.95);
  text_format(shown.text, sizeof shown.text, "%.*f %s", decimals, value, unit);
  return shown;
}

struct shown show_size(uint64_t bytes) {
  static const char *const names[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
  double value = (double)bytes;
  size_t unit = 0;
  for (; value >= 999.5; unit++)
    value /= 1000;
  return show_rounded(value, names[unit]);
}

struct shown show_seconds(double seconds) {
  static const struct {
    double below, scale;
    const char *name;
  } bands[] = {{1e-6, 1e-9, "ns"}, {1e-3, 1e-6, "us"},  {1, 1e-3, "ms"},       {120, 1, "s"},
               {7200, 60, "min"},  {172800, 3600, "h"}, {INFINITY, 86400, "d"}};
  if (seconds <= 0)
    return (struct shown){"0 s"};
  size_t band = 0;
  while (band + 1 < COUNT_OF(bands) && seconds >= bands[band].below)
    band++;
  return show_rounded(seconds / bands[band].scale, bands[band].name);
}

struct shown show_count(uint64_t count) {
  char digits[24];
  struct shown shown = {""};
  text_format(digits, sizeof digits, "%" PRIu64, count);
  size_t length = strlen(digits);
  for (size_t i = 0; i < length; i++)
    text_append(shown.text, sizeof shown.text, "%s%c", i && (length - i) % 3 == 0 ? "," : "",
                digits[i]);
  return shown;
}

struct shown show_exact_number(double number) {
  struct shown shown;
  text_format(shown.text, sizeof shown.text, "%.15g", number);
  if (strtod(shown.text, NULL) != number)
    text_format(shown.text, sizeof shown.text, "%.17g", number);
  return shown;
}

static struct shown show_exact_scaled(uint64_t value, const struct unit *units) {
  struct shown shown;
  while (value % units->scale != 0)
    units++;
  text_format(shown.text, sizeof shown.text, "%" PRIu64 "%s", value / units->scale, units->name);
  return shown;
}

struct shown show_exact_size(uint64_t bytes) {
  return show_exact_scaled(bytes, size_units);
}

struct shown show_exact_time(uint64_t ns) {
  return ns ? show_exact_scaled(ns, time_units) : (struct shown){"0s"};
}

struct shown show_exact_rate(struct rate rate) {
  const struct unit *unit = time_units;
  while (unit->name && unit->scale != rate.period_ns)
    unit++;
  struct shown shown = show_exact_number(rate.count);
  text_append(shown.text, sizeof shown.text, "/%s", unit->name ? unit->name : "step");
  return shown;
}
