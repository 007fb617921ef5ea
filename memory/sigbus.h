/* Survives a SIGBUS in protected memory, which is how Linux reports a page with a hardware error.
 *
 * The handler maps fresh zeros over the page, and adds it to the memory's poisoned ranges. The
 * interrupted load or store then runs to its end, and marks the page lost before it returns. A
 * SIGBUS anywhere else, or in a shared region that this process only reads, ends the process. */
#pragma once

#include "memory/region.h"

/* Watches one memory at a time, which must not move. NULL stops watching. */
void sigbus_watch(struct memory *memory);
