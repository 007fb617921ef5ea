/* Numbers with units, read as people type them and written as people read them. A parser takes the
 * whole text or fails with a message that shows the accepted form. */
#pragma once

#include <stdint.h>

#include "base/error.h"

struct rate {
  bool given;
  double count;
  uint64_t period_ns; /* 0 for "per step" */
};

/* A time, or a number of steps. Both are 0 for "off". */
struct period {
  double steps;
  uint64_t ns;
  bool automatic; /* trainmem chooses the period, and the other members are 0 */
};

/* A size in bytes, or a share of a total that is known later. Both are 0 when unset. */
struct amount {
  uint64_t bytes;
  double share;
};

bool parse_number(const char *text, double *out, struct error *error);    /* 0.5, 1e-3 */
bool parse_count(const char *text, uint64_t *out, struct error *error);   /* 1000, 1e3, 1_000 */
bool parse_size(const char *text, uint64_t *bytes, struct error *error);  /* 4096, 4 GiB, 1.5MB */
bool parse_time(const char *text, uint64_t *ns, struct error *error);     /* 200ms, 1.5 h */
bool parse_rate(const char *text, struct rate *out, struct error *error); /* 2/step, 10/m */
bool parse_amount(const char *text, struct amount *out, struct error *error); /* 4GiB, 70% */
bool parse_switch(const char *text, bool *out, struct error *error);          /* on, false, yes */
bool parse_share(const char *text, double *out, struct error *error); /* 0.25, 25%, on, off */

bool parse_period(const char *text, struct period *out, struct error *error); /* 1h, 10 steps */

/* A formatted number. It is returned by value, so that one printf can take several, as in
 * show_size(n).text. */
struct shown {
  char text[48];
};

/* These format a value for people to read. Sizes and times are rounded to three digits. */
struct shown show_size(uint64_t bytes);
struct shown show_seconds(double seconds);
struct shown show_count(uint64_t count);

/* These format a value exactly, so that the matching parser gives it back. */
struct shown show_exact_number(double number);
struct shown show_exact_size(uint64_t bytes);
struct shown show_exact_time(uint64_t ns);
struct shown show_exact_rate(struct rate rate);
