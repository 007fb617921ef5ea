/* Writes host names in the compressed form of Slurm and pdsh, such as "gpu[01-04,07],login1". */
#pragma once

#include <stddef.h>

/* Domains are dropped, as Slurm's node names have none. A name with anything but letters, digits,
 * '-' and '_' is left out: it cannot be a node's, and could pass for several names or for a
 * command. An IPv4 address is kept whole. The caller frees the result. */
char *hostlist_format(const char *const *names, size_t count);
