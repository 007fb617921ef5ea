#include "report/export/trials.h"
