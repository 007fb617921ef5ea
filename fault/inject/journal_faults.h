/* Include fault/inject/journal.h instead. */
#include "fault/inject/journal.h"
