/* Include base/statistics.h instead. */
#include "base/statistics.h"
