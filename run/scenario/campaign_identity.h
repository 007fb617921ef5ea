/* Forwards to the header that now declares its functions. */
#ifndef RUN_SCENARIO_CAMPAIGN_IDENTITY_H
#define RUN_SCENARIO_CAMPAIGN_IDENTITY_H

#include "run/job/identity.h"

#endif
