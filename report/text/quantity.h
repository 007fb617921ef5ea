/* The kinds of number that a report shows, and the unit in which each is best read. */
#pragma once

#include "base/units.h"

enum quantity {
  QUANTITY_NUMBER,
  QUANTITY_COUNT,
  QUANTITY_SECONDS,
  QUANTITY_BYTES,
  QUANTITY_BINARY_BYTES, /* in powers of two, as cache sizes are */
  QUANTITY_SHARE,        /* a fraction of 1, shown in percent */
  QUANTITY_GBPS,
  QUANTITY_TEXT /* a table column that is shown as it is */
};

/* How a number was obtained. Every figure in a report states this. */
enum basis { BASIS_UNSTATED, BASIS_MEASURED, BASIS_COUNTED, BASIS_MODELLED };
extern const char *const basis_names[];

struct quantity_unit {
  double from, size; /* the smallest value that uses this unit, and the value of one unit */
  const char *name;
};

/* The unit that suits a value of this magnitude. */
struct quantity_unit quantity_unit(double value, enum quantity quantity);

/* The value, rounded, with its unit. It is "n/a" unless the value is finite. */
struct shown quantity_show(double value, enum quantity quantity);
