/* Lets a process finish its step when it is asked to stop. */
#pragma once

#include <stdbool.h>

#include "base/clock.h"

/* A signal this soon after the first is the same request: `timeout`, for one, sends each twice. */
#define STOP_SIGNAL_REPEAT_NS (500 * NS_PER_MS)

/* From now on the first SIGINT, SIGTERM or SIGUSR1 is only remembered. A later SIGINT or SIGTERM
 * ends the process at once. */
void stop_signal_catch(void);
bool stop_signal_received(void);
