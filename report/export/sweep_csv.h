#include "report/export/sweep_rows.h"
