/* Include base/numbers.h instead. */
#include "base/numbers.h"
