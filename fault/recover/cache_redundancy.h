/* Keeps redundancy up to date with the changes that come through a cache, which can change master
 * at any moment. Their deltas go as active messages, and the shares match whenever no active
 * message is in flight. */
#pragma once

#include "fault/recover/redundancy.h"

/* Call it once both have been allocated. */
void cache_redundancy_connect(struct redundancy *redundancy, struct cache *cache);
