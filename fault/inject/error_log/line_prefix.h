/* Parses the host and timestamp that dmesg, journalctl, syslog, pdsh, grep and the like put in
 * front of a kernel message. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum stamp_kind {
  STAMP_NONE,
  STAMP_UPTIME,   /* seconds since the boot, or since 1970 */
  STAMP_DELTA,    /* seconds since the line before */
  STAMP_DATE,     /* seconds since 1970 */
  STAMP_YEARLESS, /* seconds since New Year, in a year of 365 days */
};

struct stamp {
  enum stamp_kind kind;
  double seconds;
  bool leap_day; /* a yearless 29 February, which has the seconds of 1 March */
};

/* `host` and `label` are hashes of names, or 0 if the line has none. */
struct line_prefix {
  uint64_t host;  /* as syslog or the journal gives it */
  uint64_t label; /* from pdsh, clush or srun, or grep's name of the file */
  size_t label_bytes;
  struct stamp stamp;
};

struct line_prefix line_prefix_parse(const char *line);

/* Turns one host's timestamps into times that can be subtracted. Start with a zeroed clock. */
struct log_clock {
  struct stamp last;
  double seconds;
  double years_s; /* what yearless stamps leave out: the years and leap days that have passed */
  uint32_t boot;  /* rises at each reboot */
};

/* Returns the time of the host's next line, or NaN if its stamp does not tell. */
double log_clock_advance(struct log_clock *clock, struct stamp stamp);
