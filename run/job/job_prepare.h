#include "run/job/job.h"
