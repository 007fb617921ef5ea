#include "report/text/quantity.h"

#include <math.h>

#include "base/text.h"

const char *const basis_names[] = {"", "measured", "counted", "modelled"};

struct quantity_unit quantity_unit(double value, enum quantity quantity) {
  static const struct quantity_unit units[QUANTITY_TEXT + 1][8] = {
      [QUANTITY_SECONDS] = {{0, 1e-9, "ns"},
                            {1e-6, 1e-6, "µs"},
                            {1e-3, 1e-3, "ms"},
                            {1, 1, "s"},
                            {600, 60, "min"},
                            {10800, 3600, "h"},
                            {432000, 86400, "d"}},
      [QUANTITY_BYTES] =
          {{0, 1, "B"}, {1e3, 1e3, "kB"}, {1e6, 1e6, "MB"}, {1e9, 1e9, "GB"}, {1e12, 1e12, "TB"}},
      [QUANTITY_BINARY_BYTES] = {{0, 1, "B"},
                                 {0x1p10, 0x1p10, "KiB"},
                                 {0x1p20, 0x1p20, "MiB"},
                                 {0x1p30, 0x1p30, "GiB"},
                                 {0x1p40, 0x1p40, "TiB"}},
      [QUANTITY_SHARE] = {{0, 0.01, "%"}},
      [QUANTITY_GBPS] = {{0, 1, "GB/s"}}};
  struct quantity_unit found = {0, 1, ""};
  double size = value == 0 ? 1 : fabs(value) * (1 + 1e-6); /* allows for rounding */
  for (const struct quantity_unit *unit = units[quantity]; unit->name && size >= unit->from; unit++)
    found = *unit;
  return found;
}

struct shown quantity_show(double value, enum quantity quantity) {
  struct shown shown = {"n/a"};
  struct quantity_unit unit = quantity_unit(value, quantity);
  double scaled = value / unit.size;
  if (!isfinite(scaled))
    return shown;
  if (scaled >= (quantity == QUANTITY_COUNT ? 0 : 999.5) && scaled < 1e15)
    shown = show_count((uint64_t)round(scaled));
  else
    text_format(shown.text, sizeof shown.text, "%.*g", unit.name[0] ? 3 : 4, scaled);
  text_append(shown.text, sizeof shown.text, "%s%s",
              unit.name[0] && quantity != QUANTITY_SHARE ? " " : "", unit.name);
  return shown;
}
