/* What dmesg, journalctl, syslog, pdsh, grep and the like put in front of a kernel message: as
 * much of its host and time as they give. */
#ifndef FAULT_INJECT_LOG_PREFIX_H
#define FAULT_INJECT_LOG_PREFIX_H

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

/* The names are hashes, and 0 when the line has none. */
struct log_prefix {
  uint64_t host;  /* as syslog or the journal gives it */
  uint64_t label; /* from pdsh, clush or srun, or grep's name of the file */
  size_t label_bytes;
  struct stamp stamp;
};

struct log_prefix log_prefix_read(const char *line);

/* Removes a terminal's colour codes. */
void log_strip_colours(char *line);

/* Turns one host's stamps into times that can be subtracted. It starts as all zeros. */
struct log_clock {
  struct stamp last;
  double seconds;
  double years_s; /* what yearless stamps leave out: the years and leap days that have passed */
  uint32_t boot;  /* rises at each reboot */
};

/* Returns the time of the host's next line, or NaN if its stamp does not tell. */
double log_clock_advance(struct log_clock *clock, struct stamp stamp);

#endif
