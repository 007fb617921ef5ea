/* Survives SIGBUS in protected memory, which is how Linux reports a page that the hardware has
 * lost.
 *
 * The handler maps fresh zeros over the page and leaves a note. The load or store that was
 * interrupted then runs to its end, and finds the note before it returns. A SIGBUS anywhere else,
 * or in a borrowed region, ends the process as usual. */
#ifndef MEMORY_SIGBUS_H
#define MEMORY_SIGBUS_H

#include "memory/region.h"

/* For one memory at a time, which must not move. NULL stops watching. */
void sigbus_watch(struct memory *memory);

#endif
