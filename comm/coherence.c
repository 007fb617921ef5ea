#include "comm/coherence.h"

const char *const protocol_names[] = {"push",         "none",         "snoop",      "directory",
                                      "hierarchical", "lease-strong", "lease-weak", NULL};
const char *const consistency_names[] = {"sc", "tso", "release", NULL};
