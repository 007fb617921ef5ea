#include "report/text/summary.h"
